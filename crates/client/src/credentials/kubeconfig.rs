//! The kubeconfig layout. Only the cluster and user of the current context are looked at.

use serde_json::Value;

use super::exec::Plugin;
use super::{Credentials, Identity, Invalid, malformed, packed, refuse, text};

pub(super) fn read(key: &str, content: &[u8]) -> Result<Credentials, Invalid> {
    let options = serde_saphyr::options! { with_snippet: false };
    let document: Value = serde_saphyr::from_slice_with_options(content, options).map_err(|error| {
        let line = error.location().map(|at| format!(" (line {})", at.line())).unwrap_or_default();
        malformed(format!("key {key} is not valid YAML{line}: put a kubeconfig there"))
    })?;
    let missing = |what: &str| -> Invalid { malformed(format!("key {key} is not a kubeconfig with {what}")) };
    if !document["clusters"].is_array() {
        return Err(missing("clusters"));
    }
    let context = match document["contexts"].as_array() {
        Some(contexts) if !contexts.is_empty() => pick(&document["contexts"], &document["current-context"], "context")
            .ok_or_else(|| missing("a current context"))?,
        _ => &Value::Null,
    };
    let cluster =
        pick(&document["clusters"], &context["cluster"], "cluster").ok_or_else(|| missing("its context's cluster"))?;
    let user = pick(&document["users"], &context["user"], "user").ok_or_else(|| missing("its context's user"))?;

    refuse(cluster, &["certificate-authority"], Invalid::File)?;
    refuse(user, &["client-certificate", "client-key", "tokenFile"], Invalid::File)?;
    refuse(cluster, &["insecure-skip-tls-verify"], Invalid::Insecure)?;
    // Ignoring impersonation would act with more rights than the kubeconfig means to give.
    refuse(user, &["auth-provider", "username", "password", "as", "as-uid", "as-groups"], Invalid::Unsupported)?;
    Ok(Credentials {
        server: text(&cluster["server"]),
        ca: packed(&cluster["certificate-authority-data"]),
        server_name: text(&cluster["tls-server-name"]),
        proxy: text(&cluster["proxy-url"]).map(Into::into),
        identity: Identity {
            token: text(&user["token"]).map(Into::into),
            certificate: packed(&user["client-certificate-data"]),
            key: packed(&user["client-key-data"]).map(Into::into),
        },
        plugin: Plugin::read(&user["exec"])?,
    })
}

/// The `field` of the entry with that name or, where no name is given, of the only entry.
fn pick<'a>(list: &'a Value, name: &Value, field: &str) -> Option<&'a Value> {
    let entry = match list.as_array()?.as_slice() {
        [only] if name.is_null() || *name == "" => only,
        entries => entries.iter().find(|entry| entry["name"] == *name)?,
    };
    Some(&entry[field])
}
