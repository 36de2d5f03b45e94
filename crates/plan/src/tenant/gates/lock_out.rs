//! A webhook that could keep the cluster from recovering is blocked until a person acknowledges the risk.

use hookherd_manifest::render::Rendering;

use super::{Context, Decision, Gate, Hold};

pub(super) struct LockOut;

impl Gate for LockOut {
    fn check(&self, rendering: &Rendering, context: &mut Context<'_>) -> Decision {
        rendering.lock_out_at(context.inputs.now.wall).map(Hold::revision).map_or(Decision::Pass, Decision::Block)
    }
}
