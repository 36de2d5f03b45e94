//! Purges what went to one tenant as ManagedResources.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hookherd_api::{Reason, Verdict, marks};
use hookherd_client::http::{CallError, call};
use hookherd_client::hub::snapshot;
use hookherd_manifest::Owner;
use hookherd_plan::model::{HubChange, ManagedResource};
use hookherd_plan::purge::{HubObjects, PurgeAction, PurgeStep};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DynamicObject, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::tenant::Purge;
use crate::reach::on_hub;

/// For gardener-resource-manager, at each step.
const MANAGER_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_EVERY: Duration = Duration::from_millis(250);

impl Purge<'_> {
    pub(super) async fn managed_resources(&self, owner: &Owner) -> Result<(), Verdict> {
        let namespace = self.member.cluster.namespace().unwrap_or_default();
        let labels = self.member.namespace_labels.clone().unwrap_or_default();
        let seed = snapshot::seed(&self.hub.client, &namespace, &labels).await.map_err(on_hub)?;
        let mut objects = HubObjects { seed: &seed, owner, bodies: BTreeMap::new() };
        let secrets = Api::namespaced(self.hub.client.clone(), &namespace);
        for (name, _) in objects.secrets() {
            let secret: Option<Secret> = call(secrets.get_opt(name)).await.map_err(on_hub)?;
            objects.bodies.extend(secret.and_then(|secret| secret.data).map(|data| (name.clone(), data)));
        }
        let sets: BTreeSet<&str> = objects.sets().collect();
        // With the wrong --instance nothing is found, and that must not pass for a clean tenant.
        let mut of_others = seed.secrets.values().filter_map(|secret| secret.payload_of.as_deref());
        let mut left = of_others
            .find(|(_, set)| {
                !sets.contains(set.as_str()) && self.member.entry(set).is_some_and(|it| !it.objects.is_empty())
            })
            .map_or(Ok(()), |(_, set)| Err(self.not_ours(&format!("the payload of WebhookSet {set}"))));
        for set in sets {
            let all = async {
                for step in objects.steps(set, self.policy(set)?) {
                    self.carry_out(&step, &namespace, owner).await?;
                }
                Ok(())
            };
            left = left.and(all.await);
        }
        left
    }

    async fn carry_out(&self, step: &PurgeStep, namespace: &str, owner: &Owner) -> Result<(), Verdict> {
        let api = Api::namespaced_with(self.hub.client.clone(), namespace, &step.kind.resource());
        let object = format!("{}/{}", <&str>::from(step.kind), step.name);
        let until = Instant::now() + MANAGER_TIMEOUT;
        while self.args.confirm && !self.attempt(&api, step, owner).await.map_err(on_hub)? {
            if Instant::now() >= until {
                let message = format!("{object} still waits for gardener-resource-manager");
                return Err(Verdict::new(Reason::Progressing, message));
            }
            sleep(POLL_EVERY).await;
        }
        if let PurgeAction::Write(action, _) = step.action {
            self.tell(action, object, Some(&step.set));
        }
        Ok(())
    }

    /// Returns whether it is done. The resource manager writes status meanwhile, so each write is decided afresh.
    async fn attempt(
        &self,
        api: &Api<DynamicObject>,
        PurgeStep { name, action, .. }: &PurgeStep,
        owner: &Owner,
    ) -> Result<bool, CallError> {
        let is_ours = |it: &DynamicObject| it.labels().get(marks::OWNER).is_some_and(|label| label == owner.as_str());
        let result = match (action, call(api.get_opt(name)).await?.filter(is_ours)) {
            (PurgeAction::Write(_, HubChange::Create(object)), None) => {
                let object = serde_json::from_value(object.clone()).map_err(|_| CallError::Garbled)?;
                return call(api.create(&PostParams::default(), &object)).await.map(|_| true);
            }
            (PurgeAction::Write(_, HubChange::Create(_)), Some(_)) | (_, None) => Ok(()),
            (PurgeAction::AwaitGone, Some(_)) => return Ok(false),
            (PurgeAction::AwaitApplied, Some(live)) => return Ok(ManagedResource::new(live).is_applied()),
            (PurgeAction::Write(_, HubChange::Merge(patch)), Some(live)) => {
                let mut patch = patch.clone();
                patch["metadata"]["resourceVersion"] = json!(live.resource_version());
                call(api.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await.map(drop)
            }
            (PurgeAction::Write(_, HubChange::Delete), Some(live)) => {
                let preconditions = Preconditions { uid: live.uid(), resource_version: live.resource_version() };
                call(api.delete(name, &self.only_if(preconditions))).await.map(drop)
            }
        };
        result.map(|()| true).or_else(|error| if error.is_stale() { Ok(false) } else { Err(error) })
    }
}
