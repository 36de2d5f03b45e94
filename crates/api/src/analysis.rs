//! How a rollout judges a revision by the calls that the tenants' API servers count.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Span;

/// While a wave is open, each of its tenants' real calls to the set's webhooks must stay within these limits.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Analysis {
    /// If this is false, no tenant's metrics are read.
    pub enabled: bool,
    /// A webhook with fewer calls than this in a tenant is not judged there.
    #[schemars(range(min = 1))]
    pub min_requests: u32,
    /// The share of calls that may fail.
    #[schemars(range(max = 100))]
    pub max_error_percent: u8,
    /// The percentage points by which the share of denials may exceed that from before the wave opened.
    #[schemars(range(max = 100))]
    pub max_denial_increase: u8,
    /// The limit for the 99th percentile. Left out, it is 2s for each webhook that was not slower before.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 2, max = 24), regex(pattern = r"^([0-9]{1,3}s)?([0-9]{1,6}ms)?$"))]
    #[schemars(with = "Option<String>")]
    pub max_latency: Option<Span>,
}

impl Default for Analysis {
    fn default() -> Self {
        Self { enabled: true, min_requests: 20, max_error_percent: 5, max_denial_increase: 50, max_latency: None }
    }
}

impl Analysis {
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// What one tenant's real traffic has shown of a revision.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct AnalysisStatus {
    /// Identifies the rollout.
    pub rollout: String,
    /// Passed, Failed, TooLittleTraffic, NoBaseline if denials could not be judged, or NotRead.
    #[schemars(with = "String")]
    pub state: AnalysisState,
    pub message: String,
    /// The calls until the wave opened, so that a restart does not take later ones for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub baselines: Vec<Baseline>,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum AnalysisState {
    Passed,
    Failed,
    TooLittleTraffic,
    NoBaseline,
    #[serde(other)]
    NotRead,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Baseline {
    pub webhook: String,
    pub mutating: bool,
    /// The calls that were admitted or denied.
    pub answered: u64,
    pub denied: u64,
    /// Its 99th percentile was over 2s.
    pub was_slow: bool,
    /// The share of calls that are known to have taken over 2s.
    #[serde(default)]
    pub slow_percent: u8,
}
