//! The host names that a managed certificate must cover.

use std::collections::BTreeSet;

use hookherd_api::{ClientConfig, EndpointMode, Location, Webhook};

use super::escape::Syntax;
use super::{Fault, TenantVariables, Variable, endpoint, expand, variables};
use crate::{CaSource, RevisionSpec};

fn origins(spec: &RevisionSpec, mode: Option<EndpointMode>) -> BTreeSet<String> {
    let origin = |webhook: Webhook<'_>| match &spec.endpoint {
        Some(to) => endpoint::origin(ClientConfig(&endpoint::repoint(webhook.client_config(), to, mode).ok()?)),
        None => endpoint::origin(webhook.client_config()),
    };
    spec.configurations.iter().flat_map(Webhook::all_in).filter_map(origin).collect()
}

/// Returns one tenant's hosts or, without `variables`, the hosts that are the same for all tenants. A host that cannot
/// be rendered is left out.
pub fn hosts(spec: &RevisionSpec, variables: Option<&TenantVariables>) -> BTreeSet<String> {
    let host =
        |origin: String| endpoint::host(&expand(&origin, Syntax::Url, &|variable, _| variables?.get(variable)).ok()?);
    origins(spec, variables.and_then(|variables| variables.endpoint_mode)).into_iter().filter_map(host).collect()
}

/// Returns the host that a rendered webhook calls.
pub fn host_of(webhook: Webhook<'_>) -> Option<String> {
    endpoint::host(&endpoint::origin(webhook.client_config())?)
}

/// Every tenant trusts a CA on the hub, so no tenant's labels or values may choose a name that it signs for.
pub(super) fn check(spec: &RevisionSpec) -> Result<(), Fault> {
    if !matches!(spec.ca, Some(CaSource::Managed { location: Location::Hub, .. })) {
        return Ok(());
    }
    let modes = [EndpointMode::Url, EndpointMode::Service];
    for origin in modes.into_iter().flat_map(|mode| origins(spec, Some(mode))) {
        let only_identity = |variable: Variable<'_>, _: &str| match variable {
            Variable::TenantName | Variable::TenantNamespace => Ok(String::new()),
            _ => Err(Fault::Misplaced {
                variable: variable.to_string(),
                why: "may not stand in a host name that a CA on the hub signs: use tenant.name or tenant.namespace, or \
                      location: Tenant",
            }),
        };
        variables::expand(&origin, only_identity)?;
    }
    Ok(())
}
