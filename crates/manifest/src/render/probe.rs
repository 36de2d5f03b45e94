//! One tenant's probe, and what its answers mean.

use std::collections::BTreeSet;

use hookherd_api::json::list;
use hookherd_api::names::is_object_name;
use hookherd_api::{Binding, Probe, Webhook};
use jsonptr::PointerBuf;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Desired, Fault, Lookup, RenderError, substitute};
use crate::Refusal;

#[derive(Clone, Debug, Serialize)]
pub struct RenderedProbe {
    /// The object that must be denied or mutated.
    pub object: Option<Value>,
    /// This is None if a denial is expected.
    result: Option<Value>,
    /// The objects that must be admitted.
    pub allowed: Vec<Value>,
    /// The names of the set's webhooks and policies.
    webhooks: BTreeSet<String>,
}

fn refusal(words: &str) -> Option<Refusal> {
    Refusal::read(words).or_else(|| Refusal::of_policy(words))
}

fn malformed(fields: &[&str], why: &str) -> RenderError {
    let fields = [&["probe"], fields].concat();
    RenderError::in_spec(fields.join("."), PointerBuf::from_tokens(fields), Fault::Malformed(why.to_owned()))
}

/// Validates the object at `fields`, and gives it a name if it has none.
fn named(mut object: Value, fields: &[&str]) -> Result<Value, RenderError> {
    let metadata = &object["metadata"];
    if !object.is_object() || !(metadata.is_object() || metadata.is_null()) {
        return Err(malformed(&[fields, &["metadata"]].concat(), "must be a map"));
    } else if !metadata["namespace"].is_null() && !metadata["namespace"].as_str().is_some_and(is_object_name) {
        return Err(malformed(&[fields, &["metadata", "namespace"]].concat(), "is not the name of a namespace"));
    } else if metadata["name"].is_null() && metadata["generateName"].is_null() {
        object["metadata"]["name"] = json!("hookherd-probe");
    }
    Ok(object)
}

impl RenderedProbe {
    pub(super) fn new(probe: &Probe, objects: &[Desired], lookup: Lookup<'_>) -> Result<Self, RenderError> {
        if probe.object.is_some() != probe.expect.is_some() || probe.objects().next().is_none() {
            return Err(malformed(&[], "needs object and expect, or allowed, or all three"));
        }
        let mut parts = json!({"object": probe.object, "result": probe.result, "allowed": probe.allowed});
        let mut place = "probe".to_owned();
        substitute(&mut parts, &mut place, lookup)
            .map_err(|(pointer, fault)| RenderError::in_spec(place, pointer.with_leading_token("probe"), fault))?;
        let [object, result] = ["object", "result"].map(|field| Some(parts[field].take()).filter(|it| !it.is_null()));
        if object.as_ref().zip(result.as_ref()).is_some_and(|(object, result)| contains(object, result)) {
            let why = "is in the object already, so it would prove nothing: name what the webhook adds";
            return Err(malformed(&["result"], why));
        }
        let allowed = list(&parts["allowed"]).iter().enumerate();
        let allowed = allowed.map(|(index, object)| named(object.clone(), &["allowed", &index.to_string()]));
        let webhooks = objects.iter().flat_map(|desired| desired.content.webhooks()).map(|it| Webhook(it).name());
        let policies = objects.iter().filter(|it| it.key.kind.is_policy()).map(|it| it.key.name.as_str());
        let bound =
            objects.iter().filter(|it| it.key.kind.is_binding()).map(|it| Binding(it.content.spec()).policy_name());
        let webhooks = webhooks.chain(policies).chain(bound).map(str::to_owned);
        Ok(Self {
            object: object.map(|object| named(object, &["object"])).transpose()?,
            result,
            allowed: allowed.collect::<Result<_, _>>()?,
            webhooks: webhooks.collect(),
        })
    }

    /// Judges the reply to one of the objects that must be admitted.
    pub fn judge_allowed(&self, index: usize, reply: Result<&Value, &str>) -> Result<(), ProbeFailure> {
        reply.map(drop).map_err(|words| self.refused(&format!("probe.allowed[{index}] was not admitted: {words}")))
    }

    /// Judges the reply to the object that must be denied or mutated. `reply` is the admitted object, or the API server's error message.
    pub fn judge(&self, reply: Result<&Value, &str>) -> Result<(), ProbeFailure> {
        let is_ours =
            |words: &str| matches!(refusal(words), Some(Refusal::DeniedBy(name)) if self.webhooks.contains(&name));
        match (reply, &self.result) {
            (Err(words), None) if is_ours(words) => Ok(()),
            (Ok(admitted), Some(result)) if contains(admitted, result) => Ok(()),
            (Err(words), _) => Err(self.refused(words)),
            (Ok(_), None) => Err(ProbeFailure::NotDenied),
            (Ok(_), Some(_)) => Err(ProbeFailure::NotMutated),
        }
    }

    fn refused(&self, words: &str) -> ProbeFailure {
        let advice = match refusal(words).filter(|refusal| !self.webhooks.contains(refusal.webhook())) {
            Some(other) => format!(
                ". {} is not one of this set's webhooks, so that says nothing about them: choose an object that it admits, \
                 or repair it. `hookherd audit` shows whose it is",
                other.webhook()
            ),
            None if words.contains(" cannot create resource ") => GRANT.to_owned(),
            None => String::new(),
        };
        ProbeFailure::Refused { words: words.to_owned(), advice }
    }
}

const IGNORED_CALL: &str = "Under failurePolicy: Ignore a failed call looks the same, so check the backend, its \
                            certificate, and that the rules and selectors match the probe's object";
const GRANT: &str = ". Grant that right, as `hookherd onboard --probe-namespace` does";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ProbeFailure {
    /// The API server refused the object in these words, and not because one of the set's webhooks denied it.
    #[error("the tenant answered: {words}{advice}")]
    Refused { words: String, advice: String },
    #[error("its object was admitted, and not denied. {IGNORED_CALL}")]
    NotDenied,
    #[error("its object was admitted without probe.result in it. {IGNORED_CALL}")]
    NotMutated,
}

/// Whether `whole` contains `part`. An element of a list may be at any position.
fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(_), Value::Object(part)) => part.iter().all(|(key, value)| contains(&whole[key], value)),
        (Value::Array(whole), Value::Array(part)) => {
            part.iter().all(|item| whole.iter().any(|other| contains(other, item)))
        }
        _ => whole == part,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_denial_or_the_named_mutation_passes() {
        let denial = RenderedProbe {
            object: None,
            result: None,
            allowed: Vec::new(),
            webhooks: BTreeSet::from(["a.example.com".to_owned()]),
        };
        let passes = |probe: &RenderedProbe, reply| probe.judge(reply).is_ok();
        let ours = r#"admission webhook "a.example.com" denied the request: no"#;
        assert!(passes(&denial, Err(ours)));
        for other in
            [r#"admission webhook "b.a.example.com" denied the request"#, r#"failed calling webhook "a.example.com""#]
        {
            assert!(!passes(&denial, Err(other)));
        }
        let plain = json!({"containers": [{"name": "a"}]});
        let injected = json!({"containers": [{"name": "a"}, {"name": "b", "image": "i"}]});
        let mutation = RenderedProbe { result: Some(json!({"containers": [{"name": "b"}]})), ..denial.clone() };
        assert!(passes(&mutation, Ok(&injected)));
        assert!(!passes(&mutation, Ok(&plain)) && !passes(&mutation, Err(ours)) && !passes(&denial, Ok(&plain)));
    }
}
