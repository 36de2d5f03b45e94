//! Writes to the hub. Each is conditional on the resourceVersion that it was decided on, and returns only when the
//! watch has moved past that version, so the next decision never repeats it.

use std::fmt::Debug;

use hookherd_api::{TenantCluster, WebhookOverride, WebhookSet, marks};
use hookherd_client::executor::HubWritten;
use hookherd_client::http::{CallError, DEADLINE, call, only_at, post_params, write_result};
use hookherd_client::hub::records;
use hookherd_plan::model::{HubChange, HubKind, HubWrite, SetRecord};
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::context::Context;
use crate::key::Key;
use crate::store::{Signal, State, Store};

/// One of our own kinds.
pub(crate) trait Own: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync {
    fn api(&self, client: Client) -> Api<Self>;
    fn signal(store: &Store, key: &Key) -> Signal;
    fn seen_version(state: &State, key: &Key) -> Option<String>;
}

impl Own for TenantCluster {
    fn api(&self, client: Client) -> Api<Self> {
        Api::namespaced(client, &self.namespace().unwrap_or_default())
    }

    fn signal(store: &Store, key: &Key) -> Signal {
        store.on_cluster(key)
    }

    fn seen_version(state: &State, key: &Key) -> Option<String> {
        state.clusters.get(key)?.object.resource_version()
    }
}

impl Own for WebhookSet {
    fn api(&self, client: Client) -> Api<Self> {
        Api::all(client)
    }

    fn signal(store: &Store, _: &Key) -> Signal {
        store.on_objects()
    }

    fn seen_version(state: &State, key: &Key) -> Option<String> {
        state.sets.get(key)?.entry.object.resource_version()
    }
}

impl Own for WebhookOverride {
    fn api(&self, client: Client) -> Api<Self> {
        Api::all(client)
    }

    fn signal(store: &Store, _: &Key) -> Signal {
        store.on_objects()
    }

    fn seen_version(state: &State, key: &Key) -> Option<String> {
        state.overrides.get(key)?.object.resource_version()
    }
}

/// Each method returns whether the write happened. If not, the object had changed, and the caller decides again.
#[derive(Clone, Copy)]
pub(crate) struct Writer<'a>(pub(crate) &'a Context);

