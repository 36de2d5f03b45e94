//! An object that is paused in the tenant keeps its webhooks as they are there. It gets only overrides and added CAs.

use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{Reason, Verdict, Webhook, marks};
use hookherd_manifest::pause::{self, LONGEST, Pause};
use hookherd_manifest::{Content, LiveObject, ObjectKey};
use jiff::Timestamp;
use serde_json::Value;

use super::inputs::Inputs;
use super::set_plan::SetPlan;
use super::state::{ObjectCache, TenantState};
use crate::model::Wakeup;

/// Anyone who may edit the object can write the reason, so a status quotes no more of it than this.
const MAX_REASON: usize = 200;

#[derive(Clone, Copy)]
pub(crate) struct Pauses<'a> {
    pub(crate) state: &'a TenantState,
    pub(crate) inputs: &'a Inputs<'a>,
    /// The tenant's real objects, where those are not the ones that are planned on.
    pub(crate) tenant_objects: Option<&'a ObjectCache>,
}

impl<'a> Pauses<'a> {
    fn find(self, key: &ObjectKey) -> Option<(&'a Arc<LiveObject>, Pause)> {
        self.state.inventory.get(key)?;
        let live = self.tenant_objects.and_then(|objects| objects.get(key)).or(self.state.objects.get(key))?;
        Some((live, Pause::of(&live.content, self.inputs.now.wall)?))
    }

    /// The object in the tenant, if it is paused.
    pub(crate) fn paused(self, key: &ObjectKey) -> Option<&'a Arc<LiveObject>> {
        let (live, pause) = self.find(key)?;
        (matches!(pause, Pause::Until(_)) && !self.inputs.view.sets.controller.refuses_pauses).then_some(live)
    }

    /// What a paused object is to be, after `add_certificates` has had each of its webhooks. A payload follows the real
    /// object, or the resource manager's next run would undo a rescue.
    pub(super) fn content(self, key: &ObjectKey, add_certificates: impl Fn(Webhook<'_>) -> Value) -> Option<Content> {
        let paused = self.paused(key)?;
        let mut content = self.state.objects.get(key)?.content.clone();
        pause::copy(&paused.content, &mut content);
        content.set_webhooks(content.webhooks().iter().map(Webhook).map(add_certificates).collect());
        Some(content)
    }

    /// Says in each plan what is paused, and returns when that next changes.
    pub(super) fn report(self, plans: &mut [SetPlan<'_>]) -> Option<Duration> {
        let now = self.inputs.now;
        let mut wakeup = Wakeup::default();
        for plan in plans.iter_mut().filter(|plan| plan.target.selection().is_some()) {
            let mut verdicts = Vec::new();
            for (live, pause) in self.state.inventory.of_set(plan.set).filter_map(|key| self.find(key)) {
                let why_ignored = match pause {
                    Pause::Ended => continue,
                    Pause::Malformed => "it is not a time such as 2030-01-01T12:00:00Z",
                    Pause::TooLong(end) => {
                        wakeup.at_time(end.checked_sub(LONGEST).unwrap_or(end), now);
                        "it is more than 24 hours ahead"
                    }
                    Pause::Until(end) => {
                        wakeup.at_time(end, now);
                        if self.paused(&live.key).is_some() {
                            verdicts.push(verdict(live, end, plan.set));
                            continue;
                        }
                        "the controller runs with --allow-tenant-pause=false"
                    }
                };
                let key = &live.key;
                plan.ignored_pause =
                    Some(format!("{} on {key} is ignored, because {why_ignored}", marks::PAUSED_UNTIL));
            }
            plan.paused = Verdict::worst(&verdicts);
            plan.problems.extend(plan.paused.clone());
        }
        wakeup.tick()
    }
}

fn verdict(live: &LiveObject, end: Timestamp, set: &str) -> Verdict {
    let reason = live.content.annotations.get(marks::PAUSED_REASON);
    let reason = reason.map(|reason| format!(" ({reason:.MAX_REASON$})")).unwrap_or_default();
    let effect = match pause::has_rescued(&live.content) {
        true => format!(
            "It is disabled. To end that sooner, run in the tenant's context: hookherd rescue {set} --for 1s --reason mended"
        ),
        false => format!("To end that sooner, remove its annotation {}", marks::PAUSED_UNTIL),
    };
    let message = format!(
        "{} is paused in the tenant until {end}{reason}, and is neither repaired nor changed. {effect}",
        live.key
    );
    Verdict::new(Reason::PausedInTenant, message)
}

/// Takes the marks of a pause that is over out of `content`, and returns whether there were any.
pub(super) fn remove_ended(content: &mut Content, now: Timestamp) -> bool {
    let count = content.annotations.len();
    if Pause::of(content, now).is_none_or(|pause| pause == Pause::Ended) {
        pause::remove_marks(content);
    }
    content.annotations.len() != count
}
