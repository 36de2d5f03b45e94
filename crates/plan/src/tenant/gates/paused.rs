//! A change to an object that is paused in the tenant waits as a whole, unless it is only to the object's bundles.

use hookherd_api::{Reason, Verdict};
use hookherd_manifest::render::{Desired, Rendering};

use super::{Context, Decision, Gate, Hold, Scope};
use crate::tenant::pause::Pauses;

pub(super) struct Paused;

impl Gate for Paused {
    fn check(&self, rendering: &Rendering, context: &mut Context<'_>) -> Decision {
        let Context { set, state, inputs, tenant_objects, .. } = *context;
        let without_bundles = |desired: &Desired| {
            let mut content = desired.content.clone();
            content.set_bundle("");
            content
        };
        let is_held = |desired: &&Desired| {
            let before = state.rendering_in_force(&set.name).and_then(|rendering| rendering.object(&desired.key));
            Pauses { state, inputs, tenant_objects }.paused(&desired.key).is_some()
                && !state.inventory.has_applied(desired)
                && before.is_none_or(|before| without_bundles(before) != without_bundles(desired))
        };
        let Some(held) = rendering.objects.iter().map(AsRef::as_ref).find(is_held) else { return Decision::Pass };
        let verdict = Verdict::new(Reason::PausedInTenant, format!("{} is paused in the tenant", held.key));
        Decision::Wait(Hold { verdict, scope: Scope::InForce })
    }
}
