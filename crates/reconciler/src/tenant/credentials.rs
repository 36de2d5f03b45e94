//! Finds a tenant's credentials, and notices when they change.

use hookherd_api::{Reason, SecretRef, Verdict};
use hookherd_client::credentials::Credentials;
use hookherd_client::http::{CallError, call};
use hookherd_client::tenant::invalid_credentials;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use crate::context::Context;
use crate::key::Key;

/// All that a tenant's credentials depend on. A connection lives as long as this stays the same.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct CredentialsKey {
    pub(super) secret: Key,
    key: Option<String>,
    server: Option<String>,
    secret_version: Option<String>,
    pub(super) is_wanted: bool,
}

impl CredentialsKey {
    pub(super) fn of(context: &Context, tenant: &Key) -> Option<Self> {
        let view = context.store.tenant(tenant)?;
        let cluster = &view.cluster;
        let is_wanted = view.wants_connection();
        let SecretRef { name, key } =
            cluster.spec.secret_ref.clone().unwrap_or(SecretRef { name: String::new(), key: None });
        let secret = Key { namespace: tenant.namespace.clone(), name };
        let secret_version = context.store.state().secrets.get(&secret).map(|it| it.version.clone());
        Some(Self { secret, key, server: cluster.spec.server.clone(), secret_version, is_wanted })
    }

    pub(super) async fn changed(&self, context: &Context, tenant: &Key) {
        let mut signal = context.store.on_tenant(tenant);
        while Self::of(context, tenant).as_ref() == Some(self) {
            signal.changed().await;
        }
    }

    fn unavailable(&self, reason: Reason, why: &str) -> Verdict {
        Verdict::new(reason, format!("Secret {} {why}", self.secret))
    }
}

/// Remembers what a Secret gave, so that a tenant can be dialled again while the hub is down.
#[derive(Default)]
pub(super) struct CredentialsCache {
    current: Option<(CredentialsKey, Result<Credentials, Verdict>)>,
    /// Kept for clean-up only: deleting a namespace may take the Secret before the TenantCluster.
    last_good: Option<Credentials>,
}

impl CredentialsCache {
    /// The outer error is the hub's, and says nothing about the tenant.
    pub(super) async fn get(
        &mut self,
        context: &Context,
        wanted: &CredentialsKey,
        terminating: bool,
    ) -> Result<Result<Credentials, Verdict>, CallError> {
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

async fn fetch(context: &Context, wanted: &CredentialsKey) -> Result<Result<Credentials, Verdict>, CallError> {
    let Key { namespace, name } = &wanted.secret;
    if !context.settings.reads_secrets_in(namespace) {
        return Ok(Err(
            wanted.unavailable(Reason::Forbidden, &format!("is not read: add {namespace} to --secret-namespaces"))
        ));
    }
    let api: Api<Secret> = Api::namespaced(context.client.clone(), namespace);
    let Some(secret) = call(api.get_opt(name)).await? else {
        return Ok(Err(
            wanted.unavailable(Reason::SecretMissing, "does not exist: create it, or correct spec.secretRef")
        ));
    };
    let key = wanted.key.as_deref();
    let server = wanted.server.as_deref();
    let credentials =
        Credentials::read(&secret.data.unwrap_or_default(), key, server, &context.settings.allowed_commands);
    Ok(credentials.map_err(|why| invalid_credentials(&wanted.secret.to_string(), &why)))
}
