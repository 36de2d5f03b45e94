//! A Gardener seed has a namespace for each shoot whose control plane it runs.

use super::{Source, SourceKind};

pub(super) const SOURCE: Source = Source {
    name: "gardener",
    kind: SourceKind::Namespace,
    label_selector: "gardener.cloud/role=shoot",
    field_selector: None,
    tenant_name: |namespace| namespace.name.clone().filter(|_| namespace.deletion_timestamp.is_none()),
    secret_name: |_| None,
};
