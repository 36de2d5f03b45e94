//! A policy that fails closed denies every request that it matches while its binding's parameter is missing. So no write may
//! bring that about, and it is reported if it comes about otherwise.

use std::time::Duration;

use hookherd_api::{Binding, Policy, Reason, Verdict};
use hookherd_manifest::render::{Desired, Rendering};
use hookherd_manifest::{ObjectKey, pause, warn_copy};
use hookherd_rules::policies::PARAM_PER_NAMESPACE;
use serde_json::Value;

use super::warn::originals;
use crate::tenant::checks::{Checks, MissingParam, ParamCheckState, ParamRequest, ParamResult, RESTART};
use crate::tenant::endpoints::Proof;
use crate::tenant::overrides::owes_end_check;
use crate::tenant::set_plan::SetPlan;
use crate::tenant::state::TenantState;

const UNREADABLE: &str =
    "may lack its parameter, which hookherd may not read: name its resource in `hookherd onboard --param-resources`";

const UNPROVEN: &str =
    "has a parameter that the API server may not see, because the parameter check does not work in this tenant";

pub(crate) struct Params<'a> {
    pub(crate) state: &'a TenantState,
    pub(crate) checks: &'a mut Checks,
    pub(crate) now: Duration,
}

enum Finding {
    Fine,
    Pending,
    /// These words follow the binding's name.
    Note(String),
    /// hookherd may not read the parameter.
    Unreadable,
    PerNamespace,
    /// These words say what the API server uses.
    Outdated(String),
    Unproven {
        refusal: String,
        is_built_in: bool,
    },
    Denies(MissingParam),
}

/// The policy that a binding names.
pub(in crate::tenant) fn policy_of(key: &ObjectKey, spec: &Value) -> Option<ObjectKey> {
    Some(ObjectKey { kind: key.kind.bound_kind()?, name: Binding(spec).policy_name().to_owned() })
}

