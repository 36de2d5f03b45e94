//! The `cluster` and `user` sections of a kubeconfig, with the meaning that they have to kubectl.
//!
//! `folder` is that of the kubeconfig's file, which relative paths start from. A kubeconfig from a Secret has none.

use std::path::Path;

use hookherd_api::json::list;
use hookherd_pki::decode_bundle;
use kube::config::AuthInfo;
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::Value;

use super::{Content, Invalid, Plugin, malformed};

/// The extension of a cluster that its exec plugin is given.
const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";

const IMPERSONATION: [&str; 4] = ["as", "as-uid", "as-groups", "as-user-extra"];

#[derive(Clone, Default)]
pub struct Cluster {
    pub server: Option<String>,
    /// Without one, the system's roots are trusted.
    pub ca: Option<Content>,
    pub is_insecure: bool,
    pub server_name: Option<String>,
    pub proxy: Proxy,
    pub plugin_config: Option<Value>,
}

#[derive(Clone, Default)]
pub enum Proxy {
    #[default]
    FromEnvironment,
    Url(SecretString),
    None,
}

#[derive(Clone, Default)]
pub struct User {
    pub token: Option<Content>,
    pub certificate: Option<Content>,
    pub key: Option<Content>,
    /// It is `username:password`.
    pub password: Option<SecretString>,
    /// Only the fields for impersonation are set.
    pub impersonation: Option<Box<AuthInfo>>,
    /// The token is an `auth-provider`'s.
    pub has_auth_provider: bool,
    /// This is None if the user has other credentials, since kubectl then does not run it.
    pub plugin: Option<Plugin>,
}

impl Cluster {
    pub fn read(cluster: &Value, folder: Option<&Path>) -> Result<Self, Invalid> {
        Ok(Self {
            server: text(&cluster["server"]),
            ca: pem(cluster, "certificate-authority", folder)?,
            is_insecure: cluster["insecure-skip-tls-verify"] == true,
            server_name: text(&cluster["tls-server-name"]),
            proxy: Proxy::read(&cluster["proxy-url"]),
            plugin_config: Self::extension(cluster, EXEC_EXTENSION).cloned(),
        })
    }

    pub(crate) fn extension<'a>(cluster: &'a Value, name: &str) -> Option<&'a Value> {
        list(&cluster["extensions"]).iter().find(|extension| extension["name"] == name)?.get("extension")
    }
}

impl Proxy {
    pub(crate) fn read(url: &Value) -> Self {
        text(url).map_or(Self::FromEnvironment, |url| Self::Url(url.into()))
    }
}

impl User {
    pub fn of_token(token: &[u8]) -> Self {
        Self { token: Some(Content::inline(token)), ..Self::default() }
    }

    pub(super) fn read(user: &Value, folder: Option<&Path>) -> Result<Self, Invalid> {
        let provider = &user["auth-provider"];
        let id_token = text(&provider["config"]["id-token"]).filter(|_| provider["name"] == "oidc");
        if is_set(provider) && id_token.is_none() {
            return Err(Invalid::Unsupported("auth-provider"));
        }
        let token = text(&user["token"]).or(id_token).map(Content::inline);
        let token_file = text(&user["tokenFile"]).map(|path| folder.unwrap_or(Path::new("")).join(path));
        let token_file = token_file
            .filter(|path| token.is_none() || folder.is_none() || path.metadata().is_ok_and(|it| it.len() > 0));
        let password =
            text(&user["username"]).map(|name| format!("{name}:{}", text(&user["password"]).unwrap_or_default()));
        let token = token_file.map(Content::file).or(token);
        let certificate = pem(user, "client-certificate", folder)?;
        let read = Self {
            // A key that is left over beside a token does no harm.
            key: pem(user, "client-key", folder)?.filter(|_| certificate.is_some() || token.is_none()),
            token,
            certificate,
            password: password.map(Into::into),
            impersonation: impersonation(user)?,
            has_auth_provider: is_set(provider),
            plugin: None,
        };
        read.or_plugin(&user["exec"], folder)
    }

    pub(crate) fn or_plugin(self, exec: &Value, folder: Option<&Path>) -> Result<Self, Invalid> {
        if self.has_own_credentials() || exec.is_null() {
            return Ok(self);
        }
        Ok(Self { plugin: Some(Plugin::read(exec, folder)?), ..self })
    }

    pub(crate) fn has_own_credentials(&self) -> bool {
        self.token.is_some() || self.certificate.is_some() || self.password.is_some()
    }
}

fn impersonation(user: &Value) -> Result<Option<Box<AuthInfo>>, Invalid> {
    let fields = IMPERSONATION.into_iter().filter(|field| is_set(&user[field]));
    let fields: serde_json::Map<_, _> = fields.map(|field| (field.to_owned(), user[field].clone())).collect();
    let read =
        |fields| Deserialize::deserialize(Value::Object(fields)).map_err(|_| malformed("`as` settings are not text"));
    (!fields.is_empty()).then(|| read(fields)).transpose()
}

/// What `field` names, or `field-data` holds.
fn pem(section: &Value, field: &str, folder: Option<&Path>) -> Result<Option<Content>, Invalid> {
    let data_field = format!("{field}-data");
    let data = Content::from_base64(&section[&data_field], &data_field)?;
    let file = text(&section[field]).map(|path| Content::file(folder.unwrap_or(Path::new("")).join(path)));
    // A Secret's path is kept so that it can be refused.
    Ok(if folder.is_some() { data.or(file) } else { file.or(data) })
}

impl Content {
    /// The base64 may be wrapped. `field` is for the error.
    pub(crate) fn from_base64(value: &Value, field: &str) -> Result<Option<Self>, Invalid> {
        let Some(encoded) = text(value) else { return Ok(None) };
        let decoded = decode_bundle(&encoded.split_ascii_whitespace().collect::<String>());
        let hint = if encoded.starts_with("-----") { ": it is PEM, so encode it" } else { "" };
        decoded.map(|bytes| Some(Self::inline(bytes))).ok_or_else(|| malformed(format!("{field} is not base64{hint}")))
    }
}

/// A scalar as text. Empty is the same as absent, as it is for Go.
pub(crate) fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// Whether a value is other than Go's zero for its type.
pub(crate) fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(value) => *value,
        Value::Number(_) => true,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}
