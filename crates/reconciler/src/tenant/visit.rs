//! A connection to one cluster for the length of a command.

use hookherd_api::{Kind, ObjectRef, Reason, SecretRef, TenantCluster, Verdict, marks};
use hookherd_manifest::Owner;
use hookherd_metrics::Metrics;
use hookherd_plan::tenant::Answer;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client, Config, ResourceExt};

use super::checks::Checks;
use super::diagnose::{Broken, Diagnoser};
use super::link::Link;
use super::session::unusable;
use crate::client::{self, CallError, Fence, call};
use crate::credentials::{AllowedCommand, Credentials, Invalid};
use crate::hub::Key;

pub struct Visit {
    pub(super) link: Link,
    /// Nobody reads these.
    pub(super) metrics: Metrics,
}

impl Visit {
    /// With the credentials in the tenant's Secret, which are trusted no further than the controller trusts them.
    pub async fn tenant(hub: &Client, cluster: &TenantCluster, allowed: &[AllowedCommand]) -> Result<Self, Verdict> {
        let Some(SecretRef { name, key }) = &cluster.spec.secret_ref else {
            return Err(Verdict::new(Reason::SecretMissing, "the TenantCluster has no secretRef"));
        };
        let place = Key { namespace: cluster.namespace().unwrap_or_default(), name: name.clone() };
        let missing = |why: String| Verdict::new(Reason::SecretMissing, format!("Secret {place} {why}"));
        let invalid = |why: Invalid| Verdict::new(Reason::CredentialsInvalid, format!("Secret {place}: {why}"));
        let secret: Secret = call(Api::namespaced(hub.clone(), &place.namespace).get_opt(name))
            .await
            .map_err(|error| missing(format!("cannot be read: {error}")))?
            .ok_or_else(|| missing("does not exist".to_owned()))?;
        let key = key.as_deref();
        let server = cluster.spec.server.as_deref();
        let credentials = Credentials::read(&secret.data.unwrap_or_default(), key, server, allowed).map_err(invalid)?;
        let config = credentials.login().await.map_err(invalid)?.config;
        let client = client::build(&config, Fence::open()).map_err(|error| invalid(unusable(error)))?;
        let server = credentials.server().to_owned();
        Self::greet(client, Diagnoser { server, secret: place, token: config.auth_info.token }).await
    }

    /// With the user's own kubeconfig.
    pub async fn context(config: Config) -> Result<Self, Verdict> {
        let server = config.cluster_url.to_string();
        let token = config.auth_info.token.clone();
        // An exec plugin blocks the thread.
        let built = tokio::task::spawn_blocking(move || client::build(&config, Fence::open())).await;
        let client = built.ok().and_then(Result::ok).ok_or_else(|| {
            Verdict::new(
                Reason::CredentialsInvalid,
                "the context is not usable: check its certificates and its exec plugin",
            )
        })?;
        Self::greet(client, Diagnoser { server, secret: Key::global(""), token }).await
    }

    async fn greet(client: Client, diagnoser: Diagnoser) -> Result<Self, Verdict> {
        let metrics = Metrics::new("").map_err(|error| Verdict::new(Reason::Progressing, error.to_string()))?;
        let visit = Self { link: Link::new(String::new(), client, diagnoser, metrics.clone()), metrics };
        visit.link.greet().await.map_err(|error| visit.problem(error))?;
        Ok(visit)
    }

    pub fn client(&self) -> Client {
        self.link.client()
    }

    pub fn api(&self, kind: Kind) -> Api<DynamicObject> {
        self.link.api(kind)
    }

    /// Every object of a kind, or only those of one owner.
    pub async fn list(&self, kind: Kind, owner: Option<&Owner>) -> Result<Vec<DynamicObject>, CallError> {
        let label_selector = owner.map(|owner| format!("{}={}", marks::OWNER, owner.as_str()));
        Ok(call(self.api(kind).list(&ListParams { label_selector, ..ListParams::default() })).await?.items)
    }

    /// Whether a Service has a ready endpoint.
    pub async fn backend(&self, service: ObjectRef) -> Answer {
        Checks::new(self.client(), self.link.diagnoser.clone()).backend(service).await
    }

    /// A failed call, without any credential that it may quote.
    pub fn problem(&self, error: CallError) -> Verdict {
        self.explain(self.link.diagnoser.broken(error))
    }

    /// Status must keep its words and so points to the log. A command can give the error itself.
    pub(super) fn explain(&self, Broken { problem, error }: Broken) -> Verdict {
        let reason = problem.reason;
        error.map_or(problem, |error| Verdict::new(reason, format!("{}: {error}", self.link.diagnoser.server)))
    }
}
