//! A set's selectors, and the tenants that edits to them have added.

use std::collections::{BTreeMap, BTreeSet};

use hookherd_api::{TenantCluster, TenantSelectors};
use hookherd_manifest::Labels;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[error("its selector is not valid: {0}")]
pub struct InvalidSelector(String);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Selectors {
    pub(crate) spec: TenantSelectors,
    namespaces: Selector,
    clusters: Selector,
}

impl Selectors {
    pub(crate) fn new(spec: &TenantSelectors) -> Result<Self, InvalidSelector> {
        let parse = |selector: &LabelSelector| Selector::try_from(selector.clone()).map_err(|it| InvalidSelector(it.0));
        Ok(Self {
            spec: spec.clone(),
            namespaces: parse(&spec.namespace_selector)?,
            clusters: parse(&spec.cluster_selector)?,
        })
    }

    pub(crate) fn select(&self, cluster: &TenantCluster, namespace_labels: &Labels) -> bool {
        self.namespaces.matches(namespace_labels) && self.clusters.matches(cluster.labels())
    }
}

/// Tenants are given as `namespace/name`.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Membership {
    /// The selectors as they were last seen, so that an edit can be told from a change of labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) selectors: Option<TenantSelectors>,
    /// When an edit added each tenant. Only the recent ones matter.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) added: BTreeMap<String, Timestamp>,
    /// The added tenants that get the set by a rollout's waves.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) joining: BTreeSet<String>,
}

impl Membership {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
