//! Certificates: reading and verifying them, and issuing a CA and what it signs. Time is always an argument.

mod bundle;
mod certificate;
mod issue;
pub mod tls;

pub use bundle::{decode_bundle, has_misplaced_boundary};
pub use certificate::{Certificate, Damaged};
pub use issue::{Error, Pair};
