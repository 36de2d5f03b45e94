//! Gathers the tenants whose forecasts are equal but for their own names and CAs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hookherd_plan::model::TenantSummary;
use kube::ResourceExt;
use serde_json::json;

use super::forecast::Forecast;
use super::text;

const OWN_CA: &str = "(the tenant's own CA)";

pub struct Group {
    pub tenants: Vec<String>,
    /// With variables for the tenants' names, unless it is the same for all of them as it is.
    pub text: String,
    has_trouble: bool,
}

/// Trouble comes first, and then the largest.
pub fn group(forecasts: &[(&TenantSummary, Forecast)]) -> Vec<Group> {
    let mut all: Vec<(&TenantSummary, &Forecast, String)> =
        forecasts.iter().map(|(member, forecast)| (*member, forecast, text::forecast(forecast))).collect();
    all.sort_by(|a, b| a.2.cmp(&b.2));
    let mut groups = BTreeMap::new();
    for same in all.chunk_by(|a, b| a.2 == b.2) {
        for (member, forecast, text) in same {
            let namespace = member.cluster.namespace().unwrap_or_default();
            let name = member.cluster.name_any();
            // A certificate may have the tenant's name in it, so it goes first.
            let hide = |text: String, ca: &String| {
                text.replace(ca, OWN_CA).replace(json!(ca).to_string().trim_matches('"'), OWN_CA)
            };
            let without_cas = forecast.own_cas.iter().fold(text.clone(), hide);
            let general = generalise(&without_cas, &[(&namespace, "${tenant.namespace}"), (&name, "${tenant.name}")]);
            // A text that tenants of different names share holds none of their names, even if it has such a word.
            let is_shared = same.iter().any(|(other, ..)| {
                other.cluster.name_any() != name && other.cluster.namespace().as_ref() != Some(&namespace)
            });
            let key = if is_shared { without_cas } else { general };
            let has_trouble = forecast.error.is_some() || forecast.fails();
            let group = groups.entry(key.clone()).or_insert_with(|| Group {
                tenants: Vec::new(),
                text: text.clone(),
                has_trouble,
            });
            group.tenants.push(member.cluster.qualified_name());
            if group.text != *text {
                group.text = key;
            }
        }
    }
    let mut groups: Vec<Group> = groups.into_values().collect();
    for group in &mut groups {
        group.tenants.sort();
    }
    groups.sort_by_key(|group| (!group.has_trouble, group.text.is_empty(), Reverse(group.tenants.len())));
    groups
}

/// Replaces each name where it is not part of a longer word. Where two fit, the longer wins, and else the later.
fn generalise(text: &str, names: &[(&str, &str)]) -> String {
    let mut general = String::new();
    let mut rest = text;
    let is_word = |c: char| c.is_ascii_alphanumeric();
    while let Some(first) = rest.chars().next() {
        let fits = |(name, _): &&(&str, &str)| {
            !name.is_empty() && rest.strip_prefix(name).is_some_and(|after| !after.starts_with(is_word))
        };
        let found =
            names.iter().filter(|_| !general.ends_with(is_word)).filter(fits).max_by_key(|(name, _)| name.len());
        let (taken, after) = rest.split_at(found.map_or(first.len_utf8(), |(name, _)| name.len()));
        general.push_str(found.map_or(taken, |(_, variable)| variable));
        rest = after;
    }
    general
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_words_are_replaced_and_the_longer_name_first() {
        let names = [("team-a", "$NS"), ("a", "$N")];
        assert_eq!(generalise("a banana é/team-a/a, hooks-a, ab", &names), "$N banana é/$NS/$N, hooks-$N, ab");
    }
}