impl<'a> Params<'a> {
    /// The spec of an object that hookherd has in the tenant.
    fn delivered(&self, key: &ObjectKey) -> Option<&'a Value> {
        self.state.inventory.get(key).and(self.state.objects.get(key)).map(|live| live.content.spec())
    }

    /// Whether a binding and its policy name the parameter that they name in the tenant today.
    fn keeps_param(&self, key: &ObjectKey, binding: &Value, policy: &ObjectKey, spec: Option<&Value>) -> bool {
        let is_bound = |live: &Value| ["policyName", "paramRef"].iter().all(|field| live[field] == binding[field]);
        let param_kind = |spec: Option<&Value>| spec.map(|spec| spec["paramKind"].clone());
        self.delivered(key).is_some_and(is_bound) && param_kind(self.delivered(policy)) == param_kind(spec)
    }

    fn find(&mut self, key: &ObjectKey, binding: &Value, spec: Option<&Value>, needs_fresh: bool) -> Finding {
        let Some(policy) = policy_of(key, binding).filter(|_| self.state.connection.is_up()) else {
            return Finding::Fine;
        };
        if spec.is_some_and(|spec| Policy(spec).param_kind().is_none()) {
            return Finding::Fine;
        }
        let request = ParamRequest::new(policy.clone(), spec, Binding(binding), Some(self.state.objects.owner.clone()));
        let Some(report) = self.checks.param(request, needs_fresh, self.now) else { return Finding::Pending };
        match &report.result {
            result if let Some(missing) = result.denial(Binding(binding)) => Finding::Denies(missing.clone()),
            _ if needs_fresh && report.state() == Some(ParamCheckState::NotLoaded) => Finding::Pending,
            ParamResult::Found if report.state() == Some(ParamCheckState::Unavailable) => {
                Finding::Note(UNPROVEN.to_owned())
            }
            ParamResult::Found => Finding::Fine,
            ParamResult::PerNamespace => Finding::PerNamespace,
            ParamResult::NoPolicy => Finding::Note(format!("does nothing, because the tenant has no {policy}")),
            ParamResult::Missing(missing) => Finding::Note(format!("checks nothing, because {}", missing.cause())),
            ParamResult::Unproven { refusal, is_built_in } => {
                Finding::Unproven { refusal: refusal.clone(), is_built_in: *is_built_in }
            }
            ParamResult::Outdated(what) => Finding::Outdated(what.clone()),
            ParamResult::Forbidden => Finding::Unreadable,
            ParamResult::Unknown => Finding::Pending,
        }
    }

    /// Whether one object of a rendering may be written. This asks afresh, since somebody may just have taken it away to let
    /// requests through.
    pub(crate) fn prove(&mut self, desired: &Desired, rendering: &Rendering) -> Proof {
        let wanted = rendering.objects.iter().map(|it| (&it.key, it.content.spec()));
        let others = self.state.inventory.keys().filter(|key| key.kind.is_binding() && rendering.object(key).is_none());
        let others = others.filter(|key| self.state.inventory.get(key).is_some_and(|entry| entry.set != rendering.set));
        let all: Vec<_> = wanted.chain(others.filter_map(|key| Some((key, self.delivered(key)?)))).collect();
        let mut proof = Proof::NotNeeded;
        for (key, binding) in all {
            let Some(policy) = policy_of(key, binding).filter(|it| [it, key].contains(&&desired.key)) else { continue };
            let spec = rendering.object(&policy).map(|it| it.content.spec()).or(self.delivered(&policy));
            match self.find(key, binding, spec, true) {
                Finding::Fine | Finding::Note(_) | Finding::Unproven { is_built_in: false, .. } => {}
                Finding::Unreadable | Finding::Outdated(_) | Finding::Unproven { .. }
                    if self.keeps_param(key, binding, &policy, spec) => {}
                // The API server would refuse this write, unless the right has just been granted. Then nobody has looked.
                Finding::Unreadable => {
                    let message = format!("{} is not written, because {key} {UNREADABLE}", desired.key);
                    return Proof::Failed(Verdict::new(Reason::Forbidden, message));
                }
                Finding::PerNamespace
                    if rendering.objects.iter().any(|it| it.acknowledges(&PARAM_PER_NAMESPACE, &policy.name)) => {}
                Finding::PerNamespace => {
                    let message = format!(
                        "{} is not written, because the paramRef of binding {} has no namespace, so requests would be denied in \
                         each namespace that lacks the parameter. Give it a namespace, or acknowledge the rule {} for {}",
                        desired.key, key.name, PARAM_PER_NAMESPACE.id, policy.name
                    );
                    return Proof::Failed(Verdict::new(Reason::ParamMissing, message));
                }
                Finding::Pending => proof = Proof::Pending,
                Finding::Outdated(what) => {
                    let message = format!(
                        "{} is not written, because binding {} would go by an outdated parameter: {what}. {RESTART}. To write \
                         it regardless, set waitForBackend: false",
                        desired.key, key.name
                    );
                    return Proof::Failed(Verdict::new(Reason::ParamMissing, message));
                }
                Finding::Unproven { refusal, is_built_in: true } => {
                    let message = format!(
                        "{} is not written, because the parameter check of binding {} is refused: {refusal}. Let that dry run \
                         pass, or set waitForBackend: false",
                        desired.key, key.name
                    );
                    return Proof::Failed(Verdict::new(Reason::ParamMissing, message));
                }
                Finding::Denies(missing) => {
                    let message = format!(
                        "{} is not written. Binding {} would deny every request that it matches, because {}. {}. To write it \
                         regardless, set waitForBackend: false",
                        desired.key,
                        key.name,
                        missing.cause(),
                        missing.fix()
                    );
                    return Proof::Failed(Verdict::new(Reason::ParamMissing, message));
                }
            }
        }
        proof
    }

    /// This is [`Self::prove`] for a single write. If it must wait, the plan says why.
    pub(crate) fn allows(&mut self, desired: &Desired, plan: &mut SetPlan<'_>) -> bool {
        let selection =
            plan.target.selection().filter(|it| it.set.waits_for_backend && desired.key.kind.is_policy_or_binding());
        match selection.and_then(|it| it.rendering.as_ref()).map(|rendering| self.prove(desired, rendering)) {
            None | Some(Proof::NotNeeded | Proof::Passed) => return true,
            Some(Proof::Pending) => plan.await_result(format!("{} waits for a look at its parameter", desired.key)),
            Some(Proof::Failed(why)) => plan.problems.push(why),
        }
        false
    }

    /// Looks at the parameters of the copies that only warn. Their checks keep the kinds in use when the copies are deleted.
    fn look_ahead(&mut self, rendering: &Rendering) {
        for ((_, policy), bindings) in originals(rendering, self.state).unwrap_or_default() {
            for (name, binding) in bindings {
                self.find(&ObjectKey { kind: warn_copy::BINDING, name: name.to_owned() }, binding, Some(policy), false);
            }
        }
    }

    /// Says in each plan what the bindings in force lack.
    pub(in crate::tenant) fn report(mut self, plans: &mut [SetPlan<'_>]) {
        let state = self.state;
        for plan in plans.iter_mut().filter(|plan| plan.target.selection().is_some()) {
            if let Some(rendering) = plan.target.selection().and_then(|it| it.to_warn.as_ref()) {
                self.look_ahead(rendering);
            }
            let needs_fresh = owes_end_check(plan, state);
            for live in
                state.live_objects(plan.set).filter(|it| it.key.kind.is_binding() && !pause::has_rescued(&it.content))
            {
                let key = &live.key;
                let binding = live.content.spec();
                let spec = policy_of(key, binding).and_then(|policy| self.delivered(&policy));
                match self.find(key, binding, spec, needs_fresh) {
                    Finding::Fine | Finding::PerNamespace => {}
                    Finding::Pending => {
                        plan.await_result("applied, and waiting for a look at the parameters".to_owned())
                    }
                    Finding::Unreadable => plan.notes.push(format!("{key} {UNREADABLE}")),
                    Finding::Note(words) => plan.notes.push(format!("{key} {words}")),
                    Finding::Outdated(what) => {
                        let message = format!("{key} goes by an outdated parameter: {what}. {RESTART}");
                        // It is no reason to keep an override, which does nothing about it.
                        match plan.overrides.is_empty() {
                            true => plan.problems.push(Verdict::new(Reason::ParamMissing, message)),
                            false => plan.notes.push(message),
                        }
                    }
                    Finding::Unproven { refusal, .. } => plan.notes.push(format!("{key} {UNPROVEN}: {refusal}")),
                    Finding::Denies(missing) => {
                        let (cause, fix, set) = (missing.cause(), missing.fix(), plan.set);
                        let message = match plan.overrides.is_empty() {
                            true => format!(
                                "{key} denies every request that it matches, because {cause}. To let them through, run \
                                 `hookherd override fail-open {set} --all --for 1h --reason outage`. {fix}"
                            ),
                            false => format!(
                                "{key} would deny every request that it matches without the override, because {cause}. {fix}"
                            ),
                        };
                        plan.problems.insert(0, Verdict::new(Reason::ParamMissing, message));
                    }
                }
            }
        }
    }
}
