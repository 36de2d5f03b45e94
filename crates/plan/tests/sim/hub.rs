//! The objects on the hub, as people and the controller have written them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{
    Command, CommandAction, OverrideAction, SetStatus, TenantCluster, WebhookOverride, WebhookSet, marks,
};
use hookherd_manifest::Override;
use hookherd_plan::ca::Serving;
use hookherd_plan::ca::hub::Keyring;
use hookherd_plan::model::{ControllerSettings, SetRecord, SetView, Sets, TenantSummary};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::history::{Delivery, Manifest, SERVICE_BACKEND, Setup, Waves};

pub const WEBHOOK: &str = "check.example.com";
pub const OBJECTS: [&str; 2] = ["first", "second"];
pub const SOAK: u64 = 10;
pub const DEADLINE: u64 = 60;

/// The label that says which manifest an object came from.
const MANIFEST_LABEL: &str = "manifest";

#[derive(Clone)]
pub struct Hub {
    pub set: WebhookSet,
    pub record: Option<Arc<SetRecord>>,
    /// The set under its old name, while that is being deleted, and its record.
    pub former_set: Option<(WebhookSet, Option<Arc<SetRecord>>)>,
    pub clusters: Vec<Arc<TenantCluster>>,
    /// By tenant, the TenantClusters under their old names that are being deleted.
    pub former_clusters: BTreeMap<usize, Arc<TenantCluster>>,
    pub overriding: Option<WebhookOverride>,
    commands: i64,
    pub keyring: Keyring,
    pub serving: Option<Serving>,
    /// For each tenant, the Secrets and ManagedResources of its namespace by kind and name.
    pub namespaces: Vec<BTreeMap<(String, String), Value>>,
}

impl Manifest {
    pub fn objects(self) -> &'static [&'static str] {
        &OBJECTS[..1 + usize::from(self.has_second_object)]
    }

    /// The manifest that an object in a tenant came from.
    pub fn of(object: &Value) -> Self {
        let label = object["metadata"]["labels"][MANIFEST_LABEL].as_str().unwrap().as_bytes();
        Self { backend: label[0] - b'0', has_second_object: label[1] == b'1', is_invalid: label[2] == b'1' }
    }

    fn configurations(self) -> Vec<Value> {
        let label = format!("{}{}{}", self.backend, u8::from(self.has_second_object), u8::from(self.is_invalid));
        let client = match self.backend {
            SERVICE_BACKEND => json!({"service": {"namespace": "hooks", "name": "backend"}}),
            number => json!({"url": format!("https://backend{number}.example/check")}),
        };
        let configuration = |name| {
            json!({
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": "ValidatingWebhookConfiguration",
                "metadata": {"name": name, "labels": {MANIFEST_LABEL: label}},
                "webhooks": [{
                    "name": WEBHOOK,
                    "clientConfig": client,
                    "timeoutSeconds": if self.is_invalid { 99 } else { 10 },
                    "sideEffects": "None",
                    "admissionReviewVersions": ["v1"],
                    "rules": [{"operations": ["CREATE"], "apiGroups": ["a.example"], "apiVersions": ["v1"], "resources": ["widgets"]}],
                }],
            })
        };
        self.objects().iter().map(configuration).collect()
    }
}

impl Hub {
    pub fn new(setup: &Setup) -> Self {
        let rollout = setup.rollout.map(|(waves, on_failure)| {
            let canary = json!({"clusterSelector": {"matchLabels": {"tier": "canary"}}});
            let waves = match waves {
                Waves::Canary => json!([canary]),
                Waves::CanaryThenHalf => json!([canary, {"percent": 50}]),
                Waves::Half => json!([{"percent": 50}]),
            };
            json!({"waves": waves, "soak": format!("{SOAK}s"), "deadline": format!("{DEADLINE}s"), "onFailure": on_failure})
        });
        let probe = json!({"object": {"apiVersion": "a.example/v1", "kind": "Widget"}, "expect": "Denied"});
        let ca = setup.ca.map(|location| {
            let secret = json!({"namespace": "hooks", "name": "tls"});
            json!({"managed": {"location": location, "servingSecret": secret}, "keepPrevious": "30s"})
        });
        let set = json!({
            "metadata": {"name": "policy", "generation": 1},
            "spec": {
                "tenants": {"namespaceSelector": {}},
                "configurations": Manifest::default().configurations(),
                "rollout": rollout,
                "probe": setup.has_probe.then_some(probe),
                "ca": ca,
                "waitForBackend": setup.waits_for_backend,
            },
        });
        let cluster = |(index, delivery): (usize, &Delivery)| {
            let metadata = json!({
                "namespace": format!("t{index}"), "name": "cluster", "generation": 1, "finalizers": ["hookherd.dev/cleanup"],
            });
            let spec = match delivery {
                Delivery::Direct => json!({"secretRef": {"name": "kubeconfig"}}),
                Delivery::ManagedResource => {
                    json!({"delivery": "ManagedResource", "secretRef": {"name": "kubeconfig"}})
                }
                Delivery::ManagedResourceWithoutConnection => json!({"delivery": "ManagedResource"}),
            };
            Arc::new(serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap())
        };
        let mut hub = Self {
            set: serde_json::from_value(set).unwrap(),
            record: None,
            clusters: setup.tenants.iter().enumerate().map(cluster).collect(),
            former_set: None,
            former_clusters: BTreeMap::new(),
            overriding: None,
            commands: 0,
            keyring: Keyring::default(),
            serving: None,
            namespaces: vec![BTreeMap::new(); setup.tenants.len()],
        };
        hub.move_canary(Some(0));
        hub
    }

