//! Admission policies that can deny what a cluster needs to recover, or what hookherd needs to help it.
//!
//! A policy has no backend that could be down, so covering a request is no fault. It is evaluated on `samples`.

mod evaluate;
mod samples;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use hookherd_api::json::{list, text};
use hookherd_api::{Binding, Policy};
use quick_cache::sync::Cache;

use self::samples::Sample;
use self::verdict::{Denial, denial};
use crate::hub::BLOCKS_HOOKHERD;
use crate::rule::{Finding, Level, Rule};
use crate::subject::Subject;

pub(crate) static RULES: [&Rule; 6] =
    [&BLOCKS_RECOVERY, &BLOCKS_DELIVERY, &LACKS_PARAM_REF, &PARAM_PER_NAMESPACE, &MAY_DENY_SYSTEM_PODS, &UNPAIRED];

pub static BLOCKS_RECOVERY: Rule = Rule::new(
    "policy-blocks-recovery",
    Level::Error,
    "An admission policy denies a sample of the pods in kube-system, or may deny Leases, Nodes or the tokens of kube-system. \
     Then DNS and the network cannot be started, the control plane loses its leaders, or nodes cannot join.",
    "narrow `resourceRules`, and exclude the system's namespaces: `namespaceSelector: {matchExpressions: [{key: \
     kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, kube-node-lease]}]}`",
);

pub static BLOCKS_DELIVERY: Rule = Rule::new(
    "policy-blocks-delivery",
    Level::Error,
    "An admission policy may deny hookherd's writes to webhook configurations, to which policies apply although webhooks do \
     not. Then no change, repair or override reaches those.",
    "leave hookherd's objects out: `objectSelector: {matchExpressions: [{key: hookherd.dev/owner, operator: DoesNotExist}]}`",
);

pub static LACKS_PARAM_REF: Rule = Rule::new(
    "policy-lacks-param-ref",
    Level::Error,
    "An admission policy that fails closed reads `params` without a test for null, and its binding has no `paramRef`. Then \
     every request that it matches is denied.",
    "give the binding a `paramRef`",
);

pub static PARAM_PER_NAMESPACE: Rule = Rule::new(
    "param-per-namespace",
    Level::Error,
    "A binding's `paramRef` has no namespace and its kind is namespaced, so the policy denies every request that it matches in \
     each namespace that lacks the parameter. Only the controller finds this. Acknowledge it if that is what you want.",
    "give the `paramRef` a `namespace`, or `parameterNotFoundAction: Allow`",
);

static MAY_DENY_SYSTEM_PODS: Rule = Rule::new(
    "policy-covers-system-pods",
    Level::Warning,
    "An admission policy covers the pods in kube-system, and whether it denies them cannot be found out without a cluster: it \
     uses parameters, the authorizer or a library of Kubernetes' own, or it mutates and fails closed.",
    crate::lock_out::EXCLUDE_SYSTEM,
);

static UNPAIRED: Rule = Rule::new(
    "unpaired-policy",
    Level::Warning,
    "No binding in the input names the policy, or the binding names a policy that is not in the input. Either does nothing \
     without the other, and an API server does not say so.",
    "correct the binding's `policyName`, or add the object that is missing",
);

/// A finding about a policy as one binding applies it. Its path leads into the policy.
pub struct OfPair {
    /// These are indices of subjects.
    pub policy: usize,
    pub binding: usize,
    pub finding: Finding,
}

