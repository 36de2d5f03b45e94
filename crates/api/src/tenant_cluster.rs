//! A cluster that receives webhook configurations.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AnalysisStatus, Baseline, Conditions, DeletionPolicy, EndpointMode, Kind, Reason, Verdict, schema};

/// How to reach one tenant cluster, and what is particular to it.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "hookherd.dev",
    version = "v1alpha1",
    kind = "TenantCluster",
    doc = "A cluster that receives the WebhookSets that select it.",
    namespaced,
    status = "TenantClusterStatus",
    shortname = "tc",
    category = "hookherd",
    derive = "PartialEq",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.kubernetesVersion"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].message")
)]
#[x_kube(validation = Rule::new("self.delivery != 'Direct' || has(self.secretRef) || has(self.clusterProfileRef)")
    .message("Direct delivery needs secretRef: the Secret in this namespace that holds the cluster's credentials"))]
#[x_kube(validation = Rule::new("!has(self.clusterProfileRef) || (!has(self.secretRef) && self.delivery == 'Direct')")
    .message("clusterProfileRef takes the place of secretRef, and is for Direct delivery"))]
#[x_kube(validation = Rule::new("self.delivery == oldSelf.delivery")
    .message("delivery cannot change: set deletionPolicy: Orphan, delete this TenantCluster, and create it anew"))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TenantClusterSpec {
    /// The Secret, in this namespace, that holds the cluster's credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
    /// The ClusterProfile, in this namespace, through which the cluster is reached in place of a Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_profile_ref: Option<ClusterProfileRef>,
    /// Replaces the server address of the Secret or the ClusterProfile.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    #[x_kube(validation = Rule::new("self.matches('^https://[^/?#@ ]+(/[^?# ]*)?$')")
        .message("server must be an https URL without user info, query or fragment"))]
    pub server: Option<String>,
    /// Direct writes to the cluster. ManagedResource leaves that to Gardener's resource manager, and needs no secretRef.
    #[serde(default)]
    pub delivery: Delivery,
    /// The values of `${values.KEY}` in this tenant.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<String, String>,
    /// Replaces `endpoint.mode` in the sets that have an endpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint_mode: Option<EndpointMode>,
    /// NotIn and DoesNotExist selector terms that the cluster's provider adds on these keys are left in place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::label_keys")]
    pub tolerated_selector_keys: Vec<String>,
    /// Stops all writes to the cluster, except overrides, their undoing, adding a CA, and clean-up on deletion.
    #[serde(default)]
    pub suspend: bool,
    /// Whether objects that are no longer wanted are deleted, or only lose hookherd's marks.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

impl TenantCluster {
    /// The name by which records and messages know it, which is `namespace/name`.
    pub fn qualified_name(&self) -> String {
        format!("{}/{}", self.namespace().unwrap_or_default(), self.name_any())
    }
}

#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub struct SecretRef {
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
    /// The key that holds the kubeconfig. Without it, the well-known layouts are tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = r"^[-._a-zA-Z0-9]+$"))]
    pub key: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub struct ClusterProfileRef {
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
}

/// The object, in a TenantCluster's namespace, that says how to reach its cluster.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum CredentialSource {
    Secret(String),
    ClusterProfile(String),
}

impl CredentialSource {
    /// Its kind and name, for messages.
    pub fn in_namespace(&self, namespace: &str) -> String {
        match self {
            Self::Secret(name) => format!("Secret {namespace}/{name}"),
            Self::ClusterProfile(name) => format!("ClusterProfile {namespace}/{name}"),
        }
    }
}

