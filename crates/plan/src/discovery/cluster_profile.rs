//! Open Cluster Management, GKE Fleet and KubeFleet publish a ClusterProfile for each of their clusters.

use hookherd_api::CredentialSource;

use super::{Source, SourceKind};

pub(super) const SOURCE: Source = Source {
    name: "cluster-profile",
    kind: SourceKind::ClusterProfile,
    label_selector: "",
    name_suffix: "",
    tenant_name: |profile, _| Ok(profile.name.clone()),
    credentials: |tenant| Some(CredentialSource::ClusterProfile(tenant.to_owned())),
};
