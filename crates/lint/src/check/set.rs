//! A WebhookSet, as the controller would render it.

use hookherd_api::names::is_object_name;
use hookherd_api::{Acknowledge, Kind, MAX_CONFIGURATIONS, TenantOwned, WebhookSetSpec};
use hookherd_manifest::Revision;
use hookherd_manifest::render::{self, Fault, RenderError};
use hookherd_rules::refusals::{self, INVALID};
use hookherd_rules::{Finding, Level, NO_CA, Rule, fails_closed};
use jiff::Timestamp;
use serde_json::Value;

use super::manifest::{in_webhook, judge, pointer};
use super::{Configuration, Unit, finding, tenant};
use crate::stand_ins::StandIns;

pub(super) static RULES: [&Rule; 3] = [&RENDER_FAILED, &NO_PROBE, &IDLE_ENTRY];

static RENDER_FAILED: Rule = Rule::new(
    "render-failed",
    Level::Error,
    "The controller could not render the set for any tenant, and would report `RenderFailed`.",
    "change what the message names; a literal `${` is written `$${`",
);

static NO_PROBE: Rule = Rule::new(
    "no-probe",
    Level::Warning,
    "The set has a webhook that fails closed, and no probe. Nothing proves that the webhook answers, so a broken \
     revision counts as Ready and is rolled out everywhere.",
    "name an object that the webhook must refuse: `probe: {expect: Denied, object: {apiVersion: v1, kind: ConfigMap, \
     metadata: {namespace: NAMESPACE, name: probe}}}`",
);

static IDLE_ENTRY: Rule = Rule::new(
    "unused-acknowledge",
    Level::Warning,
    "An `acknowledge` entry has no effect: its rule does not exist or cannot be acknowledged, or no finding fits it. \
     Left in place, it may hide a later mistake.",
    "correct the entry's `webhook` and `rule`, or remove it",
);

pub(super) fn check(set: &Value, now: Timestamp) -> Unit {
    let (spec, mut findings) = refusals::decode(&set["spec"]);
    findings.iter_mut().for_each(|finding| finding.path.insert_str(0, "/spec"));
    let Some(spec) = spec else { return Unit::of(Vec::new(), findings) };
    findings.extend(refused_by_hub(set, &spec));

    let stand_ins = StandIns::of(&set["spec"]);
    let revision = Revision::of(&spec);
    let facts = tenant::facts(&stand_ins);
    let mut configurations = Vec::new();
    for (index, source) in spec.configurations.iter().enumerate() {
        let root = format!("/spec/configurations/{index}");
        let Some(kind) = source["kind"].as_str().and_then(|kind| kind.parse::<Kind>().ok()) else {
            let message = format!("a set cannot deliver kind {}: write a webhook configuration's", source["kind"]);
            findings.push(finding(&INVALID, root + "/kind", message));
            continue;
        };
        let mut configuration = match tenant::render(&revision, index, &facts) {
            Ok(object) => judge(kind, source["apiVersion"].as_str(), object, now),
            Err(error) => Configuration {
                kind,
                object: source.clone(),
                root: String::new(),
                findings: vec![failure(&error, source)],
            },
        };
        let Configuration { object, findings, .. } = &mut configuration;
        findings.retain(|finding| match finding.rule {
            rule if *rule == NO_CA => !gets_ca(&spec, kind, source, finding),
            _ => !stand_ins.is_to_blame(finding, object),
        });
        configurations.push(Configuration { root, ..configuration });
    }
    let is_rendered = configurations.len() == spec.configurations.len()
        && configurations.iter().flat_map(|it| &it.findings).all(|finding| *finding.rule != RENDER_FAILED);
    if let Some(error) = is_rendered.then(|| render::check(&revision.spec).err()).flatten() {
        let path = if error.place.contains('/') { "/configurations".to_owned() } else { pointer(&error.place) };
        findings.push(finding(&RENDER_FAILED, format!("/spec{path}"), error.to_string()));
    }
    if set["spec"]["probe"].is_null() {
        configurations.iter_mut().any(add_no_probe);
    }
    let hidden = |entry: &Acknowledge| Acknowledge {
        webhook: stand_ins.hide(&entry.webhook),
        configuration: entry.configuration.as_deref().map(|name| stand_ins.hide(name)),
        ..entry.clone()
    };
    let acknowledge: Vec<Acknowledge> = spec.acknowledge.iter().map(hidden).collect();
    Unit { tenants: Some(spec.tenants), configurations, findings, acknowledge, stand_ins }
}

