//! Consults the hub's interpreter webhooks about the objects that are delivered.

use hookherd_api::{Reason, Verdict};
use hookherd_manifest::render::{self, Desired};
use hookherd_manifest::{Content, LiveObject, hash};
use serde_json::json;

use super::{CheckKey, CheckRequest, CheckResult, Checks, HealthResult, cause};
use crate::model::Now;
use crate::tenant::set_plan::SetPlan;

/// What the Retain hook makes of an update to `content`. Without a result, the plan says why nothing is written.
pub(in crate::tenant) fn retain(
    hook: &str,
    desired: &Desired,
    content: &Content,
    live: &LiveObject,
    plan: &mut SetPlan<'_>,
    checks: &mut Checks,
    now: Now,
) -> Option<Content> {
    let key = &desired.key;
    let request = || CheckRequest::Retain {
        kind: key.kind,
        object: json!(LiveObject::request(key, content.clone(), None)),
        observed: json!(LiveObject::request(key, live.content.clone(), Some(live))),
    };
    let subject = hash(&(hook, content, &live.content), 16);
    let why = match checks.ask(CheckKey::Retain(key.clone()), subject, now.tick, request).cloned() {
        Some(CheckResult::Retain(Ok(object))) => match render::recheck(object, desired, content) {
            Ok(retained) => return Some(retained),
            Err(fault) => {
                let why = format!("what it returned cannot be delivered: {fault}");
                checks.reject_retained(key, why.clone(), now.tick);
                why
            }
        },
        Some(CheckResult::Retain(Err(why))) => why,
        _ => {
            plan.await_result(format!("{key} waits for its Retain hook"));
            return None;
        }
    };
    let message = format!("{key} is not updated, because its Retain hook failed: {why}. Repair or remove the hook");
    plan.problems.push(Verdict::new(Reason::InterpreterFailed, message).with_cause(cause::of_hook(key, &why)));
    None
}

pub(in crate::tenant) fn health(hook: &str, live: &LiveObject, plan: &mut SetPlan<'_>, checks: &mut Checks, now: Now) {
    let key = &live.key;
    let object = || json!(LiveObject::request(key, live.content.clone(), Some(live)));
    let subject = hash(&(hook, &live.metadata.resource_version), 16);
    let request = || CheckRequest::Health { kind: key.kind, object: object() };
    let Some(CheckResult::Health(result)) = checks.ask(CheckKey::Health(key.clone()), subject, now.tick, request)
    else {
        return plan.await_result(format!("{key} waits for its InterpretHealth hook"));
    };
    plan.problems.push(match result {
        HealthResult::Healthy => return,
        HealthResult::Unhealthy { hook } => {
            Verdict::new(Reason::Unhealthy, format!("{key} is not healthy, says the interpreter {hook}"))
        }
        HealthResult::Unknown(why) => {
            let message = format!("the InterpretHealth hook of {key} failed: {why}. Repair or remove the hook");
            Verdict::new(Reason::HealthUnknown, message).with_cause(cause::of_hook(key, why))
        }
    });
}
