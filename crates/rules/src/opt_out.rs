//! A webhook that spares its own backend only if the backend's namespace has a label. Only a cluster can say whether it has.

use std::collections::BTreeMap;

use hookherd_api::Webhook;

use crate::checked_webhook::CheckedWebhook;
use crate::critical::OWN_BACKEND;
use crate::{Finding, Subject, matcher};

pub struct OptOut<'a> {
    /// The namespace in which the backend runs.
    pub namespace: String,
    /// What holds if that namespace does not opt out.
    pub finding: Finding,
    webhook: Webhook<'a>,
}

impl OptOut<'_> {
    pub fn is_taken_by(&self, namespace_labels: &BTreeMap<String, String>) -> bool {
        let labels: Vec<_> = namespace_labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        !matcher::selects(&self.webhook.0["namespaceSelector"], &labels)
    }
}

/// A webhook whose backend could opt out by a label on its pods is left out, since hookherd may not read those.
pub fn opt_outs<'a>(subject: &Subject<'a>) -> Vec<OptOut<'a>> {
    let opt_out = |(index, view): (usize, Webhook<'a>)| {
        let webhook = CheckedWebhook { kind: subject.kind, view, now: None };
        let namespace = webhook.backend_namespace().filter(|_| webhook.opt_outs("objectSelector").is_empty())?;
        let raw = (OWN_BACKEND.find)(&webhook).pop()?;
        Some(OptOut { namespace, finding: Finding::from_raw(raw, &OWN_BACKEND, index, view), webhook: view })
    };
    subject.webhooks.iter().map(Webhook).enumerate().filter_map(opt_out).collect()
}
