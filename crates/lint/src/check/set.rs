//! Checks a WebhookSet as the controller would render it.

use std::collections::BTreeMap;
use std::sync::Arc;

use hookherd_api::json::{list, name_of, text};
use hookherd_api::names::is_object_name;
use hookherd_api::{Acknowledge, Kind, MAX_CONFIGURATIONS, TenantOwned, Webhook, WebhookSetSpec};
use hookherd_manifest::Revision;
use hookherd_manifest::render::{self, Fault, FaultLocation, RenderError, StandIns};
use hookherd_rules::refusals::{self, INVALID};
use hookherd_rules::{Finding, Level, MUTUAL_DEADLOCK, NO_CA, Rule, UNPROVEN_PATH};
use jiff::Timestamp;
use serde_json::Value;

use super::manifest::{check_configuration, in_webhook};
use super::{Configuration, Document, finding, tenant};

pub(super) static RULES: [&Rule; 3] = [&RENDER_FAILED, &NO_PROBE, &UNUSED_ACKNOWLEDGE];

pub(super) static RENDER_FAILED: Rule = Rule::new(
    "render-failed",
    Level::Error,
    "The controller could not render the set for any tenant, and would report `RenderFailed`.",
    "change what the message names; a literal `${` is written `$${`",
);

static NO_PROBE: Rule = Rule::new(
    "no-probe",
    Level::Warning,
    "The set has a webhook that fails closed on the creation of a built-in kind, and no probe. The endpoint check shows that \
     the webhook answers, and nothing shows that it answers rightly: a backend that denies everything is enforced.",
    "name an object of the kind in the message that the webhook must admit: `probe: {allowed: [OBJECT]}`",
);

static UNUSED_ACKNOWLEDGE: Rule = Rule::new(
    "unused-acknowledge",
    Level::Warning,
    "An `acknowledge` entry has no effect: its rule does not exist or cannot be acknowledged, or no finding fits it. \
     Left in place, it may hide a later mistake.",
    "correct the entry's `webhook` and `rule`, or remove it",
);

pub(super) fn check(set: &Value, now: Timestamp) -> Document {
    let (spec, mut findings) = refusals::decode(&set["spec"]);
    for finding in &mut findings {
        finding.path.insert_str(0, "/spec");
    }
    let Some(spec) = spec else { return Document::of(Vec::new(), findings) };
    findings.extend(refused_by_hub(set, &spec));

    if spec.patches.len() > hookherd_api::MAX_PATCHES {
        return Document::of(Vec::new(), findings);
    }
    let stand_ins = StandIns::of(&set["spec"]);
    let revision = Revision::of(&spec);
    let variables = Arc::new(stand_ins.variables());
    let mut configurations = Vec::new();
    for (index, source) in spec.configurations.iter().enumerate() {
        let root = format!("/spec/configurations/{index}");
        let Some(kind) = Kind::of(source) else {
            let message = format!(
                "a set cannot deliver kind {}: write that of a webhook configuration, an admission policy or a binding",
                source["kind"]
            );
            findings.push(finding(&INVALID, root + "/kind", message));
            continue;
        };
        let mut configuration = match tenant::render(&revision, index, &variables) {
            Ok(object) => check_configuration(kind, source["apiVersion"].as_str(), object, now),
            Err(error) => Configuration {
                kind,
                object: source.clone(),
                root: String::new(),
                findings: vec![failure(&error, source)],
            },
        };
        blame_variables(&mut configuration, &stand_ins);
        configuration.findings.retain(|finding| *finding.rule != NO_CA || !gets_ca(&spec, kind, source, finding));
        configurations.push(Configuration { root, ..configuration });
    }
    let is_rendered = configurations.len() == spec.configurations.len()
        && configurations.iter().flat_map(|it| &it.findings).all(|finding| *finding.rule != RENDER_FAILED);
    if is_rendered && let Err(error) = render::check(&revision.spec) {
        let path = match &error.location {
            FaultLocation::Configuration(_) => "/configurations",
            FaultLocation::Spec(pointer) => pointer.as_str(),
        };
        findings.push(finding(&RENDER_FAILED, format!("/spec{path}"), error.to_string()));
    }
    if set["spec"]["probe"].is_null() {
        for configuration in &mut configurations {
            // One warning is enough for the whole set.
            if add_no_probe(configuration) {
                break;
            }
        }
    }
    let hidden = |entry: &Acknowledge| Acknowledge {
        webhook: stand_ins.hide(&entry.webhook),
        configuration: entry.configuration.as_deref().map(|name| stand_ins.hide(name)),
        ..entry.clone()
    };
    let acknowledge: Vec<_> = spec.acknowledge.iter().map(hidden).collect();
    let mut document =
        Document { tenants: Some(spec.tenants), acknowledge, stand_ins, ..Document::of(configurations, findings) };
    super::variants::check(&mut document, &revision, now);
    document
}

/// Drops the findings that only object to a stand-in, and refuses a variable in a field that takes no text.
pub(super) fn blame_variables(Configuration { kind, object, findings, .. }: &mut Configuration, stand_ins: &StandIns) {
    let as_written = stand_ins.unfill(object);
    if as_written == *object {
        return;
    }
    let misplaced = refusals::shape(*kind, &as_written).into_iter().find(|finding| *finding.rule == INVALID);
    findings
        .retain(|it| !stand_ins.is_to_blame(it, object) && misplaced.as_ref().is_none_or(|own| own.path != it.path));
    findings.extend(misplaced);
}

