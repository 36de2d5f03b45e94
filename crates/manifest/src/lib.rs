//! What a delivered object is. Nothing here does I/O, reads a clock, or decides what to write.
//!
//! - [`render`] turns a [`Revision`] into one tenant's objects.
//! - [`LiveObject`] is an object as a tenant stores it, and [`diff`] compares the [`Content`] of two.
//! - [`merge`] combines what a set wants with what belongs to the tenant, which is its [`tenant_part`].
//! - [`overwritten`] keeps the tenant's values that a revision overwrites, and [`pause`] is a tenant's stop to repairs.
//! - [`overlay`] lays an [`Override`] over an object, and lifts it off again.
//! - [`warn_copy`] is a policy that only warns, for a rollout to try first.
//! - [`risk`] says how a write could make calls fail, and [`check`] is the object through which that is ruled out.

mod body;
pub mod bundle;
pub mod check;
mod conditions;
mod content;
pub mod diff;
pub mod disarm;
mod hash;
pub mod merge;
mod normalise;
mod object;
pub mod overlay;
mod overrides;
pub mod overwritten;
pub mod param_check;
pub mod pause;
mod refusal;
pub mod render;
mod revision;
pub mod risk;
pub mod selector;
pub mod tenant_part;
mod terms;
pub mod warn_copy;

use std::collections::BTreeMap;

pub use self::body::Body;
pub use self::content::{Content, ObjectKey};
pub use self::hash::{hash, hash_bytes};
pub use self::object::{LiveObject, Owner};
pub use self::overrides::Override;
pub use self::refusal::Refusal;
pub use self::revision::{CaSource, Revision, RevisionSpec, names_in};

pub type Labels = BTreeMap<String, String>;