/// The likeliest slips among those that the CRD's schema refuses and its Rust types take.
fn refused_by_hub(set: &Value, spec: &WebhookSetSpec) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut refuse = |path: &str, message: &str| findings.push(finding(&INVALID, path, message));
    if set["apiVersion"] != "hookherd.dev/v1alpha1" {
        refuse("/apiVersion", "apiVersion must be hookherd.dev/v1alpha1");
    }
    if !set["metadata"]["name"].as_str().is_some_and(is_object_name) {
        refuse("/metadata/name", "a WebhookSet needs a name of lower-case letters, digits, '-' and '.'");
    }
    if !(1..=MAX_CONFIGURATIONS).contains(&spec.configurations.len()) {
        refuse("/spec/configurations", &format!("a set takes 1 to {MAX_CONFIGURATIONS} configurations"));
    }
    let sources = ["secretRef", "configMapRef", "certificateRef", "managed"].map(|source| &set["spec"]["ca"][source]);
    if spec.ca.is_some() && sources.iter().filter(|source| !source.is_null()).count() != 1 {
        refuse("/spec/ca", "ca takes exactly one of secretRef, configMapRef, certificateRef and managed");
    }
    for (index, _) in spec.acknowledge.iter().enumerate().filter(|(_, entry)| entry.reason.is_empty()) {
        refuse(&format!("/spec/acknowledge/{index}/reason"), "an acknowledge entry needs a reason");
    }
    findings
}

fn failure(error: &RenderError, source: &Value) -> Finding {
    let webhooks = source["webhooks"].as_array().into_iter().flatten();
    let at = |name: &str, field: &str| -> Option<String> {
        webhooks.clone().position(|webhook| webhook["name"] == name).map(|index| format!("/webhooks/{index}{field}"))
    };
    let path = match &error.fault {
        Fault::Endpoint(name, _) => at(name, "/clientConfig"),
        Fault::Bundle(name, _) => at(name, "/clientConfig/caBundle"),
        _ => error.place.split_once(' ').map(|(_, field)| pointer(field)),
    };
    in_webhook(finding(&RENDER_FAILED, path.unwrap_or_default(), error.to_string()), source)
}

/// Whether the set, a variable or the tenant provides the CA of the webhook that `finding` is about.
fn gets_ca(spec: &WebhookSetSpec, kind: Kind, source: &Value, finding: &Finding) -> bool {
    let webhook = source.pointer(finding.path.trim_end_matches("/clientConfig/caBundle")).unwrap_or_default();
    let [configuration, name] =
        [&source["metadata"]["name"], &webhook["name"]].map(|name| name.as_str().unwrap_or_default());
    let owns =
        |entry: &TenantOwned| -> bool { entry.covers_bundle() && entry.target().fits(kind, configuration, name) };
    spec.ca.is_some() || tenant::has_variable_ca(webhook) || spec.tenant_owned.iter().any(owns)
}

/// Returns whether the configuration has a webhook that fails closed.
fn add_no_probe(configuration: &mut Configuration) -> bool {
    let subject = configuration.subject();
    let index = subject.webhooks.iter().position(fails_closed);
    let Some(index) = index.filter(|_| subject.kind.is_admission_webhook()) else { return false };
    let name = subject.webhooks[index]["name"].as_str().unwrap_or_default();
    let message = format!("webhook {name} fails closed, and its set has no probe");
    let found = finding(&NO_PROBE, format!("/webhooks/{index}/failurePolicy"), message);
    configuration.findings.push(in_webhook(found, &configuration.object));
    true
}

/// Must come after every other rule.
pub(super) fn add_idle_entries(unit: &mut Unit) {
    let findings = || unit.configurations.iter().flat_map(|it| it.findings.iter().map(move |finding| (it, finding)));
    let is_whole = findings().all(|(_, finding)| *finding.rule != RENDER_FAILED);
    let rules = super::rules();
    for (index, entry) in unit.acknowledge.iter().enumerate() {
        let is_used = findings().any(|(it, found)| found.is_acknowledged(&it.subject(), std::slice::from_ref(entry)));
        let Acknowledge { webhook, rule: id, .. } = entry;
        let message = match rules.iter().find(|rule| rule.id == id) {
            None => format!("there is no rule {id}"),
            Some(rule) if !rule.can_be_acknowledged() => format!("the rule {id} cannot be acknowledged"),
            Some(_) if is_whole && !is_used => format!("no webhook {webhook} of this set has a finding of {id}"),
            Some(_) => continue,
        };
        let path = format!("/spec/acknowledge/{index}");
        unit.findings.push(Finding { rule: &IDLE_ENTRY, webhook: webhook.clone(), path, message });
    }
}