/// Finds the likeliest mistakes among those that the CRD's schema refuses and the Rust types accept.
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
    if spec.patches.len() > hookherd_api::MAX_PATCHES {
        refuse("/spec/patches", &format!("a set takes at most {} patches", hookherd_api::MAX_PATCHES));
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
    let at = |name: &str, field: &str| {
        Webhook::all_in(source)
            .position(|webhook| webhook.name() == name)
            .map(|index| format!("/webhooks/{index}{field}"))
    };
    let path = match (&error.fault, &error.location) {
        (Fault::Endpoint(name, _), _) => at(name, "/clientConfig"),
        (Fault::Bundle(name, _), _) => at(name, "/clientConfig/caBundle"),
        (_, FaultLocation::Configuration(pointer)) => Some(pointer.to_string()),
        (_, FaultLocation::Spec(_)) => None,
    };
    in_webhook(finding(&RENDER_FAILED, path.unwrap_or_default(), error.to_string()), source)
}

/// Whether the set, a variable or the tenant provides the CA of the webhook that `finding` is about.
fn gets_ca(spec: &WebhookSetSpec, kind: Kind, source: &Value, finding: &Finding) -> bool {
    let webhook = source.pointer(finding.path.trim_end_matches("/clientConfig/caBundle")).unwrap_or_default();
    let name = Webhook(webhook).name();
    let owns = |entry: &TenantOwned| entry.covers_bundle() && entry.target().fits(kind, name_of(source), name);
    spec.ca.is_some() || tenant::has_variable_ca(webhook) || spec.tenant_owned.iter().any(owns)
}

/// Adds a `no-probe` finding if the configuration has a webhook that calls for one, and returns whether it did.
fn add_no_probe(configuration: &mut Configuration) -> bool {
    let subject = configuration.subject();
    let webhooks = subject.webhooks.iter().map(Webhook).enumerate().filter(|_| subject.kind.is_admission_webhook());
    let mut closed = webhooks.filter(|(_, webhook)| webhook.fails_closed());
    let Some((index, name, resource)) = closed.find_map(|(index, it)| Some((index, it.name(), created_built_in(it)?)))
    else {
        return false;
    };
    let message = format!("webhook {name} fails closed on CREATE of {resource}, and its set has no probe");
    let found = finding(&NO_PROBE, format!("/webhooks/{index}/failurePolicy"), message);
    configuration.findings.push(in_webhook(found, &configuration.object));
    true
}

/// A built-in resource whose creation the webhook is asked about. A probe is a dry run of just that. A webhook on its own custom
/// resources can stop nothing but those.
fn created_built_in(webhook: Webhook<'_>) -> Option<&str> {
    let is_built_in = |group: &str| !group.contains('.') || group.ends_with(".k8s.io");
    webhook.rules().iter().find_map(|rule| {
        let texts = |field: &str| list(&rule[field]).iter().map(text);
        let is_asked = texts("operations").any(|it| it == "CREATE" || it == "*") && texts("apiGroups").any(is_built_in);
        let resource = texts("resources").find(|it| is_asked && (!it.contains('/') || *it == "*/*"))?;
        Some(if resource.starts_with('*') { "any kind in its groups" } else { resource })
    })
}

/// Reports the `acknowledge` entries that have no effect. This must run after every other rule.
pub(super) fn add_unused_acknowledgements(document: &mut Document) {
    let findings =
        || document.configurations.iter().flat_map(|it| it.findings.iter().map(move |finding| (it, finding)));
    let is_whole = findings().all(|(_, finding)| *finding.rule != RENDER_FAILED);
    let rules = super::rules();
    let mut by_webhook = BTreeMap::<_, Vec<_>>::new();
    for found in findings() {
        by_webhook.entry(&found.1.webhook).or_default().push(found);
    }
    for (index, entry) in document.acknowledge.iter().enumerate() {
        let is_used = by_webhook
            .get(&entry.webhook)
            .into_iter()
            .flatten()
            .any(|(it, found)| found.is_acknowledged(&it.subject(), std::slice::from_ref(entry)));
        let Acknowledge { webhook, rule: id, .. } = entry;
        let message = match rules.iter().find(|rule| rule.id == id) {
            None => format!("there is no rule {id}"),
            Some(rule) if !rule.can_be_acknowledged() => format!("the rule {id} cannot be acknowledged"),
            // These depend on what is in a tenant.
            Some(rule)
                if [
                    UNPROVEN_PATH.id,
                    hookherd_rules::policies::PARAM_PER_NAMESPACE.id,
                    MUTUAL_DEADLOCK.id,
                    hookherd_rules::BLOCKS_HOOKHERD.id,
                ]
                .contains(&rule.id) =>
            {
                continue;
            }
            Some(_) if is_whole && !is_used => {
                format!("no webhook or policy {webhook} of this set has a finding of {id}")
            }
            Some(_) => continue,
        };
        let path = format!("/spec/acknowledge/{index}");
        document.findings.push(Finding { rule: &UNUSED_ACKNOWLEDGE, webhook: webhook.clone(), path, message });
    }
}
