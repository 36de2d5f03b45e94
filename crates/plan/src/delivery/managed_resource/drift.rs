//! What can, and cannot, be known of the real objects behind a ManagedResource.

use std::time::Duration;

use hookherd_api::{Reason, Verdict, Webhook};
use hookherd_manifest::ObjectKey;
use hookherd_manifest::merge::merge;
use hookherd_manifest::render::Desired;

use super::store::Pending;
use crate::model::{Hooks, HubWrite, ManagedResource, TenantView, Wakeup};
use crate::tenant::Connection;
use crate::tenant::endpoints::{Proof, Prover, judge};
use crate::tenant::policies::Params;
use crate::tenant::set_plan::SetPlan;
use crate::tenant::state::{ObjectCache, TenantState};
use crate::tenant::target::Selection;

/// Our watch on the tenant may trail the resource manager's report, and that restores a deleted object by itself.
const GRACE: Duration = Duration::from_millis(500);

/// A run of the resource manager takes up its trigger first, and writes afterwards.
const RUN: Duration = Duration::from_secs(2);

/// The first of the set's objects that is not in the tenant as it was applied.
pub(super) fn find<'a>(selection: &'a Selection, state: &TenantState, objects: &ObjectCache) -> Option<&'a ObjectKey> {
    let has_drifted = |desired: &Desired| match objects.get(&desired.key) {
        Some(live) => merge(desired, &objects.owner, Some(&live.content), &[]) != live.content,
        None => objects.why_unavailable(desired.key.kind).is_none(),
    };
    // An object that is partly held back differs from what is wanted on purpose.
    let mut whole = selection.objects().filter(|desired| state.inventory.held(&desired.key).is_none());
    whole.find(|desired| has_drifted(desired)).map(|desired| &desired.key)
}

/// Whether a run of the resource manager would make no call fail. If it might, the plan says why it is not asked for.
pub(super) fn is_repair_proven(prover: &mut Prover<'_>, objects: &ObjectCache, plan: &mut SetPlan<'_>) -> bool {
    let mut params = Params { state: prover.state, checks: prover.checks, now: prover.inputs.now.tick };
    let mut is_proven = prover.rendering.iter().flat_map(|it| &it.objects).all(|desired| params.allows(desired, plan));
    for payload in prover.state.live_objects(plan.set) {
        let key = &payload.key;
        for new in payload.content.armed_webhooks() {
            let old = objects.get(key).and_then(|live| live.content.armed_webhook(new.name()));
            let new = prover.as_called(key, new);
            match judge(prover, key, old, Webhook(&new), true).of_change {
                Proof::NotNeeded | Proof::Passed => continue,
                Proof::Pending => plan.await_result(format!("{key} waits for the endpoint check")),
                Proof::Failed(why) => plan.problems.push(why),
            }
            is_proven = false;
        }
    }
    is_proven
}

/// Asks the resource manager for a run once the drift has lasted until `trigger_at`.
pub(super) fn repair(
    drifted: Option<&ObjectKey>,
    resource: &ManagedResource,
    plan: &mut SetPlan<'_>,
    trigger_at: &mut Option<Duration>,
    wakeup: &mut Wakeup,
    now: Duration,
) -> Result<(), Pending> {
    *trigger_at = drifted.map(|_| trigger_at.unwrap_or(now + GRACE));
    let Some((key, at)) = drifted.zip(*trigger_at) else { return Ok(()) };
    if resource.is_triggered() {
        *trigger_at = Some(now + RUN);
    } else if at <= now {
        return Err(Pending::Write(HubWrite {
            is_repair: true,
            ..resource.write(plan.set, ManagedResource::trigger())
        }));
    } else {
        wakeup.at(at);
    }
    let message = format!("{key} has drifted, and waits for gardener-resource-manager to repair it");
    plan.problems.push(Verdict::new(Reason::Progressing, message));
    Ok(())
}

/// What the set asks for, or may expect, that this delivery cannot do.
pub(super) fn limitations(selection: &Selection, connection: &Connection, view: &TenantView) -> Vec<String> {
    let Hooks { retain, health } = &view.sets.hooks;
    let any = |is: &dyn Fn(&Desired) -> bool| selection.objects().any(|desired| is(desired));
    let has_no_connection = *connection == Connection::NotWanted;
    let limitations = [
        (
            any(&|desired| !desired.tenant_owned.is_empty()),
            "tenantOwned has no effect with ManagedResource delivery: the resource manager overwrites those fields",
        ),
        (
            !view.cluster.spec.tolerated_selector_keys.is_empty(),
            "toleratedSelectorKeys has no effect with ManagedResource delivery",
        ),
        (
            any(&|desired| desired.content.webhooks().iter().any(|it| Webhook(it).ca_bundle().is_none())),
            "A caBundle injected in the tenant does not last with ManagedResource delivery: use spec.ca",
        ),
        (
            any(&|desired| retain.contains_key(&desired.key.kind) || health.contains_key(&desired.key.kind)),
            "Interpreters are not consulted with ManagedResource delivery",
        ),
        (
            has_no_connection,
            "Without a secretRef there is no connection, so drift waits for the resource manager's next run",
        ),
    ];
    limitations.into_iter().filter(|(applies, _)| *applies).map(|(_, words)| words.to_owned()).collect()
}