impl Writer<'_> {
    pub(crate) async fn finalizer<K: Own>(self, object: &K, present: bool) -> Result<bool, CallError> {
        let others = object.finalizers().iter().map(String::as_str).filter(|name| *name != marks::FINALIZER);
        let finalizers: Vec<&str> = others.chain(present.then_some(marks::FINALIZER)).collect();
        self.metadata(object, json!({"finalizers": finalizers})).await
    }

    /// Merges an object of fields into the metadata.
    pub(crate) async fn metadata<K: Own>(self, object: &K, metadata: Value) -> Result<bool, CallError> {
        self.merge(object, json!({"metadata": metadata})).await
    }

    pub(crate) async fn status<K: Own>(self, object: &K, status: &(impl Serialize + Sync)) -> Result<bool, CallError> {
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": object.resource_version()}, "status": status}));
        self.own(object, "patch", self.api(object).patch_status(&object.name_any(), &patch_params(), &patch)).await
    }

    pub(crate) async fn create<K: Own + Serialize>(self, object: &K) -> Result<bool, CallError> {
        self.own(object, "create", self.api(object).create(&post_params(), object)).await
    }

    pub(crate) async fn delete<K: Own>(self, object: &K) -> Result<bool, CallError> {
        self.own(object, "delete", self.api(object).delete(&object.name_any(), &only_at(object.resource_version())))
            .await
    }

    /// Replaces the record that was seen at `version`, or deletes it.
    pub(crate) async fn record(
        self,
        set: &str,
        record: Option<&SetRecord>,
        version: Option<String>,
    ) -> Result<bool, CallError> {
        let api = Api::namespaced(self.0.client.clone(), &self.0.settings.namespace);
        let name = records::name(set);
        let signal = self.0.store.on_objects();
        let map = (record.map(|record| records::pack(set, record, version.clone())).transpose())
            .map_err(|error| CallError::Transport(error.to_string()))?;
        let (verb, result) = match (&map, &version) {
            (Some(map), Some(_)) => ("update", call(api.replace(&name, &post_params(), map)).await.map(drop)),
            (Some(map), None) => match call(api.create(&post_params(), map)).await {
                Err(error) if error.code() == Some(409) => {
                    records::mark_again(&api, set).await?;
                    ("create", Err(error))
                }
                result => ("create", result.map(drop)),
            },
            (None, _) => ("delete", call(api.delete(&name, &only_at(version.clone()))).await.map(drop)),
        };
        let key = Key::global(set);
        let moved_on =
            |state: &State| -> bool { state.records.get(&key).and_then(|stored| stored.version.clone()) != version };
        self.conclude("ConfigMap", verb, result, signal, moved_on).await
    }

    /// Merges an object of fields into the spec.
    pub(crate) async fn spec<K: Own>(self, object: &K, spec: Value) -> Result<bool, CallError> {
        self.merge(object, json!({"spec": spec})).await
    }

    async fn merge<K: Own>(self, object: &K, mut patch: Value) -> Result<bool, CallError> {
        patch["metadata"]["resourceVersion"] = json!(object.resource_version());
        self.own(object, "patch", self.api(object).patch(&object.name_any(), &patch_params(), &Patch::Merge(patch)))
            .await
    }

    /// A write for ManagedResource delivery.
    pub(crate) async fn in_tenant_namespace(self, tenant: &Key, write: &HubWrite) -> Result<HubWritten, CallError> {
        let HubWrite { kind, name, version, change, .. } = write;
        let api = Api::namespaced_with(self.0.client.clone(), &tenant.namespace, &kind.resource());
        let signal = self.0.store.on_tenant(tenant);
        let result = call(async {
            Ok(match change.clone() {
                HubChange::Create(object) => {
                    let object: DynamicObject = serde_json::from_value(object).map_err(kube::Error::SerdeError)?;
                    api.create(&post_params(), &object).await?.resource_version()
                }
                HubChange::Merge(mut patch) => {
                    patch["metadata"]["resourceVersion"] = json!(version);
                    api.patch(name, &patch_params(), &Patch::Merge(patch)).await?.resource_version()
                }
                HubChange::Delete => api.delete(name, &only_at(version.clone())).await.map(|_| None)?,
            })
        })
        .await;
        let key = Key { namespace: tenant.namespace.clone(), name: name.clone() };
        let moved_on = |state: &State| match kind {
            HubKind::Secret => state.secrets.get(&key).map(|secret| &secret.version) != version.as_ref(),
            HubKind::ManagedResource => {
                state.managed_resources.get(&key).and_then(|it| it.version.as_ref()) != version.as_ref()
            }
        };
        let happened = self.conclude(kind.into(), change.verb(), result.clone().map(drop), signal, moved_on).await?;
        Ok(result.ok().filter(|_| happened).map_or(HubWritten::Stale, HubWritten::Done))
    }

    fn api<K: Own>(self, object: &K) -> Api<K> {
        object.api(self.0.client.clone())
    }

    async fn own<K: Own, T>(
        self,
        object: &K,
        verb: &'static str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<bool, CallError> {
        let key = Key::of(object);
        // An object that is not there yet has no signal of its own.
        let signal = if verb == "create" { self.0.store.on_tasks() } else { K::signal(&self.0.store, &key) };
        let result = call(request).await.map(drop);
        let moved_on = |state: &State| -> bool { K::seen_version(state, &key) != object.resource_version() };
        self.conclude(&K::kind(&()), verb, result, signal, moved_on).await
    }

    async fn conclude(
        self,
        kind: &str,
        verb: &'static str,
        result: Result<(), CallError>,
        mut signal: Signal,
        moved_on: impl Fn(&State) -> bool,
    ) -> Result<bool, CallError> {
        self.0.metrics.wrote(kind, verb, write_result(&result));
        // A create that finds no namespace is not cured by waiting for the watch.
        if let Err(error) = &result
            && (!error.is_stale() || (verb == "create" && error.code() == Some(404)))
        {
            return Err(error.clone());
        }
        let seen = async {
            while !moved_on(&self.0.store.state()) {
                signal.changed().await;
            }
        };
        match tokio::time::timeout(DEADLINE, seen).await {
            Ok(()) => Ok(result.is_ok()),
            Err(_) => result.map(|()| true),
        }
    }
}

pub(super) fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(marks::MANAGER.to_owned()), ..PatchParams::default() }
}
