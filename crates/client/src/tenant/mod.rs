//! The connection to one tenant. The controller and the commands use the same.

mod checks;
mod endpoint_check;
mod errors;
mod footprint;
mod metrics;
mod params;
mod session;
mod versions;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{Kind, Reason, Verdict, marks};
use hookherd_manifest::{LiveObject, ObjectKey, Owner};
use hookherd_metrics::Metrics;
use http::{Request, Version};
use k8s_openapi::api::core::v1::Service;
use kube::api::DynamicObject;
use kube::client::Body;
use kube::{Api, Client};
use serde::Deserialize;

use self::checks::ResourceCache;
pub use self::errors::ConnectionError;
use self::errors::ErrorClassifier;
use self::footprint::Footprint;
use self::metrics::DryRunCounts;
pub use self::session::Session;
use crate::config::{Config, Invalid};
use crate::http::{CallError, Fence, Limits, build, call};
use crate::watch::{Decoded, Query, list_with};

/// A clone shares the connection.
#[derive(Clone)]
pub struct TenantClient(Arc<Inner>);

struct Inner {
    client: Client,
    errors: ErrorClassifier,
    /// The tenant's name in the log, and the metrics that count its writes. A command has neither.
    reporting: Option<(String, Metrics)>,
    protocol: Version,
    kubernetes_version: Option<String>,
    resources: ResourceCache,
    /// The served version of each kind that has several, once it has been listed.
    versions: parking_lot::Mutex<std::collections::BTreeMap<Kind, &'static str>>,
    dry_runs: DryRunCounts,
    footprint: Footprint,
    renew_at: Option<Duration>,
}

/// The verdict for credentials that cannot be used. `source` is where they are, as in `Secret namespace/name`.
pub fn invalid_credentials(source: &str, why: &Invalid) -> Verdict {
    Verdict::new(Reason::CredentialsInvalid, format!("{source}: {why}"))
}

impl TenantClient {
    /// Connects with the credentials from `source`. The first request goes alone, so that all later ones find its connection.
    pub async fn connect(
        config: &Config,
        source: &str,
        fence: Fence,
        reporting: Option<(String, Metrics)>,
    ) -> Result<Self, ConnectionError> {
        let invalid = |why| invalid_credentials(source, &why);
        let login = config.log_in().await.map_err(invalid)?;
        let client = build(config, fence, Limits::TENANT).map_err(invalid)?;
        let errors =
            ErrorClassifier { server: config.address().to_owned(), source: source.to_owned(), token: login.token };
        let (protocol, kubernetes_version) =
            call(server_version(&client)).await.map_err(|error| errors.broken(error))?;
        Ok(Self(Arc::new(Inner {
            client,
            errors,
            reporting,
            protocol,
            kubernetes_version,
            resources: ResourceCache::default(),
            versions: Default::default(),
            dry_runs: DryRunCounts::new(),
            footprint: Footprint::default(),
            renew_at: login.renew_at,
        })))
    }

    /// Connects for a command.
    pub async fn for_command(config: &Config, source: &str) -> Result<Self, Verdict> {
        Self::connect(config, source, Fence::open(), None).await.map_err(ConnectionError::for_command)
    }

    /// The tick at which the credentials are about to expire, so that a new connection is due.
    pub fn renew_at(&self) -> Option<Duration> {
        self.0.renew_at
    }

    pub fn client(&self) -> Client {
        self.0.client.clone()
    }

    /// Lists every object of a kind, or only those of one owner.
    pub async fn list(&self, kind: Kind, owner: Option<&Owner>) -> Result<Vec<DynamicObject>, CallError> {
        self.find_version(kind).await?;
        let query = Query { labels: owner.map(owner_selector), ..Query::TENANT };
        Ok(list_with(&self.api(kind), &query, Decoded::readable).await?.0)
    }

    pub async fn get(&self, key: &ObjectKey) -> Result<Option<LiveObject>, ConnectionError> {
        let object = call(self.api(key.kind).get_opt(&key.name)).await.map_err(|error| self.broken(error))?;
        self.admit(key.kind, object)
    }

    fn admit(&self, kind: Kind, object: Option<DynamicObject>) -> Result<Option<LiveObject>, ConnectionError> {
        object.map(|object| self.0.footprint.admit(kind, object)).transpose().map_err(|error| self.broken(error))
    }

    /// The UID of the Service that every API server makes for itself. The right to read Services is there for backends.
    async fn cluster_id(&self) -> Option<String> {
        call(Api::<Service>::namespaced(self.client(), "default").get_metadata("kubernetes")).await.ok()?.metadata.uid
    }

    /// What a failed call means for the connection, without any credential that it may quote.
    pub fn broken(&self, error: CallError) -> ConnectionError {
        self.0.errors.broken(error)
    }

    /// A failed call as a command shows it.
    pub fn verdict(&self, error: CallError) -> Verdict {
        self.broken(error).for_command()
    }
}

fn owner_selector(owner: &Owner) -> String {
    format!("{}={}", marks::OWNER, owner.as_str())
}

/// The HTTP version, and that of Kubernetes unless the cluster keeps it secret.
async fn server_version(client: &Client) -> kube::Result<(Version, Option<String>)> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Info {
        git_version: String,
    }

    let request = Request::get("/version").body(Body::empty()).map_err(kube::Error::HttpError)?;
    let response = client.send(request).await?;
    let protocol = response.version();
    let info = serde_json::from_slice::<Info>(&response.into_body().collect_bytes().await?).ok();
    Ok((protocol, info.map(|info| info.git_version.chars().take(64).collect())))
}
