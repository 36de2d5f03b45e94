//! An entry by which a person accepts the risk of one finding.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Kind;

#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub struct Acknowledge {
    /// The name of the webhook, or of the policy.
    #[schemars(length(min = 1))]
    pub webhook: String,
    /// Narrows the entry to configurations of this kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    /// Narrows the entry to configurations of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub configuration: Option<String>,
    /// The rule's id, as `hookherd lint` prints it.
    #[schemars(regex(pattern = r"^[a-z]+(-[a-z0-9]+)*$"))]
    pub rule: String,
    /// Why the risk is accepted.
    #[schemars(length(min = 1))]
    pub reason: String,
}
