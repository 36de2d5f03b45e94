//! Reads one whole configuration, with its variables filled in, as an object to deliver.

use std::collections::{BTreeMap, BTreeSet};

use hookherd_api::names::is_object_name;
use hookherd_api::{Kind, Webhook, marks};
use hookherd_rules::karmada::Violation;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Desired, Fault, lock_out};
use crate::bundle::{self, Bundle, BundleError};
use crate::{Content, Labels, ObjectKey, disarm, normalise, overlay};

/// Of a manifest's metadata only the name, labels and annotations mean anything in another cluster.
#[derive(Deserialize)]
struct Manifest {
    #[serde(rename = "apiVersion")]
    _api_version: String,
    kind: Kind,
    metadata: Metadata,
    #[serde(flatten)]
    body: Map<String, Value>,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    labels: Option<Labels>,
    annotations: Option<Labels>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

const IGNORED_METADATA: [&str; 12] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

pub(super) fn object(manifest: Value) -> Result<Desired, Fault> {
    let Manifest { kind, metadata, mut body, .. } =
        serde_path_to_error::deserialize(manifest).map_err(|error| Fault::Malformed(error.to_string()))?;
    if let Some(field) = metadata.rest.keys().find(|field| !IGNORED_METADATA.contains(&field.as_str())) {
        return Err(Fault::Malformed(format!("metadata has no field {field}: correct it, or remove it")));
    }
    if !is_object_name(&metadata.name) {
        return Err(Fault::InvalidName(metadata.name));
    }
    normalise::body(kind, &mut body);
    let mut names = BTreeSet::new();
    for webhook in normalise::items(body.get_mut("webhooks")) {
        let name = Webhook(webhook).name().to_owned();
        normalise_bundle(webhook).map_err(|error| Fault::Bundle(name.clone(), error))?;
        if let Some(name) = names.replace(name) {
            return Err(Fault::Duplicate(format!("webhook {name}")));
        }
    }
    if let Some(Violation { path, message, .. }) = hookherd_rules::validate(kind, &body).into_iter().next() {
        return Err(Fault::Malformed(format!("{path} {message}")));
    }
    let unmarked =
        |map: Option<Labels>| map.into_iter().flatten().filter(|(key, _)| !key.starts_with(marks::PREFIX)).collect();
    let mut content =
        Content { labels: unmarked(metadata.labels), annotations: unmarked(metadata.annotations), body: body.into() };
    // An object that was exported while it was disarmed or overridden still has hookherd's matchConditions.
    disarm::arm(&mut content);
    Ok(Desired {
        key: ObjectKey { kind, name: metadata.name },
        set: String::new(),
        content: overlay::lift(&content).unwrap_or(content),
        tenant_owned: BTreeMap::new(),
        tolerated_selector_keys: Vec::new(),
        owns_bundle: false,
        acknowledge: Vec::new(),
        refusal: Default::default(),
        hash: String::new(),
    })
}

/// Keeps a real certificate, and removes a placeholder.
fn normalise_bundle(webhook: &mut Value) -> Result<(), BundleError> {
    let Some(client) = webhook.get_mut("clientConfig").and_then(Value::as_object_mut) else { return Ok(()) };
    if let Some(Value::String(text)) = client.remove("caBundle")
        && let Bundle::Certificates(bundle) = bundle::classify(&text)?
    {
        client.insert("caBundle".to_owned(), Value::String(bundle));
    }
    Ok(())
}

/// Validates an object that an interpreter webhook has made of `sent`, as if it were a manifest. hookherd's marks are
/// kept, and so is each bundle that the webhook left alone, since it may be the tenant's own.
pub fn recheck(mut returned: Value, desired: &Desired, sent: &Content) -> Result<Content, Fault> {
    const BUNDLE: &str = "/clientConfig/caBundle";
    // A webhook that decodes into Go types returns an empty status.
    returned.as_object_mut().and_then(|fields| fields.remove("status"));
    let mut unchanged = BTreeMap::new();
    for webhook in normalise::items(returned.get_mut("webhooks")) {
        let name = Webhook(webhook).name().to_owned();
        let old = sent.webhook(&name).and_then(|old| old.pointer(BUNDLE));
        unchanged.extend(webhook.pointer_mut(BUNDLE).filter(|new| Some(&**new) == old).map(|new| (name, new.take())));
    }
    let Desired { key, mut content, .. } = object(returned)?;
    if key != desired.key {
        return Err(Fault::Malformed(format!("it is {key}")));
    }
    for webhook in normalise::items(content.body.get_mut("webhooks")) {
        if let Some(bundle) = unchanged.remove(Webhook(webhook).name()) {
            webhook["clientConfig"]["caBundle"] = bundle;
        }
    }
    let known = lock_out::lock_outs(desired, sent, None);
    if let Some(new) = lock_out::lock_outs(desired, &content, None)
        .iter()
        .find(|new| known.iter().all(|old| (old.rule, &old.webhook) != (new.rule, &new.webhook)))
    {
        return Err(Fault::Malformed(lock_out::to_verdict("it", new).message));
    }
    let marks = |map: &Labels| map.clone().into_iter().filter(|(key, _)| key.starts_with(marks::PREFIX));
    content.labels.extend(marks(&sent.labels));
    content.annotations.extend(marks(&sent.annotations));
    Ok(content)
}
