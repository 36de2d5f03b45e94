//! Reads a tenant's credentials out of a Secret.
//!
//! Building a client from a kubeconfig runs its commands and reads its files. So nothing from a Secret is ever passed
//! on: a new kubeconfig is put together from the few inline values in [`Credentials`]. No error here quotes the Secret.

mod allow;
mod argo;
mod exec;
mod kubeconfig;

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Uri;
use k8s_openapi::ByteString;
use kube::Config;
use kube::config::{AuthInfo, Cluster, Context, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

pub use self::allow::AllowedCommand;
use self::exec::Plugin;

/// Where Cluster API, k0smotron, Flux, HyperShift, Kamaji and vcluster keep a kubeconfig.
const KUBECONFIG_KEYS: [&str; 5] = ["value", "value.yaml", "kubeconfig", "admin.conf", "config"];

/// Where ServiceAccount and Gardener Secrets keep the CA that goes with `token`.
const CA_KEYS: [&str; 2] = ["ca.crt", "bundle.crt"];

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Invalid {
    #[error("it has no key {0}: correct secretRef.key")]
    NoKey(String),
    #[error("it has none of the keys {}, nor token, nor Argo CD's server and config: set secretRef.key", KUBECONFIG_KEYS.join(", "))]
    NoLayout,
    #[error("its {0}")]
    Malformed(String),
    #[error(
        "{0} names a file, and files are never read: put the content inline, as `kubectl config view --flatten` does"
    )]
    File(&'static str),
    #[error("{0} turns off TLS verification, which is not allowed: give the cluster's CA instead")]
    Insecure(&'static str),
    #[error("{0} is not supported: use a token, a client certificate or an exec plugin")]
    Unsupported(&'static str),
    #[error(
        "awsAuthConfig needs Argo CD's own helper: use execProviderConfig instead, mount the plugin with the chart's \
         initContainers, and name its command line in --allow-exec"
    )]
    AwsAuthConfig,
    #[error("its exec plugin is not run, because its command line matches no --allow-exec: add one that does")]
    ExecNotAllowed,
    #[error("the exec plugin {0} {1}")]
    ExecFailed(String, String),
    #[error("it names no server: set spec.server on the TenantCluster")]
    NoServer,
    #[error("its server is not an https URL without user info: correct it, or set spec.server on the TenantCluster")]
    Server,
    #[error("it has no token, client certificate or exec plugin: add one")]
    NoIdentity,
}

/// Certificates and keys are base64 of PEM, as in a kubeconfig.
#[derive(Clone, Default)]
struct Identity {
    token: Option<SecretString>,
    certificate: Option<String>,
    key: Option<SecretString>,
}

/// All that is ever taken from a Secret.
#[derive(Clone, Default)]
pub struct Credentials {
    server: Option<String>,
    ca: Option<String>,
    server_name: Option<String>,
    proxy: Option<SecretString>,
    identity: Identity,
    plugin: Option<Plugin>,
}

/// A client configuration with nothing in it to run or read.
pub struct Login {
    pub config: Config,
    /// When an exec plugin's answer should be fetched anew.
    pub renew_in: Option<Duration>,
}

impl Credentials {
    /// `key` is `secretRef.key`, and `server` replaces the Secret's own.
    pub fn read(
        data: &BTreeMap<String, ByteString>,
        key: Option<&str>,
        server: Option<&str>,
        allowed: &[AllowedCommand],
    ) -> Result<Self, Invalid> {
        let get = |key: &str| -> Option<&[u8]> { data.get(key).map(|bytes| bytes.0.as_slice()) };
        let key = match key {
            Some(key) => key,
            None => (KUBECONFIG_KEYS.into_iter().chain(["token"]))
                .find(|key| get(key).is_some_and(|bytes| !bytes.is_empty()))
                .ok_or(Invalid::NoLayout)?,
        };
        let content = get(key).ok_or_else(|| Invalid::NoKey(key.to_owned()))?;
        let lossy = |bytes: &[u8]| -> String { String::from_utf8_lossy(bytes).trim().to_owned() };
        let mut credentials = match (key, get("server")) {
            ("config", Some(server)) => argo::read(lossy(server), content)?,
            ("token", server) => Self {
                server: server.map(lossy),
                ca: CA_KEYS.into_iter().find_map(get).map(|pem| BASE64_STANDARD.encode(pem)),
                identity: Identity { token: Some(lossy(content).into()), ..Identity::default() },
                ..Self::default()
            },
            _ => kubeconfig::read(key, content)?,
        };
        credentials.server = server.map(str::to_owned).or(credentials.server);
        let url: Uri = credentials.server.as_ref().ok_or(Invalid::NoServer)?.parse().map_err(|_| Invalid::Server)?;
        let is_plain = url.query().is_none() && url.authority().is_some_and(|host| !host.as_str().contains('@'));
        if url.scheme_str() != Some("https") || !is_plain {
            return Err(Invalid::Server);
        }
        match &credentials.plugin {
            Some(plugin) if !allowed.iter().any(|command| command.matches(&plugin.command_line)) => {
                Err(Invalid::ExecNotAllowed)
            }
            Some(_) => Ok(credentials),
            None => credentials.identity.check().map(|()| credentials),
        }
    }

