//! Finds a tenant's credentials, and notices when they change.

use std::sync::Arc;

use hookherd_api::{CredentialSource, Reason, Verdict};
use hookherd_client::config::Config;
use hookherd_client::credentials::{self, ProfileAccess};
use hookherd_client::http::{CallError, call};
use hookherd_client::tenant::invalid_credentials;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use crate::context::Context;
use crate::key::Key;
use crate::store::{Profiles, WatchedKind};

/// All that a tenant's credentials depend on. A connection lives as long as this stays the same.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct CredentialsKey {
    namespace: String,
    source: CredentialSource,
    key: Option<String>,
    server: Option<String>,
    seen: Seen,
    pub(super) is_wanted: bool,
}

/// What the hub's watches show of the source.
#[derive(Clone, Debug, PartialEq)]
enum Seen {
    SecretVersion(Option<String>),
    Profile(Arc<ProfileAccess>),
    NoProfile { is_forbidden: bool },
}

impl CredentialsKey {
    pub(super) fn of(context: &Context, tenant: &Key) -> Option<Self> {
        let view = context.store.tenant(tenant)?;
        let spec = &view.cluster.spec;
        let namespace = tenant.namespace.clone();
        let source = spec.credential_source().unwrap_or(CredentialSource::Secret(String::new()));
        let beside = |name: &String| Key { namespace: namespace.clone(), name: name.clone() };
        let state = context.store.state();
        let seen = match &source {
            CredentialSource::Secret(name) => {
                Seen::SecretVersion(state.secrets.get(&beside(name)).map(|it| it.version.clone()))
            }
            CredentialSource::ClusterProfile(name) => match state.profiles.get(&beside(name)) {
                Some(profile) => Seen::Profile(profile.access.clone()),
                // Without a provider file they are not watched, and that is what the error must say.
                None if context.settings.providers.is_empty() => Seen::Profile(Arc::default()),
                None => {
                    let error = state.optional.get(Profiles::PLURAL).and_then(|listed| listed.as_ref().err());
                    Seen::NoProfile { is_forbidden: error.is_some_and(|error| error.code() == Some(403)) }
                }
            },
        };
        let key = spec.secret_ref.as_ref().and_then(|secret| secret.key.clone());
        Some(Self { namespace, source, key, server: spec.server.clone(), seen, is_wanted: view.wants_connection() })
    }

    pub(super) async fn changed(&self, context: &Context, tenant: &Key) {
        let mut signal = context.store.on_tenant(tenant);
        while Self::of(context, tenant).as_ref() == Some(self) {
            signal.changed().await;
        }
    }

    /// The kind and name of the source.
    pub(super) fn source(&self) -> String {
        self.source.in_namespace(&self.namespace)
    }

    fn unavailable(&self, reason: Reason, why: &str) -> Verdict {
        Verdict::new(reason, format!("{} {why}", self.source()))
    }
}

/// Remembers what a source gave, so that a tenant can be dialled again while the hub is down, and without running its plugin.
#[derive(Default)]
pub(super) struct CredentialsCache {
    current: Option<(CredentialsKey, Result<Config, Verdict>)>,
    /// Kept for clean-up only: deleting a namespace may take the Secret before the TenantCluster.
    last_good: Option<Config>,
}

impl CredentialsCache {
    /// The outer error is the hub's, and says nothing about the tenant.
    pub(super) async fn get(
        &mut self,
        context: &Context,
        wanted: &CredentialsKey,
        terminating: bool,
    ) -> Result<Result<Config, Verdict>, CallError> {
        let result =
            match &self.current {
                Some((known, result)) if known == wanted => result.clone(),
                _ => match fetch(context, wanted).await {
                    Err(error) if error.code() == Some(403) => Err(wanted
                        .unavailable(Reason::Forbidden, "may not be read by the controller: grant it get on the hub")),
                    fetched => self.current.insert((wanted.clone(), fetched?)).1.clone(),
                },
            };
        self.last_good = result.clone().ok().or(self.last_good.take());
        Ok(result.or_else(|problem| {
            self.last_good
                .clone()
                .filter(|_| terminating && problem.reason != Reason::CredentialsInvalid)
                .ok_or(problem)
        }))
    }
}

async fn fetch(context: &Context, wanted: &CredentialsKey) -> Result<Result<Config, Verdict>, CallError> {
    let CredentialsKey { namespace, source, key, server, seen, .. } = wanted;
    let settings = &context.settings;
    let unavailable = |reason, why: &str| Ok(Err(wanted.unavailable(reason, why)));
    let config = match (source, seen) {
        (CredentialSource::ClusterProfile(_), Seen::Profile(access)) => {
            settings.providers.config(access, server.as_deref())
        }
        (_, Seen::NoProfile { is_forbidden: true }) => {
            return unavailable(
                Reason::Forbidden,
                "may not be read by the controller: grant it list and watch on clusterprofiles",
            );
        }
        (CredentialSource::ClusterProfile(_), _) => {
            return unavailable(Reason::SecretMissing, "does not exist: correct spec.clusterProfileRef");
        }
        (CredentialSource::Secret(_), _) if !settings.reads_secrets_in(namespace) => {
            return unavailable(Reason::Forbidden, &format!("is not read: add {namespace} to --secret-namespaces"));
        }
        (CredentialSource::Secret(name), _) => {
            let api = Api::<Secret>::namespaced(context.client.clone(), namespace);
            let Some(secret) = call(api.get_opt(name)).await? else {
                return unavailable(Reason::SecretMissing, "does not exist: create it, or correct spec.secretRef");
            };
            let data = secret.data.unwrap_or_default();
            credentials::from_secret(&data, key.as_deref(), server.as_deref(), &settings.allowed_commands)
        }
    };
    Ok(config.map_err(|why| invalid_credentials(&wanted.source(), &why)))
}