impl TenantClusterSpec {
    pub fn credential_source(&self) -> Option<CredentialSource> {
        let profile = || Some(CredentialSource::ClusterProfile(self.cluster_profile_ref.as_ref()?.name.clone()));
        self.secret_ref.as_ref().map(|secret| CredentialSource::Secret(secret.name.clone())).or_else(profile)
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub enum Delivery {
    #[default]
    Direct,
    ManagedResource,
}

// Every field is always serialised: status is written as a merge patch, in which only a null clears a field.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TenantClusterStatus {
    #[serde(default)]
    pub conditions: Conditions,
    pub observed_generation: Option<i64>,
    pub kubernetes_version: Option<String>,
    /// The UID of the cluster's `kubernetes` Service, by which it is told from other clusters.
    pub cluster_id: Option<String>,
    /// Each set that selects this tenant or still has objects in it.
    #[serde(default)]
    pub sets: Vec<SetStatus>,
}

impl TenantClusterStatus {
    pub fn set(&self, name: &str) -> Option<&SetStatus> {
        self.sets.iter().find(|set| set.name == name)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SetStatus {
    pub name: String,
    /// The generation of the set that this entry answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_generation: Option<i64>,
    /// The revision that the tenant is held at. After a bad edit it is the last good one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The revision that the tenant is to have, while that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wanted_revision: Option<String>,
    /// The revision that the tenant had before a rollout brought this one. It returns to that if the rollout fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_revision: Option<String>,
    /// What the tenant's real traffic showed while this revision was rolled out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub analysis: Option<AnalysisStatus>,
    /// What the wanted revision's policies have shown, while they only warn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warnings: Option<crate::WarnStatus>,
    /// The calls from before a revision that failed here. Later rollouts compare with these until one has passed, since the
    /// API server's counts include that revision's calls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub baselines_before_failure: Vec<Baseline>,
    /// The first stable revision that the tenant saw, if a first rollout created its objects. No rollback takes those away
    /// after that, even if the set's record is restored from an earlier time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_stable_revision: Option<String>,
    /// The rollout's request for a fresh probe that the tenant has passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proof: Option<String>,
    /// Identifies the current CA, while every webhook of the set is seen to have it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_hash: Option<String>,
    /// Identifies each certificate in the bundles of the set's webhooks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub certificates: Vec<String>,
    /// Those of them that have been replaced. A tenant that cannot be checked keeps each for `keepPrevious`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced_certificates: Vec<ReplacedCertificate>,
    /// What the endpoint check knows of the set's webhooks that are in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<CheckStatus>,
    /// The first few things that the tenant's type check has found in the set's policies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub type_warnings: Vec<String>,
    /// The WebhookOverrides that are in force.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<String>,
    /// Identifies what each of those said, since one may be edited or made anew under its name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub override_hashes: Vec<String>,
    /// The WebhookOverrides that select this tenant and are not in force.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unapplied_overrides: Vec<UnappliedOverride>,
    /// The answers to `hookherd override end`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub end_checks: Vec<EndCheck>,
    /// Since when the tenant has been ready at this revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_since: Option<Time>,
    #[schemars(with = "String")]
    pub reason: Reason,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Identifies the cause of a failed check, so that the message stays while only its wording would change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause_hash: Option<String>,
    /// The objects that the set holds in the tenant. Each stays listed until its removal is confirmed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<ObjectStatus>,
    /// What a repair needs after a restart, as JSON: the tenant's own fields, and the values that are in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved: Option<String>,
}

impl SetStatus {
    /// The revision that the entry's verdict is about.
    pub fn subject(&self) -> Option<&String> {
        self.wanted_revision.as_ref().or(self.revision.as_ref())
    }

    pub fn verdict(&self) -> Verdict {
        Verdict { reason: self.reason, message: self.message.clone(), cause: self.cause_hash.clone() }
    }

    pub fn check_state(&self) -> Option<CheckState> {
        self.check.as_ref().map(|check| check.state)
    }

    pub fn is_backend_down(&self) -> bool {
        self.check.as_ref().is_some_and(|check| check.backend_down)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckStatus {
    /// Checked, PathUnproven if a server was reached and gave an error that may be about the check's kind, or NotChecked.
    #[schemars(with = "String")]
    pub state: CheckState,
    /// A webhook does not answer. This holds even while the entry's reason is about something else.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub backend_down: bool,
    /// That webhook fails closed, and neither an override nor a rescue covers it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fails_requests: bool,
    /// Identifies the paths that have answered the check, so that a later error there counts as an outage.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub answered: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum CheckState {
    Checked,
    PathUnproven,
    #[serde(other)]
    NotChecked,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct ReplacedCertificate {
    pub id: String,
    /// When the tenant first saw it replaced.
    pub since: Time,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct EndCheck {
    /// The value of the override's annotation that asked for the check.
    pub request: String,
    /// Why the override should not end yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objection: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct UnappliedOverride {
    pub name: String,
    #[schemars(with = "String")]
    pub reason: Reason,
    pub message: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct ObjectStatus {
    #[schemars(with = "String")]
    pub kind: Kind,
    pub name: String,
    /// Tells this object, if it loses its marks, from another that takes its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    #[serde(default)]
    pub hashes: Hashes,
    /// It was there before a set with `adopt` took it over.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    /// It comes from another set, and stays as it is until this set's revision reaches the tenant.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inherited: bool,
    /// It was delivered by a revision that the hub has lost, and stays until the set names it or leaves the tenant.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stray: bool,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub struct Hashes {
    /// Of what was last applied.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub desired: String,
    /// Of the changes that the tenant made to it while storing it, if it made any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub altered: Option<String>,
    /// Of an interpreter's Retain hook and the changes that it made, if it made any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retained: Option<String>,
    /// Of what is only partly in force until a check passes, if anything is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<String>,
}
