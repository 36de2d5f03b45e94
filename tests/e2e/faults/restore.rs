//! A hub is lost, and comes back piece by piece under a running controller, from a backup that lacks the last update.

use hookherd_testbed::{ApiError, path};
use serde_json::{Value, json};

use super::fleet::{Fleet, Policy};
use super::is_long;
use super::life::{Clean, Stage};
use crate::world::*;

#[derive(Clone, Copy, Debug)]
enum Part {
    Sets,
    Tenants,
    /// The controller's own namespace: records and keys.
    Own,
}

impl Fleet {
    /// As backup tools keep objects: without identity or status.
    async fn backup(&self, part: Part) -> Vec<Value> {
        let own = |plural| format!("/api/v1/namespaces/{}/{plural}", self.world.id);
        let collections = match part {
            Part::Sets => vec![(SETS.to_owned(), "WebhookSet")],
            Part::Tenants => vec![(TENANTS.to_owned(), "TenantCluster")],
            Part::Own => vec![(own("secrets"), "Secret"), (own("configmaps"), "ConfigMap")],
        };
        let mut objects = Vec::new();
        for (collection, kind) in collections {
            for mut object in self.world.hub.list(&collection).await.unwrap() {
                let fields = object.as_object_mut().unwrap();
                fields.remove("status");
                fields.entry("apiVersion").or_insert(json!("v1"));
                object["kind"] = json!(kind);
                let kept = ["name", "namespace", "labels", "annotations", "finalizers"];
                object["metadata"].as_object_mut().unwrap().retain(|key, _| kept.contains(&key.as_str()));
                objects.push(object);
            }
        }
        objects
    }

    async fn uids(&self) -> Vec<Value> {
        self.delivered().await.unwrap().iter().map(|object| object["metadata"]["uid"].clone()).collect()
    }
}

#[tokio::test]
async fn in_any_order_a_restore_deletes_nothing() {
    use Part::{Own, Sets, Tenants};
    let orders = [
        [Own, Sets, Tenants],
        [Tenants, Sets, Own],
        [Own, Tenants, Sets],
        [Sets, Tenants, Own],
        [Sets, Own, Tenants],
        [Tenants, Own, Sets],
    ];
    let clean = Clean::run().await;
    let mut fleet = Fleet::onboarded(clean).await;
    let uids = fleet.uids().await;
    for order in &orders[..if is_long() { orders.len() } else { 2 }] {
        eprintln!("{order:?}");
        let mut backup = Vec::new();
        for part in order {
            backup.push(fleet.backup(*part).await);
        }
        fleet.put(Policy { timeout: 9, ..Policy::FIRST }).await;
        fleet.world.ready(&format!("{SETS}/policy"), 2).await;
        fleet.world.kill();
        for object in backup.iter().flatten() {
            fleet.world.erase(&path(object)).await;
        }
        fleet.world.start(&[]).await;
        for part in backup {
            // The controller has time to act on each half-restored hub.
            tokio::time::sleep(A_WHILE / 2).await;
            for object in part {
                // What the controller has made anew meanwhile is passed over, as backup tools do.
                if let Err(error) = fleet.world.hub.create(&object).await {
                    assert_eq!(error.downcast::<ApiError>().unwrap().code, 409);
                }
            }
        }
        fleet.reaches("the state of the backup", clean.after(Stage::Onboarding)).await;
        assert_eq!(fleet.uids().await, uids);
    }
}
