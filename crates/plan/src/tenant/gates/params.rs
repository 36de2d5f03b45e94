//! A change waits, as a whole, while it would have a policy deny everything for want of a parameter.

use hookherd_api::{Reason, Verdict};
use hookherd_manifest::render::Rendering;

use super::{Context, Decision, Gate, Hold, Scope};
use crate::tenant::endpoints::Proof;
use crate::tenant::policies::Params;

pub(super) struct MissingParams;

impl Gate for MissingParams {
    fn check(&self, rendering: &Rendering, context: &mut Context<'_>) -> Decision {
        let Context { set, state, inputs, .. } = *context;
        let mut params = Params { state, checks: context.checks, now: inputs.now.tick };
        let policies =
            rendering.objects.iter().filter(|it| set.waits_for_backend && it.key.kind.is_policy_or_binding());
        let mut decision = Decision::Pass;
        for desired in policies.filter(|desired| !state.inventory.has_applied(desired)) {
            match params.prove(desired, rendering) {
                Proof::NotNeeded | Proof::Passed => {}
                Proof::Pending => {
                    let verdict = Verdict::new(Reason::Progressing, "waiting for a look at the policies' parameters");
                    decision = Decision::AwaitCheck(Hold { verdict, scope: Scope::InForce });
                }
                Proof::Failed(verdict) => return Decision::Wait(Hold { verdict, scope: Scope::InForce }),
            }
        }
        decision
    }
}
