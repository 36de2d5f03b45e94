//! Turns a revision into the objects that one tenant should have: endpoint, patches, variables, CA, tenant-owned fields.

mod check;
mod endpoint;
mod error;
mod escape;
mod hosts;
mod lock_out;
mod manifest;
pub mod patches;
mod probe;
mod stand_ins;
mod variables;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use hookherd_api::json::{name_of, text};
use hookherd_api::{Acknowledge, EndpointMode, Kind, OwnedField, TenantOwned, Verdict, Webhook, WebhookRef};
use hookherd_rules::{Finding, Rule, refusals};
use jiff::Timestamp;
use jsonptr::{PointerBuf, Token};
use serde::Serialize;
use serde_json::{Value, json};

use self::escape::Syntax;
use self::patches::Patched;
use crate::{CaSource, Content, LiveObject, ObjectKey, Revision, RevisionSpec, bundle, hash, normalise};

pub use self::check::{check, objection};
pub use self::error::{Fault, FaultLocation, RenderError};
pub use self::hosts::{host_of, hosts};
pub use self::lock_out::{hazards, lock_outs, to_verdict as lock_out_verdict};
pub use self::manifest::recheck;
pub use self::probe::{ProbeFailure, RenderedProbe};
pub use self::stand_ins::StandIns;
pub use self::variables::{TenantVariables, UsedVariables, Variable};

/// One object as a set wants it in one tenant, before the tenant's own parts are merged in.
#[derive(Clone, Debug, Serialize)]
pub struct Desired {
    pub key: ObjectKey,
    pub set: String,
    /// The content has none of hookherd's marks. A webhook without a `caBundle` leaves the bundle to the tenant.
    pub content: Content,
    /// These are the fields that the tenant owns, by webhook name.
    pub tenant_owned: BTreeMap<String, BTreeSet<OwnedField>>,
    pub tolerated_selector_keys: Vec<String>,
    /// The set has a CA, so nobody else may inject one.
    pub owns_bundle: bool,
    #[serde(skip)]
    acknowledge: Vec<Acknowledge>,
    #[serde(skip)]
    refusal: OnceLock<Option<String>>,
    /// This is a hash of the public fields above.
    #[serde(skip)]
    pub hash: String,
}

impl Desired {
    /// Why an API server would refuse the object, as far as that can be known without one.
    pub fn refusal(&self) -> Option<&String> {
        let find = || {
            let object = json!(LiveObject::request(&self.key, self.content.clone(), None));
            refusals::all(self.key.kind, &object).first().map(|it| format!("{}: {}", it.path, it.message))
        };
        self.refusal.get_or_init(find).as_ref()
    }

    /// Whether the set accepts the risk of this rule for one of the object's webhooks.
    pub fn acknowledges(&self, rule: &Rule, webhook: &str) -> bool {
        rule.is_acknowledged(self.key.kind, &self.key.name, webhook, &self.acknowledge)
    }
}

/// A whole set for one tenant.
#[derive(Clone, Debug)]
pub struct Rendering {
    pub set: String,
    pub revision: String,
    pub objects: Vec<Arc<Desired>>,
    pub variables: Arc<TenantVariables>,
    /// This is None if nothing that can be edited on the tenant bears on the objects.
    pub used: Option<UsedVariables>,
    pub ca: Option<CaSource>,
    pub bundle: Option<String>,
    /// A managed certificate must cover these hosts before the objects are delivered.
    pub hosts: BTreeSet<String>,
    pub probe: Option<Arc<RenderedProbe>>,
    /// This says why the objects must not be delivered, for causes that do not depend on the time.
    pub lock_out: Option<Verdict>,
    /// These are the lock-outs that hold only a revision which brings them, each with its object.
    pub hazards: Vec<(ObjectKey, Finding)>,
    /// The bundles also have certificates from another revision.
    pub is_extended: bool,
    first_expiry: Option<Timestamp>,
}

impl Rendering {
    pub fn object(&self, key: &ObjectKey) -> Option<&Arc<Desired>> {
        self.objects.iter().find(|object| object.key == *key)
    }

    /// Whether the two come from the same revision and values, and so differ at most in their CA.
    pub fn has_source_of(&self, other: &Self) -> bool {
        self.revision == other.revision && self.variables == other.variables
    }

