//! Webhook manifests as people have them: [`read`] finds them, with their lines, and [`import`] makes a set of them.

pub mod import;
pub mod read;
