//! The hub as it would be with the file's sets and tenants in place of its own.

use std::sync::Arc;

use anyhow::{Context, ensure};
use hookherd_api::json::{name_of, text};
use hookherd_api::{TenantCluster, TenantClusterSpec, WebhookOverride, WebhookSet, WebhookSetSpec, marks};
use hookherd_client::http::call;
use hookherd_client::hub::ca_source::read_source;
use hookherd_client::hub::snapshot;
use hookherd_manifest::Override;
use hookherd_pki::Certificate;
use hookherd_plan::model::{SetView, Sets, TenantSummary};
use hookherd_plan::set::preview::{Preview, preview};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::core::FinalizerExt;
use kube::{Api, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

use super::forecast::Field;
use super::trial;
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
    /// To its own settings.
    pub changes: Vec<Field>,
    pub notes: Vec<String>,
}

/// One of the file's TenantClusters.
#[derive(Serialize)]
pub struct ProposedTenant {
    /// As `namespace/name`.
    pub name: String,
    pub state: State,
    pub changes: Vec<Field>,
    /// What would wait, in the sets that it joins or leaves.
    pub notes: Vec<String>,
}

pub struct Proposal {
    pub installation: Installation,
    pub hub: Arc<Sets>,
    pub sets: Vec<Proposed>,
    pub clusters: Vec<ProposedTenant>,
    /// The file's own, and those that the file's sets select or have been in.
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

        let (of_sets, of_tenants): (Vec<_>, Vec<_>) = documents.into_iter().partition(|it| it["kind"] == "WebhookSet");
        let mut clusters: Vec<ProposedTenant> = Vec::new();
        for document in of_tenants {
            let tenant = propose_tenant(hub, document, &mut tenants).await?;
            ensure!(
                clusters.iter().all(|it| it.name != tenant.name),
                "the input has the TenantCluster {} twice",
                tenant.name
            );
            clusters.push(tenant);
        }
        let mut sets: Vec<Proposed> = Vec::new();
        for document in of_sets {
            let name = name_of(&document).to_owned();
            ensure!(sets.iter().all(|set| set.name != name), "the input has the WebhookSet {name} twice");
            let old = stored.iter().find(|set| set.name_any() == name);
            let set = trial::on_hub::<_, WebhookSetSpec>(hub, document, old)
                .await
                .with_context(|| format!("WebhookSet {name}"))?;
            let mut view = SetView::new(&set).with_context(|| format!("WebhookSet {name}"))?;
            view.has_finalizer = true;
            let state =
                old.map_or(State::New, |old| if old.spec == set.spec { State::Unchanged } else { State::Changed });
            let changes = old.map(|old| trial::changes("spec", &json!(old.spec), &json!(set.spec))).unwrap_or_default();
            sets.push(Proposed {
                name: name.clone(),
                state,
                revision: view.revision().to_owned(),
                changes,
                notes: Vec::new(),
            });
            all.views.insert(name, Arc::new(view));
        }

        let is_in =
            |member: &TenantSummary, set: &SetView| member.is_selected_by(set) || member.entry(&set.name).is_some();
        let is_proposed = |member: &TenantSummary, it: &ProposedTenant| it.name == member.cluster.qualified_name();
        let mut unissued = Vec::new();
        for (name, view) in all.views.iter().filter(|(_, view)| !view.terminating) {
            let own = sets.iter_mut().find(|set| set.name == *name).map(|set| &mut set.notes);
            let mut joined = clusters
                .iter_mut()
                .filter(|it| tenants.iter().any(|member| is_proposed(member, it) && is_in(member, view)));
            let lead = if own.is_some() { String::new() } else { format!("WebhookSet {name}: ") };
            let Some(said) = own.or_else(|| joined.next().map(|it| &mut it.notes)) else { continue };
            let Preview { mut record, mut notes, unread, unissued: new } =
                preview(view, all.records.get(name).map(AsRef::as_ref), &tenants, Timestamp::now())?;
            for source in unread {
                let trust = read_source(hub.client.clone(), &source, &view.ca).await;
                let trust = trust.with_context(|| format!("cannot read the CA of WebhookSet {name}"))?;
                notes.extend(trust.problem.clone());
                record.cas.insert(source.id(), trust);
            }
            said.extend(notes.into_iter().map(|note| format!("{lead}{note}")));
            unissued.extend(new);
            all.records.insert(name.clone(), Arc::new(record));
        }
        let views: Vec<_> = sets.iter().filter_map(|set| all.views.get(&set.name)).collect();
        tenants.retain(|member| {
            views.iter().any(|set| is_in(member, set)) || clusters.iter().any(|it| is_proposed(member, it))
        });
        Ok(Self { installation, hub: Arc::new(all), sets, clusters, tenants, unissued })
    }

    /// Whether what a set does in a tenant is the file's doing.
    pub fn concerns(&self, set: &str, tenant: &TenantSummary) -> bool {
        self.has(set) || self.clusters.iter().any(|it| it.name == tenant.cluster.qualified_name())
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

/// Puts a TenantCluster in the place of the hub's, or beside those.
async fn propose_tenant(
    hub: &Hub,
    document: Value,
    tenants: &mut Vec<TenantSummary>,
) -> anyhow::Result<ProposedTenant> {
    let namespace = text(&document["metadata"]["namespace"]).to_owned();
    let name = format!("{namespace}/{}", name_of(&document));
    let api = Api::<TenantCluster>::namespaced(hub.client.clone(), &namespace);
    let context = || format!("TenantCluster {name}");
    let old = call(api.get_opt(name_of(&document))).await.with_context(context)?;
    let cluster = trial::on_hub::<_, TenantClusterSpec>(hub, document, old.as_ref()).await.with_context(context)?;
    let changes = old.as_ref().map(|old| {
        let labels = trial::changes("labels", &json!(old.labels()), &json!(cluster.labels()));
        [labels, trial::changes("spec", &json!(old.spec), &json!(cluster.spec))].concat()
    });
    let state = changes.as_ref().map_or(State::New, |it| if it.is_empty() { State::Unchanged } else { State::Changed });
    let labels =
        call(Api::<Namespace>::all(hub.client.clone()).get_metadata(&namespace)).await.with_context(context)?;
    tenants.retain(|member| member.cluster.qualified_name() != name);
    tenants
        .push(TenantSummary { cluster: Arc::new(cluster), namespace_labels: Some(Arc::new(labels.labels().clone())) });
    Ok(ProposedTenant { name, state, changes: changes.unwrap_or_default(), notes: Vec::new() })
}
