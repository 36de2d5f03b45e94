//! What is wrong only with several admission webhooks in one cluster.

use std::collections::{BTreeMap, BTreeSet};

use hookherd_api::{Kind, Webhook};
use serde_json::Value;

use crate::checked_webhook::CheckedWebhook;
use crate::critical::ELSEWHERE;
use crate::matcher::{Request, selecting_rule};
use crate::raw_finding::RawFinding;
use crate::{Finding, Level, Rule, Subject, lock_out};

/// An API server gives a create 34 s, and needs some of that for itself.
const MAX_SUMMED_TIMEOUTS: i64 = 30;

/// Each of these is compared with each other.
const MAX_BLOCKERS: usize = 100;

pub static MUTUAL_DEADLOCK: Rule = Rule::new(
    "mutual-deadlock",
    Level::Error,
    "Webhooks that fail closed are asked about the pods of each other's backends. If those are down at the same time, as \
     after a restart of the cluster, none of them can start.",
    "exclude the other backend's namespace from one of them: `namespaceSelector: {matchExpressions: [{key: \
     kubernetes.io/metadata.name, operator: NotIn, values: [OTHER-NAMESPACE]}]}`",
);

pub(crate) static SUMMED_TIMEOUTS: Rule = Rule::new(
    "summed-timeouts",
    Level::Warning,
    "Mutating webhooks are called one after another, and the timeouts of those on pods add up to over 30 s. While their \
     backends hang, the request ends first, so no pod is created even under `Ignore`.",
    "shorten them: `timeoutSeconds: 5`",
);

struct Member<'a> {
    /// This is the index of the webhook's subject.
    owner: usize,
    /// This is the webhook's index in that subject.
    index: usize,
    webhook: CheckedWebhook<'a>,
}

fn members<'a>(subjects: &[Subject<'a>]) -> Vec<Member<'a>> {
    let mut members = Vec::new();
    for (owner, subject) in subjects.iter().enumerate().filter(|(_, subject)| subject.kind.is_admission_webhook()) {
        for (index, view) in subject.webhooks.iter().map(Webhook).enumerate() {
            members.push(Member { owner, index, webhook: CheckedWebhook { kind: subject.kind, view, now: None } });
        }
    }
    members
}

/// Finds the webhooks that block a backend which, directly or through others, blocks theirs. Each finding comes with the
/// index of its subject.
pub fn mutual_deadlocks(subjects: &[Subject<'_>]) -> Vec<(usize, Finding)> {
    let members = members(subjects);
    // A label may spare a backend, and the configurations do not show whether it has one.
    let is_certain = |it: &&Member<'_>| it.webhook.view.fails_closed() && lock_out::opt_outs(&it.webhook).is_empty();
    let pod = Request {
        operation: "CREATE",
        group: "",
        version: "v1",
        resource: "pods",
        subresource: "",
        namespace: ELSEWHERE,
        namespace_labels: &[],
        objects: &[],
        user_groups: None,
    };
    let is_on_pods = |it: &&Member<'_>| selecting_rule(&Value::Null, it.webhook.view.rules(), &pod).is_some();
    let mut blockers: Vec<_> = (members.iter().filter(is_certain).filter(is_on_pods))
        .filter_map(|member| Some((member, member.webhook.backend_namespace()?)))
        .collect();
    let mut findings = Vec::new();
    if let Some((Member { owner, index, webhook }, _)) = blockers.get(MAX_BLOCKERS) {
        let words = format!(
            "is one of over {MAX_BLOCKERS} that fail closed on pods, which is too many to check for a deadlock"
        );
        findings.push((*owner, Finding::from_raw(RawFinding::new("", words), &MUTUAL_DEADLOCK, *index, webhook.view)));
        blockers.truncate(MAX_BLOCKERS);
    }
    let namespaces: BTreeSet<_> = blockers.iter().map(|(_, namespace)| namespace.as_str()).collect();

    let mut edges = Vec::new();
    let mut blocked = BTreeMap::<_, BTreeSet<_>>::new();
    for (member, own) in &blockers {
        for other in namespaces.iter().copied().filter(|other| other != own) {
            let Some(found) = member.webhook.intercepts(&["CREATE"], "", "pods", other) else { continue };
            blocked.entry(own.as_str()).or_default().insert(other);
            edges.push((*member, own.as_str(), other, found));
        }
    }
    let reachable: BTreeMap<_, _> = namespaces.iter().map(|start| (*start, reachable_from(start, &blocked))).collect();
    edges.retain(|(_, own, other, _)| reachable.get(other).is_some_and(|it| it.contains(own)));
    edges.dedup_by_key(|(member, ..)| (member.owner, member.index));
    for (Member { owner, index, webhook }, own, _, found) in edges {
        let words = format!(
            "fails closed and intercepts {}, where a backend runs that its own, in {own}, needs in order to start",
            found.what
        );
        findings.push((*owner, Finding::from_raw(found.finding(words), &MUTUAL_DEADLOCK, *index, webhook.view)));
    }
    findings
}

fn reachable_from<'a>(start: &'a str, blocked: &BTreeMap<&'a str, BTreeSet<&'a str>>) -> BTreeSet<&'a str> {
    let mut seen = BTreeSet::new();
    let mut open = vec![start];
    while let Some(namespace) = open.pop() {
        open.extend(blocked.get(namespace).into_iter().flatten().filter(|next| seen.insert(**next)));
    }
    seen
}

/// Reports on the last of the mutating webhooks on pods, if their timeouts add up to too much.
pub(crate) fn summed_timeouts(subjects: &[Subject<'_>]) -> Option<(usize, Finding)> {
    let members = members(subjects);
    let mutating = members.iter().filter(|member| member.webhook.kind == Kind::MutatingWebhookConfiguration);
    let chain: Vec<_> =
        mutating.filter_map(|it| Some((it, it.webhook.intercepts(&["CREATE"], "", "pods", ELSEWHERE)?))).collect();
    let total = chain.iter().map(|(member, _)| member.webhook.view.timeout_seconds()).fold(0, i64::saturating_add);
    let (last, found) = chain.last().filter(|_| chain.len() > 1 && total > MAX_SUMMED_TIMEOUTS)?;
    let words = format!("is one of {} mutating webhooks on pods whose timeouts add up to {total} s", chain.len());
    Some((last.owner, Finding::from_raw(found.finding(words), &SUMMED_TIMEOUTS, last.index, last.webhook.view)))
}
