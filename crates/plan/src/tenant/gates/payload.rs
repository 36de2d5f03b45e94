//! Nothing judges a payload as strictly as an API server would. A resource manager drops an unknown field, and a webhook that
//! loses its selector matches everything.

use hookherd_api::{Reason, Verdict};
use hookherd_manifest::render::{Desired, Rendering};

use super::{Context, Decision, Gate, Hold};

pub(super) struct Payload;

fn rejection(desired: &Desired) -> Option<Verdict> {
    let message =
        format!("{} would be rejected by an API server: {}: correct the WebhookSet", desired.key, desired.refusal()?);
    Some(Verdict::new(Reason::Rejected, message))
}

impl Gate for Payload {
    fn check(&self, rendering: &Rendering, context: &mut Context<'_>) -> Decision {
        let packed = rendering.objects.iter().filter(|_| context.state.uses_payloads);
        let not_served = |desired: &Desired| {
            let why = context.tenant_objects?.why_unavailable(desired.key.kind)?;
            (why.reason == Reason::KindNotServed && desired.key.kind.is_policy_or_binding()).then(|| why.clone())
        };
        packed
            .map(AsRef::as_ref)
            .find_map(|it| rejection(it).or_else(|| not_served(it)))
            .map_or(Decision::Pass, |why| Decision::Block(Hold::revision(why)))
    }
}
