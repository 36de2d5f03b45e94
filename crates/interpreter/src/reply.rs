//! Verifies a reply: that it answers this request, and has what its operation needs.

use hookherd_api::names::{is_label_key, is_label_value};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::clip;
use crate::{Error, Operation, Request, patch};

/// It serialises under the reply's own field names.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Reply {
    /// This is the request's object after the patch of a ReviseReplica, Retain or AggregateStatus reply.
    Object(Value),
    #[serde(rename = "healthy")]
    Health(bool),
    #[serde(rename = "rawStatus")]
    Status(Value),
    Components(Vec<Value>),
    Dependencies(Vec<Value>),
    #[serde(untagged)]
    Replicas {
        replicas: i32,
        #[serde(rename = "replicaRequirements", skip_serializing_if = "Option::is_none")]
        requirements: Option<Value>,
    },
}

pub(crate) async fn verify(request: &Request, uid: &str, body: &[u8]) -> Result<Reply, Error> {
    let body: Value = serde_json::from_slice(body).map_err(|_| Error::NotJson)?;
    let response = Field { path: "response".to_owned(), value: &body["response"] };
    response.required("an object", Value::as_object)?;
    // A webhook that could not read the request has no uid to repeat.
    let repeated = response.get("uid").text()?;
    if repeated.is_some_and(|repeated| repeated != uid) {
        return Err(Error::WrongUid);
    }
    if !response.get("successful").flag()? {
        let status = &response.value["status"];
        let message = status["message"].as_str().filter(|it| !it.is_empty()).unwrap_or("it gave no reason");
        return Err(Error::Refused { code: status["code"].as_i64(), message: clip(message.replace(uid, "<uid>")) });
    }
    repeated.ok_or_else(|| response.get("uid").missing())?;
    Ok(match request.operation() {
        Operation::InterpretReplica => {
            let (replicas, requirements) = replicas(&response)?;
            Reply::Replicas { replicas, requirements }
        }
        Operation::InterpretComponent => Reply::Components(response.get("components").list(component)?),
        Operation::InterpretDependency => Reply::Dependencies(response.get("dependencies").list(dependency)?),
        Operation::InterpretHealth => Reply::Health(response.get("healthy").flag()?),
        Operation::InterpretStatus => Reply::Status(response.get("rawStatus").required("there", Some)?.clone()),
        Operation::ReviseReplica | Operation::Retain | Operation::AggregateStatus => {
            let patch = response.get("patch");
            let patch_type = response.get("patchType");
            Reply::Object(match (patch.text()?, patch_type.text()?) {
                (None, None) => request.object().clone(),
                (Some(patch), Some("JSONPatch")) => patch::apply(request.object(), patch).await?,
                (Some(_), None) => return Err(patch_type.missing()),
                (None, Some("JSONPatch")) => return Err(patch.missing()),
                (_, Some(_)) => return Err(patch_type.invalid("JSONPatch")),
            })
        }
    })
}

fn replicas(of: &Field<'_>) -> Result<(i32, Option<Value>), Error> {
    let count = |value: &Value| i32::try_from(value.as_u64()?).ok();
    let replicas = of.get("replicas").required("a whole number from 0 to 2147483647", count)?;
    let requirements = of.get("replicaRequirements").optional("an object", Value::as_object)?;
    Ok((replicas, requirements.cloned().map(Value::Object)))
}

fn component(item: &Field<'_>) -> Result<(), Error> {
    item.get("name").word()?;
    replicas(item).map(drop)
}

fn dependency(item: &Field<'_>) -> Result<(), Error> {
    item.get("apiVersion").word()?;
    item.get("kind").word()?;
    item.get("namespace").text()?;
    let selector = |value: &Value| LabelSelector::deserialize(value).ok().filter(is_valid);
    match (item.get("name").text()?, item.get("labelSelector").optional("a valid label selector", selector)?) {
        (None, None) => Err(Error::Missing(format!("{}.name or labelSelector", item.path))),
        _ => Ok(()),
    }
}

fn is_valid(selector: &LabelSelector) -> bool {
    let is_label = |key: &str, value: &str| is_label_key(key) && is_label_value(value);
    let is_term =
        |term: &LabelSelectorRequirement| match (term.operator.as_str(), term.values.as_deref().unwrap_or_default()) {
            ("Exists" | "DoesNotExist", []) => is_label_key(&term.key),
            ("In" | "NotIn", values @ [_, ..]) => values.iter().all(|value| is_label(&term.key, value)),
            _ => false,
        };
    selector.match_labels.iter().flatten().all(|(key, value)| is_label(key, value))
        && selector.match_expressions.iter().flatten().all(is_term)
}

/// A part of the reply that can say where it is. Unlike serde's, its errors do not quote values, which may vary.
struct Field<'a> {
    path: String,
    value: &'a Value,
}

impl<'a> Field<'a> {
    fn get(&self, name: &str) -> Self {
        Self { path: format!("{}.{name}", self.path), value: &self.value[name] }
    }

