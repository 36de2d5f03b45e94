//! Converts v1beta1, whose defaults differ from v1's, without changing what a webhook does.

use std::collections::BTreeSet;

use hookherd_api::json::text;
use serde_json::{Map, Value, json};

use super::{Draft, at_webhook};
use crate::read::Step;

pub(crate) const API_VERSION: &str = "admissionregistration.k8s.io/v1beta1";

pub(crate) fn fill_defaults(webhook: &mut Map<String, Value>) {
    webhook.retain(|_, value| !value.is_null() && *value != json!([]));
    for (key, default) in [
        ("failurePolicy", json!("Ignore")),
        ("matchPolicy", json!("Exact")),
        ("timeoutSeconds", json!(30)),
        ("admissionReviewVersions", json!(["v1beta1"])),
        ("sideEffects", json!("Unknown")),
    ] {
        webhook.entry(key).or_insert(default);
    }
}

pub(super) fn convert(draft: &mut Draft<'_>) {
    draft.note(&[Step::Key("apiVersion")], "converted from v1beta1, with its defaults written out");
    let mut taken = BTreeSet::new();
    for index in 0..draft.webhooks().len() {
        let Some(webhook) = draft.object["webhooks"][index].as_object_mut() else {
            continue;
        };
        fill_defaults(webhook);

        let mut warnings = Vec::new();
        let name = webhook.get("name").map_or("", text).to_owned();
        if let Some(effects) =
            webhook.get_mut("sideEffects").filter(|effects| **effects == "Unknown" || **effects == "Some")
        {
            warnings.push(format!(
                "webhook {name} has sideEffects {}, which v1 refuses: wrote NoneOnDryRun, so check that it honours dry runs",
                text(effects)
            ));
            *effects = json!("NoneOnDryRun");
        }
        let mut candidates =
            std::iter::once(name.clone()).chain((2..).map(|count: u32| format!("copy-{count}.{name}")));
        if let Some(unique) =
            candidates.find(|candidate| taken.insert(candidate.clone())).filter(|unique| *unique != name)
        {
            warnings.push(format!("v1 wants each name once, so this {name} is now {unique}"));
            webhook.insert("name".to_owned(), unique.into());
        }
        for warning in warnings {
            draft.warn(&at_webhook(index, &[]), warning);
        }
    }
}
