//! While the tenant refuses one object of a rendering, it stays at the last rendering that it accepted.

use hookherd_api::Verdict;
use hookherd_manifest::render::Rendering;

use super::{Context, Decision, Gate, Hold, Scope};
use crate::model::Now;
use crate::tenant::state::TenantState;

pub(super) struct Refused;

/// The tenant's refusal of any object of the rendering, unless its retry is due.
pub(in crate::tenant) fn refusal<'a>(rendering: &Rendering, state: &'a TenantState, now: Now) -> Option<&'a Verdict> {
    let backoff = &state.limits.backoff;
    let mut failures = rendering.objects.iter().filter_map(|it| backoff.in_force(&it.key, &it.hash, now.tick));
    failures.find(|failure| failure.is_refusal()).map(|failure| &failure.verdict)
}

impl Gate for Refused {
    fn check(&self, rendering: &Rendering, context: &mut Context<'_>) -> Decision {
        match refusal(rendering, context.state, context.inputs.now) {
            Some(verdict) => Decision::Block(Hold { verdict: verdict.clone(), scope: Scope::Change }),
            None => Decision::Pass,
        }
    }
}
