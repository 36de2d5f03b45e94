//! Expiring changes that lie over delivered objects. The rest of the planner sees each object without them.

mod overlay;
mod remark;
mod status;

use hookherd_api::{
    Exempt, Kind, OverrideAction, OverrideTenants, Probe, TenantCluster, WebhookOverride, WebhookOverrideSpec,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use serde_json::Value;

pub(crate) use self::overlay::{apply, lift};
pub(crate) use self::remark::Remark;
pub use self::status::{Standing, objection, standings, status};
use crate::hub::tenant_name;
use crate::object::webhook_name;
use crate::{Labels, LiveObject, RevisionSpec, hash, kinds};

/// An override without its status.
#[derive(Clone, Debug, PartialEq)]
pub struct Override {
    pub name: String,
    pub spec: WebhookOverrideSpec,
    pub(crate) created: Option<Timestamp>,
    /// Of its name and of what it does to a webhook.
    pub(crate) hash: String,
}

impl Override {
    pub fn new(object: &WebhookOverride) -> Self {
        let WebhookOverrideSpec { webhooks, action, exempt, redirect, .. } = &object.spec;
        Self {
            hash: hash(&(object.name_any(), webhooks, action, exempt, redirect), 8),
            name: object.name_any(),
            spec: object.spec.clone(),
            created: object.creation_timestamp().map(|time| time.0),
        }
    }

    pub fn is_active(&self, now: Timestamp) -> bool {
        now < self.spec.expires_at.0
    }

    pub fn is_redirect(&self) -> bool {
        self.spec.action == OverrideAction::Redirect
    }

    pub fn selects(&self, cluster: &TenantCluster, namespace_labels: &Labels) -> bool {
        let tenants = &self.spec.tenants;
        let fits = |selector: &Option<LabelSelector>, labels: &Labels| -> bool {
            selector
                .clone()
                .is_none_or(|selector| Selector::try_from(selector).is_ok_and(|selector| selector.matches(labels)))
        };
        if tenants.namespace_selector.is_some() || tenants.cluster_selector.is_some() {
            return fits(&tenants.namespace_selector, namespace_labels)
                && fits(&tenants.cluster_selector, cluster.labels());
        }
        tenants.all || tenants.names.contains(&tenant_name(cluster))
    }

    /// Whether the probe's answer may say nothing about the webhooks while this is in force. Under `FailOpen` they are
    /// still called, so only a backend that works can pass it.
    pub(crate) fn hides(&self, probe: &Probe) -> bool {
        let namespace = probe.object["metadata"]["namespace"].as_str().unwrap_or("default");
        let is_exempt =
            |exempt: &Exempt| namespace.contains("${") || exempt.namespaces.iter().any(|it| it == namespace);
        match self.spec.action {
            OverrideAction::FailOpen => false,
            OverrideAction::Exempt => self.spec.exempt.as_ref().is_some_and(is_exempt),
            OverrideAction::Disable | OverrideAction::Redirect => true,
        }
    }

    /// Whether no webhook of a revision is called while this is in force.
    pub(crate) fn disables_all(&self, revision: &RevisionSpec) -> bool {
        let is_covered = |manifest: &Value| {
            let kind = manifest["kind"].as_str().and_then(|kind| kind.parse().ok());
            let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
            let mut webhooks = manifest["webhooks"].as_array().into_iter().flatten();
            kind.is_some_and(|kind| {
                kinds::BUILT_IN.contains(&kind) && webhooks.all(|it| self.covers(kind, name, webhook_name(it)))
            })
        };
        self.spec.action == OverrideAction::Disable && revision.configurations.iter().all(is_covered)
    }

    pub(crate) fn touches(&self, object: &LiveObject) -> bool {
        let key = &object.key;
        let mut webhooks = object.content.webhooks().iter();
        kinds::BUILT_IN.contains(&key.kind)
            && webhooks.any(|webhook| self.covers(key.kind, &key.name, webhook_name(webhook)))
    }

    fn covers(&self, kind: Kind, configuration: &str, webhook: &str) -> bool {
        self.spec.webhooks.is_empty() || self.spec.webhooks.iter().any(|entry| entry.fits(kind, configuration, webhook))
    }
}