    fn missing(&self) -> Error {
        Error::Missing(self.path.clone())
    }

    fn invalid(&self, expected: &'static str) -> Error {
        Error::Invalid { field: self.path.clone(), expected }
    }

    fn optional<T>(&self, expected: &'static str, read: impl Fn(&'a Value) -> Option<T>) -> Result<Option<T>, Error> {
        (!self.value.is_null()).then(|| read(self.value).ok_or_else(|| self.invalid(expected))).transpose()
    }

    fn required<T>(&self, expected: &'static str, read: impl Fn(&'a Value) -> Option<T>) -> Result<T, Error> {
        self.optional(expected, read)?.ok_or_else(|| self.missing())
    }

    fn flag(&self) -> Result<bool, Error> {
        self.required("true or false", Value::as_bool)
    }

    /// As in Go, an empty string is an absent one.
    fn text(&self) -> Result<Option<&'a str>, Error> {
        Ok(self.optional("a string", Value::as_str)?.filter(|text| !text.is_empty()))
    }

    fn word(&self) -> Result<&'a str, Error> {
        self.text()?.ok_or_else(|| self.missing())
    }

    fn list(&self, check: fn(&Field<'_>) -> Result<(), Error>) -> Result<Vec<Value>, Error> {
        let items: &[Value] = self.optional("a list", Value::as_array)?.map_or(&[], Vec::as_slice);
        for (index, value) in items.iter().enumerate() {
            check(&Self { path: format!("{}[{index}]", self.path), value })?;
        }
        Ok(items.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    async fn read(request: &Request, mut response: Value) -> Result<Value, String> {
        for (field, value) in [("uid", json!("u")), ("successful", json!(true))] {
            response.as_object_mut().unwrap().entry(field).or_insert(value);
        }
        let reply = verify(request, "u", json!({"response": response}).to_string().as_bytes()).await;
        reply.map(|reply| json!(reply)).map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn each_operation_names_what_its_reply_lacks() {
        let object = || json!({});
        let replica = Request::InterpretReplica { object: object() };
        let health = Request::InterpretHealth { object: object() };
        let retain = Request::Retain { object: object(), observed: object() };
        let dependencies = Request::InterpretDependency { object: object() };
        for (request, response, error) in [
            (&replica, json!({}), "missing response.replicas"),
            (&replica, json!({"replicas": -1}), "response.replicas must be a whole number"),
            (&replica, json!({"replicas": 1, "replicaRequirements": 1}), "replicaRequirements must be an object"),
            (&health, json!({"healthy": "true"}), "response.healthy must be true or false"),
            (&health, json!({"healthy": true, "uid": ""}), "missing response.uid"),
            (&health, json!({"healthy": true, "successful": null}), "missing response.successful"),
            (&health, json!({"uid": "other", "successful": false}), "wrong uid"),
            (&Request::InterpretStatus { object: object() }, json!({}), "missing response.rawStatus"),
            (&Request::InterpretComponent { object: object() }, json!({"components": [{"name": "a"}]}), "[0].replicas"),
            (&retain, json!({"patch": "W10="}), "missing response.patchType"),
            (&retain, json!({"patchType": "JSONPatch"}), "missing response.patch"),
            (&retain, json!({"patch": "W10=", "patchType": "MergePatch"}), "must be JSONPatch"),
            (&dependencies, json!({"dependencies": [{"kind": "K", "name": "n"}]}), "dependencies[0].apiVersion"),
            (&dependencies, json!({"dependencies": [{"apiVersion": "v1", "kind": "K"}]}), "name or labelSelector"),
        ] {
            let said = read(request, response).await.unwrap_err();
            assert!(said.contains(error), "{said}");
        }
        assert_eq!(read(&retain, json!({})).await, Ok(json!({"object": {}})));
        assert_eq!(read(&dependencies, json!({})).await, Ok(json!({"dependencies": []})));
    }

    #[tokio::test]
    async fn a_dependency_s_selector_must_be_valid() {
        let term = |operator, values: &[&str]| json!({"matchExpressions": [{"key": "a", "operator": operator, "values": values}]});
        for (selector, is_valid) in [
            (json!({}), true),
            (json!({"matchLabels": {"a.io/b": "c"}}), true),
            (term("In", &["x", ""]), true),
            (term("Exists", &[]), true),
            (json!({"matchLabels": {"a": "b,c"}}), false),
            (json!({"matchLabels": {"a b": "c"}}), false),
            (term("In", &[]), false),
            (term("Exists", &["x"]), false),
            (term("Near", &["x"]), false),
            (json!("a=b"), false),
        ] {
            let response = json!({"dependencies": [{"apiVersion": "v1", "kind": "Secret", "labelSelector": selector}]});
            let reply = read(&Request::InterpretDependency { object: json!({}) }, response).await;
            assert_eq!(reply.is_ok(), is_valid, "{selector}");
        }
    }
}
