//! Renders a set for an imaginary tenant that has a value for every variable.

use std::sync::Arc;

use hookherd_api::{Kind, Webhook};
use hookherd_manifest::render::{self, RenderError, TenantVariables};
use hookherd_manifest::{Content, Revision};
use serde_json::{Value, json};

/// Renders one configuration of `revision` by itself, so that a fault in another does not hide its findings.
pub(super) fn render(
    revision: &Revision,
    index: usize,
    variables: &Arc<TenantVariables>,
) -> Result<Value, RenderError> {
    let mut alone = revision.clone();
    alone.spec.tenant_owned.clear();
    alone.spec.patches.clear();
    alone.spec.configurations = Vec::from_iter(revision.spec.configurations.get(index).cloned());
    Ok(render_all(alone, variables)?.pop().map(|(_, object)| object).unwrap_or_default())
}

/// Renders every object of a revision.
pub(super) fn render_all(
    mut revision: Revision,
    variables: &Arc<TenantVariables>,
) -> Result<Vec<(Kind, Value)>, RenderError> {
    let of_manifests =
        revision.spec.configurations.iter_mut().filter_map(|it| it.get_mut("webhooks")?.as_array_mut()).flatten();
    let of_patches = revision.spec.patches.iter_mut().filter_map(|patch| patch.merge.as_mut());
    // A number cannot stand in for a certificate.
    for webhook in of_manifests.chain(of_patches).filter(|webhook| has_variable_ca(webhook)) {
        webhook.pointer_mut("/clientConfig/caBundle").map(Value::take);
    }
    let whole = |desired: &Arc<render::Desired>| {
        let mut object: Value = desired.content.body.clone().into();
        let Content { labels, annotations, .. } = &desired.content;
        object["metadata"] = json!({"name": desired.key.name, "labels": labels, "annotations": annotations});
        (desired.key.kind, object)
    };
    Ok(render::render("", &revision, variables, None)?.objects.iter().map(whole).collect())
}

pub(super) fn has_variable_ca(webhook: &Value) -> bool {
    Webhook(webhook).ca_bundle().is_some_and(crate::import::holds_variable)
}
