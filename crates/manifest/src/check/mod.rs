//! The check object: a MutatingWebhookConfiguration whose entries copy the endpoints of real webhooks.
//!
//! An entry fails closed, and matches only a dry run that has a label with the entry's id. Such a dry run makes the API
//! server call that endpoint over its own network path and with that bundle, and no real request is at risk.
//!
//! An admitted dry run proves nothing until the API server has loaded the entry. So the object ends with a sentinel whose
//! matchCondition fails on purpose, and says in its error whether the entry is loaded. That dials nothing, and ends the
//! request before anybody else's webhook is asked.

mod entry;
mod name;
mod reply;
mod samples;

use std::collections::BTreeSet;

use hookherd_api::json::text;
use hookherd_api::{Kind, TENANT_NAMESPACE, Webhook, marks};
use serde_json::{Value, json};

pub use self::entry::{Entry, MAX_TIMEOUT};
pub use self::name::EntryName;
pub use self::reply::{Answer, Reply, likely_fix};
pub use self::samples::{covers_config_maps, sample_for};
use crate::selector::{SELECTORS, exclusion_key, terms};
use crate::{Content, Labels, ObjectKey, Owner, normalise};

/// The check's ConfigMaps go to the first of these in which hookherd may create one. Every cluster has the first.
pub const NAMESPACES: [&str; 2] = ["default", TENANT_NAMESPACE];

const KIND: Kind = Kind::MutatingWebhookConfiguration;
/// The name of each of the check object's webhooks ends in this.
pub const DOMAIN: &str = "check.hookherd.dev";
const IS_DRY_RUN: &str = "has(request.dryRun) && request.dryRun";

/// The map keys that the conditions look up in vain. The API server quotes the key in its error.
const LOADED: &str = "hookherd-check-loaded";
const NOT_LOADED: &str = "hookherd-check-not-loaded";
const CALLED: &str = "hookherd-check-called";

/// The check object of one TenantCluster. Several of those may share a cluster.
#[derive(Clone, Debug)]
pub struct CheckObject {
    pub key: ObjectKey,
    owner: Owner,
}

impl CheckObject {
    pub fn of(owner: &Owner) -> Self {
        // Mutating configurations run in the order of their names, so nobody else's webhook can mask this one.
        Self {
            key: ObjectKey { kind: KIND, name: format!("0--hookherd-check-{}", owner.short()) },
            owner: owner.clone(),
        }
    }

    /// Builds the object from `entries`, and from what `live` has under the ids in `others`.
    pub fn content(&self, entries: &[&Entry], live: Option<&Content>, others: &BTreeSet<&str>) -> Content {
        let is_kept = |webhook: &&Value| id_of(Webhook(webhook)).is_some_and(|id| others.contains(id));
        let mut webhooks: Vec<_> = live.iter().flat_map(|live| live.webhooks()).filter(is_kept).cloned().collect();
        webhooks.extend(entries.iter().flat_map(|entry| entry.webhooks()));
        webhooks.push(self.sentinel(&entries.iter().map(|entry| entry.id()).chain(others.iter().copied()).collect()));
        let mut labels = live.map(|live| live.labels.clone()).unwrap_or_default();
        labels.extend(self.labels());
        let mut content = Content {
            labels,
            annotations: live.map(|it| it.annotations.clone()).unwrap_or_default(),
            ..Content::default()
        };
        content.set_webhooks(webhooks);
        content
    }

