//! In a tenant that is also the hub, no webhook or policy may come between a person and break-glass.

use hookherd_api::{Reason, Verdict};
use hookherd_manifest::Content;
use hookherd_manifest::render::{self, Desired, Rendering};
use hookherd_rules::{blocks_hookherd, policies};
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
        verdicts.extend(of_policies(rendering, context));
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

/// The policies that would deny hookherd's own requests, unless they do so already.
fn of_policies(rendering: &Rendering, Context { state, inputs, .. }: &Context<'_>) -> Vec<Verdict> {
    let policies = || rendering.objects.iter().filter(|it| it.key.kind.is_policy_or_binding());
    if policies().all(|desired| state.inventory.has_applied(desired)) {
        return Vec::new();
    }
    let tenants = inputs.view.cluster.namespace().unwrap_or_default();
    let find = |subjects: &[_]| policies::blocks_hookherd(subjects, &inputs.view.sets.controller.namespace, &tenants);
    let live = state.inventory.keys().filter_map(|key| state.objects.get(key));
    let live: Vec<_> = live.map(|live| live.content.subject(&live.key)).collect();
    let known = find(&live);
    // Of two policies with one name, the first counts.
    let subjects: Vec<_> = policies().map(|it| it.content.subject(&it.key)).chain(live).collect();
    let verdict = |found: policies::OfPair| {
        let desired = policies().nth(found.policy).or_else(|| policies().nth(found.binding))?;
        let is_known = known.iter().any(|known| known.finding.webhook == found.finding.webhook);
        (!is_known && !desired.acknowledges(found.finding.rule, &found.finding.webhook))
            .then(|| render::lock_out_verdict(&desired.key.to_string(), &found.finding))
    };
    find(&subjects).into_iter().filter_map(verdict).collect()
}
