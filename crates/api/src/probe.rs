//! Proof that a set's webhooks work.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::schema;

/// An object that is sent through each tenant's own API server as a dry run. Nothing is stored.
#[derive(Clone, Debug, Deserialize, KubeSchema, PartialEq, Serialize)]
#[x_kube(validation = Rule::new("(self.expect == 'Mutated') == has(self.result)")
    .message("expect: Mutated needs result, a fragment that only the reply contains; Denied takes none"))]
pub struct Probe {
    /// String values may hold variables.
    #[schemars(schema_with = "schema::object")]
    pub object: Value,
    pub expect: Expect,
    /// For Mutated: a fragment that the reply contains, and the object does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::fragment")]
    pub result: Option<Value>,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum Expect {
    Denied,
    Mutated,
}
