//! What Kubernetes takes as a name, a label or a path.

/// Whether `name` is a DNS subdomain, as the names of most Kubernetes objects must be.
pub fn is_object_name(name: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && !part.starts_with('-')
            && !part.ends_with('-')
            && part.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
    };
    name.len() <= 253 && name.split('.').all(is_part)
}

pub fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(p, n)| (Some(p), n));
    prefix.is_none_or(is_object_name) && !name.is_empty() && is_label_value(name)
}

pub fn is_label_value(value: &str) -> bool {
    const INNER: [char; 3] = ['-', '_', '.'];
    value.len() <= 63
        && !value.starts_with(INNER)
        && !value.ends_with(INNER)
        && value.chars().all(|c| c.is_ascii_alphanumeric() || INNER.contains(&c))
}

/// Whether `name` is a DNS label, as the name of a namespace must be.
pub fn is_dns_label(name: &str) -> bool {
    is_object_name(name) && name.len() <= 63 && !name.contains('.')
}

/// Whether a webhook that is behind a Service may have this path.
pub fn is_service_path(path: &str) -> bool {
    let steps = path.strip_prefix('/').map(|rest| rest.strip_suffix('/').unwrap_or(rest));
    matches!(path, "" | "/") || steps.is_some_and(|steps| steps.split('/').all(is_object_name))
}
