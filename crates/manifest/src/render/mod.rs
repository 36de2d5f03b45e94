//! Turns a revision into the objects that one tenant should have: endpoint, variables, CA, tenant-owned fields.

mod endpoint;
mod escape;
mod hosts;
mod lock_out;
mod manifest;
mod probe;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hookherd_api::{Acknowledge, EndpointMode, OwnedField, Reason, TenantOwned, Verdict, Webhook, WebhookRef};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use self::escape::Syntax;
use crate::bundle::BundleError;
use crate::{CaSource, Content, ObjectKey, Revision, RevisionSpec, hash, normalise};

pub use self::hosts::host_of;
pub use self::hosts::hosts;
pub use self::manifest::recheck;
pub use self::probe::{ProbeFailure, RenderedProbe};
pub use self::variables::{TenantVariables, Variable};

/// One object as a set wants it in one tenant, before the tenant's own parts are merged in.
#[derive(Clone, Debug, Serialize)]
pub struct Desired {
    pub key: ObjectKey,
    pub set: String,
    /// Without hookherd's marks. A webhook without a `caBundle` leaves the bundle to the tenant.
    pub content: Content,
    /// By webhook name.
    pub tenant_owned: BTreeMap<String, BTreeSet<OwnedField>>,
    pub tolerated_selector_keys: Vec<String>,
    /// The set has a CA, so nobody else may inject one.
    pub owns_bundle: bool,
    #[serde(skip)]
    acknowledge: Vec<Acknowledge>,
    /// Of all the above but `acknowledge`.
    #[serde(skip)]
    pub hash: String,
}

impl Desired {
    /// Whether some of its webhooks refuse requests while their Service has no endpoint.
    pub fn needs_service(&self) -> bool {
        self.key.kind.is_admission_webhook()
            && self.content.webhooks().iter().any(|webhook| Webhook(webhook).required_service().is_some())
    }
}

/// A whole set for one tenant.
#[derive(Debug)]
pub struct Rendering {
    pub set: String,
    pub revision: String,
    pub objects: Vec<Arc<Desired>>,
    pub variables: Arc<TenantVariables>,
    pub ca: Option<CaSource>,
    pub bundle: Option<String>,
    /// The hosts that a managed certificate must cover before this is delivered.
    pub hosts: BTreeSet<String>,
    pub probe: Option<Arc<RenderedProbe>>,
    /// Why it must not be delivered, whatever the time.
    pub lock_out: Option<Verdict>,
    first_expiry: Option<Timestamp>,
}

