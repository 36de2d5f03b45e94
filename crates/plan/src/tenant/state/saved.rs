//! What a repair needs and only memory would have. It is kept in the tenant's status, which is written apart from any delivery
//! and only when it changes.

use hookherd_api::Kind;
use hookherd_manifest::render::UsedVariables;
use hookherd_manifest::{ObjectKey, tenant_part};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::TenantState;

/// A TenantCluster holds this for each of its sets, and may have 1.5 MiB in all.
const MAX_BYTES: usize = 96 << 10;

const BUNDLE: &str = "/clientConfig/caBundle";

#[derive(Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub(crate) struct Saved {
    /// Those of the rendering in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) variables: Option<UsedVariables>,
    /// Most webhooks share one bundle, so in the stored form each has an index into these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    bundles: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) objects: Vec<SavedObject>,
}

#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct SavedObject {
    kind: Kind,
    name: String,
    /// The tenant's part of each.
    pub(super) webhooks: Vec<Value>,
}

impl SavedObject {
    pub(super) fn key(&self) -> ObjectKey {
        ObjectKey { kind: self.kind, name: self.name.clone() }
    }
}

impl Saved {
    /// What is damaged reads as empty.
    pub(crate) fn read(text: Option<&String>) -> Self {
        let mut saved: Self = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let bundles = std::mem::take(&mut saved.bundles);
        for bundle in bundles_of(&mut saved.objects) {
            let index = bundle.as_u64().and_then(|index| usize::try_from(index).ok());
            *bundle = index.and_then(|index| bundles.get(index)).cloned().unwrap_or(json!(""));
        }
        saved
    }

    /// The text for a set's status entry.
    pub(crate) fn of(set: &str, state: &TenantState) -> Option<String> {
        let old = state.status.set(set).and_then(|entry| entry.saved.as_ref());
        let Some(rendering) = state.rendering_in_force(set) else {
            return old.filter(|_| state.inventory.has_any(set)).cloned();
        };
        let is_free = |key: &ObjectKey| state.inventory.get(key).is_none_or(|entry| entry.set == set);
        let mut objects = Vec::new();
        // No tenant writes into a payload.
        for desired in rendering.objects.iter().filter(|it| !state.uses_payloads && is_free(&it.key)) {
            let key = &desired.key;
            let live = state.objects.get(key).filter(|_| state.inventory.get(key).is_some());
            let known =
                live.into_iter().flat_map(|live| live.content.webhooks()).chain(state.objects.removed_webhooks(key));
            let part =
                |wanted: &Value| tenant_part::of(desired, known.clone().find(|it| it["name"] == wanted["name"])?);
            let webhooks: Vec<_> = desired.content.webhooks().iter().filter_map(part).collect();
            objects.extend((!webhooks.is_empty()).then(|| SavedObject {
                kind: key.kind,
                name: key.name.clone(),
                webhooks,
            }));
        }
        if let Some(dropped) = state.sets.get(set).map(|set| &set.dropped).filter(|dropped| !dropped.is_empty()) {
            let is_dropped = |it: &SavedObject| {
                dropped.contains(&it.key()) && is_free(&it.key()) && rendering.object(&it.key()).is_none()
            };
            objects.extend(Self::read(old).objects.into_iter().filter(is_dropped));
        }
        Self { variables: rendering.used.clone(), bundles: Vec::new(), objects }.encode()
    }

    /// If it is too large, the tenant's fields are left out.
    fn encode(mut self) -> Option<String> {
        for bundle in bundles_of(&mut self.objects) {
            let index = self.bundles.iter().position(|known| known == bundle).unwrap_or(self.bundles.len());
            let text = std::mem::replace(bundle, json!(index));
            self.bundles.extend((index == self.bundles.len()).then_some(text));
        }
        let fitting = |saved: &Self| {
            (*saved != Self::default()).then(|| json!(saved).to_string()).filter(|text| text.len() <= MAX_BYTES)
        };
        fitting(&self).or_else(|| fitting(&Self { variables: self.variables, ..Self::default() }))
    }
}

fn bundles_of(objects: &mut [SavedObject]) -> impl Iterator<Item = &mut Value> {
    objects.iter_mut().flat_map(|object| &mut object.webhooks).filter_map(|webhook| webhook.pointer_mut(BUNDLE))
}
