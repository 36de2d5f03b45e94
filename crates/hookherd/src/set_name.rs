//! A command takes a set by its name, or by that of one of its webhooks, which is all that an API server's error gives.

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use hookherd_api::WebhookSet;
use hookherd_client::http::call;
use hookherd_client::hub::snapshot;
use hookherd_manifest::overlay::REDIRECT_PREFIX;
use kube::{Api, ResourceExt};
use serde_json::Value;

use crate::hub::Hub;
use crate::output::say;

pub const HELP: &str = "The WebhookSet, or the name of one of its webhooks or policies";

/// Finds the set, and fails with the names that there are.
pub async fn find(hub: &Hub, name: &str) -> anyhow::Result<WebhookSet> {
    if let Some(set) = call(Api::all(hub.client.clone()).get_opt(name)).await.context("cannot read the set")? {
        return Ok(set);
    }
    let sets = hub.list::<WebhookSet>().await?;
    let mut owners: Vec<_> = sets.iter().filter(|set| has_webhook(&set.spec.configurations, name)).collect();
    // Tenants may be at an earlier revision. Not everyone may read those.
    let controller = sets.iter().find_map(|set| set.status.as_ref()?.controller.as_ref()).filter(|_| owners.is_empty());
    if let Some(controller) = controller {
        let records = snapshot::records(hub.client.clone(), &controller.namespace).await.unwrap_or_default();
        let revisions =
            |set: &WebhookSet| records.get(&set.name_any()).into_iter().flatten().flat_map(|it| &it.revisions);
        owners.extend(sets.iter().filter(|set| revisions(set).any(|it| has_webhook(&it.spec.configurations, name))));
    }
    match owners[..] {
        [set] => {
            say(format_args!("{name} is a webhook of WebhookSet {}", set.name_any()));
            Ok(set.clone())
        }
        [] if sets.is_empty() => {
            bail!("the hub has no WebhookSet {name}, nor any other: is it the hub? Check --context")
        }
        [] => bail!(
            "the hub has no WebhookSet {name}, and none with a webhook of that name. It has {}. `hookherd audit` shows the \
             webhooks that are not hookherd's",
            names(&sets)
        ),
        _ => bail!("several sets have a webhook {name}: name one of {}", names(owners)),
    }
}

fn names<'a>(sets: impl IntoIterator<Item = &'a WebhookSet>) -> String {
    let names: BTreeSet<_> = sets.into_iter().map(ResourceExt::name_any).collect();
    hookherd_api::first_few(&Vec::from_iter(names), 20)
}

fn has_webhook(configurations: &[Value], name: &str) -> bool {
    let name = name.strip_prefix(REDIRECT_PREFIX).unwrap_or(name);
    configurations.iter().flat_map(hookherd_manifest::names_in).any(|written| could_render_as(written, name))
}

/// Whether some values of the variables in `template` would give `name`.
fn could_render_as(template: &str, name: &str) -> bool {
    let literals = template.split("${").map(|part| part.split_once('}').map_or(part, |(_, literal)| literal));
    let mut literals = literals.collect::<Vec<_>>().into_iter();
    let Some(mut rest) = literals.next().and_then(|first| name.strip_prefix(first)) else { return false };
    let Some(last) = literals.next_back() else { return rest.is_empty() };
    literals.all(|literal| rest.split_once(literal).map(|(_, after)| rest = after).is_some()) && rest.ends_with(last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_stands_for_anything_and_the_rest_for_itself() {
        for template in ["a.b.example.com", "${tenant.name}.example.com", "a.${values.x}.${values.y}.com", "a.b.${x}"] {
            assert!(could_render_as(template, "a.b.example.com"), "{template}");
        }
        for template in ["a.b.example", "b.${x}.com", "${x}.example.org", "a.${x}.c.${y}.com"] {
            assert!(!could_render_as(template, "a.b.example.com"), "{template}");
        }
    }
}
