//! Drops the metadata that ties a manifest to one cluster, or to the tool that put it there.

use hookherd_api::json::text;
use hookherd_api::marks;

use super::Draft;
use crate::read::{Node, Step};

pub(super) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Only an API server sets these.
const SERVER_SET_FIELDS: [&str; 6] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"];

/// The events of an object that Helm creates only to test, roll back or delete a release.
pub(super) fn passing_helm_hook(object: &Node) -> Option<&str> {
    let events = object.get("metadata")?.get("annotations")?.get("helm.sh/hook")?.as_str()?;
    let is_passing =
        |event: &str| event.starts_with("test") || event.ends_with("-delete") || event.ends_with("-rollback");
    events.split(',').map(str::trim).all(is_passing).then_some(events)
}

/// Drops that metadata, and returns whether the manifest is an export from a live cluster.
pub(super) fn clean(draft: &mut Draft<'_>) -> bool {
    let mut dropped = Vec::new();
    if draft.object.as_object_mut().and_then(|object| object.remove("status")).is_some() {
        dropped.push("status".to_owned());
    }
    let Some(metadata) = draft.object["metadata"].as_object_mut() else {
        return false;
    };
    metadata.retain(|_, value| !value.is_null());
    let is_live = SERVER_SET_FIELDS.iter().any(|key| metadata.contains_key(*key))
        || metadata.get("annotations").is_some_and(|annotations| annotations.get(LAST_APPLIED).is_some());
    metadata.retain(|field, value| {
        let Some(map) = value.as_object_mut().filter(|_| field == "labels" || field == "annotations") else {
            dropped.extend((field != "name").then(|| field.clone()));
            return field == "name";
        };
        map.retain(|key, value| {
            let is_mark = key == LAST_APPLIED || marks::shows_ownership(key, text(value), is_live);
            dropped.extend(is_mark.then(|| key.clone()));
            // `kubectl apply` drops an entry without a value too.
            !is_mark && !value.is_null()
        });
        !map.is_empty()
    });
    if !dropped.is_empty() {
        draft.note(&[Step::Key("metadata")], format!("dropped {}", dropped.join(", ")));
    }
    is_live
}
