//! The hub as the planners see it. This is data, and it imports no other part of the crate.

mod clock;
mod history;
mod hub_write;
mod managed_resource;
mod record;
mod reported;
mod seed;
mod selectors;
mod set;
mod tenant;
mod traffic;
mod trust;
mod watch;

pub use self::clock::{LONGEST_SLEEP, Now, Wakeup};
pub use self::history::{HistoryEntry, Outcome};
pub use self::hub_write::{HubChange, HubEvent, HubKind, HubWrite};
pub use self::managed_resource::ManagedResource;
pub(crate) use self::managed_resource::{ApplyState, OPERATION, REFERENCE};
pub(crate) use self::record::Stage;
pub use self::record::{Removals, RolloutState, SetRecord, Tombstone};
pub use self::seed::{SecretData, SecretMeta, Seed, Shoot};
pub(crate) use self::selectors::Selectors;
pub use self::selectors::{InvalidSelector, Membership};
pub use self::set::{ControllerSettings, Hooks, SetView, Sets};
pub use self::tenant::{TenantSummary, TenantView};
pub use self::traffic::{CallCounts, OwnDryRun, PolicyCounts, Scrape, WebhookId};
pub use self::trust::{CaSettings, Trust};
pub use self::watch::WatchEvent;
pub(crate) use self::watch::version_of;

/// A status lists at most this many tenants.
pub(crate) const MAX_PROBLEMS: usize = 10;
