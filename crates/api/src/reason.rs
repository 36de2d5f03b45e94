//! The reasons that a status can give, and the one table that classifies them.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, IntoStaticStr};

/// Why something is, or is not, ready.
#[derive(Clone, Copy, Debug, Deserialize, Display, EnumIter, Eq, IntoStaticStr, PartialEq, Serialize)]
#[non_exhaustive]
pub enum Reason {
    Synced,
    /// A set that is being deleted has left the tenant.
    Removed,
    Suspended,
    SecretMissing,
    CredentialsInvalid,
    Unauthorized,
    Forbidden,
    TLSError,
    Unreachable,
    RenderFailed,
    Rejected,
    Conflict,
    Contested,
    CAUnavailable,
    Unsafe,
    /// A write waits for the endpoint check.
    BackendNotReady,
    /// A webhook is in force, and does not answer.
    BackendDown,
    ProbeFailed,
    /// A policy denies requests, or would, because a binding's parameter is not in the tenant.
    ParamMissing,
    /// Somebody in the tenant has stopped the repair of an object for a time.
    PausedInTenant,
    RolledBack,
    RolloutHalted,
    RemovalHeld,
    KindNotServed,
    Hibernated,
    ShootMissing,
    /// The shoot is being deleted or migrated, so it gets nothing.
    ShootLeaving,
    /// There is no ManagedResource to update, and the set creates none.
    Skipped,
    InterpreterFailed,
    Unhealthy,
    /// The InterpretHealth hook gave no answer.
    HealthUnknown,
    /// The tenant holds objects of a set that the hub does not have.
    SetMissing,
    /// The set's revision could not be stored on the hub, so no tenant receives it.
    StoreFailed,
    TenantsNotReady,
    /// The object has a value that this version cannot read.
    Unreadable,
    /// An override has ended.
    Expired,
    /// An override fits no webhook that can be overridden.
    NotOverridable,
    /// No controller is running, so a status that says Synced may be out of date. Only `hookherd status` says this.
    NoController,
    /// Also stands for a reason that another version wrote and this one does not know.
    #[serde(other)]
    Progressing,
}

/// The three ways in which tenants are counted.
#[derive(Clone, Copy, Debug, EnumIter, Eq, IntoStaticStr, Ord, PartialEq, PartialOrd)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Ready,
    Unknown,
    Failed,
}

/// What a reason is about.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Category {
    /// All is as it should be.
    Done,
    /// Work is under way.
    Pending,
    /// A person has asked for this state.
    Requested,
    /// The tenant is out of play by design, and so counts neither for nor against a set.
    Asleep,
    /// The tenant could not be looked at, whatever its sets ask for.
    Connection,
    /// There is no cluster to deliver to.
    NoCluster,
    /// The revision itself is at fault.
    Revision,
    /// The revision needs something that is not there yet. In a rollout it has until the deadline.
    Dependency,
    /// An object that the revision names is somebody else's.
    Ownership,
    /// The tenant holds the set back, whatever its revision.
    Paused,
    Other,
}

/// How long a tenant's verdict on a set stands while a check runs again.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Lifetime {
    /// It rests on no check, so each pass gives it anew.
    Pass,
    /// It stands while the set's generation is the same.
    Generation,
    /// It stands while the objects are the same.
    Objects,
}

#[derive(Clone, Copy, Debug)]
pub struct Class {
    pub state: State,
    pub category: Category,
    pub lifetime: Lifetime,
    /// A failure with this reason is `Reconciling`, and not `Stalled`.
    pub may_end_by_itself: bool,
    /// After a restart, writes for a set with this reason are sent as a dry run first.
    pub follows_refused_write: bool,
}

impl Reason {
    /// This match has no catch-all, so a new reason must be given its row.
    pub const fn class(self) -> Class {
        use Category::{
            Asleep, Connection, Dependency, Done, NoCluster, Other, Ownership, Paused, Pending, Requested, Revision,
        };
        use Lifetime::{Generation, Objects, Pass};
        use State::{Failed, Ready, Unknown};
        const fn row(state: State, category: Category, lifetime: Lifetime) -> Class {
            Class { state, category, lifetime, may_end_by_itself: false, follows_refused_write: false }
        }
        match self {
            Self::Synced => row(Ready, Done, Objects),
            Self::Removed => row(Ready, Done, Pass),
            Self::Progressing | Self::NoController => row(Unknown, Pending, Pass),
            Self::Suspended => row(Unknown, Requested, Pass),
            Self::Expired => row(Failed, Requested, Pass),
            Self::Hibernated | Self::ShootLeaving | Self::Skipped => row(Unknown, Asleep, Pass),
            Self::Unreachable | Self::Unreadable => row(Unknown, Connection, Pass),
            Self::SecretMissing | Self::CredentialsInvalid | Self::Unauthorized | Self::TLSError => {
                row(Failed, Connection, Pass)
            }
            Self::Forbidden => Class { follows_refused_write: true, ..row(Failed, Connection, Pass) },
            Self::ShootMissing => row(Failed, NoCluster, Pass),
            Self::RenderFailed | Self::Unsafe => row(Failed, Revision, Pass),
            Self::Rejected => Class { follows_refused_write: true, ..row(Failed, Revision, Generation) },
            Self::ProbeFailed => row(Failed, Revision, Objects),
            Self::BackendDown => Class { may_end_by_itself: true, ..row(Failed, Revision, Objects) },
            Self::CAUnavailable => row(Failed, Dependency, Pass),
            Self::BackendNotReady | Self::ParamMissing => {
                Class { may_end_by_itself: true, ..row(Failed, Dependency, Generation) }
            }
            Self::PausedInTenant => Class { may_end_by_itself: true, ..row(Failed, Paused, Pass) },
            Self::Conflict => row(Failed, Ownership, Pass),
            Self::InterpreterFailed => Class { follows_refused_write: true, ..row(Failed, Other, Generation) },
            Self::HealthUnknown => row(Unknown, Other, Objects),
            Self::Unhealthy | Self::RolledBack | Self::RemovalHeld => row(Failed, Other, Objects),
            // One broken tenant does not stop a set from reaching the others.
            Self::TenantsNotReady => Class { may_end_by_itself: true, ..row(Failed, Other, Pass) },
            Self::Contested
            | Self::RolloutHalted
            | Self::KindNotServed
            | Self::SetMissing
            | Self::StoreFailed
            | Self::NotOverridable => row(Failed, Other, Pass),
        }
    }

    pub fn state(self) -> State {
        self.class().state
    }

    pub fn category(self) -> Category {
        self.class().category
    }

    pub fn is_of_connection(self) -> bool {
        self.category() == Category::Connection
    }

    pub fn is_asleep(self) -> bool {
        self.category() == Category::Asleep
    }

    /// Whether nothing is wrong, and nothing is being worked on.
    pub fn is_intended(self) -> bool {
        matches!(self.category(), Category::Done | Category::Requested | Category::Asleep)
    }
}
