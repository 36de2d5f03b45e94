//! Splits the tenants among processes.

use std::fmt;
use std::str::FromStr;

use hookherd_manifest::hash;
use hookherd_plan::model::TenantSummary;

use crate::key::Key;

const MAX_SHARDS: u16 = 64;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Shard {
    pub(crate) index: u16,
    pub(crate) count: u16,
}

impl Shard {
    pub const ALL: Self = Self { index: 0, count: 1 };

    /// Itself included.
    pub(crate) fn siblings(self) -> impl Iterator<Item = Self> {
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
    pub fn hide_if_among(dead: &[Self], tenant: TenantSummary) -> TenantSummary {
        match dead.iter().find(|shard| shard.has(&Key::of(&*tenant.cluster))) {
            Some(shard) => tenant.unreachable(&format!("no process leads its shard {shard}: check that shard's pods")),
            None => tenant,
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
