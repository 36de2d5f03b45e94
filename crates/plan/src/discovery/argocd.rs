//! Argo CD keeps a Secret for each cluster that it deploys to.

use hookherd_api::CredentialSource;

use super::{Source, SourceKind};

pub(super) const SOURCE: Source = Source {
    name: "argocd",
    kind: SourceKind::Secret,
    label_selector: "argocd.argoproj.io/secret-type=cluster",
    name_suffix: "",
    tenant_name: |secret, _| Ok(secret.name.clone()),
    credentials: |tenant| Some(CredentialSource::Secret(tenant.to_owned())),
};
