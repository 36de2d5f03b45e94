//! A change that drops an object waits while the tenant cannot take a new one, which may be its replacement.

use hookherd_manifest::render::Rendering;

use super::{Context, Decision, Gate, Hold};

pub(super) struct Swap;

impl Gate for Swap {
    fn check(&self, rendering: &Rendering, Context { set, state, .. }: &mut Context<'_>) -> Decision {
        let before = state.rendering_in_force(&set.name);
        let keys = rendering.objects.iter().map(|object| &object.key);
        let new = keys.filter(|key| before.is_none_or(|before| before.object(key).is_none()));
        let mut unavailable = new.filter_map(|key| state.objects.why_unavailable(key.kind));
        let drops = || {
            state
                .inventory
                .of_set(&set.name)
                .any(|key| rendering.object(key).is_none() && !state.inventory.is_stray(key))
        };
        match unavailable.next().filter(|_| drops()) {
            Some(why) => Decision::Block(Hold::revision(why.clone())),
            None => Decision::Pass,
        }
    }
}
