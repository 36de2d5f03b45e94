//! A Gardener seed has a namespace for each shoot whose control plane it runs.

use super::{Source, SourceKind};

pub(super) const SOURCE: Source = Source {
    name: "gardener",
    kind: SourceKind::Namespace,
    label_selector: "gardener.cloud/role=shoot",
    name_suffix: "",
    tenant_name: |namespace, _| match namespace.is_terminating {
        true => Err("it is being deleted".to_owned()),
        false => Ok(namespace.name.clone()),
    },
    credentials: |_| None,
};
