//! The host names that a managed certificate must cover.

use std::collections::BTreeSet;

use hookherd_api::{ClientConfig, EndpointMode, Location, Webhook};

use super::escape::Syntax;
use super::{
    Fault, Lookup, RenderError, TenantVariables, Variable, endpoint, expand, is_managed, patched, patches, variables,
};
use crate::{CaSource, RevisionSpec};
use jsonptr::PointerBuf;

/// `patches` are the indices of those that apply.
fn origins(spec: &RevisionSpec, mode: Option<EndpointMode>, patches: &[usize], lookup: Lookup<'_>) -> BTreeSet<String> {
    if !patches.is_empty() {
        let manifests = patched(spec, mode, patches, lookup).unwrap_or_default();
        let webhooks = manifests.iter().flat_map(|it| Webhook::all_in(&it.manifest));
        return webhooks.filter_map(|webhook| endpoint::origin(webhook.client_config())).collect();
    }
    let origin = |webhook: Webhook<'_>| match &spec.endpoint {
        Some(to) => endpoint::origin(ClientConfig(&endpoint::repoint(webhook.client_config(), to, mode).ok()?)),
        None => endpoint::origin(webhook.client_config()),
    };
    spec.configurations.iter().flat_map(Webhook::all_in).filter_map(origin).collect()
}

/// Returns one tenant's hosts or, without `variables`, the hosts that are the same for all tenants. A host that cannot
/// be rendered is left out.
pub fn hosts(spec: &RevisionSpec, variables: Option<&TenantVariables>) -> BTreeSet<String> {
    let lookup: Lookup<'_> = &|variable, _| variables?.get(variable);
    let patches = variables.map_or_else(|| patches::for_all_tenants(&spec.patches), |it| it.select(&spec.patches));
    let origins = origins(spec, variables.and_then(|variables| variables.endpoint_mode), &patches, lookup);
    let host = |origin: &String| endpoint::host(&expand(origin, Syntax::Url, lookup).ok()?);
    origins.iter().filter(|origin| may_sign(spec, origin).is_ok()).filter_map(host).collect()
}

/// Returns the host that a rendered webhook calls.
pub fn host_of(webhook: Webhook<'_>) -> Option<String> {
    endpoint::host(&endpoint::origin(webhook.client_config())?)
}

/// Every tenant trusts a CA on the hub, so no tenant's labels or values may choose a name that it signs for.
fn may_sign(spec: &RevisionSpec, origin: &str) -> Result<(), Fault> {
    if !matches!(spec.ca, Some(CaSource::Managed { location: Location::Hub, .. })) {
        return Ok(());
    }
    let only_identity = |variable: Variable<'_>, _: Option<&str>, _: &str| match variable {
        Variable::TenantName | Variable::TenantNamespace => Ok(String::new()),
        _ => Err(Fault::Misplaced {
            variable: variable.to_string(),
            why: "may not stand in a host name that a CA on the hub signs: use tenant.name or tenant.namespace, a patch, or \
                  location: Tenant",
        }),
    };
    variables::expand(origin, only_identity).map(drop)
}

pub(super) fn check(spec: &RevisionSpec, patches: &[usize], lookup: Lookup<'_>) -> Result<(), RenderError> {
    let modes = [EndpointMode::Url, EndpointMode::Service].into_iter().filter(|_| is_managed(spec));
    let mut origins = modes.flat_map(|mode| origins(spec, Some(mode), patches, lookup));
    let at = |fault| RenderError::in_spec("ca.managed", PointerBuf::from_tokens(["ca", "managed"]), fault);
    origins.try_for_each(|origin| may_sign(spec, &origin)).map_err(at)
}
