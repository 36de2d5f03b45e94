//! Finds the JSON patches that name an entry of a list by its position, where a new release has another entry.

use hookherd_api::json::{list, name_of, text};
use hookherd_api::{Kind, Patch, Webhook};
use jsonptr::Pointer;
use serde_json::Value;

pub(super) fn moved_targets(patches: &[Patch], old: &[Value], new: &[Value]) -> Vec<String> {
    let warning = |(index, patch): (usize, &Patch)| {
        let operations = patch.json_patch.iter().flatten();
        let mut paths = operations.flat_map(|it| [text(&it["path"]), text(&it["from"])]);
        let targets = targets(patch, old, new);
        let path = paths.find(|path| targets.iter().any(|(before, after)| has_moved(path, before, after)))?;
        Some(format!(
            "patches[{index}] no longer fits: {path} now leads to another entry of a list, so check the position"
        ))
    };
    patches.iter().enumerate().filter_map(warning).collect()
}

/// Each object or webhook that the patch is for, as it was and as it is now.
fn targets<'a>(patch: &Patch, old: &'a [Value], new: &'a [Value]) -> Vec<(&'a Value, &'a Value)> {
    let fits = |manifest: &&Value| {
        patch.kind.is_none_or(|kind| Kind::of(manifest) == Some(kind))
            && patch.configuration.as_ref().is_none_or(|name| name == name_of(manifest))
    };
    let target = |manifest: &'a Value| match &patch.webhook {
        Some(name) => Webhook::all_in(manifest).find(|it| it.name() == name).map(|it| it.0),
        None => Some(manifest),
    };
    let pair = |before: &'a Value| {
        let after = new.iter().find(|it| it["kind"] == before["kind"] && name_of(it) == name_of(before))?;
        target(before).zip(target(after))
    };
    old.iter().filter(fits).filter_map(pair).collect()
}

/// An entry without a name may have been edited in its place, unless it is now elsewhere or the list has another length.
fn has_moved(path: &str, mut before: &Value, mut after: &Value) -> bool {
    for token in Pointer::parse(path).iter().flat_map(|pointer| pointer.tokens()) {
        let key = token.decoded();
        let Some(index) = key.parse::<usize>().ok().filter(|_| before.is_array()) else {
            (before, after) = (&before[&*key], &after[&*key]);
            continue;
        };
        let Some((old, new)) = before.get(index).zip(after.get(index)) else { return false };
        let is_other = match old.get("name") {
            Some(name) => *name != new["name"],
            None => old != new && (list(after).contains(old) || list(before).len() != list(after).len()),
        };
        if is_other {
            return true;
        }
        (before, after) = (old, new);
    }
    false
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_is_named_if_its_position_now_holds_another_entry() {
        let release = |names: [&str; 2], rules: &Value| {
            let webhooks = names.map(|name| json!({"name": name, "rules": rules}));
            [json!({"kind": "ValidatingWebhookConfiguration", "metadata": {"name": "c"}, "webhooks": webhooks})]
        };
        let patch = |path: &str, webhook: Option<&str>| Patch {
            webhook: webhook.map(str::to_owned),
            json_patch: Some(vec![json!({"op": "remove", "path": path})]),
            ..Patch::default()
        };
        let patches = [
            patch("/webhooks/0/timeoutSeconds", None),
            patch("/rules/0/scope", Some("a")),
            patch("/rules/-", Some("a")),
        ];
        let old = release(["a", "b"], &json!([{"x": 1}]));
        for (names, rules, expected) in [
            (["a", "b"], json!([{"x": 1}]), ""),
            (["a", "b"], json!([{"x": 2}]), ""),
            (["a", "b"], json!([{"x": 1}, {"x": 2}]), ""),
            (["b", "a"], json!([{"x": 1}]), "patches[0]"),
            (["a", "b"], json!([{"x": 2}, {"x": 1}]), "patches[1]"),
        ] {
            let warnings = moved_targets(&patches, &old, &release(names, &rules));
            assert_eq!(warnings.iter().map(|it| &it[..10]).collect::<String>(), expected, "{names:?} {rules}");
        }
    }
}
