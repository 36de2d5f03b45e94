//! Judges the objects as they would be written to this tenant: with its own fields, its namespaces and its other sets.
//!
//! Only a finding that is new holds the change. One that the tenant or the stable revision has already is reported, so that
//! it withdraws no policy and blocks no fix.

use hookherd_api::{Reason, Verdict};
use hookherd_manifest::render::{self, Desired, Rendering};
use hookherd_manifest::{Content, ObjectKey};
use hookherd_rules::{Finding, OptOut, mutual_deadlocks, opt_outs, policies};

use super::{Context, Decision, Gate, Hold, Scope};
use crate::tenant::checks::NamespaceResult;
use crate::tenant::record::compare;

pub(super) struct Hazard;

/// What tells one finding from another: the object, the webhook and the rule.
type Id = (ObjectKey, String, &'static str);

fn id_of(key: &ObjectKey, finding: &Finding) -> Id {
    (key.clone(), finding.webhook.clone(), finding.rule.id)
}

/// Some objects of the set, each with the content that is judged.
type Objects<'a> = Vec<(&'a Desired, Content)>;

impl Gate for Hazard {
    fn check(&self, rendering: &Rendering, context: &mut Context<'_>) -> Decision {
        let Context { set, state, inputs, .. } = *context;
        if rendering.objects.iter().all(|desired| state.inventory.has_applied(desired)) {
            return Decision::Pass;
        }
        let wanted = merged(rendering, context);
        let mut found = findings(&wanted, context);
        let mut unlabelled = opt_out_findings(&wanted);
        if found.is_empty() && unlabelled.is_empty() {
            return Decision::Pass;
        }

        let live = |desired: &Desired| state.inventory.get(&desired.key).and(state.objects.get(&desired.key));
        let objects = rendering.objects.iter().map(AsRef::as_ref);
        let in_force: Objects<'_> =
            objects.filter_map(|desired| Some((desired, live(desired)?.content.clone()))).collect();
        // The tenant's values may be what has changed, and then the stable revision in force vouches for nothing.
        let stable = inputs.view.record(&set.name).and_then(|record| record.revision(record.stable.as_ref()?));
        let stable =
            stable.filter(|stable| state.revision(&set.name) != Some(&stable.id) || in_force.len() < wanted.len());
        let stable = stable.and_then(|stable| render::render(&set.name, stable, &inputs.variables, None).ok());
        let in_stable = stable.as_ref().map(|stable| merged(stable, context)).unwrap_or_default();
        let ids = |objects: &Objects<'_>| -> Vec<Id> {
            let of_opt_outs = opt_out_findings(objects).into_iter().map(|(key, it)| id_of(key, &it.finding));
            findings(objects, context).iter().map(|(key, it)| id_of(key, it)).chain(of_opt_outs).collect()
        };
        let (live_ids, stable_ids) = (ids(&in_force), ids(&in_stable));
        found.retain(|(key, finding)| ![&live_ids, &stable_ids].iter().any(|ids| ids.contains(&id_of(key, finding))));
        unlabelled.retain(|(key, opt_out)| !live_ids.contains(&id_of(key, &opt_out.finding)));

        let mut verdicts: Vec<_> =
            found.iter().map(|(key, it)| render::lock_out_verdict(&key.to_string(), it)).collect();
        for (key, opt_out) in unlabelled {
            let namespace = &opt_out.namespace;
            let result = match state.connection.is_up() {
                true => context.checks.namespace(namespace, inputs.now.tick),
                false => Some(&NamespaceResult::Forbidden),
            };
            let why = match result {
                Some(NamespaceResult::Labels(labels)) if opt_out.is_taken_by(labels) => continue,
                Some(NamespaceResult::Labels(_)) => format!("Namespace {namespace} has no such label in this tenant"),
                Some(NamespaceResult::Forbidden) if stable_ids.contains(&id_of(key, &opt_out.finding)) => continue,
                Some(NamespaceResult::Forbidden) => {
                    format!("hookherd cannot get namespace {namespace} to look for the label")
                }
                Some(NamespaceResult::Unknown) | None => {
                    let verdict =
                        Verdict::new(Reason::Progressing, format!("{key} waits for a look at namespace {namespace}"));
                    return Decision::AwaitCheck(Hold { verdict, scope: Scope::InForce });
                }
            };
            verdicts
                .push(render::lock_out_verdict(&key.to_string(), &opt_out.finding).followed_by(&format!(". {why}")));
        }
        Verdict::worst(&verdicts)
            .map_or(Decision::Pass, |verdict| Decision::Block(Hold { verdict, scope: Scope::InForce }))
    }
}

fn merged<'a>(rendering: &'a Rendering, context: &Context<'_>) -> Objects<'a> {
    rendering.objects.iter().map(|desired| (&**desired, compare(desired, context.state).0)).collect()
}

/// The errors that are not acknowledged, in these objects and between them and the tenant's other sets.
fn findings<'a>(objects: &Objects<'a>, context: &Context<'_>) -> Vec<(&'a ObjectKey, Finding)> {
    let mut found = Vec::new();
    for (desired, content) in objects {
        // The lock-outs of the manifest itself have a gate of their own.
        let lock_outs = (!desired.tenant_owned.is_empty()).then(|| render::lock_outs(desired, content, None));
        found.extend(
            render::hazards(desired, content)
                .into_iter()
                .chain(lock_outs.into_iter().flatten())
                .map(|it| (&desired.key, it)),
        );
    }

    let Context { set, state, earlier, .. } = *context;
    let is_foreign = |key: &ObjectKey| state.inventory.get(key).is_some_and(|entry| entry.set != set.name);
    let live = state.objects.iter().filter(|live| is_foreign(&live.key)).map(|live| (&live.key, &live.content));
    let selected = earlier.values().filter_map(|target| target.selection()).flat_map(|selection| selection.objects());
    let others = live.chain(selected.map(|desired| (&desired.key, &desired.content)));
    let others = others.filter(|(key, _)| objects.iter().all(|(desired, _)| desired.key != **key));
    let own = objects.iter().map(|(desired, content)| (&desired.key, content));
    let subjects: Vec<_> = own.chain(others).map(|(key, content)| content.subject(key)).collect();
    // Either of a policy and its binding may be another set's.
    let of_policies = policies::denials(&subjects).into_iter().filter(|it| it.finding.rule.is_hazard());
    let of_policies =
        of_policies.map(|it| (if it.policy < objects.len() { it.policy } else { it.binding }, it.finding));
    for (index, finding) in mutual_deadlocks(&subjects).into_iter().chain(of_policies) {
        if let Some((desired, _)) =
            objects.get(index).filter(|(it, _)| !it.acknowledges(finding.rule, &finding.webhook))
        {
            found.push((&desired.key, finding));
        }
    }
    found
}

/// The webhooks that deadlock unless their backend's namespace has a label.
fn opt_out_findings<'a>(objects: &'a Objects<'_>) -> Vec<(&'a ObjectKey, OptOut<'a>)> {
    let mut found = Vec::new();
    for (desired, content) in objects {
        let is_open = |it: &OptOut<'_>| !desired.acknowledges(it.finding.rule, &it.finding.webhook);
        found.extend(opt_outs(&content.subject(&desired.key)).into_iter().filter(is_open).map(|it| (&desired.key, it)));
    }
    found
}

/// Says what the rendering has that would be held if it were new.
pub(in crate::tenant) fn note(rendering: &Rendering) -> Option<String> {
    let (key, Finding { rule, message, .. }) = rendering.hazards.first()?;
    Some(format!("{key} breaks the rule {}, and is not held because it did so before: {message}", rule.id))
}
