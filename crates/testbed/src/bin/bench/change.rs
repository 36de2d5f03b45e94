//! One change, made in three ways. Each is timed from just before its first write until the last tenant's watch shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::stream::{self, BoxStream, select_all};
use futures::{StreamExt, TryStreamExt};
use hookherd_client::config::{Config, Kubeconfig};
use hookherd_client::http::unfenced;
use hookherd_testbed::path;
use hookherd_testbed::tools::Tool;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration as Configuration;
use kube::api::{DeleteParams, ObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use kube_runtime::watcher::{self, Event};
use serde_json::{Value, json};

use crate::fleet::{Fleet, PATIENCE, Tenant};
use crate::times::median;

pub const SET: &str = "managed";

/// Lets status writes and caches finish between runs.
const PAUSE: Duration = Duration::from_millis(1200);

fn api(kubeconfig: &Value) -> Result<Api<Configuration>> {
    let mut file = Kubeconfig::default();
    file.add(kubeconfig.to_string().as_bytes(), None)?;
    let config = Config::new(file.context(&file.current_context()?)?)?;
    Ok(Api::all(unfenced(&config)?))
}

/// One watch on each server, from now on. A busy server ends a watch, which then resumes.
pub struct Watches(BoxStream<'static, watcher::Result<Event<Configuration>>>);

impl Watches {
    pub async fn open(fleet: &Fleet) -> Result<Self> {
        let mut watches = Vec::new();
        for tenant in fleet.tenants.iter().take(fleet.servers.len()) {
            let mut watch = watcher::watcher(api(&tenant.kubeconfig)?, watcher::Config::default()).boxed();
            while !matches!(watch.try_next().await?, Some(Event::InitDone) | None) {}
            // The watch itself starts only when the stream is asked for more.
            _ = tokio::time::timeout(Duration::from_millis(20), watch.next()).await;
            watches.push(watch);
        }
        tokio::time::sleep(PAUSE).await;
        Ok(Self(select_all(watches).boxed()))
    }

    /// The moment by which each of `tenants` has shown its object `prefix` with this timeout.
    pub async fn show(
        &mut self,
        prefix: &str,
        tenants: impl IntoIterator<Item = &Tenant>,
        timeout: i32,
    ) -> Result<Instant> {
        let mut awaited: BTreeSet<String> =
            tenants.into_iter().map(|tenant| format!("{prefix}-{}", tenant.name)).collect();
        while !awaited.is_empty() {
            if let Ok(Event::Apply(object) | Event::InitApply(object)) =
                tokio::time::timeout(PATIENCE, self.0.next()).await?.context("a watch ended")?
                && object.webhooks.iter().flatten().any(|webhook| webhook.timeout_seconds == Some(timeout))
            {
                awaited.remove(&object.name_any());
            }
        }
        Ok(Instant::now())
    }
}

/// Gives each run a timeout that no recent one had, so that each is a new revision.
#[derive(Default)]
pub struct Changes(i32);

pub struct Timing {
    /// Until the hub has answered the write.
    pub answered: Duration,
    pub delivered: Duration,
    /// Until the set's status says so.
    pub ready: Duration,
}

impl Changes {
    pub fn next(&mut self) -> i32 {
        self.0 += 1;
        11 + self.0 % 20
    }

    /// Through the controller, to `tenants`. The others are hung.
    pub async fn by_hookherd(&mut self, fleet: &Fleet, tenants: &[&Tenant]) -> Result<Timing> {
        let mut watches = Watches::open(fleet).await?;
        let timeout = self.next();
        let set = fleet.set(SET, timeout);
        let started = Instant::now();
        let write =
            async { fleet.hub.merge(&path(&set), &json!({"spec": set["spec"]})).await.map(|_| started.elapsed()) };
        let (answered, shown) = tokio::try_join!(write, watches.show(SET, tenants.iter().copied(), timeout))?;
        fleet.ready(SET, tenants.len()).await?;
        Ok(Timing { answered, delivered: shown - started, ready: started.elapsed() })
    }

    /// One `kubectl apply` for each tenant, all at once.
    pub async fn by_kubectl(&mut self, fleet: &Fleet) -> Result<Duration> {
        let mut watches = Watches::open(fleet).await?;
        let timeout = self.next();
        let mut commands = Vec::new();
        for Tenant { name, kubeconfig, .. } in &fleet.tenants {
            let mut kubectl: tokio::process::Command = Tool::Kubectl.command()?.into();
            kubectl
                .arg("--kubeconfig")
                .arg(fleet.dir.write(name, kubeconfig.to_string())?)
                .env("HOME", fleet.dir.path());
            kubectl.args(["apply", "-f"]).arg(
                fleet.dir.write(&format!("{name}.json"), fleet.configuration("kubectl", name, timeout).to_string())?,
            );
            kubectl.stdout(Stdio::null()).stderr(Stdio::null());
            commands.push(kubectl);
        }
        let started = Instant::now();
        let applies = stream::iter(&mut commands).map(Ok).try_for_each_concurrent(None, async |kubectl| {
            ensure!(kubectl.status().await?.success(), "kubectl failed");
            Ok(())
        });
        Ok(tokio::try_join!(applies, watches.show("kubectl", &fleet.tenants, timeout))?.1 - started)
    }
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
    /// Tries several degrees of concurrency, and keeps the best.
    pub async fn new(fleet: &Fleet, changes: &mut Changes) -> Result<Self> {
        let create = async |tenant: &Tenant| -> Result<(Api<Configuration>, Configuration)> {
            let api = api(&tenant.kubeconfig)?;
            let object = twin(api.get(&format!("{SET}-{}", tenant.name)).await?, tenant);
            let stored = api.create(&PostParams::default(), &object).await?;
            Ok((api, stored))
        };
        let mut floor = Self {
            objects: stream::iter(&fleet.tenants).map(create).buffered(16).try_collect().await?,
            concurrency: 0,
        };
        let mut trials: BTreeMap<usize, Vec<Duration>> =
            [8, 32, 64, 256, usize::MAX].map(|it| (it.min(fleet.tenants.len()), Vec::new())).into();
        // In turns, so that a slow spell of the machine falls on all alike.
        for _ in 0..5 {
            for (concurrency, times) in &mut trials {
                floor.concurrency = *concurrency;
                times.push(floor.run(fleet, changes).await?);
            }
        }
        let medians: BTreeMap<usize, Duration> = trials.iter().map(|(it, times)| (*it, median(times))).collect();
        println!("The floor's trials, by concurrency: {medians:.2?}");
        floor.concurrency = medians.into_iter().min_by_key(|(_, time)| *time).context("no trial")?.0;
        Ok(floor)
    }

    pub async fn run(&mut self, fleet: &Fleet, changes: &mut Changes) -> Result<Duration> {
        let mut watches = Watches::open(fleet).await?;
        let timeout = changes.next();
        let started = Instant::now();
        let writes =
            stream::iter(&mut self.objects).map(Ok).try_for_each_concurrent(self.concurrency, async |(api, object)| {
                for webhook in object.webhooks.iter_mut().flatten() {
                    webhook.timeout_seconds = Some(timeout);
                }
                object.metadata.managed_fields = None;
                *object = api.replace(&object.name_any(), &PostParams::default(), object).await?;
                anyhow::Ok(())
            });
        Ok(tokio::try_join!(writes, watches.show("bare", &fleet.tenants, timeout))?.1 - started)
    }

    pub async fn remove(self) -> Result<()> {
        let delete = async |(api, object): (Api<Configuration>, Configuration)| {
            api.delete(&object.name_any(), &DeleteParams::default()).await.map(drop)
        };
        Ok(stream::iter(self.objects).map(Ok).try_for_each_concurrent(16, delete).await?)
    }
}
