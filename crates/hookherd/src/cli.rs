//! Parsers for the arguments that several commands take.

use hookherd_api::names::{is_dns_label, is_object_name};

pub fn object_name(text: &str) -> Result<String, &'static str> {
    is_object_name(text).then(|| text.to_owned()).ok_or("use at most 253 lower-case letters, digits, '-' and '.'")
}

/// Parses a TenantCluster's `NAMESPACE/NAME`.
pub fn tenant_parts(text: &str) -> Result<(String, String), &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("write NAMESPACE/NAME, such as tenant-acme/acme")?;
    Ok((namespace_name(namespace)?, object_name(name)?))
}

pub fn tenant(text: &str) -> Result<String, &'static str> {
    tenant_parts(text).map(|_| text.to_owned())
}

pub fn namespace_name(text: &str) -> Result<String, &'static str> {
    is_dns_label(text).then(|| text.to_owned()).ok_or("a namespace has at most 63 lower-case letters, digits and '-'")
}
