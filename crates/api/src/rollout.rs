//! How a new revision spreads over the fleet.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Analysis, Span, schema};

/// Without this, all tenants get a new revision at once.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// A last wave, for the rest, follows these.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub waves: Vec<Wave>,
    /// How long a wave must be Ready before the next one opens.
    #[serde(default = "Span::soak")]
    pub soak: Span,
    /// How long each wave has to become Ready.
    #[serde(default = "Span::deadline")]
    pub deadline: Span,
    /// The rollout fails when more tenants than this do.
    #[serde(default)]
    pub max_failures: u16,
    #[serde(default)]
    pub on_failure: OnFailure,
    // The default is left out, so that a set from before this field keeps its hash and retries no failed rollout.
    #[serde(default, skip_serializing_if = "Analysis::is_default")]
    #[schemars(extend("default" = {}))]
    pub analysis: Analysis,
    /// In each wave, a new or changed validating policy first only warns for this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warn_for: Option<Span>,
    /// With more violations than this in a wave while it warns, or with any evaluation error, the rollout halts.
    #[serde(default, skip_serializing_if = "is_zero")]
    #[schemars(extend("default" = 0))]
    pub max_warnings: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

#[derive(Clone, Debug, Deserialize, KubeSchema, PartialEq, Serialize)]
#[x_kube(validation = Rule::new("has(self.clusterSelector) != has(self.percent)")
    .message("a wave takes exactly one of clusterSelector and percent"))]
#[serde(rename_all = "camelCase")]
pub struct Wave {
    /// On the labels of TenantClusters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::selector")]
    pub cluster_selector: Option<LabelSelector>,
    /// Of the set's tenants, counting those of earlier waves, rounded up.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub percent: Option<u8>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum OnFailure {
    #[default]
    Rollback,
    Halt,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// The newest wave that is open, from 1.
    pub wave: i32,
    /// With the last one.
    pub waves: i32,
    /// Warning, Delivering, Soaking, Proving, Halted or RolledBack.
    pub stage: String,
    /// How many tenants the open waves have.
    pub tenants: i32,
    pub soak_ends_at: Option<Time>,
    /// Who has run `hookherd rollout pause`.
    pub paused_by: Option<String>,
    /// While the newest wave only warns: the violations in all of its tenants.
    pub violations: Option<u64>,
    /// While the newest wave only warns: the evaluation errors in all of its tenants.
    pub evaluation_errors: Option<u64>,
}

/// What the warn-only copies of a revision's policies have shown in one tenant.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WarnStatus {
    /// Identifies the rollout.
    pub rollout: String,
    /// Warning, Done once the time is over and the counts are read, Unchanged if no policy changes here, Rejected, or NotRead.
    #[schemars(with = "String")]
    pub state: WarnState,
    pub message: String,
    /// When the copies came into force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    #[serde(default)]
    pub violations: u64,
    #[serde(default)]
    pub evaluation_errors: u64,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum WarnState {
    Warning,
    Done,
    Unchanged,
    Rejected,
    #[serde(other)]
    NotRead,
}

/// The spec's revision is withdrawn until the spec changes, or until `hookherd rollout retry`.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct RollbackStatus {
    pub from: String,
    /// The revision that a person has chosen for all tenants. After a failed rollout, each has what it had before.
    pub to: Option<String>,
    /// Identifies the spec.
    pub attempt: String,
    pub cause: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct HeldRemoval {
    /// Stands for exactly this list of tenants.
    pub id: String,
    pub count: i32,
}
