//! Makes a WebhookSet's content out of vendor manifests, and says what it changed.

mod metadata;
mod positions;
pub mod update;
pub(crate) mod v1beta1;
mod validate;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use hookherd_api::json::{list, name_of};
use hookherd_api::{MAX_CONFIGURATIONS, OwnedField, TenantOwned, Webhook};
use hookherd_manifest::RevisionSpec;
use hookherd_manifest::bundle::{self, Bundle, BundleError};
use hookherd_manifest::render::{self, Variable};
use jiff::Timestamp;
use serde_json::Value;

use crate::read::{Contents, Error, Fault, Manifest, OtherCaller, Position, Step};

#[derive(Debug, PartialEq)]
pub struct Note {
    pub at: Position,
    /// The result may not do what the reader expects.
    pub is_warning: bool,
    pub text: String,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{}", self.at, if self.is_warning { "warning: " } else { "" }, self.text)
    }
}

#[derive(Debug)]
pub struct Imported {
    pub spec: RevisionSpec,
    pub notes: Vec<Note>,
}

/// One manifest on its way into a set.
struct Draft<'a> {
    manifest: &'a Manifest,
    object: Value,
    notes: Vec<Note>,
}

/// With `keep_ca`, a live export keeps its bundle. `now` tells which bundles have expired.
pub fn import(contents: &Contents, keep_ca: bool, now: Timestamp) -> Result<Imported, Error> {
    let mut drafts: Vec<Draft<'_>> = Vec::new();
    let mut notes = Vec::new();
    for manifest in &contents.manifests {
        if let Some(events) = metadata::passing_helm_hook(&manifest.node) {
            let at = Position { file: manifest.file.clone(), line: Some(manifest.node.line) };
            let text = format!(
                "skipped a {} that is a Helm hook for {events}, and so no part of a running release",
                manifest.kind
            );
            notes.push(Note { at, is_warning: false, text });
            continue;
        }
        let mut draft = Draft::convert(manifest, keep_ca, now).map_err(|fault| fault.in_file(&manifest.file))?;
        match drafts.iter().find(|other| other.title() == draft.title()) {
            Some(first) if first.object == draft.object => {
                draft.notes.clear();
                draft.note(&[], format!("skipped a second copy of {}", draft.title()));
                notes.append(&mut draft.notes);
            }
            Some(first) => {
                let cause = format!("{} differs from the one at {}: keep one", draft.title(), first.position(&[]));
                return Err(Error { at: draft.position(&[]), cause });
            }
            None if drafts.len() == MAX_CONFIGURATIONS => {
                let cause = format!("a set takes at most {MAX_CONFIGURATIONS} configurations: split the input");
                return Err(Error { at: draft.position(&[]), cause });
            }
            None => {
                notes.append(&mut draft.notes);
                drafts.push(draft);
            }
        }
    }

    if let Some(Note { at, text, .. }) = notes.first().filter(|_| drafts.is_empty()) {
        return Err(Error { at: at.clone(), cause: format!("nothing is left to import: {text}") });
    }

    let mut namesakes = BTreeMap::<_, usize>::new();
    for webhook in drafts.iter().flat_map(Draft::webhooks) {
        *namesakes.entry(Webhook(webhook).name()).or_default() += 1;
    }
    let mut tenant_owned = Vec::new();
    for draft in drafts.iter().filter(|draft| draft.manifest.kind.is_admission_webhook()) {
        for (index, webhook) in draft.webhooks().iter().enumerate().filter(|(_, webhook)| is_rule_less(webhook)) {
            let entry = draft.left_to_tenant(Webhook(webhook), namesakes[Webhook(webhook).name()] > 1);
            let fields: Vec<&str> = entry.fields.iter().map(Into::into).collect();
            let text =
                format!("webhook {} has no rules, so {} are left to the tenant", entry.webhook, fields.join(", "));
            notes.push(Note { at: draft.position(&at_webhook(index, &[])), is_warning: false, text });
            tenant_owned.push(entry);
        }
    }
    notes.extend(validate::policies(&drafts));
    let services: BTreeSet<_> = drafts
        .iter()
        .flat_map(Draft::webhooks)
        .filter_map(|it| Webhook(it).client_config().service().object())
        .collect();
    for OtherCaller { at, title, service } in contents.other_callers.iter().filter(|it| services.contains(&it.service))
    {
        let text = format!(
            "{title} calls the Service {service} too, and hookherd delivers no caBundle to it. With spec.ca.managed that server \
             gets another certificate, and those calls fail: leave the CA to the vendor's injector"
        );
        notes.push(Note { at: at.clone(), is_warning: true, text });
    }
    let configurations: Vec<_> = drafts.into_iter().map(|draft| draft.object).collect();
    Ok(Imported { spec: RevisionSpec { configurations, tenant_owned, ..RevisionSpec::default() }, notes })
}

/// A webhook without rules matches nothing until its own controller fills it in, as Knative's and Tekton's do.
fn is_rule_less(webhook: &Value) -> bool {
    Webhook(webhook).rules().is_empty()
}

fn at_webhook<'a>(index: usize, keys: &[&'a str]) -> Vec<Step<'a>> {
    [Step::Key("webhooks"), Step::Index(index)].into_iter().chain(keys.iter().copied().map(Step::Key)).collect()
}

