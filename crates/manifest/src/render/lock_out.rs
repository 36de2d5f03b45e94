//! Holds back what could lock a cluster out.

use hookherd_api::json::name_of;
use hookherd_api::{Acknowledge, Reason, Verdict, Webhook};
use hookherd_rules::Finding;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Desired, Fault, Lookup, Syntax, expand};
use crate::{Content, RevisionSpec, bundle};

/// Finds the lock-outs in `content` that are not acknowledged. `desired` supplies the name and the acknowledgements.
pub fn lock_outs(desired: &Desired, content: &Content, now: Option<Timestamp>) -> Vec<Finding> {
    unacknowledged(desired, hookherd_rules::lock_outs(&content.subject(&desired.key), now))
}

/// This is [`lock_outs`] for the rules that hold only what is new.
pub fn hazards(desired: &Desired, content: &Content) -> Vec<Finding> {
    unacknowledged(desired, hookherd_rules::hazards(&content.subject(&desired.key)))
}

fn unacknowledged(desired: &Desired, mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.retain(|finding| !desired.acknowledges(finding.rule, &finding.webhook));
    findings
}

pub fn to_verdict(object: &str, Finding { rule, webhook, message, .. }: &Finding) -> Verdict {
    let message = format!(
        "{object} is held by the rule {0}: {message}. Either {1}; or accept the risk with acknowledge: [{{webhook: {webhook}, rule: {0}, reason: ...}}]",
        rule.id, rule.fix
    );
    Verdict::new(Reason::Unsafe, message)
}

pub(super) fn verdict<'a>(objects: impl Iterator<Item = &'a Desired>, now: Option<Timestamp>) -> Option<Verdict> {
    let mut verdicts = Vec::new();
    for desired in objects {
        for finding in lock_outs(desired, &desired.content, now) {
            verdicts.push(to_verdict(&desired.key.to_string(), &finding));
        }
    }
    Verdict::worst(&verdicts)
}

/// Returns when the first certificate in the objects expires. Until then, no finding depends on the time.
pub(super) fn first_expiry<'a>(objects: impl Iterator<Item = &'a Desired>) -> Option<Timestamp> {
    let bundles = objects.flat_map(|desired| desired.content.webhooks()).filter_map(|it| Webhook(it).ca_bundle());
    bundles.filter_map(|text| bundle::certificates(text).iter().map(|certificate| certificate.not_after).min()).min()
}

pub(super) fn acknowledged(spec: &RevisionSpec, lookup: Lookup<'_>) -> Result<Vec<Acknowledge>, Fault> {
    let name = |template: &str| expand(template, Syntax::Plain, lookup);
    let entry = |entry: &Acknowledge| -> Result<Acknowledge, Fault> {
        let configuration = entry.configuration.as_deref().map(name).transpose()?;
        Ok(Acknowledge { webhook: name(&entry.webhook)?, configuration, ..entry.clone() })
    };
    spec.acknowledge.iter().map(entry).collect()
}

/// Reports the lock-outs that no tenant's values could cure. `objects` are rendered with stand-ins.
pub(super) fn in_every_tenant(spec: &RevisionSpec, objects: &[Desired]) -> Option<Verdict> {
    let varies = |value: &Value| value.to_string().contains("${");
    let mut verdicts = Vec::new();
    for (manifest, desired) in spec.configurations.iter().zip(objects) {
        let name = name_of(manifest);
        for finding in lock_outs(desired, &desired.content, None) {
            let Some(source) = Webhook::all_in(manifest).find(|it| it.name() == finding.webhook) else { continue };
            let mut source = source.0.clone();
            let backend = json!([source["clientConfig"].take(), spec.endpoint]);
            let may_be_acknowledged = |entry: &Acknowledge| {
                entry.rule == finding.rule.id && varies(&json!([name, entry.webhook, entry.configuration]))
            };
            if !(varies(&source)
                || (finding.rule.id == "self-deadlock" && varies(&backend))
                || spec.acknowledge.iter().any(may_be_acknowledged))
            {
                verdicts.push(to_verdict(&format!("{}/{}", desired.key.kind, name), &finding));
            }
        }
    }
    Verdict::worst(&verdicts)
}