    /// This rendering with the certificates that `other` brings to its webhooks, if it brings any.
    pub fn with_certificates_of(&self, other: &Self) -> Option<Self> {
        let extend = |desired: &Arc<Desired>| {
            let new = &other.object(&desired.key)?.content;
            let old = desired.content.webhooks();
            let webhooks: Vec<_> =
                old.iter().map(Webhook).map(|it| bundle::with_certificates_of(it, new.webhook(it.name()))).collect();
            (webhooks != old).then(|| {
                let mut extended = Desired::clone(desired);
                extended.content.set_webhooks(webhooks);
                extended.content.body.pack();
                extended.hash = hash(&extended, 16);
                Arc::new(extended)
            })
        };
        let objects: Vec<_> = self.objects.iter().map(|it| extend(it).unwrap_or_else(|| it.clone())).collect();
        let is_extended = objects.iter().zip(&self.objects).any(|(new, old)| new.hash != old.hash);
        is_extended.then(|| Self { objects, is_extended, ..self.clone() })
    }

    /// Frees the parsed form of its objects' bodies until they are read again.
    pub fn release(self: &mut Arc<Self>) {
        if self.objects.iter().any(|desired| desired.content.body.is_releasable()) {
            for desired in &mut Arc::make_mut(self).objects {
                Arc::make_mut(desired).content.body.release();
            }
        }
    }

    pub fn lock_out_at(&self, now: Timestamp) -> Option<Verdict> {
        let expired = || {
            self.first_expiry
                .filter(|end| *end < now)
                .and_then(|_| lock_out::verdict(self.objects.iter().map(AsRef::as_ref), Some(now)))
        };
        self.lock_out.clone().or_else(expired)
    }
}

type Lookup<'a> = &'a dyn Fn(Variable<'_>, Syntax) -> Option<String>;

/// Renders a revision for one tenant. `bundle` is the bundle of the revision's CA, if it has one.
pub fn render(
    set: &str,
    revision: &Revision,
    variables: &Arc<TenantVariables>,
    bundle: Option<String>,
) -> Result<Rendering, RenderError> {
    let finish = |mut desired: Desired| {
        desired.set = set.to_owned();
        desired.tolerated_selector_keys = variables.tolerated_selector_keys.clone();
        desired.owns_bundle = revision.spec.ca.is_some();
        if let Some(bundle) = &bundle {
            desired.content.set_bundle(bundle);
        }
        desired.content.body.pack();
        desired.hash = hash(&desired, 16);
        Arc::new(desired)
    };
    let selected = variables.select(&revision.spec.patches);
    let used = RefCell::new(UsedVariables {
        values: BTreeMap::new(),
        patches: (!revision.spec.patches.is_empty()).then(|| selected.clone()),
        endpoint_mode: variables.endpoint_mode,
        tolerated_selector_keys: variables.tolerated_selector_keys.clone(),
    });
    let lookup: Lookup<'_> = &|variable, _| {
        let value = variables.get(variable);
        if !matches!(variable, Variable::TenantName | Variable::TenantNamespace) {
            used.borrow_mut().values.insert(variable.to_string(), value.clone().unwrap_or_default());
        }
        value
    };
    let objects = objects(&revision.spec, variables.endpoint_mode, &selected, lookup)?;
    if !selected.is_empty() {
        hosts::check(&revision.spec, &selected, lookup)?;
    }
    let probe = revision.spec.probe.as_ref().map(|probe| RenderedProbe::new(probe, &objects, lookup)).transpose()?;
    Ok(Rendering {
        probe: probe.map(Arc::new),
        lock_out: lock_out::verdict(objects.iter(), None),
        hazards: objects
            .iter()
            .flat_map(|it| hazards(it, &it.content).into_iter().map(|found| (it.key.clone(), found)))
            .collect(),
        // A set's own CA is not in them yet, and its source has checks of its own.
        first_expiry: lock_out::first_expiry(objects.iter()),
        is_extended: false,
        set: set.to_owned(),
        revision: revision.id.clone(),
        ca: revision.spec.ca.clone(),
        objects: objects.into_iter().map(finish).collect(),
        variables: variables.clone(),
        used: Some(used.take())
            .filter(|used| !used.values.is_empty() || used.patches.is_some() || revision.spec.endpoint.is_some()),
        hosts: if is_managed(&revision.spec) { hosts(&revision.spec, Some(variables)) } else { BTreeSet::new() },
        bundle,
    })
}

