//! Consults the hub's interpreter webhooks about the objects that are delivered.

use std::time::Duration;

use hookherd_api::{Reason, Verdict};
use hookherd_manifest::diff::Change;
use hookherd_manifest::render::{self, Desired};
use hookherd_manifest::{Content, LiveObject, ObjectKey, hash};
use serde_json::json;

use super::converge::Work;
use super::errands::{Answer, Errand, Topic};
use super::{Tenant, Write};

/// Stands for "this hook, asked to make these changes, wants none of them".
pub(super) fn retention(hook: &str, remaining: &[Change]) -> Option<String> {
    (!remaining.is_empty()).then(|| hash(&(hook, remaining), 16))
}

impl Tenant {
    /// What the Retain hook makes of an update to `content`. None, with the reason in `work`, means no write.
    pub(super) fn retain(
        &mut self,
        hook: &str,
        desired: &Desired,
        (content, live): (&Content, &LiveObject),
        work: &mut Work,
        now: Duration,
    ) -> Option<Content> {
        let key = &desired.key;
        let errand = || Errand::Retain {
            kind: key.kind,
            object: json!(LiveObject::request(key, content.clone(), None)),
            observed: json!(LiveObject::request(key, live.content.clone(), Some(live))),
        };
        let subject = hash(&(hook, content, &live.content), 16);
        let why = match self.errands.ask(Topic::Retain(key.clone()), subject, now, errand) {
            Some(Answer::Object(object)) => match render::recheck(object, desired, content) {
                Ok(retained) => return Some(retained),
                Err(fault) => {
                    let why = format!("what it returned cannot be delivered: {fault}");
                    self.errands.veto(&Topic::Retain(key.clone()), why.clone(), now);
                    why
                }
            },
            Some(Answer::Error(why) | Answer::No(why)) => why,
            Some(Answer::Yes) | None => {
                work.await_answer(format!("{key} waits for its Retain hook"));
                return None;
            }
        };
        let message = format!("{key} is not updated, because its Retain hook failed: {why}. Repair or remove the hook");
        work.problems.push(Verdict::new(Reason::InterpreterFailed, message));
        None
    }

    /// Whether a refusal of this write may be the doing of its Retain hook.
    pub(super) fn was_reshaped(&self, write: &Write) -> bool {
        write
            .retained
            .as_deref()
            .zip(write.desired.as_ref())
            .is_some_and(|((_, sent), desired)| *sent != self.compare(desired).0)
    }

    pub(super) fn check_health(&mut self, hook: &str, key: &ObjectKey, work: &mut Work, now: Duration) {
        let Some(live) = self.live.get(key).cloned() else { return };
        let errand = || Errand::Health {
            kind: key.kind,
            object: json!(LiveObject::request(key, live.content.clone(), Some(&live))),
        };
        let subject = hash(&(hook, &live.metadata.resource_version), 16);
        match self.errands.ask(Topic::Health(key.clone()), subject, now, errand) {
            Some(Answer::Yes | Answer::Object(_)) => {}
            Some(Answer::No(hook)) => work
                .problems
                .push(Verdict::new(Reason::Unhealthy, format!("{key} is not healthy, says the interpreter {hook}"))),
            Some(Answer::Error(why)) => work.problems.push(Verdict::new(
                Reason::HealthUnknown,
                format!("the InterpretHealth hook of {key} failed: {why}. Repair or remove the hook"),
            )),
            None => work.await_answer(format!("{key} waits for its InterpretHealth hook")),
        }
    }
}
