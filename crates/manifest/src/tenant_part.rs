//! What a tenant has put into a webhook, and a repair must put back if the webhook is deleted.

use hookherd_api::{OwnedField, Webhook};
use serde_json::{Value, json};

use crate::overwritten::{steps, tenant_fields, value_of};
use crate::render::Desired;
use crate::selector::SELECTORS;

/// As much of `live` as [`crate::merge::merge`] would take from it. This is None if that changes nothing.
pub fn of(desired: &Desired, live: &Value) -> Option<Value> {
    let name = Webhook(live).name();
    let wanted = desired.content.webhook(name)?;
    let fields = tenant_fields(desired, name);
    let has_terms = |selector: &&str| !desired.tolerated_selector_keys.is_empty() && live[selector] != wanted[selector];
    let selectors: Vec<_> = SELECTORS.into_iter().filter(has_terms).collect();
    if selectors.is_empty() && fields.iter().all(|field| value_of(live, *field) == value_of(wanted, *field)) {
        return None;
    }
    let mut part = json!({"name": name});
    for key in fields.iter().filter_map(|field| steps(*field).next()).chain(selectors) {
        if let Some(value) = live.get(key) {
            part[key] = value.clone();
        }
    }
    let has_bundle = fields.contains(&OwnedField::CaBundle) || fields.contains(&OwnedField::ClientConfig);
    if let Some(Value::Object(client)) = part.get_mut("clientConfig").filter(|_| !has_bundle) {
        client.remove("caBundle");
    }
    Some(part)
}
