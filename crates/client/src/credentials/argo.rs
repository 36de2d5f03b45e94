//! The layout of Argo CD's cluster Secrets.

use serde_json::Value;

use super::exec::Plugin;
use super::{Credentials, Identity, Invalid, malformed, packed, refuse, text};

pub(super) fn read(server: String, config: &[u8]) -> Result<Credentials, Invalid> {
    let config: Value = serde_json::from_slice(config)
        .map_err(|error| malformed(format!("key config is not Argo CD's JSON (line {})", error.line())))?;
    let tls = &config["tlsClientConfig"];
    refuse(&config, &["awsAuthConfig"], |_| Invalid::AwsAuthConfig)?;
    refuse(&config, &["username", "password"], Invalid::Unsupported)?;
    refuse(tls, &["caFile", "certFile", "keyFile"], Invalid::File)?;
    refuse(tls, &["insecure"], Invalid::Insecure)?;
    Ok(Credentials {
        server: Some(server),
        ca: packed(&tls["caData"]),
        server_name: text(&tls["serverName"]),
        proxy: text(&config["proxyUrl"]).map(Into::into),
        identity: Identity {
            token: text(&config["bearerToken"]).map(Into::into),
            certificate: packed(&tls["certData"]),
            key: packed(&tls["keyData"]).map(Into::into),
        },
        plugin: Plugin::read(&config["execProviderConfig"])?,
    })
}
