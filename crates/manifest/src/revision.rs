//! The content of a set at one time.

use hookherd_api::{
    Acknowledge, Ca, Endpoint, KeyRef, Kind, Location, ObjectRef, Patch, Probe, TenantOwned, Webhook, WebhookSetSpec,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::hash;

/// The part of a set's spec that a revision covers. A new field must be skipped while it has its default, so that
/// existing revisions keep their ids.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RevisionSpec {
    pub configurations: Vec<Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tenant_owned: Vec<TenantOwned>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<CaSource>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub acknowledge: Vec<Acknowledge>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<Probe>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<Patch>,
}

impl RevisionSpec {
    pub fn has_webhooks(&self) -> bool {
        self.configurations.iter().any(|manifest| Webhook::all_in(manifest).next().is_some())
    }

    /// Its admission policies and their bindings.
    pub fn policies(&self) -> impl Iterator<Item = &Value> {
        self.configurations.iter().filter(|manifest| Kind::of(manifest).is_some_and(Kind::is_policy_or_binding))
    }

    /// Whether it has neither a webhook nor a policy.
    pub fn is_empty(&self) -> bool {
        !self.has_webhooks() && self.policies().next().is_none()
    }
}

/// The names by which an API server's errors may refer to a manifest: those of its webhooks, or its own and that of its policy.
pub fn names_in(manifest: &Value) -> impl Iterator<Item = &str> {
    let own = Kind::of(manifest).is_some_and(Kind::is_policy_or_binding).then(|| hookherd_api::json::name_of(manifest));
    Webhook::all_in(manifest).map(Webhook::name).chain(own).chain(manifest["spec"]["policyName"].as_str())
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Revision {
    pub id: String,
    pub spec: RevisionSpec,
}

impl Revision {
    pub fn of(set: &WebhookSetSpec) -> Self {
        let spec = RevisionSpec {
            configurations: set.configurations.clone(),
            tenant_owned: set.tenant_owned.clone(),
            endpoint: set.endpoint.clone(),
            ca: set.ca.as_ref().and_then(CaSource::of),
            acknowledge: set.acknowledge.clone(),
            probe: set.probe.clone(),
            patches: set.patches.clone(),
        };
        Self { id: hash(&spec, 12), spec }
    }
}

impl PartialEq for Revision {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

/// Which CA a revision names. Its content and its durations are outside the revision.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum CaSource {
    Secret(KeyRef),
    ConfigMap(KeyRef),
    Certificate(ObjectRef),
    Managed { secret: ObjectRef, location: Location },
}

impl CaSource {
    pub fn of(ca: &Ca) -> Option<Self> {
        (ca.secret_ref.clone().map(Self::Secret))
            .or_else(|| ca.config_map_ref.clone().map(Self::ConfigMap))
            .or_else(|| ca.certificate_ref.clone().map(Self::Certificate))
            .or_else(|| ca.managed.clone().map(|it| Self::Managed { secret: it.serving_secret, location: it.location }))
    }

    /// A CA's history is kept under this id, so that an old source cannot mask a wrong new one.
    pub fn id(&self) -> String {
        hash(self, 8)
    }

    /// Returns the serving Secret, if each tenant has its own.
    pub fn in_tenant(&self) -> Option<&ObjectRef> {
        if let Self::Managed { secret, location: Location::Tenant } = self { Some(secret) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `printf '{"configurations":[{"a":1,"b":2}]}' | sha256sum`
    #[test]
    fn a_revision_id_is_a_stored_format_and_ignores_key_order_and_settings() {
        let spec = json!({"tenants": {"namespaceSelector": {}}, "adopt": true, "configurations": [{"b": 2, "a": 1}]});
        assert_eq!(Revision::of(&serde_json::from_value(spec).unwrap()).id, "f9e4c5bb5dc1");
    }
}
