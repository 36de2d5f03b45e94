//! One change, made in three ways. Each is timed from just before its first write until the last tenant's watch shows it.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use hookherd_testbed::fixtures::VALIDATING;
use hookherd_testbed::tools::Tool;
use kube::api::{DeleteParams, ObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use serde_json::Value;

use crate::fleet::{Fleet, Tenant};
use crate::hub::Hub;
use crate::sets::{self, CHANGED};
use crate::times::median;
use crate::watches::{Configuration, Watches, api, has_change};

pub async fn watch(fleet: &Fleet) -> Result<Watches> {
    Watches::open(fleet.tenants.iter().take(fleet.servers.len()).map(|tenant| &tenant.kubeconfig)).await
}

pub fn names<'a>(prefix: &str, tenants: impl IntoIterator<Item = &'a Tenant>) -> Vec<String> {
    tenants.into_iter().map(|tenant| format!("{prefix}-{}", tenant.name)).collect()
}

pub struct Timing {
    pub delivered: Duration,
    /// Until the set's status says so.
    pub ready: Duration,
}

/// Through the controller, to `tenants`. The others are hung.
pub async fn by_hookherd(hub: &mut Hub, fleet: &Fleet, tenants: &[&Tenant]) -> Result<Timing> {
    let mut watches = watch(fleet).await?;
    let change = hub.next_change();
    let started = Instant::now();
    let shown = watches.show(names(CHANGED, tenants.iter().copied()), has_change(change));
    let ((), shown) = tokio::try_join!(hub.change(change), shown)?;
    hub.ready(CHANGED, tenants.len()).await?;
    Ok(Timing { delivered: shown - started, ready: started.elapsed() })
}

/// The changed configuration under another prefix.
pub fn copy(hub: &Hub, prefix: &str, tenant: &str, change: u32) -> Value {
    sets::configuration(VALIDATING, prefix, tenant, hub.sets.backend(CHANGED), change)
}

/// One `kubectl apply` for each tenant, all at once.
pub async fn by_kubectl(hub: &mut Hub, fleet: &Fleet) -> Result<Duration> {
    let mut watches = watch(fleet).await?;
    let change = hub.next_change();
    let mut commands = Vec::new();
    for Tenant { name, kubeconfig, .. } in &fleet.tenants {
        let manifest = hub.dir.write(&format!("{name}.json"), copy(hub, "kubectl", name, change).to_string())?;
        let mut kubectl = tokio::process::Command::from(Tool::Kubectl.command()?);
        kubectl.arg("--kubeconfig").arg(hub.dir.write(name, kubeconfig.to_string())?).env("HOME", hub.dir.path());
        kubectl.args(["apply", "-f"]).arg(manifest).stdout(Stdio::null()).stderr(Stdio::null());
        commands.push(kubectl);
    }
    let started = Instant::now();
    let applies = stream::iter(&mut commands).map(Ok).try_for_each_concurrent(None, async |kubectl| {
        ensure!(kubectl.status().await?.success(), "kubectl failed");
        Ok(())
    });
    Ok(tokio::try_join!(applies, watches.show(names("kubectl", &fleet.tenants), has_change(change)))?.1 - started)
}

/// Bare PUTs of the same payload, over warm connections of hookherd's own HTTP stack.
pub struct Floor {
    objects: Vec<(Api<Configuration>, Configuration)>,
    pub concurrency: usize,
}

/// A delivered object again, marks and all, under another name and for an owner whom no watch selects.
fn twin(Configuration { metadata, webhooks }: Configuration, tenant: &Tenant) -> Configuration {
    let ObjectMeta { mut labels, annotations, .. } = metadata;
    for (_, owner) in labels.iter_mut().flatten() {
        *owner = owner.chars().rev().collect();
    }
    let name = Some(format!("bare-{}", tenant.name));
    Configuration { metadata: ObjectMeta { name, labels, annotations, ..ObjectMeta::default() }, webhooks }
}

impl Floor {
    /// Tries several degrees of concurrency this often, and keeps the best.
    pub async fn new(hub: &mut Hub, fleet: &Fleet, trials: usize) -> Result<Self> {
        let create = async |tenant: &Tenant| -> Result<(Api<Configuration>, Configuration)> {
            let api = api(&tenant.kubeconfig)?;
            let object = twin(api.get(&format!("{CHANGED}-{}", tenant.name)).await?, tenant);
            let stored = api.create(&PostParams::default(), &object).await?;
            Ok((api, stored))
        };
        let objects = stream::iter(&fleet.tenants).map(create).buffered(16).try_collect().await?;
        let mut floor = Self { objects, concurrency: 0 };
        let mut times = BTreeMap::from([8, 64, 256].map(|it| (it.min(fleet.tenants.len()), Vec::new())));
        // In turns, so that a slow spell of the machine falls on all alike.
        for _ in 0..trials {
            for (concurrency, times) in &mut times {
                floor.concurrency = *concurrency;
                times.push(floor.run(hub, fleet).await?);
            }
        }
        let medians: BTreeMap<_, _> = times.iter().map(|(it, times)| (*it, median(times))).collect();
        println!("The floor's trials, by concurrency: {medians:.2?}");
        floor.concurrency = medians.into_iter().min_by_key(|(_, time)| *time).context("no trial")?.0;
        Ok(floor)
    }

    pub async fn run(&mut self, hub: &mut Hub, fleet: &Fleet) -> Result<Duration> {
        let mut watches = watch(fleet).await?;
        let change = hub.next_change();
        let started = Instant::now();
        let writes =
            stream::iter(&mut self.objects).map(Ok).try_for_each_concurrent(self.concurrency, async |(api, object)| {
                let rule = object.webhooks.iter_mut().flatten().flat_map(|it| it.rules.iter_mut().flatten()).next();
                rule.context("no rule")?.resources = Some(vec![sets::resource(change)]);
                object.metadata.managed_fields = None;
                *object = api.replace(&object.name_any(), &PostParams::default(), object).await?;
                anyhow::Ok(())
            });
        Ok(tokio::try_join!(writes, watches.show(names("bare", &fleet.tenants), has_change(change)))?.1 - started)
    }

    pub async fn remove(self) -> Result<()> {
        let delete = async |(api, object): (Api<Configuration>, Configuration)| {
            api.delete(&object.name_any(), &DeleteParams::default()).await.map(drop)
        };
        Ok(stream::iter(self.objects).map(Ok).try_for_each_concurrent(16, delete).await?)
    }
}
