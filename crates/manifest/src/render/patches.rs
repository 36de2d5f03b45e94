//! Applies a set's patches to its manifests, which still have their variables.

use hookherd_api::json::name_of;
use hookherd_api::{Kind, Patch, Webhook};
use json_patch::PatchOperation;
use jsonptr::{PointerBuf, Token};
use serde::Deserialize;
use serde_json::Value;

use super::{Fault, Lookup, RenderError, Syntax, expand};

/// etcd stores nothing larger. Each `copy` could double an object.
const MAX_BYTES: usize = 1536 << 10;

/// A manifest, with the indices of the patches that have changed it.
pub(super) struct Patched {
    pub(super) manifest: Value,
    pub(super) by: Vec<usize>,
}

pub(super) fn error(index: usize, fault: Fault) -> RenderError {
    let pointer = PointerBuf::from_tokens([Token::from("patches"), index.into()]);
    RenderError::in_spec(format!("patches[{index}]"), pointer, fault)
}

/// Compares a name in a manifest with one in a patch.
type IsSame<'a> = &'a dyn Fn(&str, &str) -> bool;

fn fits_object(patch: &Patch, manifest: &Value, is_same: IsSame<'_>) -> bool {
    patch.kind.is_none_or(|kind| Kind::of(manifest) == Some(kind))
        && patch.configuration.as_ref().is_none_or(|named| is_same(name_of(manifest), named))
}

pub(super) fn fits(patch: &Patch, manifest: &Value, is_same: IsSame<'_>) -> bool {
    let has = |named: &String| Webhook::all_in(manifest).any(|webhook| is_same(webhook.name(), named));
    fits_object(patch, manifest, is_same) && patch.webhook.as_ref().is_none_or(has)
}

/// Compares names as a tenant has them.
pub(super) fn same_in(lookup: Lookup<'_>) -> impl Fn(&str, &str) -> bool {
    move |found, named| {
        let rendered = |name| expand(name, Syntax::Plain, lookup).ok();
        found == named || rendered(found).is_some_and(|found| Some(found) == rendered(named))
    }
}

/// Applies the patches with the `selected` indices.
pub(super) fn apply(
    manifests: Vec<Value>,
    patches: &[Patch],
    selected: &[usize],
    lookup: Lookup<'_>,
) -> Result<Vec<Patched>, RenderError> {
    let mut all: Vec<_> = manifests.into_iter().map(|manifest| Patched { manifest, by: Vec::new() }).collect();
    let is_same = &same_in(lookup);
    // A later patch may well be for something that an earlier one has left out of this tenant.
    let mut before_omissions = Vec::new();
    for (index, patch) in selected.iter().filter_map(|index| Some((*index, patches.get(*index)?))) {
        if [patch.merge.is_some(), patch.json_patch.is_some(), patch.omit].into_iter().filter(|it| *it).count() != 1 {
            return Err(error(
                index,
                Fault::Malformed("give exactly one of merge, jsonPatch and omit: true".to_owned()),
            ));
        }
        for selector in patch.cluster_selector.iter().chain(&patch.namespace_selector) {
            let invalid = |why| error(index, Fault::Malformed(format!("its selector is not valid: {why}")));
            kube::core::Selector::try_from(selector.clone()).map_err(invalid)?;
        }
        let is_target = |manifest: &Value| fits(patch, manifest, is_same);
        if !all.iter().map(|it| &it.manifest).chain(&before_omissions).any(is_target) {
            return Err(error(index, Fault::FitsNothing(describe(patch))));
        }
        for Patched { manifest, by } in all.iter_mut().filter(|it| is_target(&it.manifest)) {
            before_omissions.extend(patch.omit.then(|| manifest.clone()));
            by.push(index);
            change(manifest, patch, is_same).map_err(|fault| error(index, fault))?;
        }
        all.retain(|it| !it.manifest.is_null());
        if all.is_empty() {
            let why = "it leaves nothing of the set: take such tenants out of spec.tenants instead";
            return Err(error(index, Fault::Malformed(why.to_owned())));
        }
    }
    Ok(all)
}

fn describe(Patch { webhook, kind, configuration, .. }: &Patch) -> String {
    let kind = kind.map_or("object".to_owned(), |kind| kind.to_string());
    let object = configuration.as_ref().map_or_else(|| format!("any {kind}"), |name| format!("the {kind} {name}"));
    webhook.as_ref().map_or(object.clone(), |webhook| format!("a webhook {webhook} in {object}"))
}

/// An object that is omitted becomes null.
fn change(manifest: &mut Value, patch: &Patch, is_same: IsSame<'_>) -> Result<(), Fault> {
    let title = format!("{}/{}", manifest["kind"].as_str().unwrap_or_default(), name_of(manifest));
    let identity = |it: &Value| [&it["apiVersion"], &it["kind"], &it["metadata"]["name"]].map(Value::clone);
    let before = identity(manifest);
    let failed = |target: String| move |why| Fault::Malformed(format!("it does not apply to {target}: {why}"));
    match (&patch.webhook, manifest.get_mut("webhooks")) {
        (Some(named), Some(Value::Array(webhooks))) if patch.omit => {
            webhooks.retain(|it| !is_same(Webhook(it).name(), named))
        }
        (Some(named), Some(Value::Array(webhooks))) => {
            for webhook in webhooks.iter_mut().filter(|it| is_same(Webhook(it).name(), named)) {
                edit(webhook, patch).map_err(failed(format!("webhook {named} of {title}")))?;
            }
        }
        _ if patch.omit => *manifest = Value::Null,
        _ => edit(manifest, patch).map_err(failed(title.clone()))?,
    }
    if !patch.omit && identity(manifest) != before {
        return Err(failed(title)("a patch cannot change an object's apiVersion, kind or name".to_owned()));
    }
    Ok(())
}

fn edit(target: &mut Value, patch: &Patch) -> Result<(), String> {
    if let Some(merge) = &patch.merge {
        json_patch::merge(target, merge);
    }
    for (index, operation) in patch.json_patch.iter().flatten().enumerate() {
        let operation =
            PatchOperation::deserialize(operation).map_err(|error| format!("jsonPatch[{index}]: {error}"))?;
        json_patch::patch(target, std::slice::from_ref(&operation))
            .map_err(|error| format!("jsonPatch[{index}] at {}: {}", error.path, error.kind))?;
        if matches!(operation, PatchOperation::Copy(_)) && target.to_string().len() > MAX_BYTES {
            return Err(format!("jsonPatch[{index}] makes it larger than 1.5 MiB"));
        }
    }
    target.is_object().then_some(()).ok_or_else(|| "the result is not a map".to_owned())
}

/// The patches that every tenant gets.
pub fn for_all_tenants(patches: &[Patch]) -> Vec<usize> {
    (0..patches.len()).filter(|index| patches[*index].is_for_all_tenants()).collect()
}

/// The patches with which to try one of them where no tenant is known: first with those that are sure to come with it, and then
/// also with the earlier ones that it may build on.
pub fn ways_to_try(patches: &[Patch], index: usize) -> [Vec<usize>; 2] {
    let selectors = |it: &Patch| (it.cluster_selector.clone(), it.namespace_selector.clone());
    let is_sure = |other: &usize| {
        patches[*other].is_for_all_tenants() || selectors(&patches[*other]) == selectors(&patches[index])
    };
    let all = || 0..patches.len();
    [
        all().filter(is_sure).collect(),
        all().filter(|other| is_sure(other) || (*other < index && !patches[*other].omit)).collect(),
    ]
}
