//! Finds a tenant's credentials, and notices when they change.

use hookherd_api::{Reason, SecretRef, Verdict};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use crate::client::{CallError, call};
use crate::context::Context;
use crate::credentials::{Credentials, Invalid};
use crate::hub::Key;

/// All that a tenant's credentials depend on. A connection lives as long as this stays the same.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Access {
    pub(super) secret: Key,
    key: Option<String>,
    server: Option<String>,
    secret_version: Option<String>,
    pub(super) is_wanted: bool,
}

impl Access {
    pub(super) fn of(context: &Context, tenant: &Key) -> Option<Self> {
        let view = context.hub.tenant(tenant)?;
        let cluster = &view.cluster;
        let is_wanted = view.wants_connection();
        let SecretRef { name, key } =
            cluster.spec.secret_ref.clone().unwrap_or(SecretRef { name: String::new(), key: None });
        let secret = Key { namespace: tenant.namespace.clone(), name };
        let secret_version = context.hub.state().secrets.get(&secret).map(|it| it.version.clone());
        Some(Self { secret, key, server: cluster.spec.server.clone(), secret_version, is_wanted })
    }

    pub(super) async fn changed(&self, context: &Context, tenant: &Key) {
        let mut signal = context.hub.on_tenant(tenant);
        while Self::of(context, tenant).as_ref() == Some(self) {
            signal.changed().await;
        }
    }

    pub(super) fn invalid(&self, why: &Invalid) -> Verdict {
        Verdict::new(Reason::CredentialsInvalid, format!("Secret {}: {why}", self.secret))
    }

    fn missing(&self, why: &str) -> Verdict {
        Verdict::new(Reason::SecretMissing, format!("Secret {} {why}", self.secret))
    }
}

/// Remembers what a Secret gave, so that a tenant can be dialled again while the hub is down.
#[derive(Default)]
pub(super) struct Wallet {
    current: Option<(Access, Result<Credentials, Verdict>)>,
    /// Kept for clean-up only: deleting a namespace may take the Secret before the TenantCluster.
    last_good: Option<Credentials>,
}

impl Wallet {
    /// The outer error is the hub's, and says nothing about the tenant.
    pub(super) async fn open(
        &mut self,
        context: &Context,
        access: &Access,
        terminating: bool,
    ) -> Result<Result<Credentials, Verdict>, CallError> {
        let result = match &self.current {
            Some((known, result)) if known == access => result.clone(),
            _ => match fetch(context, access).await {
                Err(error) if error.code() == Some(403) => {
                    Err(access.missing("may not be read by the controller: grant it get"))
                }
                fetched => self.current.insert((access.clone(), fetched?)).1.clone(),
            },
        };
        self.last_good = result.clone().ok().or(self.last_good.take());
        Ok(result.or_else(|problem| {
            self.last_good.clone().filter(|_| terminating && problem.reason == Reason::SecretMissing).ok_or(problem)
        }))
    }
}

async fn fetch(context: &Context, access: &Access) -> Result<Result<Credentials, Verdict>, CallError> {
    let Key { namespace, name } = &access.secret;
    if !context.settings.reads_secrets_in(namespace) {
        return Ok(Err(access.missing(&format!("is not read: add {namespace} to --secret-namespaces"))));
    }
    let api: Api<Secret> = Api::namespaced(context.client.clone(), namespace);
    let Some(secret) = call(api.get_opt(name)).await? else {
        return Ok(Err(access.missing("does not exist: create it, or correct spec.secretRef")));
    };
    let key = access.key.as_deref();
    let server = access.server.as_deref();
    let credentials =
        Credentials::read(&secret.data.unwrap_or_default(), key, server, &context.settings.allowed_commands);
    Ok(credentials.map_err(|why| access.invalid(&why)))
}
