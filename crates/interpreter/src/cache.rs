//! Keeps the known configurations, and selects the hook that answers a request. It does no I/O: the caller feeds it
//! from a list or a watch.

use std::collections::BTreeMap;
use std::sync::Arc;

use hookherd_api::json::name_of;
use serde_json::Value;

use crate::{Hook, Operation};

/// The hooks of each configuration, by its name. It is unsynced until [`Self::listed`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cache(Option<BTreeMap<String, Vec<Arc<Hook>>>>);

#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    /// Only this hook is called, even if it fails.
    pub winner: Arc<Hook>,
    /// These hooks also match, in order of precedence.
    pub shadowed: Vec<Arc<Hook>>,
}

/// Not knowing the hooks is different from knowing that none matches.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("the ResourceInterpreterWebhookConfigurations have not been listed yet")]
pub struct Unsynced;

impl Cache {
    /// Replaces all that was known.
    pub fn listed(&mut self, configurations: impl IntoIterator<Item = Value>) {
        self.0 = Some(configurations.into_iter().map(|configuration| read(&configuration)).collect());
    }

    /// Of the hooks that match, the one with the bytewise smallest id wins.
    pub fn select(&self, operation: Operation, api_version: &str, kind: &str) -> Result<Option<Selection>, Unsynced> {
        let hooks = self.0.as_ref().ok_or(Unsynced)?.values().flatten();
        let mut matching: Vec<Arc<Hook>> =
            hooks.filter(|hook| hook.matches(operation, api_version, kind)).cloned().collect();
        matching.sort_by(|a, b| a.id().cmp(b.id()));
        let mut matching = matching.into_iter();
        Ok(matching.next().map(|winner| Selection { winner, shadowed: matching.collect() }))
    }
}

fn read(configuration: &Value) -> (String, Vec<Arc<Hook>>) {
    let name = name_of(configuration);
    let webhooks: &[Value] = match &configuration["webhooks"] {
        Value::Array(webhooks) => webhooks,
        Value::Null => &[],
        other => std::slice::from_ref(other),
    };
    (name.to_owned(), webhooks.iter().map(|webhook| Arc::new(Hook::read(name, webhook))).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn configuration(name: &str, hooks: &[&str]) -> Value {
        let rules = json!([{"operations": ["Retain"], "apiGroups": [""], "apiVersions": ["v1"], "kinds": ["Pod"]}]);
        let webhook = |name| json!({"name": name, "rules": rules, "clientConfig": {"url": "https://h"}, "interpreterContextVersions": ["v1alpha1"]});
        json!({"metadata": {"name": name}, "webhooks": hooks.iter().map(webhook).collect::<Vec<_>>()})
    }

    fn order(cache: &Cache) -> Vec<String> {
        let Selection { winner, shadowed } = cache.select(Operation::Retain, "v1", "Pod").unwrap().unwrap();
        [winner].iter().chain(&shadowed).map(|hook| hook.id().to_owned()).collect()
    }

    #[test]
    fn only_a_list_syncs_it() {
        let mut cache = Cache::default();
        assert_eq!(cache.select(Operation::Retain, "v1", "Pod"), Err(Unsynced));
        cache.listed([]);
        assert_eq!(cache.select(Operation::Retain, "v1", "Pod"), Ok(None));
    }

    #[test]
    fn the_smallest_id_wins_as_configurations_come_and_go() {
        let mut cache = Cache::default();
        cache.listed([configuration("a", &["y", "x"]), configuration("a-b", &["z"])]);
        assert_eq!(order(&cache), ["a-b/z", "a/x", "a/y"]);
        cache.listed([configuration("a", &["w"]), configuration("a-b", &["z"])]);
        assert_eq!(order(&cache), ["a-b/z", "a/w"]);
        cache.listed([configuration("b", &["x"])]);
        assert_eq!(order(&cache), ["b/x"]);
    }

    #[test]
    fn a_malformed_hook_keeps_its_place_and_hides_no_other() {
        let mut cache = Cache::default();
        let mut broken = configuration("a", &["x", "y"]);
        broken["webhooks"][0]["clientConfig"] = json!(7);
        cache.listed([broken.clone()]);
        assert_eq!(order(&cache), ["a/x", "a/y"]);
        broken["webhooks"][0]["rules"][0]["kinds"] = json!(["Node"]);
        cache.listed([broken]);
        assert!(cache.select(Operation::Retain, "v1", "Pod").unwrap().unwrap().winner.endpoint().is_ok());
    }
}
