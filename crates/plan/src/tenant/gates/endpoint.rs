//! A change waits, as a whole, until the tenant's own API server has called each endpoint that it could make fail.

use hookherd_api::{Reason, Verdict, Webhook};
use hookherd_manifest::render::{Desired, Rendering};

use super::{Context, Decision, Gate, Hold, Scope};
use crate::tenant::endpoints::{Proof, Prover, judge};
use crate::tenant::ownership::Ownership;
use crate::tenant::record::compare;

pub(in crate::tenant) struct Endpoint<'a>(pub(in crate::tenant) &'a Ownership);

impl Gate for Endpoint<'_> {
    fn check(&self, rendering: &Rendering, context: &mut Context<'_>) -> Decision {
        let Context { set, state, inputs, tenant_objects, .. } = *context;
        // What is in force has at most a new CA. Its repairs wait one webhook at a time.
        if !set.waits_for_backend || state.last_good(&set.name).is_some_and(|known| known.has_source_of(rendering)) {
            return Decision::Pass;
        }
        let is_changed = |desired: &&Desired| {
            !state.inventory.has_applied(desired)
                && state.objects.why_unavailable(desired.key.kind).is_none()
                && self.0.conflict(&set.name, &desired.key).is_none()
        };
        let mut prover =
            Prover { set, rendering: Some(rendering), state, inputs, tenant_objects, checks: context.checks };
        let mut failures = Vec::new();
        let mut pending = None;
        for desired in rendering.objects.iter().map(AsRef::as_ref).filter(is_changed) {
            let key = &desired.key;
            let live = state.objects.get(key);
            for new in compare(desired, state).0.webhooks().iter().map(Webhook) {
                let old = live.and_then(|live| live.content.armed_webhook(new.name()));
                match judge(&mut prover, key, old, new, false).of_change {
                    Proof::NotNeeded | Proof::Passed => {}
                    Proof::Pending => pending = pending.or(Some(key)),
                    Proof::Failed(why) => failures.push(why),
                }
            }
        }
        let waiting =
            pending.map(|key| Verdict::new(Reason::Progressing, format!("{key} waits for the endpoint check")));
        let scope = Scope::Disarmed { has_failed: !failures.is_empty() };
        match (waiting, Verdict::worst(&failures)) {
            (Some(verdict), _) => Decision::AwaitCheck(Hold { verdict, scope }),
            (None, Some(verdict)) => Decision::Wait(Hold { verdict, scope }),
            (None, None) => Decision::Pass,
        }
    }
}