impl Rendering {
    pub fn lock_out_at(&self, now: Timestamp) -> Option<Verdict> {
        let expired = || {
            self.first_expiry
                .filter(|end| *end < now)
                .and_then(|_| lock_out::verdict(self.objects.iter().map(AsRef::as_ref), Some(now)))
        };
        self.lock_out.clone().or_else(expired)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{place}: {fault}")]
pub struct RenderError {
    pub place: String,
    pub fault: Fault,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    #[error(
        "${{{0}}} is not a variable: use tenant.name, tenant.namespace, tenant.labels.KEY, namespace.labels.KEY or \
         values.KEY, or write $${{ for a literal ${{"
    )]
    UnknownVariable(String),
    #[error("a ${{ is never closed: add the }}, or write $${{ for a literal ${{")]
    Unterminated,
    #[error("{variable} has no value in this tenant: {remedy}")]
    NoValue { variable: String, remedy: String },
    #[error("{variable} {why}")]
    Misplaced { variable: String, why: &'static str },
    #[error("{0}")]
    Malformed(String),
    #[error("the name {0:?} is not valid: use at most 253 lower-case letters, digits, '-' and '.'")]
    InvalidName(String),
    #[error("{0} appears twice: rename or remove one")]
    Duplicate(String),
    #[error("the caBundle of webhook {0} {1}")]
    Bundle(String, BundleError),
    #[error("no webhook of this set fits {0}: correct the entry, or remove it")]
    NoSuchWebhook(String),
    #[error("webhook {0} {1}")]
    Endpoint(String, String),
    #[error("the caBundle cannot be both the tenant's and spec.ca's: list narrower fields, or remove spec.ca")]
    TwoBundleOwners,
}

type Lookup<'a> = &'a dyn Fn(Variable<'_>, Syntax) -> Option<String>;

/// `bundle` is that of the revision's CA, if it has one.
pub fn render(
    set: &str,
    revision: &Revision,
    variables: &Arc<TenantVariables>,
    bundle: Option<String>,
) -> Result<Rendering, RenderError> {
    let finish = |mut desired: Desired| -> Arc<Desired> {
        desired.set = set.to_owned();
        desired.tolerated_selector_keys = variables.tolerated_selector_keys.clone();
        desired.owns_bundle = revision.spec.ca.is_some();
        bundle.iter().for_each(|bundle| desired.content.set_bundle(bundle));
        desired.content.body.share();
        desired.hash = hash(&desired, 16);
        Arc::new(desired)
    };
    let lookup: Lookup<'_> = &|variable, _| variables.get(variable);
    let objects = objects(&revision.spec, variables.endpoint_mode, lookup)?;
    Ok(Rendering {
        probe: revision
            .spec
            .probe
            .as_ref()
            .map(|probe| RenderedProbe::new(probe, &objects, lookup))
            .transpose()?
            .map(Arc::new),
        lock_out: lock_out::verdict(objects.iter(), None),
        // A set's own CA is not in them yet, and its source has checks of its own.
        first_expiry: lock_out::first_expiry(objects.iter()),
        set: set.to_owned(),
        revision: revision.id.clone(),
        ca: revision.spec.ca.clone(),
        objects: objects.into_iter().map(finish).collect(),
        variables: variables.clone(),
        hosts: if is_managed(&revision.spec) { hosts(&revision.spec, Some(variables)) } else { BTreeSet::new() },
        bundle,
    })
}

/// Finds the faults that no tenant's values could cure.
pub fn check(spec: &RevisionSpec) -> Result<(), RenderError> {
    with_stand_ins(spec).map(drop)
}

/// Why no tenant may have this: one of those faults, or a lock-out.
pub fn objection(spec: &RevisionSpec) -> Option<Verdict> {
    match with_stand_ins(spec) {
        Ok(objects) => lock_out::certain(spec, &objects),
        Err(error) => Some(Verdict::new(Reason::RenderFailed, error.to_string())),
    }
}

fn with_stand_ins(spec: &RevisionSpec) -> Result<Vec<Desired>, RenderError> {
    // Digits fit every place but a bundle, and each variable gets its own.
    let seen: std::cell::RefCell<Vec<String>> = Default::default();
    let stand_in = |variable: Variable<'_>, syntax: Syntax| -> Option<String> {
        if syntax == Syntax::Bundle {
            return Some(String::new());
        }
        let mut seen = seen.borrow_mut();
        let name = variable.to_string();
        if !seen.contains(&name) {
            seen.push(name.clone());
        }
        seen.iter().position(|known| *known == name).map(|index| (index + 1000).to_string())
    };
    hosts::check(spec).map_err(|fault| RenderError { place: "ca.managed".to_owned(), fault })?;
    spec.probe.iter().try_for_each(|probe| RenderedProbe::new(probe, &[], &stand_in).map(drop))?;
    match objects(spec, None, &stand_in) {
        // Whether an entry fits a name with a variable in it depends on the tenant.
        Err(RenderError { fault: Fault::NoSuchWebhook(_), .. }) if names_vary(spec) => Ok(Vec::new()),
        result => result,
    }
}

fn names_vary(spec: &RevisionSpec) -> bool {
    let of_objects = spec.configurations.iter().flat_map(|manifest| {
        let webhooks = manifest["webhooks"].as_array().into_iter().flatten();
        webhooks.map(|it| Webhook(it).name()).chain(manifest["metadata"]["name"].as_str())
    });
    let of_entries = spec.tenant_owned.iter().flat_map(|entry| entry.configuration.iter().chain([&entry.webhook]));
    of_objects.chain(of_entries.map(String::as_str)).any(|name| name.contains("${"))
}

fn is_managed(spec: &RevisionSpec) -> bool {
    matches!(spec.ca, Some(CaSource::Managed { .. }))
}

/// Applies the endpoint, and takes away the manifest's own bundle where the set has a CA.
fn repoint(webhook: &mut Value, spec: &RevisionSpec, mode: Option<EndpointMode>) -> Result<(), Fault> {
    let name = Webhook(webhook).name().to_owned();
    let Some(webhook) = webhook.as_object_mut() else { return Ok(()) };
    if let Some(to) = &spec.endpoint {
        let client = endpoint::repoint(webhook.get("clientConfig").unwrap_or(&Value::Null), to, mode);
        webhook.insert("clientConfig".to_owned(), client.map_err(|fix| Fault::Endpoint(name, fix.to_owned()))?);
    }
    if let Some(Value::Object(client)) = webhook.get_mut("clientConfig").filter(|_| spec.ca.is_some()) {
        client.remove("caBundle");
    }
    Ok(())
}

fn verify(webhook: &Value, spec: &RevisionSpec) -> Result<(), Fault> {
    let client = &webhook["clientConfig"];
    let refuse = |fix: String| Fault::Endpoint(Webhook(webhook).name().to_owned(), fix);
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

fn objects(spec: &RevisionSpec, mode: Option<EndpointMode>, lookup: Lookup<'_>) -> Result<Vec<Desired>, RenderError> {
    let mut objects: Vec<Desired> = Vec::new();
    let acknowledge =
        lock_out::acknowledged(spec, lookup).map_err(|fault| RenderError { place: "acknowledge".to_owned(), fault })?;
    for manifest in &spec.configurations {
        let text = |value: &Value| -> String { value.as_str().unwrap_or_default().to_owned() };
        let at = |field: &str, fault: Fault| -> RenderError {
            let object = format!("{}/{}", text(&manifest["kind"]), text(&manifest["metadata"]["name"]));
            RenderError { place: format!("{object} {}", field.trim_start_matches('.')).trim_end().to_owned(), fault }
        };
        let mut rendered = manifest.clone();
        normalise::items(rendered.get_mut("webhooks"))
            .try_for_each(|webhook| repoint(webhook, spec, mode))
            .map_err(|fault| at("", fault))?;
        let mut field = String::new();
        substitute(&mut rendered, &mut field, lookup).map_err(|fault| at(&field, fault))?;
        let desired: Desired = manifest::object(rendered).map_err(|fault| at("", fault))?;
        desired
            .content
            .webhooks()
            .iter()
            .try_for_each(|webhook| verify(webhook, spec))
            .map_err(|fault| at("", fault))?;
        if objects.iter().any(|other| other.key == desired.key) {
            return Err(at("", Fault::Duplicate("this configuration".to_owned())));
        }
        objects.push(Desired { acknowledge: acknowledge.clone(), ..desired });
    }
    for (index, entry) in spec.tenant_owned.iter().enumerate() {
        (if entry.covers_bundle() && spec.ca.is_some() {
            Err(Fault::TwoBundleOwners)
        } else {
            hand_over(&mut objects, entry, lookup)
        })
        .map_err(|fault| RenderError { place: format!("tenantOwned[{index}]"), fault })?;
    }
    Ok(objects)
}

/// Expands every string under `value`. On failure, `field` is left at the offending one.
fn substitute(value: &mut Value, field: &mut String, lookup: Lookup<'_>) -> Result<(), Fault> {
    let mut descend = |step: &[&str], child: &mut Value| -> Result<(), Fault> {
        let length = field.len();
        field.extend(step.iter().copied());
        substitute(child, field, lookup)?;
        field.truncate(length);
        Ok(())
    };
    match value {
        Value::Object(map) => map.iter_mut().try_for_each(|(key, child)| descend(&[".", key], child)),
        Value::Array(items) => {
            items.iter_mut().enumerate().try_for_each(|(index, child)| descend(&["[", &index.to_string(), "]"], child))
        }
        Value::String(text) if text.contains("${") => {
            *text = expand(text, Syntax::of(field), lookup)?;
            Ok(())
        }
        _ => Ok(()),
    }
}

fn expand(template: &str, syntax: Syntax, lookup: Lookup<'_>) -> Result<String, Fault> {
    variables::expand(template, |variable, before| {
        let value = lookup(variable, syntax)
            .ok_or_else(|| Fault::NoValue { variable: variable.to_string(), remedy: variable.remedy() })?;
        syntax.escape(&value, before).map_err(|why| Fault::Misplaced { variable: variable.to_string(), why })
    })
}

fn hand_over(objects: &mut [Desired], entry: &TenantOwned, lookup: Lookup<'_>) -> Result<(), Fault> {
    let webhook = expand(&entry.webhook, Syntax::Plain, lookup)?;
    let configuration = entry.configuration.as_deref().map(|name| expand(name, Syntax::Plain, lookup)).transpose()?;
    let target = WebhookRef { webhook, configuration, kind: entry.kind };
    let mut found = false;
    for object in objects {
        let fits =
            |webhook: &Value| -> bool { target.fits(object.key.kind, &object.key.name, Webhook(webhook).name()) };
        if object.content.webhooks().iter().any(fits) {
            object.tenant_owned.entry(target.webhook.clone()).or_default().extend(&entry.fields);
            found = true;
        }
    }
    found.then_some(()).ok_or_else(|| Fault::NoSuchWebhook(entry.webhook.clone()))
}