    pub fn server(&self) -> &str {
        self.server.as_deref().unwrap_or_default()
    }

    /// Runs the exec plugin, if there is one.
    pub async fn login(&self) -> Result<Login, Invalid> {
        let (identity, renew_in) = match &self.plugin {
            Some(plugin) => plugin.run(self).await?,
            None => (self.identity.clone(), None),
        };
        identity.check()?;
        let name = "tenant".to_owned();
        let cluster = Cluster {
            server: self.server.clone(),
            certificate_authority_data: self.ca.clone(),
            tls_server_name: self.server_name.clone(),
            ..Cluster::default()
        };
        let user = AuthInfo {
            token: identity.token,
            client_certificate_data: identity.certificate,
            client_key_data: identity.key,
            ..AuthInfo::default()
        };
        let context = Context { cluster: name.clone(), user: Some(name.clone()), ..Context::default() };
        let rebuilt = Kubeconfig {
            clusters: vec![NamedCluster { name: name.clone(), cluster: Some(cluster), ..NamedCluster::default() }],
            auth_infos: vec![NamedAuthInfo { name: name.clone(), auth_info: Some(user), ..NamedAuthInfo::default() }],
            contexts: vec![NamedContext { name: name.clone(), context: Some(context), ..NamedContext::default() }],
            current_context: Some(name),
            ..Kubeconfig::default()
        };
        let bad_ca = || -> Invalid { malformed("CA is not a PEM certificate") };
        let mut config = Config::try_from(rebuilt).map_err(|_| bad_ca())?;
        if config.root_cert.as_ref().is_some_and(Vec::is_empty) {
            return Err(bad_ca());
        }
        if let Some(proxy) = &self.proxy {
            config.proxy_url = Some(proxy.expose_secret().parse().map_err(|_| malformed("proxy is not a URL"))?);
        }
        Ok(Login { config, renew_in })
    }
}

impl Identity {
    fn check(&self) -> Result<(), Invalid> {
        let token = self.token.as_ref().map(ExposeSecret::expose_secret);
        match (token, &self.certificate, &self.key) {
            // kube panics on a token that cannot be a header.
            (Some(token), ..) if token.is_empty() || !token.bytes().all(|b| b.is_ascii_graphic()) => {
                Err(malformed("token is empty, or has spaces or other characters that no token has"))
            }
            (_, Some(_), None) | (_, None, Some(_)) => Err(malformed("client certificate and key come only as a pair")),
            (None, None, None) => Err(Invalid::NoIdentity),
            _ => Ok(()),
        }
    }
}

fn malformed(what: impl Into<String>) -> Invalid {
    Invalid::Malformed(what.into())
}

/// A scalar as text. Empty is the same as absent, as it is for Go.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// As [`text`], for base64, which may be wrapped.
fn packed(value: &Value) -> Option<String> {
    text(value).map(|text| text.split_ascii_whitespace().collect())
}

/// Refuses the first of `fields` that `section` sets.
fn refuse(section: &Value, fields: &[&'static str], why: fn(&'static str) -> Invalid) -> Result<(), Invalid> {
    let is_set = |value: &Value| -> bool { !(value.is_null() || *value == false || *value == "") };
    fields.iter().find(|field| is_set(&section[**field])).map_or(Ok(()), |field| Err(why(field)))
}

#[cfg(test)]
mod mangled;
#[cfg(test)]
mod tests;
