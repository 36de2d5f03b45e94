//! The faults of a revision that show without a tenant.

use hookherd_api::json::name_of;
use hookherd_api::{Reason, Verdict, Webhook};
use serde_json::json;

use super::{Desired, Fault, Lookup, RenderError, RenderedProbe, StandIns, Syntax, hosts, lock_out, objects, patches};
use crate::RevisionSpec;

/// Finds the faults that no tenant's values could cure.
pub fn check(spec: &RevisionSpec) -> Result<(), RenderError> {
    with_stand_ins(spec).map(drop)
}

/// Says why no tenant may receive this revision: it has a fault that [`check`] finds, or a lock-out that no patch could cure.
pub fn objection(spec: &RevisionSpec) -> Option<Verdict> {
    match with_stand_ins(spec) {
        Ok(_) if !spec.patches.is_empty() => None,
        Ok(objects) => lock_out::in_every_tenant(spec, &objects),
        Err(error) => Some(Verdict::new(Reason::RenderFailed, error.to_string())),
    }
}

fn with_stand_ins(spec: &RevisionSpec) -> Result<Vec<Desired>, RenderError> {
    let stand_ins = StandIns::of(&json!(spec));
    let variables = stand_ins.variables();
    let lookup: Lookup<'_> = &|variable, syntax| match syntax {
        // A number cannot stand in for a certificate.
        Syntax::Bundle => Some(String::new()),
        _ => variables.get(variable),
    };
    let render = |selected: &[usize]| {
        hosts::check(spec, selected, lookup)?;
        match objects(spec, None, selected, lookup) {
            // Whether an entry fits a name with a variable in it depends on the tenant.
            Err(RenderError { fault: Fault::NoSuchWebhook(_), .. }) if names_vary(spec) => Ok(Vec::new()),
            Err(RenderError { fault: Fault::FitsNothing(_), .. }) if selected.iter().all(|it| may_fit(spec, *it)) => {
                Ok(Vec::new())
            }
            result => result.map_err(|error| error.map_quoted(|text| stand_ins.show(text))),
        }
    };
    if let Some(probe) = &spec.probe {
        RenderedProbe::new(probe, &[], lookup)?;
    }
    let objects = render(&patches::for_all_tenants(&spec.patches))?;
    for index in 0..spec.patches.len() {
        let [sure, possible] = patches::ways_to_try(&spec.patches, index);
        render(&sure).or_else(|error| render(&possible).map_err(|_| error))?;
    }
    Ok(objects)
}

fn may_fit(spec: &RevisionSpec, patch: usize) -> bool {
    let may_be_same = |found: &str, named: &str| found == named || found.contains("${") || named.contains("${");
    spec.configurations.iter().any(|manifest| patches::fits(&spec.patches[patch], manifest, &may_be_same))
}

fn names_vary(spec: &RevisionSpec) -> bool {
    let manifests = spec.configurations.iter();
    let of_objects =
        manifests.flat_map(|manifest| Webhook::all_in(manifest).map(Webhook::name).chain([name_of(manifest)]));
    let of_entries = spec.tenant_owned.iter().flat_map(|entry| entry.configuration.iter().chain([&entry.webhook]));
    of_objects.chain(of_entries.map(String::as_str)).any(|name| name.contains("${"))
}
