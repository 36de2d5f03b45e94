//! What the tenants' API servers show of their validating configurations.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::stream::{self, BoxStream, select_all};
use futures::{StreamExt, TryStreamExt};
use hookherd_client::config::{Config, Kubeconfig};
use hookherd_client::http::unfenced;
pub use k8s_openapi::api::admissionregistration::v1::ValidatingWebhook as Webhook;
pub use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration as Configuration;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use serde_json::Value;

use crate::hub::PATIENCE;
use crate::sets::resource;

/// Lets status writes and caches finish between runs.
const PAUSE: Duration = Duration::from_millis(1200);

pub fn api(kubeconfig: &Value) -> Result<Api<Configuration>> {
    let mut file = Kubeconfig::default();
    file.add(kubeconfig.to_string().as_bytes(), None)?;
    let config = Config::new(file.context(&file.current_context()?)?)?;
    Ok(Api::all(unfenced(&config)?))
}

/// Whether a configuration's first webhook has the rule of this change.
pub fn has_change(change: u32) -> impl Fn(&Webhook) -> bool {
    let resources = Some(vec![resource(change)]);
    move |webhook| webhook.rules.iter().flatten().any(|rule| rule.resources == resources)
}

/// One watch on each server, from now on.
pub struct Watches(BoxStream<'static, Result<Configuration>>);

/// A busy server ends a watch, which then resumes.
async fn watch(api: Api<Configuration>) -> Result<BoxStream<'static, Result<Configuration>>> {
    let version = api.list(&ListParams::default().limit(1)).await?.metadata.resource_version.unwrap_or_default();
    let events = api.watch(&WatchParams::default(), &version).await?.boxed();
    let objects = stream::try_unfold((api, version, events), async |(api, version, mut events)| {
        loop {
            match events.try_next().await? {
                Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    let version = object.resource_version().unwrap_or(version);
                    return Ok(Some((object, (api, version, events))));
                }
                Some(WatchEvent::Error(status)) => anyhow::bail!("a watch has failed: {}", status.message),
                Some(_) => {}
                None => events = api.watch(&WatchParams::default(), &version).await?.boxed(),
            }
        }
    });
    Ok(objects.boxed())
}

impl Watches {
    pub async fn open(kubeconfigs: impl IntoIterator<Item = &Value>) -> Result<Self> {
        let mut watches = Vec::new();
        for kubeconfig in kubeconfigs {
            watches.push(watch(api(kubeconfig)?).await?);
        }
        tokio::time::sleep(PAUSE).await;
        Ok(Self(select_all(watches).boxed()))
    }

    async fn next(&mut self) -> Result<Configuration> {
        tokio::time::timeout(PATIENCE, self.0.next()).await?.context("a watch ended")?
    }

    /// Waits until some object is shown with a webhook that `is_wanted`.
    pub async fn show_any(&mut self, is_wanted: impl Fn(&Webhook) -> bool) -> Result<()> {
        while !self.next().await?.webhooks.iter().flatten().any(&is_wanted) {}
        Ok(())
    }

    /// The moment by which each of these objects has been shown with a first webhook that `is_wanted`.
    pub async fn show(
        &mut self,
        names: impl IntoIterator<Item = String>,
        is_wanted: impl Fn(&Webhook) -> bool,
    ) -> Result<Instant> {
        let mut awaited = BTreeSet::from_iter(names);
        while !awaited.is_empty() {
            let object = self.next().await?;
            if object.webhooks.iter().flatten().next().is_some_and(&is_wanted) {
                awaited.remove(&object.name_any());
            }
        }
        Ok(Instant::now())
    }
}
