//! Reads one cluster's webhooks, policies and APIServices, and finds what is wrong with each.

use std::collections::BTreeMap;

use super::other_callers;
use hookherd_api::json::list;
use hookherd_api::{Acknowledge, Kind, ObjectRef, Verdict, Webhook, WebhookSet, marks};
use hookherd_client::tenant::TenantClient;
use hookherd_manifest::{ObjectKey, check, param_check};
use hookherd_plan::tenant::BackendResult;
use hookherd_rules::{Level, Subject, fails_closed, policies};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Serialize;
use serde_json::Value;

use crate::bundle;

/// One webhook, policy, binding, conversion webhook or APIService.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub cluster: String,
    pub kind: &'static str,
    pub configuration: String,
    pub webhook: String,
    /// The WebhookSet that delivered it.
    pub set: Option<String>,
    /// Whether its configuration is under a WebhookOverride.
    pub overridden: bool,
    pub failure_policy: Option<String>,
    pub backend: String,
    /// When it is left with no valid CA.
    pub ca_expires: Option<Timestamp>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
pub struct Finding {
    pub rule: &'static str,
    pub level: Level,
    pub message: String,
}

impl Row {
    /// Of its gravest finding.
    pub fn level(&self) -> Option<Level> {
        self.findings.iter().map(|finding| finding.level).min()
    }
}

pub struct Survey<'a> {
    pub sets: &'a [WebhookSet],
    pub ca_warning: SignedDuration,
    pub now: Timestamp,
}

/// What is known of each port of a Service.
type Services = BTreeMap<(ObjectRef, i64), BackendResult>;

