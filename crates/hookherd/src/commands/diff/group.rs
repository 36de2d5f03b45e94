//! Gathers the tenants whose forecasts are equal but for their own names and CAs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hookherd_plan::model::TenantSummary;
use kube::ResourceExt;
use serde_json::json;

use super::forecast::Forecast;
use super::text;

const OWN_CA: &str = "(the tenant's own CA)";
const NAMESPACE: &str = "${tenant.namespace}";
const NAME: &str = "${tenant.name}";

/// How many of the most frequent templates each tenant is compared with.
const COMMON: usize = 8;

struct TenantText {
    namespace: String,
    name: String,
    text: String,
    /// The text, with a variable wherever it has one of the tenant's names.
    template: String,
}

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
    let mut texts = Vec::new();
    for same in all.chunk_by(|a, b| a.2 == b.2) {
        for (member, forecast, text) in same {
            let namespace = member.cluster.namespace().unwrap_or_default();
            let name = member.cluster.name_any();
            // A certificate may have the tenant's name in it, so it goes first.
            let hide = |text: String, ca: &String| {
                text.replace(ca, OWN_CA).replace(json!(ca).to_string().trim_matches('"'), OWN_CA)
            };
            let without_cas = forecast.own_cas.iter().fold(text.clone(), hide);
            // A text that tenants of different names share holds none of their names, even if it has such a word.
            let is_shared = same.iter().any(|(other, ..)| {
                other.cluster.name_any() != name && other.cluster.namespace().as_ref() != Some(&namespace)
            });
            let names = [(namespace.as_str(), NAMESPACE), (&name, NAME)];
            let template = if is_shared { without_cas.clone() } else { generalise(&without_cas, &names) };
            texts.push(TenantText { namespace, name, text: without_cas, template });
        }
    }
    let mut groups = BTreeMap::new();
    for ((member, forecast, text), key) in all.iter().zip(templates(&texts)) {
        let has_trouble = forecast.error.is_some() || forecast.fails();
        let group = groups.entry(key).or_insert_with(|| Group { tenants: Vec::new(), text: text.clone(), has_trouble });
        group.tenants.push(member.cluster.qualified_name());
        if group.text != *text {
            key.clone_into(&mut group.text);
        }
    }
    let mut groups: Vec<Group> = groups.into_values().collect();
    for group in &mut groups {
        group.tenants.sort();
    }
    groups.sort_by_key(|group| (!group.has_trouble, group.text.is_empty(), Reverse(group.tenants.len())));
    groups
}

/// The template under which each tenant is shown. A name such as `check` is also a word of the messages, which gives that tenant's
/// own template too many variables. So it takes another tenant's, if that has fewer and yields the same text.
fn templates(tenants: &[TenantText]) -> Vec<&str> {
    let mut counts = BTreeMap::<&str, usize>::new();
    for tenant in tenants {
        *counts.entry(&tenant.template).or_default() += 1;
    }
    let variables = |template: &str| template.matches("${tenant.").count();
    let mut common = Vec::from_iter(counts);
    common.sort_by_cached_key(|(template, count)| (Reverse(*count), variables(template)));
    common.truncate(COMMON);
    let choose = |tenant: &TenantText| {
        let fits = |it: &&str| it.replace(NAMESPACE, &tenant.namespace).replace(NAME, &tenant.name) == tenant.text;
        common.iter().map(|(template, _)| *template).filter(fits).min_by_key(|it| variables(it))
    };
    tenants.iter().map(|tenant| choose(tenant).unwrap_or(&tenant.template)).collect()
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
    fn a_tenant_named_like_a_word_of_the_messages_joins_the_others() {
        let tenant = |name: &str, timeout: u8| {
            let text = format!("update hooks-{name} (waits for the check): {timeout}");
            let template = generalise(&text, &[(name, NAME)]);
            TenantText { namespace: "team".to_owned(), name: name.to_owned(), text, template }
        };
        let tenants = [tenant("check", 5), tenant("check", 5), tenant("b", 5), tenant("c", 7)];
        let expected = [5, 5, 5, 7].map(|it| format!("update hooks-{NAME} (waits for the check): {it}"));
        assert_eq!(templates(&tenants), expected);
    }

    #[test]
    fn only_whole_words_are_replaced_and_the_longer_name_first() {
        let names = [("team-a", "$NS"), ("a", "$N")];
        assert_eq!(generalise("a banana é/team-a/a, hooks-a, ab", &names), "$N banana é/$NS/$N, hooks-$N, ab");
    }
}
