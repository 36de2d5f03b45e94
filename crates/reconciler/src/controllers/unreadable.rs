//! Says so on those of our objects that cannot be read, which no other loop sees.

use std::collections::BTreeMap;

use hookherd_api::{Conditions, Reason, State, marks};
use hookherd_client::backoff::Backoff;
use hookherd_client::http::{CallError, call, write_result};
use jiff::Timestamp;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::core::{ObjectMeta, Request, Resource};
use kube_runtime::events::EventType;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::warn;

use crate::context::Context;
use crate::hub::Writer;
use crate::key::Key;
use crate::store::Flawed;

/// Runs for ever.
pub(crate) async fn report_unreadable(context: &Context) {
    let mut changes = context.store.flaws_changed.subscribe();
    let mut backoff = Backoff::default();
    // The resourceVersion at which each object has been dealt with.
    let mut done = BTreeMap::new();
    loop {
        let all: Vec<_> = context.store.state().flawed.values().flat_map(BTreeMap::values).cloned().collect();
        let before = std::mem::take(&mut done);
        let mut has_failed = false;
        for flawed in &all {
            let ObjectMeta { uid, resource_version, .. } = &flawed.flaw.metadata;
            let result = if before.get(uid) == Some(resource_version) { Ok(()) } else { report(context, flawed).await };
            match result {
                Err(error) if !error.is_stale() => {
                    warn!(object = %Key::of_metadata(&flawed.flaw.metadata), %error, "cannot write an object that is not readable");
                    has_failed = true;
                }
                _ => _ = done.insert(uid.clone(), resource_version.clone()),
            }
        }
        // Another writer may keep putting such a value back.
        backoff.pause().await;
        if !has_failed && !changes.has_changed().unwrap_or_default() {
            _ = changes.changed().await;
            backoff.reset();
        }
        changes.mark_unchanged();
    }
}

async fn report(context: &Context, flawed: &Flawed) -> Result<(), CallError> {
    let metadata = &flawed.flaw.metadata;
    let resource = (flawed.resource)();
    let requests = Request::new(DynamicObject::url_path(&resource, metadata.namespace.as_deref()));
    let name = metadata.name.as_deref().unwrap_or_default();
    let finalizers = metadata.finalizers.as_deref().unwrap_or_default();
    let is_blocking_deletion =
        metadata.deletion_timestamp.is_some() && finalizers.iter().any(|it| it == marks::FINALIZER);
    let (operation, subresource, reason, note) = if is_blocking_deletion && !flawed.is_usable {
        let others: Vec<_> = finalizers.iter().filter(|it| *it != marks::FINALIZER).collect();
        let note = "it was deleted while it could not be read, so what it delivered is left in place".to_owned();
        (("/metadata/finalizers", json!(others)), None, "CleanupIncomplete", note)
    } else {
        let Some((status, note)) = new_status(flawed) else { return Ok(()) };
        (("/status", status), Some("status"), Reason::Unreadable.into(), note)
    };
    let operations = [("/metadata/resourceVersion", json!(metadata.resource_version)), operation];
    let operations = json!(operations.map(|(path, value)| json!({"op": "add", "path": path, "value": value})));
    let patch = Patch::<()>::Json(Deserialize::deserialize(operations).map_err(|_| CallError::Garbled)?);
    let params = PatchParams { field_manager: Some(marks::MANAGER.to_owned()), ..PatchParams::default() };
    let request = match subresource {
        Some(subresource) => requests.patch_subresource(subresource, name, &params, &patch),
        None => requests.patch(name, &params, &patch),
    };
    // The reply is the object, so it is not decoded.
    let result = call(context.client.request_text(request.map_err(kube::Error::BuildRequest)?)).await;
    context.metrics.wrote(&resource.kind, "patch", write_result(&result));
    result?;
    let subject = DynamicObject { types: None, metadata: metadata.clone(), data: Value::Null }.object_ref(&resource);
    Writer(context).event_on(subject, EventType::Warning, reason, &note).await;
    Ok(())
}

/// The status to store and what to say about it, unless it is stored already.
fn new_status(flawed: &Flawed) -> Option<(Value, String)> {
    let flaw = &flawed.flaw;
    let mut status = flaw.status.as_object().cloned().unwrap_or_default();
    if flawed.is_usable {
        return Some((
            status.into(),
            format!("a value that this version cannot read is dropped from the status: {}", flaw.cause),
        ));
    }
    let old = Conditions::deserialize(&flaw.status["conditions"]).unwrap_or_default();
    let message = flaw.message();
    let generation = flaw.metadata.generation;
    let conditions = old.next(State::Unknown, Reason::Unreadable, &message, generation, Timestamp::now());
    status.extend([("conditions".to_owned(), json!(conditions)), ("observedGeneration".to_owned(), json!(generation))]);
    (conditions != old).then(|| (status.into(), message))
}
