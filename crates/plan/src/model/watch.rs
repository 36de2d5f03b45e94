//! What a watch shows.

use kube::core::ObjectMeta;

#[derive(Debug)]
pub enum WatchEvent<T> {
    /// This is everything that there is, so what is not in it is gone.
    Listed(Vec<T>),
    Changed(T),
    /// The object is gone, or no longer matches the watch's selector.
    Deleted(T),
}

/// The resourceVersion as a number, or 0 if it is none.
pub(crate) fn version_of(metadata: &ObjectMeta) -> u64 {
    metadata.resource_version.as_deref().and_then(|text| text.parse().ok()).unwrap_or(0)
}

impl<T> WatchEvent<T> {
    /// What the event says of the objects that pass `test`, and what it says of the others.
    pub(crate) fn split(self, test: impl Fn(&T) -> bool) -> (Option<Self>, Option<Self>) {
        match self {
            Self::Listed(objects) => {
                let (own, rest) = objects.into_iter().partition(test);
                (Some(Self::Listed(own)), Some(Self::Listed(rest)))
            }
            Self::Changed(ref object) | Self::Deleted(ref object) if test(object) => (Some(self), None),
            other => (None, Some(other)),
        }
    }
}
