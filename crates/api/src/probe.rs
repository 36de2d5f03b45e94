//! Proof that a set's webhooks work.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::schema;

/// Objects that are sent through each tenant's own API server as dry runs. Nothing is stored.
#[derive(Clone, Debug, Deserialize, KubeSchema, PartialEq, Serialize)]
#[x_kube(validation = Rule::new("(has(self.expect) && self.expect == 'Mutated') == has(self.result)")
    .message("expect: Mutated needs result, a fragment that only the reply contains; Denied takes none"))]
#[x_kube(validation = Rule::new("has(self.object) == has(self.expect)").message("object and expect go together"))]
#[x_kube(validation = Rule::new("has(self.object) || (has(self.allowed) && size(self.allowed) > 0)")
    .message("a probe needs object and expect, or allowed"))]
pub struct Probe {
    /// An object that the set's webhooks must deny or mutate. String values may hold variables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::object")]
    pub object: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expect: Option<Expect>,
    /// For Mutated: a fragment that the reply contains, and the object does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::fragment")]
    pub result: Option<Value>,
    /// Objects that must be admitted. A new endpoint that denies one is never enforced. String values may hold variables.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::objects")]
    pub allowed: Vec<Value>,
}

impl Probe {
    pub fn objects(&self) -> impl Iterator<Item = &Value> {
        self.object.iter().chain(&self.allowed)
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum Expect {
    Denied,
    Mutated,
}
