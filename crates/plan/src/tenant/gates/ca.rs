//! A revision with a CA waits until the CA, and a serving certificate for its hosts, exist.

use hookherd_api::{Reason, Verdict};
use hookherd_manifest::render::Rendering;

use super::{Context, Decision, Gate, Hold};
use crate::tenant::inputs::Inputs;

pub(super) struct Ca;

pub(in crate::tenant) fn has_ca(rendering: &Rendering, inputs: &Inputs<'_>) -> bool {
    rendering.ca.as_ref().is_none_or(|source| {
        let trust = inputs.trust(&rendering.set, source);
        rendering.bundle.is_some() && trust.is_some_and(|trust| trust.names.is_superset(&rendering.hosts))
    })
}

impl Gate for Ca {
    fn check(&self, rendering: &Rendering, Context { state, inputs, .. }: &mut Context<'_>) -> Decision {
        let Some(source) = rendering.ca.as_ref().filter(|_| !has_ca(rendering, inputs)) else { return Decision::Pass };
        let hold = |reason, message: &str| Hold::revision(Verdict::new(reason, message));
        match inputs.trust(&rendering.set, source).and_then(|trust| trust.problem.as_ref()) {
            Some(problem) => Decision::Block(hold(Reason::CAUnavailable, problem)),
            None if source.in_tenant().is_some() && !state.connection.is_up() => Decision::Block(hold(
                if inputs.view.is_awake() { Reason::CAUnavailable } else { Reason::Hibernated },
                "ca.managed.location: Tenant needs a connection to the tenant: give it a secretRef that works",
            )),
            None => Decision::Wait(hold(Reason::Progressing, "waiting for the set's CA and serving certificate")),
        }
    }

    fn claims_while_held(&self) -> bool {
        false
    }
}