/// The names of a revision's objects in one tenant. They are known even if the rest cannot be rendered.
pub fn keys<'a>(spec: &'a RevisionSpec, variables: &'a TenantVariables) -> impl Iterator<Item = ObjectKey> {
    let omissions = variables.select(&spec.patches).into_iter().filter_map(|index| spec.patches.get(index));
    let omissions: Vec<_> = omissions.filter(|patch| patch.omit && patch.webhook.is_none()).collect();
    let is_kept = move |manifest: &&Value| {
        let lookup: Lookup<'_> = &|variable, _| variables.get(variable);
        !omissions.iter().any(|patch| patches::fits(patch, manifest, &patches::same_in(lookup)))
    };
    spec.configurations.iter().filter(is_kept).filter_map(|manifest| key(manifest, variables))
}

/// The name of one manifest's object in a tenant, whether or not a patch omits it there.
pub fn key(manifest: &Value, variables: &TenantVariables) -> Option<ObjectKey> {
    let name = expand(name_of(manifest), Syntax::Plain, &|variable, _| variables.get(variable)).ok()?;
    Some(ObjectKey { kind: Kind::of(manifest)?, name })
}

fn is_managed(spec: &RevisionSpec) -> bool {
    matches!(spec.ca, Some(CaSource::Managed { .. }))
}

/// Applies the endpoint, and takes away the manifest's own bundle where the set has a CA.
fn repoint(webhook: &mut Value, spec: &RevisionSpec, mode: Option<EndpointMode>) -> Result<(), Fault> {
    if let Some(to) = spec.endpoint.as_ref().filter(|_| webhook.is_object()) {
        let view = Webhook(webhook);
        let client = endpoint::repoint(view.client_config(), to, mode);
        webhook["clientConfig"] = client.map_err(|fix| Fault::Endpoint(view.name().to_owned(), fix.to_owned()))?;
    }
    if let Some(Value::Object(client)) = webhook.get_mut("clientConfig").filter(|_| spec.ca.is_some()) {
        client.remove("caBundle");
    }
    Ok(())
}

fn verify(webhook: Webhook<'_>, spec: &RevisionSpec) -> Result<(), Fault> {
    let client = webhook.client_config();
    let refuse = |fix: String| Fault::Endpoint(webhook.name().to_owned(), fix);
    if spec.endpoint.is_some() {
        hookherd_rules::client_config::verify(client).map_err(refuse)?;
    }
    match endpoint::origin(client) {
        Some(origin) if is_managed(spec) && endpoint::host(&origin).is_none() => {
            Err(refuse(format!("calls {origin}, whose host no certificate can name: use a DNS name or an address")))
        }
        _ => Ok(()),
    }
}

/// `patches` are those that have changed the manifest.
fn in_manifest(manifest: &Value, patches: &[usize], field: &str, pointer: PointerBuf, fault: Fault) -> RenderError {
    let place = format!("{}/{} {}", text(&manifest["kind"]), name_of(manifest), field.trim_start_matches('.'));
    let patches: String = patches.iter().map(|index| format!(" after patches[{index}]")).collect();
    RenderError {
        place: place.trim_end().to_owned() + &patches,
        location: FaultLocation::Configuration(pointer),
        fault,
    }
}

/// The manifests with the endpoint, and then the `selected` patches, applied.
fn patched(
    spec: &RevisionSpec,
    mode: Option<EndpointMode>,
    selected: &[usize],
    lookup: Lookup<'_>,
) -> Result<Vec<Patched>, RenderError> {
    let mut manifests = spec.configurations.clone();
    for (manifest, source) in manifests.iter_mut().zip(&spec.configurations) {
        for webhook in normalise::items(manifest.get_mut("webhooks")) {
            repoint(webhook, spec, mode).map_err(|fault| in_manifest(source, &[], "", PointerBuf::new(), fault))?;
        }
    }
    patches::apply(manifests, &spec.patches, selected, lookup)
}

