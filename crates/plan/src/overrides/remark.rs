//! Why an override is not in force in a tenant. A tenant's status has only its message for that, so the words are
//! written and recognised in this one place.

use std::fmt;

#[derive(Clone, Copy)]
pub(crate) enum Remark<'a> {
    /// With the name of the override.
    FitsNothing(&'a str),
    Yields(&'a str),
    /// The tenant does not take the write.
    Stuck,
}

impl Remark<'_> {
    pub(super) fn is_in(self, message: &str) -> bool {
        message.contains(&self.to_string())
    }
}

impl fmt::Display for Remark<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FitsNothing(name) => write!(f, "The override {name} fits no webhook here"),
            Self::Yields(name) => write!(f, "The override {name} yields to a Disable or an older Redirect"),
            Self::Stuck => write!(f, "an override cannot be changed"),
        }
    }
}
