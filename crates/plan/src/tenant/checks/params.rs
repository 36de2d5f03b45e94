//! The look at a binding's parameter: whether it exists, and whether the API server sees it as it is.

use std::time::Duration;

use hookherd_api::Binding;
use hookherd_manifest::param_check::ParamCheck;
use hookherd_manifest::{ObjectKey, Owner};
use serde_json::Value;

use super::{CheckKey, CheckRequest, CheckResult, Checks};

/// An API server loads its policies once a second.
const WHILE_LOADING: Duration = Duration::from_millis(500);

pub(in crate::tenant) const RESTART: &str =
    "If that lasts, restart the tenant's API servers or take a custom resource as the paramKind";

#[derive(Clone, Debug, serde::Serialize)]
pub struct ParamRequest {
    pub policy: ObjectKey,
    /// As much of the policy's spec as matters. If it is not hookherd's, it must be read.
    pub spec: Option<Value>,
    pub reference: Option<Value>,
    /// Without an owner there is no parameter check to ask.
    #[serde(skip)]
    pub owner: Option<Owner>,
}

impl ParamRequest {
    pub fn new(policy: ObjectKey, spec: Option<&Value>, binding: Binding<'_>, owner: Option<Owner>) -> Self {
        let spec = spec
            .map(|spec| serde_json::json!({"paramKind": spec["paramKind"], "failurePolicy": spec["failurePolicy"]}));
        Self { policy, spec, reference: binding.param_ref().cloned(), owner }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ParamReport {
    pub result: ParamResult,
    /// The parameter check that was asked, which the tenant should therefore have.
    pub check: Option<(ParamCheck, ParamCheckState)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ParamCheckState {
    Answered,
    /// The dry run was admitted. The result says only what is stored in the tenant.
    NotLoaded,
    /// No answer is to be expected, so that result has to do.
    Unavailable,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ParamResult {
    /// It is there, or none is needed.
    Found,
    /// Each request needs a parameter in its own namespace, and is denied without one.
    PerNamespace,
    Missing(MissingParam),
    /// The API server uses an old version of it, as this clause says.
    Outdated(String),
    /// It exists, but something else refuses the check's dry run in these words.
    Unproven {
        refusal: String,
        is_built_in: bool,
    },
    NoPolicy,
    Forbidden,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MissingParam {
    /// This is a whole clause.
    pub what: String,
    /// It exists, and only the API server's cache lacks it.
    pub exists: bool,
    /// The API server does not even have the kind.
    pub is_kind: bool,
    pub fails_closed: bool,
}

impl MissingParam {
    /// A clause that can follow "because".
    pub fn cause(&self) -> String {
        if self.exists { self.what.clone() } else { format!("its parameter is missing: {}", self.what) }
    }

    /// A sentence without its full stop.
    pub fn fix(&self) -> &'static str {
        if self.exists { RESTART } else { "Create that, or correct the paramRef" }
    }
}

impl ParamResult {
    /// Whether the API server's cache is at fault, which can last for weeks.
    pub(super) fn blames_cache(&self) -> bool {
        matches!(self, Self::Outdated(_) | Self::Missing(MissingParam { exists: true, .. }))
    }

    /// What is missing, if the binding denies every request for want of it.
    pub fn denial(&self, binding: Binding<'_>) -> Option<&MissingParam> {
        let Self::Missing(missing) = self else { return None };
        (missing.fails_closed && (missing.is_kind || binding.needs_param())).then_some(missing)
    }
}

impl From<ParamResult> for ParamReport {
    fn from(result: ParamResult) -> Self {
        Self { result, check: None }
    }
}

impl ParamReport {
    pub(in crate::tenant) fn state(&self) -> Option<ParamCheckState> {
        self.check.as_ref().map(|(_, state)| *state)
    }
}

impl Checks {
    pub(in crate::tenant) fn param(
        &mut self,
        request: ParamRequest,
        needs_fresh: bool,
        now: Duration,
    ) -> Option<&ParamReport> {
        let key = CheckKey::Param(hookherd_manifest::hash(&request, 16), needs_fresh);
        match self.ask(key, String::new(), now, || CheckRequest::Param(Box::new(request))) {
            Some(CheckResult::Param(report)) => Some(report),
            _ => None,
        }
    }

    /// The report for each look that this pass has asked for, or None if it has shown nothing yet.
    pub(in crate::tenant) fn param_reports(&self) -> impl Iterator<Item = Option<&ParamReport>> {
        let entries = self.entries.iter().filter(|(key, entry)| entry.is_used && matches!(key, CheckKey::Param(..)));
        entries.map(|(_, entry)| match &entry.result {
            Some(CheckResult::Param(report)) if report.result != ParamResult::Unknown => Some(report),
            _ => None,
        })
    }

    /// Repeats each look soon whose check is not loaded, unless that is hopeless. Returns whether it has given one up.
    pub(in crate::tenant) fn await_param_checks(
        &mut self,
        is_hopeless: impl Fn(&ParamCheck) -> bool,
        now: Duration,
    ) -> bool {
        let mut has_given_up = false;
        for entry in self.entries.values_mut().filter(|entry| entry.is_used) {
            let Some(CheckResult::Param(ParamReport {
                check: Some((check, state @ ParamCheckState::NotLoaded)), ..
            })) = &mut entry.result
            else {
                continue;
            };
            if is_hopeless(check) {
                *state = ParamCheckState::Unavailable;
                has_given_up = true;
            } else {
                entry.due = entry.due.map(|due| due.min(now + WHILE_LOADING));
            }
        }
        has_given_up
    }
}
