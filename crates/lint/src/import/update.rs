//! Puts a vendor's new release into an existing WebhookSet, and says what of the set no longer fits it.

use hookherd_api::json::{list, name_of, text};
use hookherd_api::{Kind, TenantOwned, Webhook, WebhookRef, WebhookSetSpec};
use hookherd_manifest::render::{self, FaultLocation};
use hookherd_manifest::{Revision, RevisionSpec, names_in};
use hookherd_rules::refusals;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::metadata::LAST_APPLIED;
use super::positions::moved_targets;
use crate::check;

pub struct Updated {
    /// All but its configurations, and any tenant-owned fields that those call for, is as it was written.
    pub set: Value,
    pub warnings: Vec<String>,
}

/// The error says why `old` is no set that can be read.
pub fn update(old: &Value, new: RevisionSpec, now: Timestamp) -> Result<Updated, String> {
    let (spec, findings) = refusals::decode::<WebhookSetSpec>(&old["spec"]);
    let mut spec = match (spec, findings.first()) {
        (Some(spec), None) => spec,
        (_, finding) => return Err(finding.map(|it| format!("/spec{}: {}", it.path, it.message)).unwrap_or_default()),
    };
    let mut warnings = lost(&spec.configurations, &new.configurations);
    warnings.extend(moved_targets(&spec.patches, &spec.configurations, &new.configurations));
    let is_new = |entry: &&TenantOwned| {
        let covers = |old: &TenantOwned| {
            old.webhook == entry.webhook
                && (old.kind.is_none() || entry.kind.is_none() || old.kind == entry.kind)
                && (old.configuration.is_none()
                    || entry.configuration.is_none()
                    || old.configuration == entry.configuration)
        };
        !spec.tenant_owned.iter().any(covers)
    };
    let added: Vec<_> = new.tenant_owned.iter().filter(is_new).map(|entry| json!(entry)).collect();

    let mut set =
        json!({"apiVersion": old["apiVersion"], "kind": old["kind"], "metadata": metadata(old), "spec": old["spec"]});
    set["spec"]["configurations"] = json!(new.configurations);
    if !added.is_empty() {
        set["spec"]["tenantOwned"] = [list(&old["spec"]["tenantOwned"]), &added].concat().into();
    }
    spec.configurations = new.configurations;
    warnings.extend(unfit_tenant_owned(&spec));
    warnings.extend(unfit_patches(&spec));
    let unused = check::unused_acknowledgements(&set, now).into_iter();
    warnings.extend(unused.map(|(index, why)| format!("acknowledge[{index}] no longer fits: {why}")));
    Ok(Updated { set, warnings })
}

/// An export from the hub has metadata that would keep it from being applied.
fn metadata(set: &Value) -> Value {
    let mut fields = set["metadata"].as_object().cloned().unwrap_or_default();
    if let Some(Value::Object(annotations)) = fields.get_mut("annotations") {
        annotations.remove(LAST_APPLIED);
    }
    fields.retain(|key, value| ["name", "labels", "annotations"].contains(&key.as_str()) && *value != json!({}));
    fields.into()
}

/// What the old configurations had that a person may have counted on.
fn lost(old: &[Value], new: &[Value]) -> Vec<String> {
    let mut warnings = Vec::new();
    for before in old {
        let title = format!("{}/{}", text(&before["kind"]), name_of(before));
        let Some(after) = new.iter().find(|it| it["kind"] == before["kind"] && name_of(it) == name_of(before)) else {
            warnings.push(format!("{title} is not in the new files, so the tenants will lose it"));
            continue;
        };
        for webhook in Webhook::all_in(before) {
            let name = webhook.name();
            match Webhook::all_in(after).find(|it| it.name() == name) {
                None => warnings
                    .push(format!("webhook {name} of {title} is not in the new files, so the tenants will lose it")),
                Some(new) if new.ca_bundle().is_none() && webhook.ca_bundle().is_some() => {
                    warnings.push(format!(
                        "webhook {name} of {title} no longer has a caBundle: give the set its CA in spec.ca"
                    ));
                }
                Some(_) => {}
            }
        }
        let has_variable = |manifest: &Value| manifest.to_string().replace("$${", "").contains("${");
        if has_variable(before) && !has_variable(after) {
            warnings.push(format!(
                "{title} no longer has its variables: put them into spec.patches, which an update keeps"
            ));
        }
    }
    warnings
}

fn unfit_tenant_owned(spec: &WebhookSetSpec) -> Vec<String> {
    let fits = |entry: WebhookRef| {
        spec.configurations.iter().any(|manifest| {
            let may_be_same = |found: &str, named: &str| found == named || found.contains("${") || named.contains("${");
            let fits = |kind| names_in(manifest).any(|name| entry.fits_by(kind, name_of(manifest), name, may_be_same));
            Kind::of(manifest).is_some_and(fits)
        })
    };
    let unfit = spec.tenant_owned.iter().enumerate().filter(|(_, entry)| !fits(entry.target()));
    unfit
        .map(|(index, it)| {
            format!("tenantOwned[{index}] no longer fits: the set has no such webhook as {}", it.webhook)
        })
        .collect()
}

/// A check ends at its first fault, so each patch that is found is replaced by one that does nothing.
fn unfit_patches(spec: &WebhookSetSpec) -> Vec<String> {
    let mut revision = RevisionSpec { tenant_owned: Vec::new(), ..Revision::of(spec).spec };
    let mut warnings = Vec::new();
    for _ in 0..spec.patches.len().min(hookherd_api::MAX_PATCHES) {
        let Err(error) = render::check(&revision) else { break };
        let index = match &error.location {
            FaultLocation::Spec(pointer) => {
                pointer.as_str().strip_prefix("/patches/").and_then(|it| it.parse::<usize>().ok())
            }
            FaultLocation::Configuration(_) => None,
        };
        let Some((index, patch)) = index.and_then(|index| Some((index, revision.patches.get_mut(index)?))) else {
            warnings.push(format!("the set cannot be rendered: {error}"));
            break;
        };
        warnings.push(format!("patches[{index}] no longer fits: {}", error.fault));
        *patch = hookherd_api::Patch { merge: Some(json!({})), ..Default::default() };
    }
    warnings
}
