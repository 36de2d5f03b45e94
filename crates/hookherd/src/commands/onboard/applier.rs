//! Makes objects in one cluster. It only ever adds to what is there, so a later run cannot take a label away.

use anyhow::{Context, anyhow, ensure};
use hookherd_api::json::{name_of, text};
use hookherd_client::config::Config;
use hookherd_client::http::{CallError, call, unfenced};
use hookherd_client::watch::{self, Query};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams, TypeMeta};
use kube::{Api, Client};
use serde_json::Value;

use super::objects::MANAGED_BY;
use crate::output::say;

pub struct ClusterApplier {
    /// Messages call the cluster by this name.
    name: &'static str,
    server: String,
    client: Client,
    dry_run: bool,
}

fn title(object: &Value) -> String {
    let namespace = object["metadata"]["namespace"].as_str().map(|name| format!("{name}/")).unwrap_or_default();
    format!("{} {namespace}{}", text(&object["kind"]), name_of(object))
}

/// Whether merging `patch` into `object` would change nothing.
fn is_applied(object: &Value, patch: &Value) -> bool {
    match patch {
        Value::Object(fields) => fields.iter().all(|(key, value)| is_applied(&object[key], value)),
        _ => object == patch,
    }
}

impl ClusterApplier {
    pub fn new(name: &'static str, config: &Config, dry_run: bool) -> anyhow::Result<Self> {
        let client = unfenced(config)?;
        let url = config.server();
        let server = format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(443));
        say(format_args!("{name}: {server}"));
        Ok(Self { name, server, client, dry_run })
    }

    fn api(&self, object: &Value) -> anyhow::Result<Api<DynamicObject>> {
        let kind = serde_json::from_value::<TypeMeta>(object.clone())?.try_into()?;
        let client = self.client.clone();
        let resource = ApiResource::from_gvk(&kind);
        Ok(match object["metadata"]["namespace"].as_str() {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        })
    }

    fn cannot(&self, verb: &str, object: &Value) -> String {
        format!("{} ({}): cannot {verb} {}", self.name, self.server, title(object))
    }

    pub async fn find(&self, object: &Value) -> anyhow::Result<Option<Value>> {
        let found =
            call(self.api(object)?.get_opt(name_of(object))).await.with_context(|| self.cannot("read", object))?;
        Ok(found.map(serde_json::to_value).transpose()?)
    }

    /// This is [`Self::find`], except that it fails on an object that onboarding did not make.
    pub async fn find_ours(&self, object: &Value) -> anyhow::Result<Option<Value>> {
        let found = self.find(object).await?;
        let (key, value) = MANAGED_BY;
        ensure!(
            found.as_ref().is_none_or(|found| found["metadata"]["labels"][key] == value),
            "{}: {} exists and is somebody else's: remove it, or label it {key}={value} to have it overwritten",
            self.name,
            title(object)
        );
        Ok(found)
    }

    /// Lists the objects of the same kind in the object's namespace.
    pub async fn list(&self, object: &Value) -> anyhow::Result<Vec<Value>> {
        match watch::list(&self.api(object)?, &Query::HUB).await {
            Err(CallError::Api { code: 404, .. }) => Err(anyhow!(
                "{} ({}) does not have hookherd's CRDs: install the chart, or check --kubeconfig and --context",
                self.name,
                self.server
            )),
            list => Ok(list
                .with_context(|| self.cannot("read", object))?
                .iter()
                .map(serde_json::to_value)
                .collect::<Result<_, _>>()?),
        }
    }

    /// Creates the object or, unless `only_create`, patches an existing one. It prints what it did.
    pub async fn ensure(&self, object: &Value, only_create: bool) -> anyhow::Result<()> {
        let api = self.api(object)?;
        let manager = Some(MANAGED_BY.1.to_owned());
        let outcome = match self.find(object).await? {
            Some(found) if only_create || is_applied(&found, object) => "unchanged",
            Some(_) if self.dry_run => "would be updated",
            None if self.dry_run => "would be created",
            Some(_) => {
                let params = PatchParams { field_manager: manager, ..PatchParams::default() };
                call(api.patch(name_of(object), &params, &Patch::Merge(object)))
                    .await
                    .with_context(|| self.cannot("update", object))?;
                "updated"
            }
            None => {
                let params = PostParams { dry_run: false, field_manager: manager };
                let new = serde_json::from_value(object.clone())?;
                call(api.create(&params, &new)).await.with_context(|| self.cannot("create", object))?;
                "created"
            }
        };
        say(format_args!("{}: {} {outcome}", self.name, title(object)));
        Ok(())
    }
}
