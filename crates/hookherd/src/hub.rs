//! Reading the hub, for the commands that operate the fleet.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use hookherd_api::{TenantCluster, WebhookSet};
use hookherd_client::http::{CallError, Fence, build, call};
use hookherd_manifest::Labels;
use hookherd_plan::model::TenantSummary;
use hookherd_reconciler::Shard;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ListParams, PostParams};
use kube::core::PartialObjectMeta;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::cluster::ClusterArgs;

pub struct Hub {
    pub client: Client,
}

impl Hub {
    pub async fn connect(args: &ClusterArgs) -> anyhow::Result<Self> {
        let config = args.load().await?;
        let client = build(&config, Fence::open())?;
        // A refusal is left to the command's own requests, which say what was refused.
        match call(client.apiserver_version()).await {
            Err(error @ (CallError::Timeout | CallError::Transport(_) | CallError::Api { code: 502..=504, .. })) => {
                bail!(
                    "the hub at {} does not answer: {error}. Check --context. If the hub is down and a webhook blocks \
                 clusters, `hookherd rescue` works without it",
                    config.cluster_url
                )
            }
            Err(error @ CallError::Tls(_)) => bail!("the hub at {}: {error}", config.cluster_url),
            _ => Ok(Self { client }),
        }
    }

    /// Who the hub takes the user for. A webhook may be in the way of that question, so it is not waited for.
    pub async fn user(&self) -> String {
        let reviews = Api::all(self.client.clone());
        let ask = async { reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await.ok() };
        let review = tokio::time::timeout(Duration::from_secs(1), ask).await.ok().flatten();
        review.and_then(|review| review.status?.user_info?.username).unwrap_or_else(|| "an unknown user".to_owned())
    }

    /// Every object of a kind, in all namespaces.
    pub async fn list<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned>(
        &self,
    ) -> anyhow::Result<Vec<K>> {
        let api = Api::all(self.client.clone());
        let mut all = Vec::new();
        let mut params = ListParams::default().limit(500);
        loop {
            let page = call(api.list(&params))
                .await
                .map_err(explain)
                .with_context(|| format!("cannot list the hub's {}", K::plural(&())))?;
            all.extend(page.items);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    pub async fn set(&self, name: &str) -> anyhow::Result<WebhookSet> {
        let set = call(Api::all(self.client.clone()).get_opt(name)).await.context("cannot read the set")?;
        set.with_context(|| format!("the hub has no WebhookSet {name}"))
    }

    /// Every TenantCluster. A command cannot know the controller's `--namespace-selector`.
    pub async fn members(&self) -> anyhow::Result<Vec<TenantSummary>> {
        let (clusters, namespaces, sets) = tokio::try_join!(
            self.list::<TenantCluster>(),
            self.list::<PartialObjectMeta<Namespace>>(),
            self.list::<WebhookSet>()
        )?;
        let controller = sets.into_iter().find_map(|set| set.status?.controller);
        let dead: Vec<Shard> =
            controller.iter().flat_map(|it| &it.dead_shards).filter_map(|shard| shard.parse().ok()).collect();
        let labels: BTreeMap<String, Arc<Labels>> =
            namespaces.iter().map(|it| (it.name_any(), Arc::new(it.labels().clone()))).collect();
        let member = |cluster: TenantCluster| TenantSummary {
            namespace_labels: labels.get(&cluster.namespace().unwrap_or_default()).cloned(),
            cluster: Arc::new(cluster),
        };
        Ok(clusters.into_iter().map(member).map(|member| Shard::hide_if_among(&dead, member)).collect())
    }
}

fn explain(error: CallError) -> anyhow::Error {
    match error.code() {
        Some(404) => anyhow!("this cluster lacks hookherd's CRD: is it the hub? Check --context"),
        _ => error.into(),
    }
}
