//! The hub as it would be with the file's sets in place of its own.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use hookherd_api::{WebhookOverride, WebhookSet, WebhookSetSpec, marks};
use hookherd_client::http::call;
use hookherd_client::hub::ca_source::read_source;
use hookherd_client::hub::snapshot;
use hookherd_manifest::Override;
use hookherd_pki::Certificate;
use hookherd_plan::model::{SetView, Sets, TenantSummary};
use hookherd_plan::set::preview::{Preview, preview};
use hookherd_rules::refusals;
use jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::{FinalizerExt, Request};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

use crate::hub::Hub;
use crate::installation::{Installation, InstallationArgs};
use crate::output::{self, several};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    New,
    Changed,
    Unchanged,
}

/// One of the file's sets.
#[derive(Serialize)]
pub struct Proposed {
    pub name: String,
    pub state: State,
    pub revision: String,
    pub notes: Vec<String>,
}

pub struct Proposal {
    pub installation: Installation,
    pub hub: Arc<Sets>,
    pub sets: Vec<Proposed>,
    /// Those that the file's sets select, or have been in.
    pub tenants: Vec<TenantSummary>,
    /// Stand-ins for the CAs that the hub would issue.
    pub unissued: Vec<Certificate>,
}

impl Proposal {
    pub async fn new(hub: &Hub, documents: Vec<Value>, args: &InstallationArgs) -> anyhow::Result<Self> {
        let (stored, mut tenants, overrides) =
            tokio::try_join!(hub.list::<WebhookSet>(), hub.members(), hub.list::<WebhookOverride>())?;
        let installation = args.find(hub, &stored).await?;
        let mut all = Sets { records: installation.records.clone(), ..Sets::default() };
        let controller = stored.iter().find_map(|set| set.status.as_ref()?.controller.as_ref());
        all.controller.namespace = installation.namespaces.first().cloned().unwrap_or_default();
        all.controller.refuses_pauses = controller.is_some_and(|it| it.refuses_pauses == Some(true));
        let views = stored.iter().filter_map(|set| SetView::new(set).ok());
        all.views = views.map(|view| (view.name.clone(), Arc::new(view))).collect();
        all.hooks.retain =
            snapshot::retain_hooks(hub.client.clone()).await.context("cannot list the hub's interpreter webhooks")?;
        let overrides = overrides.iter().filter(|it| it.metadata.deletion_timestamp.is_none()).map(Override::new);
        // Only the controller knows whether it allows redirects, and it shows by applying one.
        let is_applied = |it: &Override| {
            tenants
                .iter()
                .filter_map(|member| member.entry(&it.spec.set))
                .any(|entry| entry.overrides.contains(&it.name))
        };
        let overrides = overrides.filter(|it| !it.is_redirect() || is_applied(it));
        all.overrides = overrides.map(|it| (it.name.clone(), Arc::new(it))).collect();
        drop_unmanaged(&mut tenants);

        let mut sets: Vec<Proposed> = Vec::new();
        let mut unissued = Vec::new();
        for document in documents {
            let name: String = document["metadata"]["name"].as_str().unwrap_or_default().to_owned();
            ensure!(sets.iter().all(|set| set.name != name), "the input has the WebhookSet {name} twice");
            let old = stored.iter().find(|set| set.name_any() == name);
            let set = try_on_hub(hub, document, old).await.with_context(|| format!("WebhookSet {name}"))?;
            let mut view = SetView::new(&set).with_context(|| format!("WebhookSet {name}"))?;
            view.has_finalizer = true;
            let Preview { mut record, mut notes, unread, unissued: new } =
                preview(&view, all.records.get(&name).map(AsRef::as_ref), &tenants, Timestamp::now())?;
            for source in unread {
                let trust = read_source(hub.client.clone(), &source, &view.ca).await;
                let trust = trust.with_context(|| format!("cannot read the CA of WebhookSet {name}"))?;
                notes.extend(trust.problem.clone());
                record.cas.insert(source.id(), trust);
            }
            let state =
                old.map_or(State::New, |old| if old.spec == set.spec { State::Unchanged } else { State::Changed });
            sets.push(Proposed { name: name.clone(), state, revision: view.revision().to_owned(), notes });
            unissued.extend(new);
            all.records.insert(name.clone(), Arc::new(record));
            all.views.insert(name, Arc::new(view));
        }
        let views: Vec<&Arc<SetView>> = sets.iter().filter_map(|set| all.views.get(&set.name)).collect();
        tenants
            .retain(|member| views.iter().any(|set| member.is_selected_by(set) || member.entry(&set.name).is_some()));
        Ok(Self { installation, hub: Arc::new(all), sets, tenants, unissued })
    }

    pub fn has(&self, set: &str) -> bool {
        self.sets.iter().any(|it| it.name == set)
    }
}

/// A controller puts its finalizer on exactly the tenants that it covers. Before one has run, all count.
fn drop_unmanaged(tenants: &mut Vec<TenantSummary>) {
    let is_covered = |member: &TenantSummary| member.cluster.has_finalizer(marks::FINALIZER);
    let all = tenants.len();
    if tenants.iter().any(is_covered) && !tenants.iter().all(is_covered) {
        tenants.retain(is_covered);
        output::say(format_args!(
            "left out: {} that no controller has taken up",
            several(all - tenants.len(), "tenant")
        ));
    }
}

/// The set as the hub would store it, with the defaults of its schema.
async fn try_on_hub(hub: &Hub, mut document: Value, old: Option<&WebhookSet>) -> anyhow::Result<WebhookSet> {
    let requests = Request::new(WebhookSet::url_path(&(), None));
    let mut request = match old {
        Some(old) if old.metadata.deletion_timestamp.is_some() => bail!("it is being deleted: wait until it is gone"),
        Some(old) => {
            // Applying keeps the annotations that commands have set.
            let mut annotations: serde_json::Map<String, Value> =
                old.annotations().iter().map(|(key, value)| (key.clone(), json!(value))).collect();
            annotations.extend(document["metadata"]["annotations"].as_object().cloned().unwrap_or_default());
            document["metadata"]["annotations"] = Value::Object(annotations);
            // A patch needs no resourceVersion, which every change of status would outdate.
            let replace = |path: &str| json!({"op": "add", "path": path, "value": document.pointer(path)});
            let fields = document.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
            let fields = fields.filter(|key| !["metadata", "status", "spec"].contains(key)).chain(["spec"]);
            let paths = fields.map(hookherd_rules::step).chain(["/metadata/annotations".to_owned()]);
            let patch: Value = paths.map(|path| replace(&path)).collect();
            let params = PatchParams::default().dry_run();
            requests.patch(&old.name_any(), &params, &Patch::<()>::Json(serde_json::from_value(patch)?))?
        }
        None => {
            document["metadata"].as_object_mut().and_then(|metadata| metadata.remove("resourceVersion"));
            requests.create(&PostParams { dry_run: true, field_manager: None }, document.to_string().into_bytes())?
        }
    };
    // As kubectl does, so that a misspelt field is refused and not dropped.
    *request.uri_mut() = format!("{}&fieldValidation=Strict", request.uri()).parse()?;
    call(hub.client.request(request)).await.with_context(|| {
        // The hub cannot say which field it does not know.
        let findings = refusals::decode::<WebhookSetSpec>(&document["spec"]).1;
        let unknown = findings.iter().find(|finding| *finding.rule == refusals::UNKNOWN_FIELD);
        let field = unknown.map(|finding| format!(", and /spec{} is no field", finding.path)).unwrap_or_default();
        format!("the hub refuses it in a dry run{field}")
    })
}