    pub fn entry(&self, tenant: usize) -> Option<&SetStatus> {
        self.clusters[tenant].status.as_ref()?.set(&self.set.name_any())
    }

    pub fn sets(&self) -> Sets {
        let former = self.former_set.as_ref().map(|(set, record)| (set, record));
        let all = || [(&self.set, &self.record)].into_iter().chain(former);
        Sets {
            views: all().map(|(set, _)| (set.name_any(), Arc::new(SetView::new(set).unwrap()))).collect(),
            records: all().filter_map(|(set, record)| Some((set.name_any(), record.clone()?))).collect(),
            overrides: self.overriding.iter().map(Override::new).map(|it| (it.name.clone(), Arc::new(it))).collect(),
            controller: ControllerSettings {
                instance: "default".into(),
                cleanup_timeout: Duration::from_secs(120),
                ..ControllerSettings::default()
            },
            ..Sets::default()
        }
    }

    /// Every TenantCluster, as a set sees it.
    pub fn tenants(&self) -> Vec<TenantSummary> {
        let all = self.clusters.iter().chain(self.former_clusters.values());
        all.map(|cluster| TenantSummary { cluster: cluster.clone(), namespace_labels: Some(Arc::default()) }).collect()
    }

    /// Whether no rename is under way, and no override names what a rename would change.
    pub fn may_rename(&self) -> bool {
        self.former_set.is_none() && self.former_clusters.is_empty() && self.overriding.is_none()
    }

    pub fn rename_set(&mut self, at: jiff::Timestamp) {
        let mut new = WebhookSet::new(&format!("{}x", self.set.name_any()), self.set.spec.clone());
        new.metadata.generation = Some(1);
        let mut old = std::mem::replace(&mut self.set, new);
        old.metadata.deletion_timestamp = Some(Time(at));
        let record = self.record.take();
        self.former_set = old.metadata.finalizers.is_some().then_some((old, record));
    }

    pub fn rename_tenant(&mut self, tenant: usize, at: jiff::Timestamp) {
        let mut old = TenantCluster::clone(&self.clusters[tenant]);
        let new = Arc::make_mut(&mut self.clusters[tenant]);
        (new.metadata.name, new.status) = (Some(format!("{}x", old.name_any())), None);
        old.metadata.deletion_timestamp = Some(Time(at));
        self.former_clusters.insert(tenant, Arc::new(old));
    }

    /// Takes what a backup holds, unless that has other names.
    pub fn restore(&mut self, backup: &Self) {
        let names = |hub: &Self| (hub.set.name_any(), hub.clusters.iter().map(|it| it.name_any()).collect::<Vec<_>>());
        if names(self) == names(backup) && backup.may_rename() {
            *self =
                Self { commands: self.commands, namespaces: std::mem::take(&mut self.namespaces), ..backup.clone() };
        }
    }

    pub fn manifest(&self) -> Manifest {
        Manifest::of(&self.set.spec.configurations[0])
    }

    /// The manifest of a revision that the record has.
    pub fn manifest_of(&self, revision: &str) -> Option<Manifest> {
        Some(Manifest::of(&self.record.as_ref()?.revision(revision)?.spec.configurations[0]))
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut hookherd_api::WebhookSetSpec)) {
        let before = self.set.spec.clone();
        change(&mut self.set.spec);
        if self.set.spec != before {
            self.set.metadata.generation = self.set.metadata.generation.map(|generation| generation + 1);
        }
    }

    pub fn apply(&mut self, manifest: Manifest) {
        self.edit(|spec| spec.configurations = manifest.configurations());
    }

    /// Where `hookherd rollback` would return to, if it would do anything.
    pub fn rollback_target(&self) -> Option<String> {
        let (set, record) = (SetView::new(&self.set).unwrap(), self.record.as_ref()?);
        let to = record.previous_good(set.revision()).filter(|id| record.revision(id).is_some());
        to.filter(|_| set.manual_rollback_in(record).is_none())
    }

    pub fn command(&mut self, action: CommandAction, at: jiff::Timestamp) {
        self.commands += 1;
        let attempt = SetView::new(&self.set).unwrap().attempt;
        let command = Command { number: self.commands, attempt, by: "someone".into(), at, action };
        self.set.annotations_mut().insert(marks::COMMAND.into(), json!(command).to_string());
    }

    pub fn move_canary(&mut self, to: Option<usize>) {
        for (index, cluster) in self.clusters.iter_mut().enumerate() {
            Arc::make_mut(cluster).metadata.labels =
                (to == Some(index)).then(|| [("tier".into(), "canary".into())].into());
        }
    }

    pub fn start_override(&mut self, action: OverrideAction, only: Option<usize>) {
        let spec = json!({
            "set": self.set.name_any(),
            "tenants": only.map_or(json!({"all": true}), |index| json!({"names": [self.clusters[index].qualified_name()]})),
            "action": action,
            "exempt": (action == OverrideAction::Exempt).then(|| json!({"namespaces": ["urgent"]})),
            "reason": "incident",
            "expiresAt": "2100-01-01T00:00:00Z",
        });
        self.overriding =
            Some(serde_json::from_value(json!({"metadata": {"name": "incident"}, "spec": spec})).unwrap());
    }

    /// What the override asks for in one tenant.
    pub fn override_in(&self, tenant: usize) -> Option<OverrideAction> {
        let spec = &self.overriding.as_ref()?.spec;
        (spec.tenants.all || spec.tenants.names == [self.clusters[tenant].qualified_name()]).then_some(spec.action)
    }

    /// The stage of the record's rollout, and why it failed if it has.
    pub fn stage(&self) -> Value {
        json!(self.record.as_ref().map(|record| &record.rollout))["stage"].take()
    }
}
