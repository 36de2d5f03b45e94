//! The connection to one tenant. The controller and the commands use the same.

mod checks;
mod endpoint_check;
mod errors;
mod metrics;
mod session;
mod writes;

use std::sync::Arc;

use hookherd_api::{Kind, Reason, SecretRef, TenantCluster, Verdict, marks};
use hookherd_manifest::{LiveObject, ObjectKey, Owner};
use hookherd_metrics::Metrics;
use http::{Request, Version};
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::api::{DynamicObject, ListParams};
use kube::client::Body;
use kube::{Api, Client, Config, ResourceExt};
use serde_json::Value;

use self::checks::ResourceCache;
pub use self::errors::ConnectionError;
use self::errors::ErrorClassifier;
use self::metrics::DryRunCounts;
pub use self::session::Session;
use crate::credentials::{AllowedCommand, Credentials, Invalid};
use crate::http::{BuildError, CallError, Fence, build, call};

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
    dry_runs: DryRunCounts,
}

/// The verdict for credentials that cannot be used. `secret` is where they are, as `namespace/name`.
pub fn invalid_credentials(secret: &str, why: &Invalid) -> Verdict {
    Verdict::new(Reason::CredentialsInvalid, format!("Secret {secret}: {why}"))
}

impl TenantClient {
    /// Connects with the credentials from `secret`. `config` is what their login gave.
    pub async fn connect(
        config: Config,
        credentials: &Credentials,
        secret: &str,
        fence: Fence,
        reporting: Option<(String, Metrics)>,
    ) -> Result<Self, ConnectionError> {
        let client = build(&config, fence).map_err(|error| invalid_credentials(secret, &unusable(error)))?;
        let server = credentials.server().to_owned();
        Self::open(
            client,
            ErrorClassifier { server, secret: secret.to_owned(), token: config.auth_info.token },
            reporting,
        )
        .await
    }

    /// Connects for a command, with the tenant's Secret. That is trusted no further than the controller trusts it.
    pub async fn from_secret(
        hub: &Client,
        cluster: &TenantCluster,
        allowed: &[AllowedCommand],
    ) -> Result<Self, Verdict> {
        let Some(SecretRef { name, key }) = &cluster.spec.secret_ref else {
            return Err(Verdict::new(Reason::SecretMissing, "the TenantCluster has no secretRef"));
        };
        let namespace = cluster.namespace().unwrap_or_default();
        let place = format!("{namespace}/{name}");
        let unread = |error: CallError| {
            let reason = if error.code() == Some(403) { Reason::Forbidden } else { Reason::Unreachable };
            Verdict::new(reason, format!("Secret {place} cannot be read from the hub: {error}"))
        };
        let invalid = |why| invalid_credentials(&place, &why);
        let secret = call(Api::<Secret>::namespaced(hub.clone(), &namespace).get_opt(name))
            .await
            .map_err(unread)?
            .ok_or_else(|| Verdict::new(Reason::SecretMissing, format!("Secret {place} does not exist")))?;
        let data = secret.data.unwrap_or_default();
        let credentials =
            Credentials::read(&data, key.as_deref(), cluster.spec.server.as_deref(), allowed).map_err(invalid)?;
        let config = credentials.login().await.map_err(invalid)?.config;
        Self::connect(config, &credentials, &place, Fence::open(), None).await.map_err(ConnectionError::for_command)
    }

    /// Connects for a command, with the user's own kubeconfig.
    pub async fn from_context(config: Config) -> Result<Self, Verdict> {
        let token = config.auth_info.token.clone();
        let errors = ErrorClassifier { server: config.cluster_url.to_string(), secret: String::new(), token };
        // An exec plugin blocks the thread.
        let built = tokio::task::spawn_blocking(move || build(&config, Fence::open())).await;
        let client = built.ok().and_then(Result::ok).ok_or_else(|| {
            Verdict::new(
                Reason::CredentialsInvalid,
                "the context is not usable: check its certificates and its exec plugin",
            )
        })?;
        Self::open(client, errors, None).await.map_err(ConnectionError::for_command)
    }

    /// The first request goes alone, so that all later ones find its connection.
    async fn open(
        client: Client,
        errors: ErrorClassifier,
        reporting: Option<(String, Metrics)>,
    ) -> Result<Self, ConnectionError> {
        let (protocol, kubernetes_version) =
            call(server_version(&client)).await.map_err(|error| errors.broken(error))?;
        Ok(Self(Arc::new(Inner {
            client,
            errors,
            reporting,
            protocol,
            kubernetes_version,
            resources: ResourceCache::default(),
            dry_runs: DryRunCounts::new(),
        })))
    }

    pub fn client(&self) -> Client {
        self.0.client.clone()
    }

    pub fn api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::all_with(self.client(), &kind.api_resource())
    }

    /// Lists every object of a kind, or only those of one owner.
    pub async fn list(&self, kind: Kind, owner: Option<&Owner>) -> Result<Vec<DynamicObject>, CallError> {
        let params = ListParams { label_selector: owner.map(owner_selector), ..ListParams::default() };
        Ok(call(self.api(kind).list(&params)).await?.items)
    }

    pub async fn get(&self, key: &ObjectKey) -> Result<Option<LiveObject>, ConnectionError> {
        let object = call(self.api(key.kind).get_opt(&key.name)).await.map_err(|error| self.broken(error))?;
        Ok(object.map(|object| LiveObject::new(key.kind, object)))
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
    let request = Request::get("/version").body(Body::empty()).map_err(kube::Error::HttpError)?;
    let response = client.send(request).await?;
    let protocol = response.version();
    let info = serde_json::from_slice::<Value>(&response.into_body().collect_bytes().await?).unwrap_or_default();
    Ok((protocol, info["gitVersion"].as_str().map(|version| version.chars().take(64).collect())))
}

fn unusable(error: BuildError) -> Invalid {
    Invalid::Malformed(match error {
        BuildError::Kube(_) => "CA, client certificate or key is not usable PEM".to_owned(),
        other => format!("settings are not usable: {other}"),
    })
}
