//! Argo CD keeps a Secret for each cluster that it deploys to.

use super::{Source, SourceKind};

pub(super) const SOURCE: Source = Source {
    name: "argocd",
    kind: SourceKind::Secret,
    label_selector: "argocd.argoproj.io/secret-type=cluster",
    field_selector: None,
    tenant_name: |secret| secret.name.clone(),
    secret_name: |tenant| Some(tenant.to_owned()),
};
