//! An expiring change to a set's webhooks, and what it applies to.

use hookherd_api::json::name_of;
use hookherd_api::selector::selects;
use hookherd_api::{
    Binding, Exempt, Family, Kind, OverrideAction, TenantCluster, Webhook, WebhookOverride, WebhookOverrideSpec, marks,
};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::Value;

use crate::{Content, Labels, ObjectKey, RevisionSpec, hash};

/// An override without its status.
#[derive(Clone, Debug, PartialEq)]
pub struct Override {
    pub name: String,
    pub spec: WebhookOverrideSpec,
    pub created: Option<Timestamp>,
    /// This is a hash of the override's name and of what it does to a webhook.
    pub hash: String,
    /// The token with which `hookherd override end` asks whether the override can end.
    pub end_check: Option<String>,
}

impl Override {
    pub fn new(object: &WebhookOverride) -> Self {
        let WebhookOverrideSpec { webhooks, action, exempt, redirect, .. } = &object.spec;
        Self {
            hash: hash(&(object.name_any(), webhooks, action, exempt, redirect), 8),
            name: object.name_any(),
            spec: object.spec.clone(),
            end_check: object.annotations().get(marks::END_CHECK).cloned(),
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
        if tenants.namespace_selector.is_some() || tenants.cluster_selector.is_some() {
            return selects(&tenants.namespace_selector, namespace_labels)
                && selects(&tenants.cluster_selector, cluster.labels());
        }
        tenants.all || tenants.names.contains(&cluster.qualified_name())
    }

    /// Whether the answers to these objects of a probe may say nothing about the webhooks while this is in force. Under
    /// `FailOpen` they are still called, so only a backend that works can pass it.
    pub fn hides<'a>(&self, objects: impl Iterator<Item = &'a Value>) -> bool {
        let is_exempt = |exempt: &Exempt| {
            let mut namespaces = objects.map(|it| it["metadata"]["namespace"].as_str().unwrap_or("default"));
            namespaces.any(|namespace| namespace.contains("${") || exempt.namespaces.iter().any(|it| it == namespace))
        };
        match self.spec.action {
            OverrideAction::FailOpen => false,
            OverrideAction::Exempt => self.spec.exempt.as_ref().is_some_and(is_exempt),
            OverrideAction::Disable | OverrideAction::Redirect => true,
        }
    }

    /// Whether no webhook of a revision is called while this is in force.
    pub fn disables_all(&self, revision: &RevisionSpec) -> bool {
        let is_covered = |manifest: &Value| {
            let name = name_of(manifest);
            match Kind::of(manifest) {
                Some(kind) if kind.is_policy_or_binding() => self.covers_policy(kind, name, &manifest["spec"]),
                Some(kind) if kind.is_admission_webhook() => {
                    Webhook::all_in(manifest).all(|webhook| self.covers(kind, name, webhook.name()))
                }
                _ => false,
            }
        };
        self.spec.action == OverrideAction::Disable && revision.configurations.iter().all(is_covered)
    }

    pub fn touches(&self, key: &ObjectKey, content: &Content) -> bool {
        let is_covered = |webhook| self.covers(key.kind, &key.name, Webhook(webhook).name());
        match (key.kind.info().family, self.spec.action) {
            (Family::AdmissionWebhook, _) => content.webhooks().iter().any(is_covered),
            (Family::InterpreterWebhook, _) | (_, OverrideAction::Redirect) => false,
            (Family::PolicyBinding, OverrideAction::FailOpen) => false,
            (Family::Policy | Family::PolicyBinding, _) => {
                content.spec().is_object() && self.covers_policy(key.kind, &key.name, content.spec())
            }
        }
    }

    /// An entry that names a policy is for its bindings too.
    fn covers_policy(&self, kind: Kind, name: &str, spec: &Value) -> bool {
        let policy = Binding(spec).policy_name();
        self.covers(kind, name, name) || kind.bound_kind().is_some_and(|kind| self.covers(kind, policy, policy))
    }

    pub fn covers(&self, kind: Kind, configuration: &str, webhook: &str) -> bool {
        self.spec.webhooks.is_empty() || self.spec.webhooks.iter().any(|entry| entry.fits(kind, configuration, webhook))
    }
}
