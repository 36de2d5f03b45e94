//! A client for Karmada's resource interpreter webhooks.
//!
//! A [`Cache`] of configurations picks the one [`Hook`] for an [`Operation`] on a kind. A [`Client`] sends it a
//! [`Request`], and returns a verified [`Reply`].

mod cache;
mod client;
mod dial;
mod error;
mod hook;
#[cfg(test)]
mod mangled;
mod patch;
mod pool;
mod reply;
mod request;
mod trust;

pub use cache::{Cache, Selection, Unsynced};
pub use client::Client;
pub use error::Error;
pub use hook::Hook;
pub use reply::Reply;
pub use request::{Operation, Request};

/// The largest reply, which is also the largest object that an API server takes.
pub const MAX_REPLY_BYTES: usize = 3 << 20;

/// The only version of the protocol.
const VERSION: &str = "v1alpha1";
