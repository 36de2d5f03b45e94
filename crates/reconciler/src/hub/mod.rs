//! The controller's own requests to the hub: the watches that feed the store, and the writes.

mod events;
mod feed;
mod writer;

pub(crate) use self::events::Transitions;
pub(crate) use self::feed::feed;
pub(crate) use self::writer::{Own, Writer};
