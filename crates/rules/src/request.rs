//! An admission request, as far as it decides whether a webhook is called.

pub type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub operation: &'a str,
    pub group: &'a str,
    pub version: &'a str,
    pub resource: &'a str,
    /// Empty for the resource itself.
    pub subresource: &'a str,
    /// Empty for a cluster-scoped object. For a Namespace, its own name.
    pub namespace: &'a str,
    /// For a Namespace that is created or updated, those that it will have.
    pub namespace_labels: Labels<'a>,
    /// The labels of the new object and then the old one, for each that exists and has metadata.
    pub objects: &'a [Labels<'a>],
    /// The groups of whoever asks, if known.
    pub user_groups: Option<&'a [&'a str]>,
}
