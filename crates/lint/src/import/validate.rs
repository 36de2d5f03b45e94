//! Refuses, with its line, what no API server would take, and warns of what the controller would hold back.

use hookherd_api::Policy;
use hookherd_manifest::render::StandIns;
use hookherd_rules::refusals::{self, INVALID};
use hookherd_rules::{Finding, Subject, lock_outs};
use jiff::Timestamp;
use serde_json::Value;

use super::{Draft, Note};
use crate::read::Fault;

/// Checks that every value has the type that its field takes. A field that this version does not know gets a warning.
pub(super) fn shape(draft: &mut Draft<'_>) -> Result<(), Fault> {
    // What is dropped later need not be well-formed.
    let mut checked = draft.object.clone();
    checked.as_object_mut().and_then(|object| object.remove("status"));
    if let Some(metadata) = checked.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| matches!(key.as_str(), "name" | "labels" | "annotations"));
    }
    for Finding { rule, path, message, .. } in refusals::shape(draft.manifest.kind, &checked) {
        if *rule == INVALID {
            return Err(Fault::at(draft.manifest.node.line_at(&path), message));
        }
        warn(draft, &path, message + ": a tenant that does not know it will reject it");
    }
    Ok(())
}

pub(super) fn content(draft: &mut Draft<'_>, now: Timestamp) -> Result<(), Fault> {
    let stand_ins = StandIns::of(&draft.object);
    let filled = stand_ins.fill(&draft.object);
    let is_fault = |finding: &Finding| *finding.rule == INVALID && !stand_ins.is_to_blame(finding, &filled);
    if let Some(Finding { path, message, .. }) = refusals::all(draft.manifest.kind, &filled).into_iter().find(is_fault)
    {
        return Err(Fault::at(draft.manifest.node.line_at(&path), stand_ins.show(&message)));
    }
    for finding in lock_outs(&Subject::of(draft.manifest.kind, &filled), Some(now)) {
        warn(draft, &finding.path, stand_ins.show(&held(&finding)));
    }
    Ok(())
}

fn held(Finding { rule, webhook, message, .. }: &Finding) -> String {
    format!(
        "the set would be held as Unsafe ({id}): {message}\n  fix: {fix}\n  or accept the risk, under \
         spec.acknowledge: `{{webhook: {webhook:?}, rule: {id}, reason: WHY}}`",
        id = rule.id,
        fix = rule.fix
    )
}

/// Warns of the policies that would be held, and of the parameters that are not imported.
pub(super) fn policies(drafts: &[Draft<'_>]) -> Vec<Note> {
    let warning = |draft: &Draft<'_>, path: &str, text| Note {
        at: draft.manifest.node.position(&draft.manifest.file, path),
        is_warning: true,
        text,
    };
    let subjects: Vec<_> = drafts.iter().map(|draft| Subject::of(draft.manifest.kind, &draft.object)).collect();
    let hazards = hookherd_rules::policies::all(&subjects).into_iter().filter(|(_, finding)| finding.rule.is_hazard());
    let mut notes: Vec<_> =
        hazards.map(|(index, finding)| warning(&drafts[index], &finding.path, held(&finding))).collect();
    for draft in drafts {
        if let Some((_, kind)) = Policy(&draft.object["spec"]).param_kind() {
            let text = format!(
                "{} reads a {kind}, which hookherd does not deliver: create that in each tenant, and name its resource in \
                 `hookherd onboard --param-resources`",
                draft.title()
            );
            notes.push(warning(draft, "/spec/paramKind", text));
        }
    }
    notes
}

fn warn(draft: &mut Draft<'_>, path: &str, text: String) {
    draft.notes.push(Note { at: draft.manifest.node.position(&draft.manifest.file, path), is_warning: true, text });
}
