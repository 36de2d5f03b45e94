//! In a tenant that is also the hub, a webhook must not come between a person and break-glass.

use hookherd_api::{Reason, Verdict};
use hookherd_manifest::Content;
use hookherd_manifest::render::{self, Desired, Rendering};
use hookherd_rules::blocks_hookherd;
use kube::ResourceExt;

use super::{Context, Decision, Gate, Hold, Scope};
use crate::tenant::record::compare;

pub(super) struct Hub;

impl Gate for Hub {
    fn check(&self, rendering: &Rendering, context: &mut Context<'_>) -> Decision {
        let Context { state, inputs, .. } = *context;
        let findings = |desired: &Desired, content: &Content| {
            let view = inputs.view;
            let tenants = view.cluster.namespace().unwrap_or_default();
            blocks_hookherd(&content.subject(&desired.key), &view.sets.controller.namespace, &tenants)
        };
        let mut verdicts = Vec::new();
        for desired in rendering.objects.iter().filter(|desired| !state.inventory.has_applied(desired)) {
            // What is in force here already holds no fix back. That it is stable in other tenants says nothing of the hub.
            let live = state.inventory.get(&desired.key).and(state.objects.get(&desired.key));
            let known = live.map(|live| {
                let mut content = live.content.clone();
                hookherd_manifest::pause::enable(&mut content);
                findings(desired, &content)
            });
            for finding in findings(desired, &compare(desired, state).0) {
                let is_known = known.iter().flatten().any(|known| known.webhook == finding.webhook);
                if !is_known && !desired.acknowledges(finding.rule, &finding.webhook) {
                    verdicts.push(render::lock_out_verdict(&desired.key.to_string(), &finding));
                }
            }
        }
        let Some(verdict) = Verdict::worst(&verdicts).filter(|_| state.connection.is_up()) else {
            return Decision::Pass;
        };
        match context.checks.is_hub(inputs.now.tick) {
            Some(false) => Decision::Pass,
            // Unlike a block, this gives a newcomer no earlier revision, which could have the same webhook.
            Some(true) => Decision::Wait(Hold { verdict, scope: Scope::InForce }),
            None => {
                let verdict = Verdict::new(Reason::Progressing, "waiting for a look at whether this tenant is a hub");
                Decision::AwaitCheck(Hold { verdict, scope: Scope::InForce })
            }
        }
    }
}
