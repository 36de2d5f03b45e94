//! Webhook manifests as people have them: [`read`] finds them, with their lines, [`check`] says what is wrong with
//! them, and [`import`] makes a set of them.

pub mod check;
pub mod import;
pub mod read;
