//! The configuration that the rules judge.

use hookherd_api::Kind;
use hookherd_api::json::{list, name_of};
use serde_json::Value;

#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub kind: Kind,
    pub name: &'a str,
    /// The defaults of v1 may be filled in or left out.
    pub webhooks: &'a [Value],
    /// This is null unless it is a policy or a binding.
    pub spec: &'a Value,
}

impl<'a> Subject<'a> {
    /// `object` is a whole configuration.
    pub fn of(kind: Kind, object: &'a Value) -> Self {
        Self { kind, name: name_of(object), webhooks: list(&object["webhooks"]), spec: &object["spec"] }
    }
}
