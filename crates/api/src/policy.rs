//! Views of the `spec` of an admission policy and of a binding. Any JSON may be viewed.

use serde_json::Value;

use crate::json::{list, text};

#[derive(Clone, Copy, Debug)]
pub struct Policy<'a>(pub &'a Value);

impl<'a> Policy<'a> {
    /// Says whether requests are refused when the policy cannot be evaluated.
    pub fn fails_closed(self) -> bool {
        self.0["failurePolicy"] != "Ignore"
    }

    pub fn match_conditions(self) -> &'a [Value] {
        list(&self.0["matchConditions"])
    }

    /// The `apiVersion` and `kind` of its parameters, if it takes any.
    pub fn param_kind(self) -> Option<(&'a str, &'a str)> {
        let kind = self.0.get("paramKind").filter(|kind| kind.is_object())?;
        Some((text(&kind["apiVersion"]), text(&kind["kind"])))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Binding<'a>(pub &'a Value);

impl<'a> Binding<'a> {
    pub fn policy_name(self) -> &'a str {
        text(&self.0["policyName"])
    }

    pub fn param_ref(self) -> Option<&'a Value> {
        self.0.get("paramRef").filter(|reference| reference.is_object())
    }

    /// Says whether a missing parameter is a failure of the policy.
    pub fn needs_param(self) -> bool {
        self.param_ref().is_some_and(|reference| reference["parameterNotFoundAction"] != "Allow")
    }

    /// Says whether its policy's verdicts count. A mutating policy's binding has no actions to choose from.
    pub fn enforces(self) -> bool {
        self.0.get("validationActions").is_none_or(|actions| list(actions).iter().any(|action| action == "Deny"))
    }
}
