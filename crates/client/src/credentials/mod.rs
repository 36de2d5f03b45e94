//! Reads a tenant's credentials from the hub, and trusts them no further than it must.
//!
//! A kubeconfig can name commands to run and files to read. Whatever comes from a Secret or a ClusterProfile passes the
//! allow-list here before it is used, and reading it runs and opens nothing. No error quotes the Secret.

mod allow;
mod argo;
mod profile;

use std::collections::BTreeMap;

use k8s_openapi::ByteString;

pub use self::allow::AllowedCommand;
pub use self::profile::{ClusterProfile, ProfileAccess, Providers};
use crate::config::{Cluster, Config, Content, Context, Invalid, Kubeconfig, User, malformed};

/// Where Cluster API, k0smotron, Flux, HyperShift, Kamaji and vcluster keep a kubeconfig.
const KUBECONFIG_KEYS: [&str; 5] = ["value", "value.yaml", "kubeconfig", "admin.conf", "config"];

/// Where ServiceAccount, Gardener and Karmada Secrets keep the CA that goes with `token`.
const CA_KEYS: [&str; 3] = ["ca.crt", "bundle.crt", "caBundle"];

/// Reads a Secret's data. `key` is `secretRef.key`, and `server` replaces the Secret's own.
pub fn from_secret(
    data: &BTreeMap<String, ByteString>,
    key: Option<&str>,
    server: Option<&str>,
    allowed: &[AllowedCommand],
) -> Result<Config, Invalid> {
    let get = |key: &str| data.get(key).map(|bytes| bytes.0.as_slice());
    let filled = |key: &str| get(key).filter(|bytes| !bytes.is_empty());
    let key = match key {
        Some(key) => key,
        None => (KUBECONFIG_KEYS.into_iter().chain(["token"]))
            .find(|key| filled(key).is_some())
            .ok_or_else(|| Invalid::NoLayout(KUBECONFIG_KEYS.join(", ")))?,
    };
    let content = get(key).ok_or_else(|| Invalid::NoKey(key.to_owned()))?;
    let own_server = get("server").map(|bytes| String::from_utf8_lossy(bytes).trim().to_owned());
    let mut context = match (key, own_server) {
        ("config", Some(server)) => argo::read(server, content)?,
        ("token", server) => {
            let ca = CA_KEYS.into_iter().find_map(filled).map(Content::inline);
            Context {
                cluster: Cluster { server, ca, ..Cluster::default() },
                user: User::of_token(content),
                namespace: None,
            }
        }
        _ => kubeconfig(content).map_err(|why| match why {
            Invalid::Syntax(_) | Invalid::Lacks(_) => malformed(format!("key {key} is not usable: {why}")),
            other => other,
        })?,
    };
    if let Some(plugin) = &mut context.user.plugin {
        if !allowed.iter().any(|command| command.matches(&plugin.command_line)) {
            return Err(Invalid::ExecNotAllowed);
        }
        // Variables could turn any allowed command into another.
        plugin.env.clear();
    }
    admit(context, server)
}

fn kubeconfig(content: &[u8]) -> Result<Context, Invalid> {
    let mut kubeconfig = Kubeconfig::default();
    kubeconfig.add(content, None)?;
    kubeconfig.implied_context()
}

/// The allow-list, apart from the plugin. The patterns name every field, so that a new one cannot pass unjudged.
fn admit(mut context: Context, server: Option<&str>) -> Result<Config, Invalid> {
    let Cluster { server: own_server, ca, is_insecure, server_name: _, proxy: _, plugin_config: _ } =
        &mut context.cluster;
    let User { token, certificate, key, password, impersonation, has_auth_provider, plugin } = &context.user;
    let contents = [
        (&*ca, "certificate-authority"),
        (certificate, "client-certificate"),
        (key, "client-key"),
        (token, "tokenFile"),
    ];
    if let Some((_, field)) = contents.iter().find(|(content, _)| matches!(content, Some(Content::File(_)))) {
        return Err(Invalid::File(field));
    } else if *is_insecure {
        return Err(Invalid::Insecure("insecure-skip-tls-verify"));
    }
    // Ignoring impersonation would act with more rights than the kubeconfig means to give.
    let unsupported =
        [(*has_auth_provider, "auth-provider"), (password.is_some(), "username"), (impersonation.is_some(), "as")];
    if let Some((_, field)) = unsupported.iter().find(|(is_set, _)| *is_set) {
        return Err(Invalid::Unsupported(field));
    }
    let has_identity = token.is_some() || certificate.is_some() || plugin.is_some();
    *own_server = server.map(str::to_owned).or(own_server.take());
    let config = Config::new(context).map_err(|why| match why {
        Invalid::NoServer => Invalid::NoTenantServer,
        Invalid::Server => Invalid::TenantServer,
        other => other,
    })?;
    if !config.is_https() || config.server().query().is_some() {
        return Err(Invalid::TenantServer);
    }
    if has_identity { Ok(config) } else { Err(Invalid::NoIdentity) }
}

#[cfg(test)]
mod mangled;
#[cfg(test)]
mod tests;
