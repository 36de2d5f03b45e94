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
