//! Renders a set for an imaginary tenant that has a value for every variable.

use std::sync::Arc;

use hookherd_api::{TenantCluster, TenantClusterSpec};
use hookherd_manifest::render::{self, RenderError, TenantVariables, Variable};
use hookherd_manifest::{Labels, Revision};
use serde_json::{Value, json};

use crate::stand_ins::StandIns;

pub(super) fn facts(stand_ins: &StandIns) -> Arc<TenantVariables> {
    let mut cluster = TenantCluster::new("tenant", TenantClusterSpec::default());
    let mut namespace_labels = Labels::new();
    for (name, number) in stand_ins.0.iter().cloned() {
        match Variable::parse(&name) {
            Some(Variable::TenantName) => cluster.metadata.name.replace(number),
            Some(Variable::TenantNamespace) => cluster.metadata.namespace.replace(number),
            Some(Variable::TenantLabel(key)) => {
                cluster.metadata.labels.get_or_insert_default().insert(key.to_owned(), number)
            }
            Some(Variable::NamespaceLabel(key)) => namespace_labels.insert(key.to_owned(), number),
            Some(Variable::Value(key)) => cluster.spec.values.insert(key.to_owned(), number),
            None => None,
        };
    }
    Arc::new(TenantVariables::new(&cluster, &namespace_labels))
}

/// One configuration of `revision` by itself, so that a fault in another does not hide its findings.
pub(super) fn render(revision: &Revision, index: usize, facts: &Arc<TenantVariables>) -> Result<Value, RenderError> {
    let mut alone = revision.clone();
    alone.spec.tenant_owned.clear();
    alone.spec.configurations = Vec::from_iter(revision.spec.configurations.get(index).cloned());
    let webhooks =
        alone.spec.configurations.iter_mut().filter_map(|it| it.get_mut("webhooks")?.as_array_mut()).flatten();
    // A number cannot stand in for a certificate.
    for webhook in webhooks.filter(|webhook| has_variable_ca(webhook)) {
        webhook.pointer_mut("/clientConfig/caBundle").map(Value::take);
    }
    let rendering = render::render("", &alone, facts, None)?;
    let whole = |desired: &Arc<render::Desired>| -> Value {
        let mut object: Value = desired.content.body.clone().into();
        object["metadata"] = json!({"name": desired.key.name, "labels": desired.content.labels, "annotations": desired.content.annotations});
        object
    };
    Ok(rendering.objects.first().map(whole).unwrap_or_default())
}

pub(super) fn has_variable_ca(webhook: &Value) -> bool {
    webhook["clientConfig"]["caBundle"].as_str().is_some_and(crate::import::holds_variable)
}
