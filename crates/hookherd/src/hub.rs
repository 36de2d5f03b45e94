//! Reading the hub, for the commands that operate the fleet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use hookherd_api::{TenantCluster, WebhookSet};
use hookherd_client::http::{CallError, call, unfenced};
use hookherd_client::watch::{Decoded, Flaw, Query, get, list_with};
use hookherd_manifest::Labels;
use hookherd_plan::model::TenantSummary;
use hookherd_reconciler::Shard;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::PostParams;
use kube::core::PartialObjectMeta;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::cluster::ClusterArgs;
use crate::output::{plain, say};

pub struct Hub {
    pub client: Client,
}

impl Hub {
    pub async fn connect(args: &ClusterArgs) -> anyhow::Result<Self> {
        let config = args.load().await?;
        let client = unfenced(&config)?;
        // A refusal is left to the command's own requests, which say what was refused.
        match call(client.apiserver_version()).await {
            Err(
                error @ (CallError::Timeout
                | CallError::Transport(_)
                | CallError::Proxy(_)
                | CallError::Api { code: 502..=504, .. }),
            ) => {
                bail!(
                    "the hub at {} does not answer: {error}. Check --context. If the hub is down and a webhook blocks \
                 clusters, `hookherd rescue` works without it",
                    config.address()
                )
            }
            Err(error @ CallError::Tls(_)) => bail!("the hub at {}: {error}", config.address()),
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

    /// Every object of a kind, in all namespaces. One that cannot be read is named on standard error.
    pub async fn list<K: Resource<DynamicType = ()> + Clone + DeserializeOwned>(&self) -> anyhow::Result<Vec<K>> {
        let (objects, flaws) = self.list_with_flaws().await?;
        for Flaw { metadata, cause, .. } in flaws {
            let name = metadata.namespace.into_iter().chain(metadata.name).collect::<Vec<_>>().join("/");
            say(plain(&format!("warning: {} {name} cannot be read, and is left out: {cause}", K::kind(&()))));
        }
        Ok(objects)
    }

    /// The objects that can be read, and what is wrong with the others.
    pub async fn list_with_flaws<K: Resource<DynamicType = ()> + Clone + DeserializeOwned>(
        &self,
    ) -> anyhow::Result<(Vec<K>, Vec<Flaw>)> {
        let mut objects = Vec::new();
        let mut flaws = Vec::new();
        let sort = |object| {
            match object {
                Decoded::Whole(object) | Decoded::Mended(object, _) => objects.push(object),
                Decoded::Unreadable(flaw) => flaws.push(*flaw),
            }
            Ok(())
        };
        let listed = list_with(&Api::<K>::all(self.client.clone()), &Query::HUB, sort).await;
        listed.map_err(explain).with_context(|| format!("cannot list the hub's {}", K::plural(&())))?;
        Ok((objects, flaws))
    }

    pub async fn get<K: Resource<DynamicType = ()> + Clone + DeserializeOwned>(&self, name: &str) -> anyhow::Result<K> {
        let kind = K::kind(&());
        let object =
            get(&Api::<K>::all(self.client.clone()), name).await.with_context(|| format!("cannot read the {kind}"))?;
        match object.with_context(|| format!("the hub has no {kind} {name}"))? {
            Decoded::Whole(object) | Decoded::Mended(object, _) => Ok(object),
            Decoded::Unreadable(flaw) => {
                bail!("{kind} {name} cannot be read: {}. Correct or delete it with kubectl", plain(&flaw.cause))
            }
        }
    }

    pub async fn set(&self, name: &str) -> anyhow::Result<WebhookSet> {
        self.get(name).await
    }

    /// Every TenantCluster. A command cannot know the controller's `--namespace-selector`.
    pub async fn members(&self) -> anyhow::Result<Vec<TenantSummary>> {
        let ((clusters, flaws), namespaces, (sets, _)) = tokio::try_join!(
            self.list_with_flaws::<TenantCluster>(),
            self.list::<PartialObjectMeta<Namespace>>(),
            self.list_with_flaws::<WebhookSet>()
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
        let unreadable = flaws.into_iter().map(|flaw| {
            let namespace_labels = labels.get(flaw.metadata.namespace.as_deref().unwrap_or_default()).cloned();
            TenantSummary::unreadable(flaw.metadata.clone(), &flaw.message(), namespace_labels)
        });
        Ok(clusters
            .into_iter()
            .map(member)
            .map(|member| Shard::hide_if_among(&dead, member))
            .chain(unreadable)
            .collect())
    }
}

fn explain(error: CallError) -> anyhow::Error {
    match error.code() {
        Some(404) => anyhow!("this cluster lacks hookherd's CRD: is it the hub? Check --context"),
        _ => error.into(),
    }
}
