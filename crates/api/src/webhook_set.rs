//! What to deliver, and to whom.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{EnumString, IntoStaticStr};

use crate::{
    Acknowledge, Ca, Conditions, DeletionPolicy, Endpoint, Gardener, HeldRemoval, Kind, Probe, Reason, RollbackStatus,
    Rollout, RolloutStatus, Span, State, schema,
};

/// Webhook configurations, and the tenants that receive them.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "hookherd.dev",
    version = "v1alpha1",
    kind = "WebhookSet",
    doc = "Webhook configurations that are delivered to the selected tenant clusters and kept right there.",
    status = "WebhookSetStatus",
    shortname = "whs",
    category = "hookherd",
    derive = "PartialEq",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Tenants", type_ = "integer", json_path = ".status.tenants.matched"),
    printcolumn(name = "Synced", type_ = "integer", json_path = ".status.tenants.ready"),
    printcolumn(name = "Revision", type_ = "string", json_path = ".status.revision"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].message")
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WebhookSetSpec {
    /// Which tenants receive the set. Both selectors must match.
    pub tenants: TenantSelectors,
    /// Whole webhook configurations, admission policies and their bindings. String values may hold variables.
    #[schemars(schema_with = "schema::configurations")]
    pub configurations: Vec<Value>,
    /// Changes to the configurations in some tenants. They apply in this order, after `endpoint`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = crate::MAX_PATCHES))]
    pub patches: Vec<crate::Patch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<Ca>,
    /// Fields that are set on creation, and then left to a writer inside the tenant.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tenant_owned: Vec<TenantOwned>,
    /// Takes over, in place, an existing object of the same name that nobody owns.
    #[serde(default)]
    pub adopt: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gardener: Option<Gardener>,
    /// Lock-out findings that do not hold the set back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub acknowledge: Vec<Acknowledge>,
    /// A write that could make calls fail waits until the tenant's API server has called the endpoint. If this is false,
    /// hookherd writes at once, and status still says whether the webhooks answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = true))]
    pub wait_for_backend: Option<bool>,
    /// How often each distinct server is called at rest. 0s turns these checks off.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = Span::check_interval()))]
    pub check_interval: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<Probe>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// Stops all tenant writes for this set, except overrides, their undoing, adding a CA, and clean-up on deletion.
    #[serde(default)]
    pub suspend: bool,
    /// Whether objects that are no longer wanted are deleted, or only lose hookherd's marks.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TenantSelectors {
    /// On the labels of hub namespaces. `{}` selects all.
    #[schemars(schema_with = "schema::selector")]
    pub namespace_selector: LabelSelector,
    /// On the labels of TenantClusters. Left out, it selects all.
    #[serde(default, skip_serializing_if = "is_everything")]
    #[schemars(schema_with = "schema::selector")]
    pub cluster_selector: LabelSelector,
}

fn is_everything(selector: &LabelSelector) -> bool {
    *selector == LabelSelector::default()
}

#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub struct TenantOwned {
    /// The name of the webhook.
    #[schemars(length(min = 1))]
    pub webhook: String,
    /// Narrows the entry to configurations of this kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    /// Narrows the entry to configurations of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub configuration: Option<String>,
    #[schemars(length(min = 1))]
    pub fields: Vec<OwnedField>,
}

impl TenantOwned {
    pub fn covers_bundle(&self) -> bool {
        self.fields.iter().any(|field| matches!(field, OwnedField::CaBundle | OwnedField::ClientConfig))
    }
}

/// A field of a webhook, as a dotted path.
#[derive(
    Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Deserialize, EnumString, IntoStaticStr, JsonSchema, Serialize,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
#[non_exhaustive]
pub enum OwnedField {
    AdmissionReviewVersions,
    ClientConfig,
    #[serde(rename = "clientConfig.caBundle")]
    #[strum(serialize = "clientConfig.caBundle")]
    CaBundle,
    #[serde(rename = "clientConfig.service")]
    #[strum(serialize = "clientConfig.service")]
    Service,
    #[serde(rename = "clientConfig.service.name")]
    #[strum(serialize = "clientConfig.service.name")]
    ServiceName,
    #[serde(rename = "clientConfig.service.namespace")]
    #[strum(serialize = "clientConfig.service.namespace")]
    ServiceNamespace,
    #[serde(rename = "clientConfig.service.path")]
    #[strum(serialize = "clientConfig.service.path")]
    ServicePath,
    #[serde(rename = "clientConfig.service.port")]
    #[strum(serialize = "clientConfig.service.port")]
    ServicePort,
    #[serde(rename = "clientConfig.url")]
    #[strum(serialize = "clientConfig.url")]
    Url,
    FailurePolicy,
    MatchConditions,
    MatchPolicy,
    NamespaceSelector,
    ObjectSelector,
    ReinvocationPolicy,
    Rules,
    SideEffects,
    TimeoutSeconds,
}

// Every field is always serialised: status is written as a merge patch, in which only a null clears a field.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WebhookSetStatus {
    #[serde(default)]
    pub conditions: Conditions,
    pub observed_generation: Option<i64>,
    /// The revision that is being delivered. While the spec is unusable, it is the last good one.
    pub revision: Option<String>,
    /// The revision that a rollback returns to.
    pub stable_revision: Option<String>,
    /// While one is under way, halted or rolled back.
    pub rollout: Option<RolloutStatus>,
    /// While the spec's revision is rolled back.
    pub rollback: Option<RollbackStatus>,
    /// The number of the last `hookherd rollback` or `hookherd rollout` that the controller has seen.
    pub observed_command: Option<i64>,
    /// `spec.tenants` as the controller last saw it, as JSON, so that an edit is told from a change of labels.
    pub observed_selectors: Option<String>,
    /// While removals wait for `hookherd approve`.
    pub removal_held: Option<HeldRemoval>,
    #[serde(default)]
    pub tenants: TenantCounts,
    /// At most ten of the tenants that are not ready, failures first.
    #[serde(default)]
    pub problems: Vec<TenantProblem>,
    pub controller: Option<Controller>,
}

/// The flags of the controller that keeps the set, for the commands that must see what it sees.
#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Controller {
    pub namespace: String,
    pub instance: String,
    /// As I/N, the shards that no process leads. Their tenants' own status is stale.
    #[serde(default)]
    pub dead_shards: Vec<String>,
    /// This is true if it runs with --allow-tenant-pause=false.
    pub refuses_pauses: Option<bool>,
}

/// `ready`, `failed` and `unknown` add up to `matched`.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct TenantCounts {
    pub matched: i32,
    pub ready: i32,
    pub failed: i32,
    /// Unreachable, suspended, asleep, or not there yet.
    pub unknown: i32,
}

impl TenantCounts {
    pub fn add(&mut self, state: State) {
        self.matched += 1;
        match state {
            State::Ready => self.ready += 1,
            State::Unknown => self.unknown += 1,
            State::Failed => self.failed += 1,
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct TenantProblem {
    /// The TenantCluster, as `namespace/name`.
    pub tenant: String,
    #[schemars(with = "String")]
    pub reason: Reason,
    pub message: String,
}
