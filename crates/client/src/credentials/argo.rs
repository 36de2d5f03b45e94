//! The layout of Argo CD's cluster Secrets.

use serde_json::Value;

use crate::config::{Cluster, Content, Context, Invalid, Proxy, User, is_set, malformed, text};

pub(super) fn read(server: String, config: &[u8]) -> Result<Context, Invalid> {
    let config: Value = serde_json::from_slice(config)
        .map_err(|error| malformed(format!("key config is not Argo CD's JSON (line {})", error.line())))?;
    let tls = &config["tlsClientConfig"];
    refuse(&config, &["awsAuthConfig"], |_| Invalid::AwsAuthConfig)?;
    refuse(&config, &["username", "password"], Invalid::Unsupported)?;
    refuse(tls, &["caFile", "certFile", "keyFile"], Invalid::File)?;
    refuse(tls, &["insecure"], Invalid::Insecure)?;
    let pem = |field: &str| Content::from_base64(&tls[field], field);
    let exec = &config["execProviderConfig"];
    let cluster = Cluster {
        server: Some(server),
        ca: pem("caData")?,
        server_name: text(&tls["serverName"]),
        proxy: Proxy::read(&config["proxyUrl"]),
        plugin_config: exec.get("config").cloned(),
        is_insecure: false,
    };
    let mut user = User { certificate: pem("certData")?, key: pem("keyData")?, ..User::default() };
    // Argo CD leaves the token out where there is a plugin.
    user.token = text(&config["bearerToken"]).filter(|_| exec.is_null()).map(Content::inline);
    Ok(Context { cluster, user: user.or_plugin(exec, None)?, namespace: None })
}

/// Refuses the first of `fields` that `section` sets.
fn refuse(section: &Value, fields: &[&'static str], why: fn(&'static str) -> Invalid) -> Result<(), Invalid> {
    fields.iter().find(|field| is_set(&section[**field])).map_or(Ok(()), |field| Err(why(field)))
}
