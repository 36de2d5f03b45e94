//! A revision reaches no tenant before the set's record has it, so that it can still be rendered after the next edit.

use hookherd_api::{Reason, Verdict};
use hookherd_manifest::render::Rendering;

use super::{Context, Decision, Gate, Hold};

pub(super) struct Stored;

impl Gate for Stored {
    fn check(&self, rendering: &Rendering, Context { set, inputs, .. }: &mut Context<'_>) -> Decision {
        let id = &rendering.revision;
        if set.has_finalizer && inputs.view.revision(&set.name, id).is_some() {
            Decision::Pass
        } else if let Some(invalid) = &set.invalid {
            Decision::Block(Hold::revision(invalid.clone()))
        } else {
            let message = format!("revision {id} is not stored on the hub yet: see the WebhookSet");
            Decision::Wait(Hold::revision(Verdict::new(Reason::Progressing, message)))
        }
    }
}