impl Survey<'_> {
    /// Returns the rows, and the resources that the account may not list.
    pub async fn cluster(&self, name: &str, client: &TenantClient) -> Result<(Vec<Row>, Vec<&'static str>), Verdict> {
        let mut hidden = Vec::new();
        let mut objects = Vec::new();
        for kind in Kind::all() {
            match client.list(kind, None).await {
                // Few clusters have Karmada's kind, and few accounts the right to ask.
                Err(error) if !kind.is_built_in() && matches!(error.code(), Some(403 | 404)) => {
                    hidden.extend((kind.is_policy() && error.code() == Some(403)).then_some(kind.info().plural));
                }
                result => {
                    objects.extend(result.map_err(|error| client.verdict(error))?.into_iter().map(|it| (kind, it)))
                }
            }
        }
        // The check object repeats the endpoints of real webhooks, and matches no real request.
        objects.retain(|(_, object)| !is_check_object(object));
        objects.retain(|(kind, it)| {
            !param_check::matches_only_dry_runs(&ObjectKey { kind: *kind, name: it.name_any() }, &it.data["spec"])
        });
        let names: Vec<_> = objects.iter().map(|(_, object)| object.name_any()).collect();
        let subject = |index: usize, webhooks| Subject {
            kind: objects[index].0,
            name: &names[index],
            webhooks,
            spec: &objects[index].1.data["spec"],
        };
        let mut of_policies = BTreeMap::<_, Vec<_>>::new();
        for (index, finding) in policies::all(&(0..objects.len()).map(|index| subject(index, &[])).collect::<Vec<_>>())
        {
            of_policies.entry(index).or_default().push(finding);
        }

        let mut rows = Vec::new();
        let mut services = Services::new();
        for (index, (kind, object)) in objects.iter().enumerate() {
            for webhook in list(&object.data["webhooks"]) {
                let subject = subject(index, std::slice::from_ref(webhook));
                let row = self.row(name, object, &subject, hookherd_rules::check(&subject, Some(self.now)));
                rows.push(self.with_backend(row, webhook, client, &mut services).await);
            }
            if kind.is_policy_or_binding() {
                let row = self.row(name, object, &subject(index, &[]), of_policies.remove(&index).unwrap_or_default());
                let spec = &object.data["spec"];
                let policy = spec["policyName"].as_str().unwrap_or(&names[index]).to_owned();
                rows.push(Row {
                    webhook: policy,
                    failure_policy: spec["failurePolicy"].as_str().map(str::to_owned),
                    ..row
                });
            }
        }
        for resource @ (_, kind, plural) in other_callers::KINDS {
            let callers = match other_callers::list(client, resource).await {
                Err(error) if matches!(error.code(), Some(403 | 404)) => {
                    hidden.extend((error.code() == Some(403)).then_some(plural));
                    continue;
                }
                result => result.map_err(|error| client.verdict(error))?,
            };
            for caller in &callers {
                let row = Row {
                    cluster: name.to_owned(),
                    kind,
                    configuration: Webhook(caller).name().to_owned(),
                    ..Row::default()
                };
                rows.push(self.with_backend(row, caller, client, &mut services).await);
            }
        }
        Ok((rows, hidden))
    }

    fn row(
        &self,
        cluster: &str,
        object: &DynamicObject,
        subject: &Subject<'_>,
        found: Vec<hookherd_rules::Finding>,
    ) -> Row {
        let set = object.annotations().get(marks::SET).filter(|_| object.labels().contains_key(marks::OWNER));
        let acknowledged = self.acknowledged(set);
        let finding = |it: hookherd_rules::Finding| Finding {
            rule: it.rule.id,
            level: if it.is_acknowledged(subject, &acknowledged) { Level::Info } else { it.rule.level },
            message: it.message,
        };
        Row {
            cluster: cluster.to_owned(),
            kind: subject.kind.into(),
            configuration: subject.name.to_owned(),
            set: set.cloned(),
            overridden: object.annotations().contains_key(marks::DISPLACED),
            findings: found.into_iter().map(finding).collect(),
            ..Row::default()
        }
    }

    /// Adds what concerns a webhook's server and its CA.
    async fn with_backend(&self, mut row: Row, webhook: &Value, client: &TenantClient, services: &mut Services) -> Row {
        let view = Webhook(webhook);
        if view.is_disarmed() {
            let message = "it matches nothing until its endpoint check passes: see the TenantCluster".to_owned();
            row.findings.push(Finding { rule: "disarmed", level: Level::Warning, message });
        }
        let certificates = bundle::certificates(view.ca_bundle().unwrap_or_default());
        let last = certificates.iter().max_by_key(|certificate| certificate.not_after);
        let is_known = row.findings.iter().any(|finding| finding.rule == "expired-ca");
        if let Some(last) = last.filter(|it| !is_known && it.not_after.duration_since(self.now) < self.ca_warning) {
            let (rule, level) =
                if last.not_after < self.now { ("expired-ca", Level::Error) } else { ("expiring-ca", Level::Warning) };
            row.findings.push(Finding { rule, level, message: bundle::describe(last) });
        }
        let reference = view.client_config().service();
        if let Some(service) = reference.object() {
            let port = (service.clone(), reference.port());
            if !services.contains_key(&port) {
                services.insert(port.clone(), client.check_backend(&service, reference.port()).await);
            }
            row.findings.extend(services.get(&port).and_then(|answer| dead(webhook, &service, answer)));
        }
        row.findings.sort_by_key(|finding| finding.level);
        Row {
            webhook: view.name().to_owned(),
            failure_policy: webhook["failurePolicy"].as_str().map(str::to_owned),
            backend: view.client_config().address(),
            ca_expires: last.map(|certificate| certificate.not_after),
            ..row
        }
    }

    /// A configuration's name that has variables is taken to fit.
    fn acknowledged(&self, set: Option<&String>) -> Vec<Acknowledge> {
        let entries =
            self.sets.iter().filter(|it| it.metadata.name.as_ref() == set).flat_map(|it| &it.spec.acknowledge);
        let widen = |entry: &Acknowledge| Acknowledge {
            configuration: entry.configuration.clone().filter(|name| !name.contains("${")),
            ..entry.clone()
        };
        entries.map(widen).collect()
    }
}

fn dead(webhook: &Value, service: &ObjectRef, answer: &BackendResult) -> Option<Finding> {
    let (rule, level, why) = match answer {
        BackendResult::NotReady(why) => (
            "dead-service",
            if fails_closed(webhook) && !Webhook(webhook).is_disarmed() { Level::Error } else { Level::Warning },
            why,
        ),
        BackendResult::Unknown(why) => ("unchecked-service", Level::Warning, why),
        BackendResult::Ready => return None,
    };
    Some(Finding { rule, level, message: format!("Service {service} {why}") })
}

/// A label alone must not hide a webhook from an audit, so each webhook must also be one that matches only dry runs.
fn is_check_object(object: &DynamicObject) -> bool {
    object.labels().contains_key(marks::CHECK)
        && object.data["spec"].is_null()
        && Webhook::all_in(&object.data).all(check::matches_only_dry_runs)
}
