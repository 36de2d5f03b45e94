//! Bounds the memory that one tenant's objects take, however many it sends and however large they are.

use std::collections::{BTreeMap, BTreeSet};

use hookherd_api::Kind;
use hookherd_manifest::{LiveObject, ObjectKey};
use hookherd_plan::model::WatchEvent;
use kube::api::DynamicObject;
use parking_lot::Mutex;

use crate::http::{CallError, DecodedSize};
use crate::watch::MAX_OF_TENANT;

/// The decoded size of each object that a connection has brought and that still exists.
#[derive(Default)]
pub(super) struct Footprint(Mutex<Sizes>);

#[derive(Default)]
struct Sizes {
    each: BTreeMap<ObjectKey, usize>,
    total: usize,
}

impl Footprint {
    /// Every object that the planner may keep comes through here.
    pub(super) fn admit(&self, kind: Kind, object: DynamicObject) -> Result<LiveObject, CallError> {
        let mut size = DecodedSize::default();
        serde_json::to_writer(&mut size, &object).map_err(|_| CallError::Garbled)?;
        let live = LiveObject::new(kind, object);
        let mut sizes = self.0.lock();
        let old = sizes.each.insert(live.key.clone(), size.total);
        sizes.total = sizes.total + size.total - old.unwrap_or_default();
        if sizes.total > MAX_OF_TENANT {
            return Err(CallError::too_large(
                "objects with hookherd's label that have, together, a decoded size",
                MAX_OF_TENANT,
            ));
        }
        Ok(live)
    }

    /// Forgets the objects that a watch shows to be gone.
    pub(super) fn observe(&self, kind: Kind, event: &WatchEvent<LiveObject>) {
        let Sizes { each, total } = &mut *self.0.lock();
        match event {
            WatchEvent::Changed(_) => {}
            WatchEvent::Deleted(object) => *total -= each.remove(&object.key).unwrap_or_default(),
            WatchEvent::Listed(objects) => {
                let listed: BTreeSet<_> = objects.iter().map(|object| &object.key).collect();
                each.retain(|key, _| key.kind != kind || listed.contains(key));
                *total = each.values().sum();
            }
        }
    }
}
