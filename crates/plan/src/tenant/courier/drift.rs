//! What can, and cannot, be known of the real objects behind a ManagedResource.

use std::time::Duration;

use hookherd_api::{Reason, Verdict};
use hookherd_manifest::merge::merge;
use hookherd_manifest::render::Desired;

use super::Courier;
use crate::gardener::{HubWrite, ManagedResource};
use crate::hub::{Hooks, TenantView};
use crate::tenant::backends::service_of;
use crate::tenant::converge::Work;
use crate::tenant::intent::Delivery;

/// Our watch on the tenant may trail the resource manager's report, and it restores a deleted object by itself.
const GRACE: Duration = Duration::from_millis(500);

/// A run takes up its trigger first, and writes afterwards.
const RUN: Duration = Duration::from_secs(2);

fn objects(delivery: &Delivery) -> impl Iterator<Item = &Desired> {
    delivery.rendering.iter().flat_map(|rendering| &rendering.objects).map(AsRef::as_ref)
}

impl Courier {
    /// The write that makes the resource manager run, if the tenant has moved away from what it applied.
    pub(super) fn check_drift(
        &mut self,
        resource: &ManagedResource,
        delivery: &Delivery,
        work: &mut Work,
        now: Duration,
    ) -> Option<HubWrite> {
        let has_drifted = |desired: &&Desired| match self.observed.get(&desired.key) {
            Some(live) => merge(desired, self.owner(), Some(&live.content), &[]) != live.content,
            None => self.observed.obstacle(desired.key.kind).is_none(),
        };
        let drifted = objects(delivery).filter(|_| self.line == Some(Ok(()))).find(has_drifted);
        let due = &mut self.parcels.get_mut(&delivery.set.name)?.trigger_at;
        *due = drifted.map(|_| due.unwrap_or(now + GRACE));
        let (drifted, at) = drifted.zip(*due)?;
        let message = format!("{} has drifted, and waits for gardener-resource-manager to repair it", drifted.key);
        if resource.is_triggered() {
            *due = Some(now + RUN);
        } else if at <= now {
            return Some(HubWrite {
                is_repair: true,
                ..resource.write(&delivery.set.name, ManagedResource::trigger())
            });
        } else {
            self.wake(at);
        }
        work.problems.push(Verdict::new(Reason::Progressing, message));
        None
    }

    /// What the set asks for, or may expect, that this delivery cannot do.
    pub(super) fn limits(&self, delivery: &Delivery, view: &TenantView) -> Vec<String> {
        let Hooks { retain, health } = &view.sets.hooks;
        let lacks_bundle =
            |desired: &Desired| desired.content.webhooks().iter().any(|it| it["clientConfig"]["caBundle"].is_null());
        let is_interpreted =
            |desired: &Desired| [retain, health].iter().any(|hooks| hooks.contains_key(&desired.key.kind));
        let needs_service = |desired: &Desired| desired.content.webhooks().iter().any(|it| service_of(it).is_some());
        let limits = [
            (
                objects(delivery).any(|desired| !desired.tenant_owned.is_empty()),
                "tenantOwned has no effect with ManagedResource delivery: the resource manager overwrites those fields",
            ),
            (
                !view.cluster.spec.tolerated_selector_keys.is_empty(),
                "toleratedSelectorKeys has no effect with ManagedResource delivery",
            ),
            (
                objects(delivery).any(lacks_bundle),
                "A caBundle injected in the tenant does not last with ManagedResource delivery: use spec.ca",
            ),
            (objects(delivery).any(is_interpreted), "Interpreters are not consulted with ManagedResource delivery"),
            (
                self.line.is_none() && delivery.set.waits_for_backend && objects(delivery).any(needs_service),
                "waitForBackend needs a secretRef",
            ),
            (
                self.line.is_none(),
                "Without a secretRef there is no connection, so drift waits for the resource manager's next run",
            ),
        ];
        limits.into_iter().filter(|(applies, _)| *applies).map(|(_, words)| words.to_owned()).collect()
    }
}
