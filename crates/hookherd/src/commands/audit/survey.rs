//! Reads one cluster's webhooks, and finds what is wrong with each.

use std::collections::BTreeMap;

use hookherd_api::{Acknowledge, Kind, ObjectRef, Verdict, Webhook, WebhookSet, marks};
use hookherd_client::tenant::TenantClient;
use hookherd_manifest::check;
use hookherd_plan::tenant::BackendResult;
use hookherd_rules::{Level, Subject, fails_closed};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Serialize;
use serde_json::Value;

use crate::bundle;

/// One webhook.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub cluster: String,
    pub kind: Kind,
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

impl Survey<'_> {
    pub async fn cluster(&self, name: &str, client: &TenantClient) -> Result<Vec<Row>, Verdict> {
        let mut rows = Vec::new();
        let mut services = BTreeMap::new();
        for kind in Kind::all() {
            let objects = match client.list(kind, None).await {
                // Few clusters have Karmada's kind, and few accounts the right to ask.
                Err(error) if !kind.is_built_in() && matches!(error.code(), Some(403 | 404)) => continue,
                result => result.map_err(|error| client.verdict(error))?,
            };
            // The check object repeats the endpoints of real webhooks, and matches no real request.
            for object in objects.iter().filter(|object| !is_check_object(object)) {
                for webhook in object.data["webhooks"].as_array().into_iter().flatten() {
                    let mut row = self.row(name, kind, object, webhook);
                    let reference = Webhook(webhook).client_config().service();
                    if let Some(service) = reference.object() {
                        let port = (service.clone(), reference.port());
                        if !services.contains_key(&port) {
                            services.insert(port.clone(), client.check_backend(&service, reference.port()).await);
                        }
                        row.findings.extend(services.get(&port).and_then(|answer| dead(webhook, &service, answer)));
                    }
                    row.findings.sort_by_key(|finding| finding.level);
                    rows.push(row);
                }
            }
        }
        Ok(rows)
    }

    fn row(&self, cluster: &str, kind: Kind, object: &DynamicObject, webhook: &Value) -> Row {
        let set = object.annotations().get(marks::SET).filter(|_| object.labels().contains_key(marks::OWNER));
        let configuration = object.name_any();
        let acknowledged = self.acknowledged(set);
        let subject = Subject { kind, name: &configuration, webhooks: std::slice::from_ref(webhook) };
        let finding = |it: hookherd_rules::Finding| Finding {
            rule: it.rule.id,
            level: if it.is_acknowledged(&subject, &acknowledged) { Level::Info } else { it.rule.level },
            message: it.message,
        };
        let mut findings: Vec<Finding> =
            hookherd_rules::check(&subject, Some(self.now)).into_iter().map(finding).collect();
        if Webhook(webhook).is_disarmed() {
            let message = "it matches nothing until its endpoint check passes: see the TenantCluster".to_owned();
            findings.push(Finding { rule: "disarmed", level: Level::Warning, message });
        }
        let certificates = bundle::certificates(webhook["clientConfig"]["caBundle"].as_str().unwrap_or_default());
        let last = certificates.iter().max_by_key(|certificate| certificate.not_after);
        let is_known = findings.iter().any(|finding| finding.rule == "expired-ca");
        if let Some(last) = last.filter(|it| !is_known && it.not_after.duration_since(self.now) < self.ca_warning) {
            findings.push(Finding { rule: "expiring-ca", level: Level::Warning, message: bundle::describe(last) });
        }
        Row {
            cluster: cluster.to_owned(),
            kind,
            configuration,
            webhook: webhook["name"].as_str().unwrap_or_default().to_owned(),
            set: set.cloned(),
            overridden: object.annotations().contains_key(marks::DISPLACED),
            failure_policy: webhook["failurePolicy"].as_str().map(str::to_owned),
            backend: Webhook(webhook).client_config().address(),
            ca_expires: last.map(|certificate| certificate.not_after),
            findings,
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
    object.labels().contains_key(marks::CHECK) && Webhook::all_in(&object.data).all(check::matches_only_dry_runs)
}
