//! Parts of the hub, read once and not watched.

use std::collections::BTreeMap;
use std::sync::Arc;

use hookherd_api::{Kind, marks};
use hookherd_interpreter::{Cache, Operation};
use hookherd_manifest::Labels;
use hookherd_plan::model::{ManagedResource, SecretMeta, Seed, SetRecord, Shoot};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::{DynamicObject, PartialObjectMeta};
use kube::{Api, Client, ResourceExt};

use super::interpreters::{configuration, hooks_for};
use super::records::{OtherFormat, StoredRecord};
use crate::http::CallError;
use crate::watch::{Query, list};

/// By set. An error is the format of a record that another version of hookherd wrote.
pub async fn records(
    hub: Client,
    namespace: &str,
) -> Result<BTreeMap<String, Result<Arc<SetRecord>, String>>, CallError> {
    let maps = list(&Api::<ConfigMap>::namespaced(hub, namespace), &Query::HUB.labels(marks::RECORD)).await?;
    let stored = maps.iter().filter_map(StoredRecord::read);
    Ok(stored.map(|(set, stored)| (set, stored.record.map_err(|OtherFormat(format)| format))).collect())
}

/// None if the kind is not served.
async fn optional(api: Api<DynamicObject>, query: Query) -> Result<Option<Vec<DynamicObject>>, CallError> {
    match list(&api, &query).await {
        Err(error) if error.code() == Some(404) => Ok(None),
        result => Ok(Some(result?)),
    }
}

/// The Retain hooks that a controller with `--interpreters` consults.
pub async fn retain_hooks(hub: Client) -> Result<BTreeMap<Kind, String>, CallError> {
    let api = Api::all_with(hub, &Kind::ResourceInterpreterWebhookConfiguration.api_resource());
    let mut cache = Cache::default();
    let configurations = optional(api, Query::HUB).await?.into_iter().flatten();
    cache.listed(configurations.map(|object| configuration(&object)));
    Ok(hooks_for(&cache, Operation::Retain))
}

/// A tenant's hub namespace, which has `labels`.
pub async fn seed(hub: &Client, namespace: &str, labels: &Labels) -> Result<Seed, CallError> {
    let all = Query::HUB;
    let secrets: Api<PartialObjectMeta<Secret>> = Api::namespaced(hub.clone(), namespace);
    let (resources, clusters, secrets) = tokio::try_join!(
        optional(Api::namespaced_with(hub.clone(), namespace, &ManagedResource::resource()), all.clone()),
        optional(Api::all_with(hub.clone(), &Shoot::cluster_resource()), all.clone().named(namespace)),
        list(&secrets, &all),
    )?;
    let shoot = clusters.iter().flatten().next().map(|cluster| Shoot::of(&cluster.data));
    Ok(Seed {
        shoot: shoot.unwrap_or(Shoot::without_cluster(labels, clusters.is_some())),
        is_served: resources.is_some(),
        resources: resources
            .into_iter()
            .flatten()
            .map(|it| (it.name_any(), Arc::new(ManagedResource::new(it))))
            .collect(),
        secrets: secrets.into_iter().map(|it| (it.name_any(), SecretMeta::new(it.metadata))).collect(),
    })
}
