//! Parsers for the arguments that several commands take.

use hookherd_api::names::{is_dns_label, is_object_name};
use jiff::SignedDuration;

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

pub fn reason(text: &str) -> Result<String, &'static str> {
    (!text.trim().is_empty() && text.chars().count() <= 512)
        .then(|| text.to_owned())
        .ok_or("say why, in at most 512 characters")
}

pub fn duration(text: &str) -> Result<SignedDuration, &'static str> {
    let parsed = humantime::parse_duration(text).ok().and_then(|it| SignedDuration::try_from(it).ok());
    parsed.filter(|it| it.as_secs() > 0).ok_or("write at least a second, as in 90s, 10m or 24h")
}
