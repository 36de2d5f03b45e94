//! Checks a set as tenants have it that get one of its patches, or leave its variables to their defaults.

use std::collections::BTreeSet;
use std::sync::Arc;

use hookherd_api::Kind;
use hookherd_api::json::name_of;
use hookherd_manifest::Revision;
use hookherd_manifest::render::{Fault, TenantVariables, patches};
use hookherd_rules::{Finding, NO_CA, Subject, between};
use jiff::Timestamp;

use super::manifest::check_configuration;
use super::set::{RENDER_FAILED, blame_variables};
use super::{Configuration, Document, finding, tenant};

/// What tells one finding from another: the object, the rule and the message.
type Id = (Kind, String, &'static str, String);

fn id_of(configuration: &Configuration, finding: &Finding) -> Id {
    (configuration.kind, name_of(&configuration.object).to_owned(), finding.rule.id, finding.message.clone())
}

fn ids(configurations: &[Configuration]) -> BTreeSet<Id> {
    configurations.iter().flat_map(|it| it.findings.iter().map(move |finding| id_of(it, finding))).collect()
}

/// Adds what each variant brings, at the line of its patch. Drops the findings that a patch for all tenants cures.
pub(super) fn check(document: &mut Document, revision: &Revision, now: Timestamp) {
    let stand_ins = &document.stand_ins;
    let render = |variables: TenantVariables, patches: Vec<usize>| {
        let objects = tenant::render_all(revision.clone(), &Arc::new(variables.with_patches(patches)))?;
        let check = |(kind, object): (Kind, _)| {
            let mut configuration = check_configuration(kind, Some(&kind.api_version()), object, now);
            blame_variables(&mut configuration, stand_ins);
            configuration.findings.retain(|finding| *finding.rule != NO_CA);
            configuration
        };
        let mut all: Vec<_> = objects.into_iter().map(check).collect();
        for (index, finding) in between(&all.iter().map(Configuration::subject).collect::<Vec<Subject<'_>>>()) {
            all[index].findings.push(finding);
        }
        Ok::<_, hookherd_manifest::render::RenderError>(all)
    };
    let all_patches = &revision.spec.patches;
    let by_default = stand_ins.variables_by_default();
    if all_patches.is_empty() && by_default.is_none() {
        return;
    }
    let common = patches::for_all_tenants(all_patches);
    let Ok(unpatched) = render(stand_ins.variables(), Vec::new()) else { return };
    let mut known = ids(&unpatched);
    let in_all_tenants = render(stand_ins.variables(), common.clone()).ok().map(|patched| ids(&patched));
    if let Some(patched) = &in_all_tenants {
        document.cured = known.difference(patched).cloned().collect();
    }

    let mut add = |configurations: Vec<Configuration>, root: &str, lead: &str| {
        for mut configuration in configurations {
            let findings = std::mem::take(&mut configuration.findings);
            let new: Vec<_> =
                findings.into_iter().filter(|finding| known.insert(id_of(&configuration, finding))).collect();
            let located =
                |it: Finding| Finding { path: String::new(), message: format!("{lead}, {}", it.message), ..it };
            let findings = new.into_iter().map(located).collect();
            document.variants.push(Configuration { root: root.to_owned(), findings, ..configuration });
        }
    };
    // What the patches for all tenants bring would otherwise be blamed on the first other patch.
    for (place, index) in common.iter().enumerate() {
        let Ok(mut found) = render(stand_ins.variables(), common[..=place].to_vec()) else { continue };
        for configuration in &mut found {
            let findings = std::mem::take(&mut configuration.findings);
            let stays =
                |it: &Finding| in_all_tenants.as_ref().is_none_or(|ids| ids.contains(&id_of(configuration, it)));
            configuration.findings = findings.into_iter().filter(stays).collect();
        }
        add(found, &format!("/spec/patches/{index}"), &format!("with patches[{index}]"));
    }
    for index in (0..all_patches.len()).filter(|index| !common.contains(index)) {
        // A patch is not to blame for what a later one does.
        let up_to_it =
            |way: Vec<usize>| way.into_iter().filter(|other| *other <= index || common.contains(other)).collect();
        let mut ways = patches::ways_to_try(all_patches, index).into_iter().map(up_to_it);
        if let Some(found) = ways.find_map(|way| render(stand_ins.variables(), way).ok()) {
            add(found, &format!("/spec/patches/{index}"), &format!("with patches[{index}]"));
        }
    }
    let lead = "with the variables' defaults";
    match by_default.map(|variables| render(variables, common)) {
        Some(Ok(mut found)) => {
            // A default changes the words of every finding that quotes it, so only what it alone can cause is reported.
            for configuration in &mut found {
                configuration.findings.retain(|finding| !finding.rule.can_be_acknowledged());
            }
            add(found, "/spec/configurations", lead)
        }
        Some(Err(error)) if !matches!(error.fault, Fault::FitsNothing(_) | Fault::NoSuchWebhook(_)) => {
            document.findings.push(finding(&RENDER_FAILED, "/spec/configurations", format!("{lead}, {error}")));
        }
        _ => {}
    }
}

/// Call this once all findings are in.
pub(super) fn finish(document: &mut Document) {
    for configuration in &mut document.configurations {
        let findings = std::mem::take(&mut configuration.findings);
        configuration.findings =
            findings.into_iter().filter(|it| !document.cured.contains(&id_of(configuration, it))).collect();
    }
    document.configurations.append(&mut document.variants);
}

pub(super) type Cured = BTreeSet<Id>;