impl<'a> Draft<'a> {
    fn convert(manifest: &'a Manifest, keep_ca: bool, now: Timestamp) -> Result<Self, Fault> {
        let mut draft = Self { manifest, object: manifest.node.to_json()?, notes: Vec::new() };
        if let Some(fault) = manifest.node.ambiguities().into_iter().next() {
            return Err(fault);
        }
        let version = manifest.api_version.as_deref().and_then(|it| manifest.kind.version_in(it));
        let is_old =
            manifest.api_version.as_deref() == Some(v1beta1::API_VERSION) && manifest.kind.is_admission_webhook();
        if version.is_none() && !is_old {
            let cause = format!("apiVersion must be {}", manifest.kind.api_versions());
            return Err(draft.fault(&[Step::Key("apiVersion")], cause));
        }
        draft.object["apiVersion"] =
            manifest.kind.api_version_at(version.unwrap_or(manifest.kind.newest_version())).into();
        draft.object["kind"] = manifest.kind.to_string().into();
        validate::shape(&mut draft)?;
        let is_live = metadata::clean(&mut draft);
        draft.clean_bundles(is_live && !keep_ca)?;
        if is_old {
            v1beta1::convert(&mut draft);
        }
        validate::content(&mut draft, now)?;
        draft.escape_variables();
        let alone = RevisionSpec { configurations: vec![draft.object.clone()], ..RevisionSpec::default() };
        render::check(&alone).map_err(|error| draft.fault(&[], error.to_string()))?;
        let webhooks = match draft.webhooks().len() {
            _ if manifest.kind.is_policy_or_binding() => String::new(),
            1 => " with 1 webhook".to_owned(),
            count => format!(" with {count} webhooks"),
        };
        draft.note(&[], format!("imported {}{webhooks}", draft.title()));
        Ok(draft)
    }

    fn title(&self) -> String {
        format!("{}/{}", self.manifest.kind, name_of(&self.object))
    }

    fn webhooks(&self) -> &[Value] {
        list(&self.object["webhooks"])
    }

    fn position(&self, path: &[Step<'_>]) -> Position {
        Position { file: self.manifest.file.clone(), line: Some(self.manifest.node.line_of(path)) }
    }

    fn fault(&self, path: &[Step<'_>], cause: impl Into<String>) -> Fault {
        Fault::at(self.manifest.node.line_of(path), cause)
    }

    fn note(&mut self, path: &[Step<'_>], text: impl Into<String>) {
        self.notes.push(Note { at: self.position(path), is_warning: false, text: text.into() });
    }

    fn warn(&mut self, path: &[Step<'_>], text: impl Into<String>) {
        self.notes.push(Note { at: self.position(path), is_warning: true, text: text.into() });
    }

    fn clean_bundles(&mut self, drop_real: bool) -> Result<(), Fault> {
        for index in 0..self.webhooks().len() {
            let path = at_webhook(index, &["clientConfig", "caBundle"]);
            let pointer = format!("/webhooks/{index}/clientConfig");
            let Some(client) = self.object.pointer_mut(&pointer).and_then(Value::as_object_mut) else { continue };
            let Some(Value::String(old)) = client.remove("caBundle") else { continue };
            match bundle::classify(&old) {
                Ok(Bundle::Placeholder) if holds_variable(&old) => _ = client.insert("caBundle".to_owned(), old.into()),
                Ok(Bundle::Placeholder) => {
                    self.note(&path, "dropped a placeholder caBundle: each tenant's own is kept")
                }
                Ok(_) | Err(BundleError::Damaged) if drop_real => {
                    self.note(
                        &path,
                        "dropped the caBundle of a live export, as it is one cluster's CA; --keep-ca keeps it",
                    );
                }
                Ok(Bundle::Certificates(bundle)) => _ = client.insert("caBundle".to_owned(), bundle.into()),
                Err(error) => return Err(self.fault(&path, format!("this caBundle {error}"))),
            }
        }
        Ok(())
    }

    /// Keeps hookherd's own variables, and makes literal text of any other `${`.
    fn escape_variables(&mut self) {
        let mut foreign = Vec::new();
        let mut pending = vec![&mut self.object];
        while let Some(value) = pending.pop() {
            match value {
                Value::Object(map) => pending.extend(map.values_mut()),
                Value::Array(items) => pending.extend(items),
                Value::String(text) if text.contains("${") => {
                    let mut parts = text.split("${");
                    let mut escaped = parts.next().unwrap_or_default().to_owned();
                    for part in parts {
                        let name = part.split_once('}').map_or("", |(name, _)| name);
                        if escaped.ends_with('$') || Variable::parse(name).is_none() {
                            escaped.push('$');
                            foreign.push(format!("${{{name}}}"));
                        }
                        escaped.extend(["${", part]);
                    }
                    *text = escaped;
                }
                _ => {}
            }
        }
        foreign.sort();
        foreign.dedup();
        if !foreign.is_empty() {
            let names = foreign.join(", ");
            self.warn(
                &[],
                format!("kept {names} as literal text: if it is a placeholder, fill it in or use ${{values.KEY}}"),
            );
        }
    }

    fn left_to_tenant(&self, webhook: Webhook<'_>, is_ambiguous: bool) -> TenantOwned {
        let path = webhook.client_config().service().is_present().then_some(OwnedField::ServicePath);
        let kind = is_ambiguous.then_some(self.manifest.kind);
        TenantOwned {
            webhook: webhook.name().to_owned(),
            kind,
            configuration: is_ambiguous.then(|| name_of(&self.object).to_owned()),
            fields: [Some(OwnedField::Rules), path, Some(OwnedField::NamespaceSelector)]
                .into_iter()
                .flatten()
                .collect(),
        }
    }
}

pub(crate) fn holds_variable(text: &str) -> bool {
    text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).and_then(Variable::parse).is_some()
}
