//! Finds out which shards have a process that leads them.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use hookherd_client::clock;
use hookherd_client::http::call;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt};
use tracing::warn;

use super::lease;
use crate::context::Context;
use crate::shard::Shard;

const LOOK_EVERY: Duration = Duration::from_secs(2);

/// What is known of one shard's Lease.
struct ShardLiveness {
    shard: Shard,
    /// None until the Lease is read, since the first look cannot tell whether it is being renewed.
    version: Option<Option<String>>,
    alive_until: Duration,
}

impl ShardLiveness {
    fn note(&mut self, lease: Option<Lease>) {
        let held = lease.filter(|it| lease::holder(it).is_some()).and_then(|it| it.resource_version());
        if self.version.replace(held.clone()).is_some_and(|before| held.is_some() && held != before) {
            self.alive_until = clock::tick() + lease::DURATION;
        }
    }
}

/// A term starts from what the last one reported, or a dead shard's stale statuses would count again for a while.
pub(crate) fn recall(context: &Context) {
    let said: BTreeSet<String> = (context.store.state().sets.values())
        .filter_map(|set| set.entry.object.status.as_ref()?.controller.as_ref())
        .flat_map(|controller| controller.dead_shards.clone())
        .collect();
    let dead: Vec<Shard> = context.settings.shard.siblings().filter(|it| said.contains(&it.to_string())).collect();
    context.store.set_dead_shards(&dead);
}

/// Tells the hub which shards are dead: those whose Lease nobody has renewed for as long as a standby would wait.
pub(crate) async fn monitor(context: &Context) {
    let api = Api::namespaced(context.client.clone(), &context.settings.namespace);
    let known = context.store.dead_shards();
    let start = |shard: Shard| -> ShardLiveness {
        let is_dead = known.contains(&shard.to_string());
        ShardLiveness {
            shard,
            version: None,
            alive_until: if is_dead { Duration::ZERO } else { clock::tick() + lease::DURATION },
        }
    };
    let mut shards: Vec<ShardLiveness> = context.settings.shard.siblings().map(start).collect();
    loop {
        let look = async |liveness: &mut ShardLiveness| {
            if let Ok(lease) = call(api.get_opt(&lease::of_shard(liveness.shard.index))).await {
                liveness.note(lease);
            }
        };
        join_all(shards.iter_mut().map(look)).await;
        let dead: Vec<Shard> = shards.iter().filter(|it| it.alive_until <= clock::tick()).map(|it| it.shard).collect();
        if context.store.set_dead_shards(&dead) && !dead.is_empty() {
            warn!(shards = ?context.store.dead_shards(), "no process leads these shards, so their tenants count as unknown");
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
