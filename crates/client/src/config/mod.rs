//! How to reach a cluster, and as whom. The commands and the controller read kubeconfigs with this one reader.
//!
//! A [`Config`] runs and reads whatever it names. So one that comes from the hub must pass [`crate::credentials`].

mod content;
mod error;
mod exec;
mod files;
mod kubeconfig;
mod login;
mod sections;

use std::sync::Arc;

use http::Uri;

pub use self::content::Content;
pub use self::error::Invalid;
pub(crate) use self::error::malformed;
pub use self::exec::Plugin;
pub use self::files::in_cluster;
pub use self::kubeconfig::{Context, Kubeconfig};
use self::login::PluginCache;
pub use self::login::{Login, TlsMaterial};
pub use self::sections::{Cluster, Proxy, User};
pub(crate) use self::sections::{is_set, text};

/// A clone shares what an exec plugin has answered.
#[derive(Clone)]
pub struct Config(Arc<Inner>);

struct Inner {
    server: Uri,
    context: Context,
    plugin_cache: PluginCache,
}

impl Config {
    pub fn new(context: Context) -> Result<Self, Invalid> {
        let Context { cluster, user, .. } = &context;
        let server: Uri = cluster.server.as_ref().ok_or(Invalid::NoServer)?.parse().map_err(|_| Invalid::Server)?;
        let has_user_info = server.authority().is_none_or(|authority| authority.as_str().contains('@'));
        if !matches!(server.scheme_str(), Some("http" | "https")) || has_user_info {
            return Err(Invalid::Server);
        } else if cluster.is_insecure && cluster.ca.is_some() {
            return Err(malformed("cluster has both a CA and insecure-skip-tls-verify: remove the latter"));
        } else if user.certificate.is_some() != user.key.is_some() {
            return Err(malformed("client certificate and key come only as a pair"));
        }
        Ok(Self(Arc::new(Inner { server, context, plugin_cache: PluginCache::default() })))
    }

    pub fn server(&self) -> &Uri {
        &self.0.server
    }

    /// The server as it was written, for messages.
    pub fn address(&self) -> &str {
        self.cluster().server.as_deref().unwrap_or_default()
    }

    pub fn is_https(&self) -> bool {
        self.server().scheme_str() == Some("https")
    }

    pub fn namespace(&self) -> &str {
        self.0.context.namespace.as_deref().unwrap_or("default")
    }

    pub fn cluster(&self) -> &Cluster {
        &self.0.context.cluster
    }

    pub fn user(&self) -> &User {
        &self.0.context.user
    }

    /// The same cluster, as the holder of a token.
    pub fn with_token(&self, token: &str) -> Result<Self, Invalid> {
        Self::new(Context { user: User::of_token(token.as_bytes()), ..self.0.context.clone() })
    }
}
