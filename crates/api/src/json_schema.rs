//! JSON Schemas of the custom resources, for editors and kubeconform. They cannot hold the CRDs' CEL rules.

use serde_json::{Map, Value, json};

/// Each schema with its path, in the layout that kubeconform's `-schema-location` takes.
pub fn json_schemas() -> Vec<(String, Value)> {
    let mut schemas = Vec::new();
    for crd in crate::derived_crds() {
        let (group, kind) = (&crd.spec.group, &crd.spec.names.kind);
        for version in &crd.spec.versions {
            let mut schema = json!(version.schema)["openAPIV3Schema"].take();
            // Nobody writes a status, and an exported object may have a later version's.
            schema["properties"]["status"] = json!({"type": "object"});
            schema["properties"]["metadata"] = json!({"type": "object"});
            schema["properties"]["apiVersion"] = json!({"const": format!("{group}/{}", version.name)});
            schema["properties"]["kind"] = json!({"const": kind});
            schema["required"] = json!(["apiVersion", "kind", "metadata", "spec"]);
            convert(&mut schema);
            schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
            schemas.push((format!("{group}/{}_{}.json", kind.to_lowercase(), version.name), schema));
        }
    }
    schemas
}

/// Turns Kubernetes' dialect of OpenAPI into JSON Schema.
fn convert(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    let is_open = schema.contains_key("x-kubernetes-preserve-unknown-fields");
    schema.retain(|key, value| match key.as_str() {
        "format" => value == "date-time",
        other => !other.starts_with("x-kubernetes-") && other != "nullable",
    });
    for key in ["items", "additionalProperties"] {
        if let Some(child) = schema.get_mut(key) {
            convert(child);
        }
    }
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    for (name, property) in properties {
        convert(property);
        if let Some(property) = property.as_object_mut().filter(|_| !required.contains(&json!(name))) {
            allow_null(property);
        }
    }
    if !is_open {
        schema.insert("additionalProperties".to_owned(), json!(false));
    }
}

/// An API server takes a null for a field that is left out.
fn allow_null(schema: &mut Map<String, Value>) {
    if let Some(type_) = schema.get_mut("type") {
        *type_ = json!([type_.take(), "null"]);
    }
    if let Some(Value::Array(choices)) =
        schema.get_mut("enum").filter(|it| !crate::json::list(it).contains(&Value::Null))
    {
        choices.push(Value::Null);
    }
}
