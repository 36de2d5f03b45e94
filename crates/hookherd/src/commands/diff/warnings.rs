//! What is worth a second look in writes that would go through.

use std::collections::BTreeMap;

use hookherd_api::{Webhook, marks};
use hookherd_manifest::diff::Place;
use hookherd_manifest::{LiveObject, bundle};
use hookherd_plan::tenant::{Write, WriteAction};

/// `writes` are one tenant's, in their order.
pub fn of<'a>(writes: impl Iterator<Item = &'a Write>) -> Vec<String> {
    // A CA is replaced in two writes, so each object's first state is compared with its last.
    let mut ends = BTreeMap::new();
    let mut warnings = Vec::new();
    for write in writes {
        let (Some(before), WriteAction::Update(after)) = (write.replaced(), &write.action) else { continue };
        ends.entry(&write.key).or_insert((before, after)).1 = after;
        let adopts = write
            .changes
            .iter()
            .any(|it| it.place == Place::Annotation(marks::ADOPTED.to_owned()) && it.from.is_null());
        if let Some((tool, fix)) = manager(before).filter(|_| adopts) {
            warnings.push(format!("{} belongs to {tool}, which may change it back or delete it: {fix}", write.key));
        }
    }
    for (key, (before, after)) in ends {
        let certificates = |webhook: Webhook<'_>| bundle::certificates(webhook.ca_bundle().unwrap_or_default());
        let is_replaced = |new: &Webhook<'_>| {
            let old = before.content.webhook(new.name()).map(Webhook).map(certificates).unwrap_or_default();
            let new = certificates(*new);
            !old.is_empty() && !new.is_empty() && !old.iter().any(|certificate| new.contains(certificate))
        };
        if let Some(webhook) = Webhook::all_in(&after.data).find(is_replaced) {
            warnings.push(format!(
                "{key}: the old and the new caBundle of webhook {} share no certificate, so its server needs one from the new CA",
                webhook.name()
            ));
        }
    }
    warnings
}

/// The tool that has applied an object, and how to make it let go.
fn manager(object: &LiveObject) -> Option<(&'static str, &'static str)> {
    let marks = || object.content.labels.iter().chain(&object.content.annotations);
    let has = |part: &str| marks().any(|(key, _)| key.contains(part));
    let is_written_by = |name: &str| object.writers.iter().any(|it| it.manager.as_deref() == Some(name));
    // Argo CD renders charts too, and those label their objects as Helm's.
    if has("argocd.argoproj.io/") || is_written_by("argocd-controller") {
        Some(("Argo CD", "annotate it argocd.argoproj.io/sync-options=Prune=false, and take it out of the Application"))
    } else if has("kustomize.toolkit.fluxcd.io/") {
        Some(("Flux", "annotate it kustomize.toolkit.fluxcd.io/prune=disabled, and take it out of the Kustomization"))
    } else if has("helm.toolkit.fluxcd.io/") {
        Some(("Flux and Helm", "annotate it helm.sh/resource-policy=keep, and turn it off in the HelmRelease"))
    } else if has("meta.helm.sh/")
        || marks().any(|(key, value)| key == "app.kubernetes.io/managed-by" && value == "Helm")
    {
        Some(("Helm", "annotate it helm.sh/resource-policy=keep, and turn it off in the chart's values"))
    } else {
        None
    }
}
