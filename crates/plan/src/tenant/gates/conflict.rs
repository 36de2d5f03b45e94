//! A change that brings an object which is somebody else's is blocked as a whole.

use hookherd_manifest::render::Rendering;

use super::{Context, Decision, Gate, Hold};
use crate::tenant::ownership::Ownership;

pub(in crate::tenant) struct Conflict<'a>(pub(in crate::tenant) &'a Ownership);

impl Gate for Conflict<'_> {
    fn check(&self, rendering: &Rendering, context: &mut Context<'_>) -> Decision {
        let keys = rendering.objects.iter().map(|object| &object.key);
        let held = keys.filter_map(|key| Some((key.clone(), self.0.conflict(&context.set.name, key)?)));
        Hold::objects(held.collect()).map_or(Decision::Pass, Decision::Block)
    }
}
