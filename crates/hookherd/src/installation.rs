//! Which controller a command stands in for, and what that one has stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use hookherd_api::{Controller, TenantCluster, WebhookSet};
use hookherd_client::hub::snapshot;
use hookherd_manifest::Owner;
use hookherd_plan::model::SetRecord;
use kube::ResourceExt;

use crate::cli::{namespace_name, object_name};
use crate::hub::Hub;
use crate::output;

#[derive(clap::Args)]
pub struct InstallationArgs {
    /// The controller's namespace [default: as the sets' status says]
    #[arg(long, short, value_name = "NAME", value_parser = namespace_name)]
    namespace: Option<String>,
    /// The controller's --instance [default: as the sets' status says, or "default"]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    instance: Option<String>,
}

pub struct Installation {
    /// Where a controller may be: as given, and as the sets' status says.
    pub namespaces: BTreeSet<String>,
    pub instance: String,
    /// By set.
    pub records: BTreeMap<String, Arc<SetRecord>>,
}

impl InstallationArgs {
    pub async fn find(&self, hub: &Hub, sets: &[WebhookSet]) -> anyhow::Result<Installation> {
        let controllers = || sets.iter().filter_map(|set| set.status.as_ref()?.controller.as_ref());
        let choose = |flag: &str, given: &Option<String>, field: fn(&Controller) -> &str| {
            let said: BTreeSet<&str> = controllers().map(field).collect();
            ensure!(
                given.is_some() || said.len() <= 1,
                "the sets name several controllers, {said:?}: choose with {flag}"
            );
            if let (Some(given), Some(other)) = (given.as_deref().filter(|it| !said.contains(it)), said.first()) {
                output::say(output::plain(&format!("warning: {flag} is {given}, and the sets' status says {other}")));
            }
            Ok(given.clone().or(said.first().map(|it| (*it).to_owned())))
        };
        let namespace = choose("--namespace", &self.namespace, |it| &it.namespace)?;
        let instance = choose("--instance", &self.instance, |it| &it.instance)?;
        let mut records = BTreeMap::new();
        if let Some(namespace) = &namespace {
            let stored = snapshot::records(hub.client.clone(), namespace).await;
            for (set, record) in stored.with_context(|| format!("cannot list the ConfigMaps in {namespace}"))? {
                let record = record.map_err(|format| {
                    anyhow!("the record of {set} has the format {format}: use the controller's version of hookherd")
                })?;
                records.insert(set, record);
            }
        }
        let namespaces: BTreeSet<String> = controllers().map(|it| &it.namespace).chain(&namespace).cloned().collect();
        Ok(Installation { namespaces, instance: instance.unwrap_or_else(|| "default".to_owned()), records })
    }
}

impl Installation {
    pub fn record(&self, set: &str) -> anyhow::Result<&SetRecord> {
        let record = self.records.get(set).filter(|record| !record.revisions.is_empty());
        record.map(AsRef::as_ref).with_context(|| format!("no controller has stored a revision of WebhookSet {set}"))
    }

    pub fn owner(&self, cluster: &TenantCluster) -> Owner {
        Owner::new(&self.instance, &cluster.namespace().unwrap_or_default(), &cluster.name_any())
    }
}
