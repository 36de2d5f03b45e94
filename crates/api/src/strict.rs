//! Makes a CRD refuse unknown fields in its spec, for every client.
//!
//! An API server prunes them unless the client asks for strict validation, and Helm 3 and client-go do not. A pruned
//! `matchLabel` selects everything. So each object keeps its unknown fields, and a rule counts its fields against the known ones.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, ValidationRule,
};

/// CEL reserves these words, so a rule must write such a field as `__word__`.
const RESERVED: [&str; 21] = [
    "as",
    "break",
    "const",
    "continue",
    "else",
    "false",
    "for",
    "function",
    "if",
    "import",
    "in",
    "let",
    "loop",
    "namespace",
    "null",
    "package",
    "return",
    "true",
    "var",
    "void",
    "while",
];

pub(crate) fn with_strict_spec(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let roots = crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut());
    for spec in roots.filter_map(|root| root.properties.as_mut()?.get_mut("spec")) {
        refuse_unknown_fields(spec);
    }
    crd
}

fn refuse_unknown_fields(schema: &mut JSONSchemaProps) {
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        refuse_unknown_fields(items);
    }
    // Such an object is another API's, which judges it.
    let is_foreign = schema.x_kubernetes_preserve_unknown_fields == Some(true);
    let Some(properties) = schema.properties.as_mut().filter(|_| !is_foreign) else { return };
    for property in properties.values_mut() {
        // A null would count as a field that `has` does not see. Without `nullable`, it is dropped first.
        property.nullable = None;
        refuse_unknown_fields(property);
    }
    let names: Vec<_> = properties.keys().map(String::as_str).collect();
    let count = |name: &&str| match RESERVED.contains(name) {
        true => format!("(has(self.__{name}__) ? 1 : 0)"),
        false => format!("(has(self.{name}) ? 1 : 0)"),
    };
    let rule = ValidationRule {
        rule: format!("size(dyn(self)) == {}", names.iter().map(count).collect::<Vec<_>>().join(" + ")),
        message: Some(format!(
            "has an unknown field, which `hookherd lint` names. Its fields are {}",
            names.join(", ")
        )),
        ..ValidationRule::default()
    };
    schema.x_kubernetes_preserve_unknown_fields = Some(true);
    schema.x_kubernetes_validations.get_or_insert_default().insert(0, rule);
}
