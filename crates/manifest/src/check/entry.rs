//! One entry of the check object: which dry runs it matches, and whom it then calls.

use hookherd_api::json::list;
use hookherd_api::{Webhook, marks};
use serde_json::{Value, json};

use super::{CALLED, EntryName, IS_DRY_RUN, NAMESPACES, completed, is_stored_as, never_called};
use crate::disarm::push_condition;
use crate::{Content, Owner, bundle, hash};

/// The longest that a check waits for a backend, in seconds. A check must end within a request's own deadline.
pub const MAX_TIMEOUT: i64 = 8;

#[derive(Clone, Debug)]
pub struct Entry {
    pub name: EntryName,
    pub timeout: i64,
    /// For each webhook that is copied, the fields that the entry takes from it.
    copies: Vec<Value>,
    /// A marker follows the copy, and ends the request with an error which shows that the copy was called.
    has_marker: bool,
}

impl Entry {
    fn new(owner: &Owner, copies: Vec<(Webhook<'_>, Value)>, has_marker: bool) -> Self {
        let timeout = copies.iter().map(|(webhook, _)| webhook.timeout_seconds()).min().unwrap_or(MAX_TIMEOUT);
        let copy = |(webhook, mut copy): (Webhook<'_>, Value)| {
            for field in ["clientConfig", "admissionReviewVersions"] {
                copy[field] = webhook.0[field].clone();
            }
            (webhook.name().to_owned(), copy)
        };
        let (webhooks, copies): (_, Vec<_>) = copies.into_iter().map(copy).unzip();
        let id = hash(&(owner.as_str(), &copies, has_marker), 16);
        Self { name: EntryName { id, webhooks }, timeout: timeout.clamp(1, MAX_TIMEOUT), copies, has_marker }
    }

    /// Calls the webhook's endpoint about the check's ConfigMap. Webhooks with the same endpoint share this entry.
    pub fn for_endpoint(owner: &Owner, webhook: Webhook<'_>) -> Self {
        Self::new(owner, vec![(webhook, on_config_maps())], false)
    }

    /// Calls the endpoint with a bundle that signs nothing. A certificate error then shows that a TLS server is there,
    /// which tells a handler that drops the connection from a load balancer with nothing behind it.
    pub fn for_handshake(owner: &Owner, webhook: Webhook<'_>) -> Self {
        let certificates = hookherd_pki::Certificate::all_in(include_bytes!("signs-nothing.pem")).unwrap_or_default();
        let mut copy = webhook.0.clone();
        if let Some(Value::Object(client)) = copy.get_mut("clientConfig") {
            client.insert("caBundle".to_owned(), bundle::encode(&certificates).into());
        }
        Self::for_endpoint(owner, Webhook(&copy))
    }

    /// Calls the endpoint about any object that the webhook's rules cover, whatever its selectors say.
    pub fn for_rules(owner: &Owner, webhook: Webhook<'_>) -> Self {
        Self::new(owner, vec![(webhook, on_creation(webhook, &["matchPolicy"]))], true)
    }

    /// Calls the endpoint about exactly the objects that the webhook would be asked about.
    pub fn replica(owner: &Owner, webhook: Webhook<'_>) -> Self {
        Self::new(owner, vec![(webhook, on_creation(webhook, &MATCH_FIELDS))], true)
    }

    /// Stands in for all of these webhooks, in this order. The reply to its dry run is what they would make of it.
    pub fn replica_of_all<'a>(owner: &Owner, webhooks: impl Iterator<Item = Webhook<'a>>) -> Self {
        Self::new(owner, webhooks.map(|webhook| (webhook, on_creation(webhook, &MATCH_FIELDS))).collect(), false)
    }

    /// The same entry, which only webhooks with this timeout share.
    #[must_use]
    pub fn apart(mut self) -> Self {
        self.name.id = hash(&(self.id(), self.timeout), 16);
        self
    }

    pub fn id(&self) -> &str {
        self.name.id()
    }

    /// Identifies the server that it calls, and the bundle that it trusts.
    pub fn server(&self) -> String {
        let of = |copy: &Value| (Webhook(copy).client_config().server(), copy["clientConfig"]["caBundle"].clone());
        hash(&self.copies.iter().map(of).collect::<Vec<_>>(), 16)
    }

    /// The endpoints that it calls, as in `https://host/path` or `Service namespace/name:443/path`.
    pub fn addresses(&self) -> Vec<String> {
        self.copies.iter().map(|copy| Webhook(copy).client_config().address()).collect()
    }

    pub(super) fn webhooks(&self) -> Vec<Value> {
        let mut webhooks = Vec::new();
        for copy in &self.copies {
            let mut webhook = copy.clone();
            let mut labels = webhook["objectSelector"]["matchLabels"].as_object().cloned().unwrap_or_default();
            labels.insert(marks::CHECK.to_owned(), json!(self.id()));
            // A selector cannot fail, and spares other requests the evaluation of any condition.
            let terms = webhook["objectSelector"]["matchExpressions"].clone();
            webhook["objectSelector"] = json!({"matchLabels": labels, "matchExpressions": terms});
            let marker = self.has_marker.then(|| webhook.clone());

            webhook["name"] = json!(self.name.of_copy(webhooks.len()));
            push_condition(&mut webhook, marks::CHECK, IS_DRY_RUN);
            webhooks.push(completed(webhook, self.timeout));
            if let Some(mut marker) = marker {
                marker["name"] = json!(self.name.of_copy(webhooks.len()));
                push_condition(&mut marker, marks::CHECK, &format!("{IS_DRY_RUN} && {{'': true}}['{CALLED}']"));
                webhooks.push(never_called(marker));
            }
        }
        webhooks
    }

    /// The timeout with which a stored check object has this entry, if it has it.
    pub fn stored_timeout(&self, live: &Content) -> Option<i64> {
        let is_stored = |sent: &Value| live.webhook(Webhook(sent).name()).is_some_and(|it| is_stored_as(sent, it));
        let first = live.webhook(&self.name.of_copy(0))?;
        self.webhooks().iter().all(is_stored).then(|| Webhook(first).timeout_seconds())
    }
}

const MATCH_FIELDS: [&str; 4] = ["matchPolicy", "namespaceSelector", "objectSelector", "matchConditions"];

pub(super) fn on_config_maps() -> Value {
    let namespaces = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": NAMESPACES});
    json!({
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
        "namespaceSelector": {"matchExpressions": [namespaces]},
    })
}

/// The webhook's rules as far as they are about creation, and these other fields of it.
fn on_creation(webhook: Webhook<'_>, fields: &[&str]) -> Value {
    let is_on_creation = |rule: &&Value| list(&rule["operations"]).iter().any(|it| it == "CREATE" || it == "*");
    let mut rules: Vec<_> = webhook.rules().iter().filter(is_on_creation).cloned().collect();
    for rule in &mut rules {
        rule["operations"] = json!(["CREATE"]);
    }
    let mut copy = json!({"rules": rules});
    for field in fields {
        copy[field] = webhook.0[field].clone();
    }
    copy
}
