//! Works on the manifest files that people have. [`read`] finds the objects and their lines, [`check`] says what is
//! wrong with them, and [`import`] makes a set of them.

pub mod check;
pub mod import;
pub mod read;