/// The indices of each policy and binding that belong together.
fn pairs(subjects: &[Subject<'_>]) -> Vec<(usize, usize)> {
    let policies = subjects.iter().enumerate().filter(|(_, it)| it.kind.is_policy());
    let policies: BTreeMap<_, _> = policies.rev().map(|(index, it)| ((it.kind, it.name), index)).collect();
    let pair = |(index, it): (usize, &Subject<'_>)| {
        Some((*policies.get(&(it.kind.bound_kind()?, Binding(it.spec).policy_name()))?, index))
    };
    subjects.iter().enumerate().filter_map(pair).collect()
}

/// The first sample that is sure to be denied, or else the first that may be.
fn first_denied(policy: Policy<'_>, binding: Binding<'_>, samples: &[Sample]) -> Option<(String, Denial)> {
    let denials = samples.iter().filter_map(|sample| Some((sample.describe(), denial(policy, binding, sample)?)));
    denials.min_by_key(|(_, denial)| !denial.is_certain)
}

fn finding(rule: &'static Rule, policy: &str, (what, denial): &(String, Denial)) -> Finding {
    let Denial { path, why, is_certain } = denial;
    let verb = if *is_certain { "denies" } else { "may deny" };
    let message = format!("policy {policy} {verb} {what}, because {why}");
    Finding { rule, webhook: policy.to_owned(), path: format!("/spec{path}"), message }
}

/// `configurations` are the names of the webhook configurations that the policy's rules name.
fn judge(name: &str, policy: Policy<'_>, binding: Binding<'_>, configurations: &[&str]) -> Vec<Finding> {
    static PODS: LazyLock<Vec<Sample>> = LazyLock::new(samples::of_system_pods);
    static CONTROL_PLANE: LazyLock<Vec<Sample>> = LazyLock::new(samples::of_control_plane);
    static DELIVERY: LazyLock<Vec<Sample>> = LazyLock::new(|| samples::of_delivery(&["example"]));
    let first = |samples: &[Sample]| first_denied(policy, binding, samples);
    let of_recovery = match (first(&PODS), first(&CONTROL_PLANE)) {
        (Some(found), _) if found.1.is_certain => Some(finding(&BLOCKS_RECOVERY, name, &found)),
        (_, Some(found)) => Some(finding(&BLOCKS_RECOVERY, name, &found)),
        (found, None) => found.map(|found| finding(&MAY_DENY_SYSTEM_PODS, name, &found)),
    };
    let of_delivery = first(&DELIVERY).or_else(|| first(&samples::of_delivery(configurations)));
    let of_delivery = of_delivery.map(|found| finding(&BLOCKS_DELIVERY, name, &found));
    [of_recovery, of_delivery, lacks_param_ref(name, policy, binding)].into_iter().flatten().collect()
}

fn lacks_param_ref(name: &str, policy: Policy<'_>, binding: Binding<'_>) -> Option<Finding> {
    policy.param_kind().filter(|_| policy.fails_closed() && binding.enforces() && binding.param_ref().is_none())?;
    let entries =
        ["matchConditions", "variables", "validations", "mutations"].iter().flat_map(|it| list(&policy.0[it]));
    let expressions =
        entries.flat_map(|it| [it, &it["applyConfiguration"], &it["jsonPatch"]]).map(|it| text(&it["expression"]));
    let source: String = expressions.flat_map(str::split_whitespace).collect();
    let has_any = |parts: &[&str]| parts.iter().any(|part| source.contains(part));
    let is_guarded = has_any(&[
        "params==null",
        "params!=null",
        "null==params",
        "null!=params",
        "has(params.",
        "params.?",
        "params[?",
    ]);
    (has_any(&["params.", "params["]) && !is_guarded).then(|| Finding {
        rule: &LACKS_PARAM_REF,
        webhook: name.to_owned(),
        path: "/spec/paramKind".to_owned(),
        message: format!("policy {name} denies every request that it matches, because it reads params and its binding has no paramRef"),
    })
}

/// Judges each policy among `subjects` with each of its bindings there. They must all end up in the same cluster.
pub fn denials(subjects: &[Subject<'_>]) -> Vec<OfPair> {
    // Most tenants have the same policies.
    static KNOWN: LazyLock<Cache<String, Vec<Finding>>> = LazyLock::new(|| Cache::new(512));
    let configurations = subjects.iter().filter(|it| it.kind.is_admission_webhook());
    let configurations: BTreeSet<_> = configurations.map(|it| it.name).collect();
    let mut found = Vec::new();
    for (policy, binding) in pairs(subjects) {
        let Subject { name, spec, .. } = subjects[policy];
        let bound = subjects[binding].spec;
        let rules = [&spec["matchConstraints"], &bound["matchResources"]].map(|it| list(&it["resourceRules"]));
        let named = rules.into_iter().flatten().flat_map(|rule| list(&rule["resourceNames"])).map(text);
        let named: Vec<_> = named.filter(|name| configurations.contains(name)).collect();
        let key = format!("{name} {spec} {bound} {named:?}");
        let findings = KNOWN.get(&key).unwrap_or_else(|| {
            let findings = judge(name, Policy(spec), Binding(bound), &named);
            KNOWN.insert(key, findings.clone());
            findings
        });
        found.extend(findings.into_iter().map(|finding| OfPair { policy, binding, finding }));
    }
    found
}

/// This is [`crate::blocks_hookherd`] for policies.
pub fn blocks_hookherd(subjects: &[Subject<'_>], controller: &str, tenants: &str) -> Vec<OfPair> {
    let samples = std::cell::LazyCell::new(|| samples::of_hub(controller, tenants));
    let of_pair = |(policy, binding): (usize, usize)| {
        let Subject { name, spec, .. } = subjects[policy];
        let found = first_denied(Policy(spec), Binding(subjects[binding].spec), &samples)?;
        let mut finding = finding(&BLOCKS_HOOKHERD, name, &found);
        finding.message += ", and hookherd needs that in this cluster, its hub";
        Some(OfPair { policy, binding, finding })
    };
    pairs(subjects).into_iter().filter_map(of_pair).collect()
}

/// The findings about each policy and binding, with its index. A rule is reported once for a policy, whatever its bindings.
pub fn all(subjects: &[Subject<'_>]) -> Vec<(usize, Finding)> {
    let mut seen = BTreeSet::new();
    let denials = denials(subjects).into_iter().filter(|it| seen.insert((it.policy, it.finding.rule.id)));
    let mut found: Vec<_> = denials.map(|it| (it.policy, it.finding)).collect();
    let paired: BTreeSet<_> = pairs(subjects).into_iter().flat_map(<[usize; 2]>::from).collect();
    for (index, Subject { kind, name, spec, .. }) in subjects.iter().enumerate().filter(|(it, _)| !paired.contains(it))
    {
        let (path, message) = match kind.bound_kind() {
            Some(bound) => {
                let policy = Binding(spec).policy_name();
                ("/spec/policyName", format!("binding {name} does nothing without the {bound} {policy}"))
            }
            None if kind.is_policy() => ("/metadata/name", format!("policy {name} does nothing without a binding")),
            None => continue,
        };
        found.push((index, Finding { rule: &UNPAIRED, webhook: (*name).to_owned(), path: path.to_owned(), message }));
    }
    found
}
