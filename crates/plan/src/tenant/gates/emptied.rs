//! A spec without a webhook takes a policy away as surely as a deletion does, and is more often a mistake.

use hookherd_manifest::render::Rendering;

use super::{Context, Decision, Gate, Hold};

pub(super) struct Emptied;

impl Gate for Emptied {
    fn check(&self, rendering: &Rendering, Context { set, state, inputs, .. }: &mut Context<'_>) -> Decision {
        let stable = inputs.view.record(&set.name).and_then(|record| record.revision(record.stable.as_ref()?));
        // An object may be about to come from a set that is being renamed.
        let ours = || {
            state.inventory.of_set(&set.name).chain(state.inventory.keys().filter(|it| rendering.object(it).is_some()))
        };
        let would_lose_webhooks = || {
            stable.is_some_and(|stable| !stable.spec.is_empty())
                || ours().filter_map(|key| state.objects.get(key)).any(|live| live.content.takes_part_in_admission())
        };
        let is_new = rendering.revision == set.target.id
            && state.revision(&set.name) != Some(&set.target.id)
            && stable != Some(&set.target);
        match is_new && set.unapproved_emptying().is_some() && would_lose_webhooks() {
            true => Decision::Block(Hold::revision(set.emptying_verdict())),
            false => Decision::Pass,
        }
    }
}
