//! The controller's settings.

use std::time::Duration;

use hookherd_client::credentials::{AllowedCommand, Providers};
use hookherd_plan::discovery::Source;
use kube::core::Selector;

use crate::shard::Shard;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The controller's own namespace, for records and the Lease.
    pub namespace: String,
    /// The hub namespaces whose TenantClusters are managed.
    pub namespace_selector: Selector,
    /// Tells this hub's objects from another's in a shared tenant.
    pub instance: String,
    /// The name under which this process holds the Lease. None runs without an election.
    pub candidate: Option<String>,
    /// Which tenants are this process's. More than one shard needs an election.
    pub shard: Shard,
    /// How many tenants are worked on at once.
    pub concurrency: usize,
    pub cleanup_timeout: Duration,
    pub allowed_commands: Vec<AllowedCommand>,
    /// The plugins for ClusterProfiles. Without any, those are not watched.
    pub providers: Providers,
    /// The only namespaces in which Secrets are read. Empty is all.
    pub secret_namespaces: Vec<String>,
    /// The tools whose clusters become TenantClusters.
    pub discover: Vec<&'static Source>,
    /// Whether the hub's interpreter webhooks are consulted.
    pub interpreters: bool,
    /// Whether overrides with the action Redirect are applied.
    pub allow_redirect: bool,
    /// Whether an annotation in a tenant can stop the repair of an object for a time.
    pub allow_tenant_pause: bool,
}

impl Settings {
    pub(crate) fn reads_secrets_in(&self, namespace: &str) -> bool {
        self.secret_namespaces.is_empty() || self.secret_namespaces.iter().any(|name| name == namespace)
    }
}
