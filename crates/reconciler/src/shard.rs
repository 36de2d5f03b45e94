//! Splits the tenants among processes, and finds out which of those are running.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use futures::future::join_all;
use hookherd_manifest::hash;
use hookherd_plan::fleet::Member;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt};
use tracing::warn;

use crate::client::call;
use crate::context::Context;
use crate::hub::Key;
use crate::{clock, lease};

const MAX_SHARDS: u16 = 64;
const LOOK_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Shard {
    pub(crate) index: u16,
    pub(crate) count: u16,
}

impl Shard {
    pub const ALL: Self = Self { index: 0, count: 1 };

    pub(crate) fn lease(index: u16) -> String {
        format!("{}-shard-{index}", lease::FLEET)
    }

    /// Itself included.
    fn siblings(self) -> impl Iterator<Item = Self> {
        (0..self.count).map(move |index| Self { index, ..self })
    }

    /// By rendezvous hash, so that one more shard takes tenants from the others, and moves none among them.
    fn of(tenant: &Key, count: u16) -> u16 {
        if count == 1 {
            return 0;
        }
        (0..count).max_by_key(|index| hash(&(&tenant.namespace, &tenant.name, index), 16)).unwrap_or(0)
    }

    /// A tenant of a dead shard is out of sight, whatever its status last said.
    pub fn hide_if_among(dead: &[Self], member: Member) -> Member {
        match dead.iter().find(|shard| shard.has(&Key::of(&*member.cluster))) {
            Some(shard) => member.out_of_sight(&format!("no process leads its shard {shard}: check that shard's pods")),
            None => member,
        }
    }

    pub(crate) fn has(self, tenant: &Key) -> bool {
        Self::of(tenant, self.count) == self.index
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let shard = || {
            text.split_once('/')
                .and_then(|(index, count)| Some(Self { index: index.parse().ok()?, count: count.parse().ok()? }))
        };
        shard()
            .filter(|it| it.index < it.count && it.count <= MAX_SHARDS)
            .ok_or("write I/N with I from 0 to N-1, and N at most 64, as in 0/3")
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// What is known of one shard's Lease.
struct Pulse {
    shard: Shard,
    /// None until the Lease is read, since the first look cannot tell whether it is being renewed.
    version: Option<Option<String>>,
    alive_until: Duration,
}

impl Pulse {
    fn note(&mut self, lease: Option<Lease>) {
        let held = lease.filter(|it| lease::holder(it).is_some()).and_then(|it| it.resource_version());
        if self.version.replace(held.clone()).is_some_and(|before| held.is_some() && held != before) {
            self.alive_until = clock::tick() + lease::DURATION;
        }
    }
}

/// A term starts from what the last one reported, or a dead shard's stale statuses would count again for a while.
pub(crate) fn recall(context: &Context) {
    let said: BTreeSet<String> = (context.hub.state().sets.values())
        .filter_map(|entry| entry.object.status.as_ref()?.controller.as_ref())
        .flat_map(|controller| controller.dead_shards.clone())
        .collect();
    let dead: Vec<Shard> = context.settings.shard.siblings().filter(|it| said.contains(&it.to_string())).collect();
    context.hub.set_dead_shards(&dead);
}

/// Tells the hub which shards are dead: those whose Lease nobody has renewed for as long as a standby would wait.
pub(crate) async fn monitor(context: &Context) {
    let api = Api::namespaced(context.client.clone(), &context.settings.namespace);
    let known = context.hub.dead_shards();
    let start = |shard: Shard| -> Pulse {
        let is_dead = known.contains(&shard.to_string());
        Pulse {
            shard,
            version: None,
            alive_until: if is_dead { Duration::ZERO } else { clock::tick() + lease::DURATION },
        }
    };
    let mut pulses: Vec<Pulse> = context.settings.shard.siblings().map(start).collect();
    loop {
        let look = async |pulse: &mut Pulse| {
            if let Ok(lease) = call(api.get_opt(&Shard::lease(pulse.shard.index))).await {
                pulse.note(lease);
            }
        };
        join_all(pulses.iter_mut().map(look)).await;
        let dead: Vec<Shard> = pulses.iter().filter(|it| it.alive_until <= clock::tick()).map(|it| it.shard).collect();
        if context.hub.set_dead_shards(&dead) && !dead.is_empty() {
            warn!(shards = ?context.hub.dead_shards(), "no process leads these shards, so their tenants count as unknown");
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tenants_spread_evenly_and_one_more_shard_moves_them_only_to_itself() {
        let tenants: Vec<Key> =
            (0..1200).map(|index| Key { namespace: format!("n{index}"), name: "t".into() }).collect();
        for index in 0..4 {
            assert!(
                (240..360).contains(&tenants.iter().filter(|tenant| Shard { index, count: 4 }.has(tenant)).count())
            );
        }
        assert!(tenants.iter().all(|tenant| [Shard::of(tenant, 3), 3].contains(&Shard::of(tenant, 4))));
        assert!(["3/3", "1", "0/0", "-1/2", "0/65"].iter().all(|text| text.parse::<Shard>().is_err()));
    }
}
