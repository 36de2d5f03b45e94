//! The `hookherd.dev/v1alpha1` API: the custom resources, their conditions, and the marks on delivered objects.

// Each `printcolumn` of a CRD repeats `type_`, which clippy takes for a mistake.
#![allow(clippy::duplicated_attributes)]

mod acknowledge;
mod analysis;
mod ca;
mod command;
mod condition;
mod endpoint;
mod gardener;
pub mod json;
mod json_schema;
mod kinds;
pub mod marks;
pub mod names;
mod patch;
mod policy;
mod probe;
mod reason;
mod rollout;
mod schema;
pub mod selector;
mod strict;
mod tenant_cluster;
mod url;
mod verdict;
mod webhook;
mod webhook_override;
mod webhook_ref;
mod webhook_set;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use acknowledge::Acknowledge;
pub use analysis::{Analysis, AnalysisState, AnalysisStatus, Baseline};
pub use ca::{Ca, KeyRef, Location, ManagedCa, ObjectRef, Span};
pub use command::{Command, CommandAction};
pub use condition::{Condition, ConditionStatus, ConditionType, Conditions};
pub use endpoint::{Endpoint, EndpointMode, EndpointService};
pub use gardener::Gardener;
pub use json_schema::json_schemas;
pub use kinds::{Defaults, Family, Kind, KindInfo};
pub use patch::Patch;
pub use policy::{Binding, Policy};
pub use probe::{Expect, Probe};
pub use reason::{Category, Class, Lifetime, Reason, State};
pub use rollout::{HeldRemoval, OnFailure, RollbackStatus, Rollout, RolloutStatus, WarnState, WarnStatus, Wave};
pub use tenant_cluster::{
    CheckState, CheckStatus, ClusterProfileRef, CredentialSource, Delivery, EndCheck, Hashes, ObjectStatus,
    ReplacedCertificate, SecretRef, SetStatus, TenantCluster, TenantClusterSpec, TenantClusterStatus,
    UnappliedOverride,
};
pub use url::Url;
pub use verdict::{Verdict, first_few};
pub use webhook::{ClientConfig, ServiceReference, Webhook};
pub use webhook_override::{
    Exempt, OverrideAction, OverrideTenants, Redirect, WebhookOverride, WebhookOverrideSpec, WebhookOverrideStatus,
};
pub use webhook_ref::WebhookRef;
pub use webhook_set::{
    Controller, OwnedField, TenantCounts, TenantOwned, TenantProblem, TenantSelectors, WebhookSet, WebhookSetSpec,
    WebhookSetStatus,
};

/// One WebhookSet holds at most this many configurations.
pub const MAX_CONFIGURATIONS: usize = 256;

/// One WebhookSet holds at most this many patches.
pub const MAX_PATCHES: usize = 64;

/// The namespace in a tenant in which `onboard` makes hookherd's account, and lets it send the endpoint check.
pub const TENANT_NAMESPACE: &str = "hookherd-tenant";

/// `probe.allowed` holds at most this many objects.
pub const MAX_ALLOWED_OBJECTS: usize = 16;

/// What happens to delivered objects that are no longer wanted. `Orphan` on either the set or the tenant wins.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Orphan,
}

fn yes() -> bool {
    true
}

/// Returns the definition of every custom resource.
pub fn crds() -> Vec<CustomResourceDefinition> {
    derived_crds().map(strict::with_strict_spec).map(schema::with_unobserved_status).into()
}

fn derived_crds() -> [CustomResourceDefinition; 3] {
    [TenantCluster::crd(), WebhookSet::crd(), WebhookOverride::crd()]
}