fn objects(
    spec: &RevisionSpec,
    mode: Option<EndpointMode>,
    selected: &[usize],
    lookup: Lookup<'_>,
) -> Result<Vec<Desired>, RenderError> {
    let mut objects: Vec<Desired> = Vec::new();
    let acknowledge = lock_out::acknowledged(spec, lookup)
        .map_err(|fault| RenderError::in_spec("acknowledge", PointerBuf::from_tokens(["acknowledge"]), fault))?;
    for Patched { manifest: mut rendered, by } in patched(spec, mode, selected, lookup)? {
        let title = json!({"kind": rendered["kind"], "metadata": {"name": name_of(&rendered)}});
        let at = |field: &str, pointer, fault| in_manifest(&title, &by, field, pointer, fault);
        let of_object = |fault| at("", PointerBuf::new(), fault);
        let mut field = String::new();
        substitute(&mut rendered, &mut field, lookup).map_err(|(pointer, fault)| at(&field, pointer, fault))?;
        let desired = manifest::object(rendered).map_err(of_object)?;
        for webhook in desired.content.webhooks() {
            verify(Webhook(webhook), spec).map_err(of_object)?;
        }
        if objects.iter().any(|other| other.key == desired.key) {
            return Err(of_object(Fault::Duplicate("this configuration".to_owned())));
        }
        objects.push(Desired { acknowledge: acknowledge.clone(), ..desired });
    }
    for (index, entry) in spec.tenant_owned.iter().enumerate() {
        let of_entry = |fault| {
            let pointer = PointerBuf::from_tokens([Token::from("tenantOwned"), index.into()]);
            RenderError::in_spec(format!("tenantOwned[{index}]"), pointer, fault)
        };
        if entry.covers_bundle() && spec.ca.is_some() {
            return Err(of_entry(Fault::TwoBundleOwners));
        }
        let is_written = || spec.configurations.iter().flat_map(Webhook::all_in).any(|it| it.name() == entry.webhook);
        match mark_tenant_owned(&mut objects, entry, lookup) {
            // A patch has left it out of this tenant.
            Err(Fault::NoSuchWebhook(_)) if !selected.is_empty() && is_written() => {}
            result => result.map_err(of_entry)?,
        }
    }
    Ok(objects)
}

/// Expands every string under `value`, whose dotted path is `field`. On failure, `field` is left at the offending
/// string, and the error has the pointer from `value` to it.
fn substitute(value: &mut Value, field: &mut String, lookup: Lookup<'_>) -> Result<(), (PointerBuf, Fault)> {
    let mut descend = |before: &str, key: &str, after: &str, child: &mut Value| {
        let length = field.len();
        field.extend([before, key, after]);
        substitute(child, field, lookup).map_err(|(pointer, fault)| (pointer.with_leading_token(key), fault))?;
        field.truncate(length);
        Ok(())
    };
    match value {
        Value::Object(map) => {
            for (key, child) in map {
                descend(".", key, "", child)?;
            }
        }
        Value::Array(items) => {
            for (index, child) in items.iter_mut().enumerate() {
                descend("[", &index.to_string(), "]", child)?;
            }
        }
        Value::String(text) if text.contains("${") => {
            *text = expand(text, Syntax::of(field), lookup).map_err(|fault| (PointerBuf::new(), fault))?;
        }
        _ => {}
    }
    Ok(())
}

fn expand(template: &str, syntax: Syntax, lookup: Lookup<'_>) -> Result<String, Fault> {
    variables::expand(template, |variable, default, before| {
        let value = lookup(variable, syntax).filter(|value| !value.is_empty() || default.is_none());
        let no_value = || Fault::NoValue { variable: variable.to_string(), remedy: variable.remedy() };
        let value = value.or(default.map(str::to_owned)).ok_or_else(no_value)?;
        syntax.escape(&value, before).map_err(|why| Fault::Misplaced { variable: variable.to_string(), why })
    })
}

fn mark_tenant_owned(objects: &mut [Desired], entry: &TenantOwned, lookup: Lookup<'_>) -> Result<(), Fault> {
    let webhook = expand(&entry.webhook, Syntax::Plain, lookup)?;
    let configuration = entry.configuration.as_deref().map(|name| expand(name, Syntax::Plain, lookup)).transpose()?;
    let target = WebhookRef { webhook, configuration, kind: entry.kind };
    let mut found = false;
    for object in objects {
        let fits = |webhook: &Value| target.fits(object.key.kind, &object.key.name, Webhook(webhook).name());
        if object.content.webhooks().iter().any(fits) {
            object.tenant_owned.entry(target.webhook.clone()).or_default().extend(&entry.fields);
            found = true;
        }
    }
    found.then_some(()).ok_or_else(|| Fault::NoSuchWebhook(entry.webhook.clone()))
}
