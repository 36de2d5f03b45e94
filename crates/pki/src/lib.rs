//! Certificates: reading them, and issuing a CA and what it signs. Time is always an argument.

mod certificate;
mod issue;

pub use certificate::{Certificate, Damaged};
pub use issue::{Error, Pair};
