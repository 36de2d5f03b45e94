//! The name of an object on the hub.

use std::fmt;

use kube::Resource;
use kube::core::ObjectMeta;

/// The namespace is empty for a cluster-scoped object.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Key {
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Key {
    pub(crate) fn of(object: &impl Resource) -> Self {
        Self::of_metadata(object.meta())
    }

    pub(crate) fn of_metadata(ObjectMeta { namespace, name, .. }: &ObjectMeta) -> Self {
        Self { namespace: namespace.clone().unwrap_or_default(), name: name.clone().unwrap_or_default() }
    }

    pub(crate) fn global(name: &str) -> Self {
        Self { namespace: String::new(), name: name.to_owned() }
    }
}

impl From<&str> for Key {
    /// Reads `namespace/name`, or a name alone.
    fn from(text: &str) -> Self {
        let (namespace, name) = text.split_once('/').unwrap_or(("", text));
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            write!(f, "{}", self.name)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}