    fn labels(&self) -> Labels {
        let labels = [
            (marks::CHECK, "true"),
            (marks::OWNER, self.owner.as_str()),
            // Gardener's remediator would make the entries fail open, and then every check would pass.
            (crate::merge::NOT_REMEDIATED, "true"),
        ];
        labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    /// The ids of the entries that a stored object has.
    pub fn ids(live: &Content) -> BTreeSet<&str> {
        live.webhooks().iter().map(Webhook).filter_map(id_of).collect()
    }

    /// Whether a stored object has its labels, and ends with the right sentinel.
    pub fn is_intact(&self, live: &Content) -> bool {
        self.labels().iter().all(|(key, value)| live.labels.get(key) == Some(value))
            && live.webhooks().last().is_some_and(|last| is_stored_as(&self.sentinel(&Self::ids(live)), last))
    }

    /// A backend may strip labels, so the sentinel knows the check's ConfigMaps by their names.
    fn sentinel(&self, ids: &BTreeSet<&str>) -> Value {
        let names: Vec<_> = ids.iter().map(|id| self.config_map_name(id)).collect();
        let expression = format!(
            "{IS_DRY_RUN} && has(request.name) && request.name.startsWith('{}') && \
             {{'': true}}[request.name in {} ? '{LOADED}' : '{NOT_LOADED}']",
            self.config_map_name(""),
            json!(names)
        );
        let mut sentinel = entry::on_config_maps();
        sentinel["name"] = json!(format!("end.{DOMAIN}"));
        sentinel["matchConditions"] = json!([{"name": "end", "expression": expression}]);
        never_called(sentinel)
    }

    fn config_map_name(&self, id: &str) -> String {
        format!("hookherd-check-{}-{id}", self.owner.short())
    }

    /// A ConfigMap that makes the sentinel say whether the entry is loaded. It calls nothing until it has the entry's label.
    pub fn config_map(&self, entry: &EntryName, namespace: &str) -> Value {
        config_map(namespace, &self.config_map_name(entry.id()))
    }
}

/// Whether this looks like a webhook of a check object, which no real request can reach.
pub fn matches_only_dry_runs(webhook: Webhook<'_>) -> bool {
    let is_ours = |condition: &Value| {
        text(&condition["expression"]).starts_with(IS_DRY_RUN) && !text(&condition["expression"]).contains("||")
    };
    webhook.name().ends_with(DOMAIN) && webhook.match_conditions().iter().any(is_ours)
}

/// A ConfigMap that the sentinel lets pass. The API server logs a warning for each one that it stops.
pub fn quiet_config_map(namespace: &str) -> Value {
    config_map(namespace, "hookherd-check")
}

fn config_map(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}})
}

fn id_of(webhook: Webhook<'_>) -> Option<&str> {
    let (id, _) = webhook.name().strip_suffix(DOMAIN)?.split_once('-')?;
    Some(id)
}

/// Completes a webhook whose conditions are either false or fail.
fn never_called(mut webhook: Value) -> Value {
    webhook["clientConfig"] = json!({"url": "https://never-called.invalid"});
    webhook["admissionReviewVersions"] = json!(["v1"]);
    completed(webhook, 1)
}

/// Adds what all of the object's webhooks have in common, and the API server's defaults.
fn completed(mut webhook: Value, timeout: i64) -> Value {
    webhook["failurePolicy"] = json!("Fail");
    webhook["sideEffects"] = json!("None");
    webhook["timeoutSeconds"] = json!(timeout);
    let mut body = serde_json::Map::from_iter([("webhooks".to_owned(), json!([webhook]))]);
    normalise::body(KIND, &mut body);
    normalise::items(body.get_mut("webhooks")).next().map(Value::take).unwrap_or_default()
}

/// Whether `stored` does what `sent` does. Providers add exclusions to selectors, and the timeout is judged elsewhere.
fn is_stored_as(sent: &Value, stored: &Value) -> bool {
    let selects_alike = |field: &&str| {
        let (sent, stored) = (&sent[field], &stored[field]);
        sent["matchLabels"] == stored["matchLabels"]
            && terms(sent).iter().all(|term| terms(stored).contains(term))
            && terms(stored).iter().all(|term| terms(sent).contains(term) || exclusion_key(term).is_some())
    };
    let fields = ["name", "clientConfig", "admissionReviewVersions", "failurePolicy", "rules", "matchConditions"];
    fields.iter().all(|field| sent[field] == stored[field]) && SELECTORS.iter().all(selects_alike)
}
