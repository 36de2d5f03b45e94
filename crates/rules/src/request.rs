//! An admission request, as far as it decides whether a webhook is called.

pub type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub operation: &'a str,
    pub group: &'a str,
    pub version: &'a str,
    pub resource: &'a str,
    /// This is empty for the resource itself.
    pub subresource: &'a str,
    /// This is empty for a cluster-scoped object. For a Namespace, it is the Namespace's own name.
    pub namespace: &'a str,
    /// For a Namespace that is created or updated, these are the labels that it will have.
    pub namespace_labels: Labels<'a>,
    /// These are the labels of the new object and then of the old one, for each that exists and has metadata.
    pub objects: &'a [Labels<'a>],
    /// These are the requesting user's groups, if they are known.
    pub user_groups: Option<&'a [&'a str]>,
}
