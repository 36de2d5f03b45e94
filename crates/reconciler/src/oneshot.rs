//! The controller's own ways to the hub and to tenants, for commands that look once and exit.

pub use crate::ca::read_source;
pub use crate::hub::snapshot::{records, retain_hooks, seed};
pub use crate::tenant::rehearsal::{Deed, DryRunResult, Rehearsal};
pub use crate::tenant::visit::Visit;
