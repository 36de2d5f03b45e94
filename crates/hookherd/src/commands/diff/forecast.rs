//! What would happen in one tenant, in the form in which it is shown.

use std::collections::BTreeSet;

use hookherd_api::{Reason, SetStatus, State, Verdict, Webhook, marks};
use hookherd_client::executor::{DryRun, DryRunResult, PlannedSecretWrite, PlannedWrite};
use hookherd_manifest::diff::{Change, Place};
use hookherd_pki::Certificate;
use hookherd_plan::model::TenantSummary;
use hookherd_plan::tenant::{Cause, WriteAction};
use serde::Serialize;
use serde_json::{Value, json};

use super::proposal::Proposal;
use crate::bundle;

#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Forecast {
    pub writes: Vec<Write>,
    pub held: Vec<Hold>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    /// How the certificates are shown that only the tenant has, and no set.
    #[serde(skip)]
    pub own_cas: Vec<String>,
    /// Why nothing is known.
    pub error: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Write {
    pub verb: String,
    pub kind: String,
    pub name: String,
    pub set: String,
    pub changes: Vec<Field>,
    pub dry_run: DryRunState,
    pub refusal: Option<String>,
    /// The controller owes it with or without the file.
    pub unrelated: bool,
    pub retain_may_alter: bool,
    /// The controller sends it only once the endpoint check has passed, which a diff cannot try.
    pub waits_for_check: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DryRunState {
    Accepted,
    Refused,
    Withheld,
    #[default]
    None,
}

/// `Null` stands for absent.
#[derive(Clone, PartialEq, Serialize)]
pub struct Field {
    pub path: String,
    pub from: Value,
    pub to: Value,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Hold {
    pub set: String,
    pub reason: Reason,
    pub message: String,
}

impl Forecast {
    pub fn new(proposal: &Proposal, member: &TenantSummary, result: Result<DryRun, Verdict>) -> Self {
        let dry_run = match result {
            Ok(dry_run) => dry_run,
            Err(problem) => return Self { error: Some(problem.to_string()), ..Self::default() },
        };
        let mut unissued = proposal.unissued.clone();
        for PlannedSecretWrite { old_bundle: before, new_bundle: after, .. } in &dry_run.secret_writes {
            let old = bundle::certificates(before);
            unissued.extend(bundle::certificates(after).iter().filter(|it| !old.contains(it)).cloned());
        }
        let secrets = dry_run.secret_writes.iter().map(|PlannedSecretWrite { verb, set, place, .. }| Write {
            verb: (*verb).to_owned(),
            kind: "Secret".to_owned(),
            name: place.to_string(),
            set: set.clone(),
            unrelated: !proposal.concerns(set, member),
            ..Write::default()
        });
        let (last, first): (Vec<Write>, Vec<Write>) = secrets.partition(|write| write.verb == "delete");
        let objects =
            dry_run.writes.iter().map(|planned| Write::new(planned, is_related(planned, proposal, member), &unissued));
        let writes: Vec<Write> = first.into_iter().chain(objects).chain(last).collect();

        let entries: Vec<&SetStatus> =
            dry_run.status.sets.iter().filter(|entry| proposal.concerns(&entry.name, member)).collect();
        let held = entries.iter().filter(|entry| !matches!(entry.reason, Reason::Synced | Reason::Progressing));
        let held = held.map(|it| Hold { set: it.name.clone(), reason: it.reason, message: it.message.clone() });
        let overridden = entries.iter().filter(|entry| !entry.overrides.is_empty());
        let mut notes: Vec<String> = overridden
            .map(|entry| format!("WebhookSet {} stays overridden by {}", entry.name, entry.overrides.join(", ")))
            .collect();
        let shipped = dry_run.hub_writes.iter().filter(|write| proposal.concerns(&write.set, member));
        notes.extend(shipped.map(|write| {
            format!(
                "the ManagedResource of WebhookSet {} is written on the hub; the tenant is asked nothing",
                write.set
            )
        }));
        let related = dry_run.writes.iter().filter(|planned| is_related(planned, proposal, member));
        let warnings = super::warnings::of(related.map(|planned| &planned.write));
        Self { writes, held: held.collect(), notes, warnings, own_cas: own_cas(&dry_run, proposal), error: None }
    }

    pub fn changes(&self) -> bool {
        self.writes
            .iter()
            .any(|write| !write.unrelated && matches!(write.dry_run, DryRunState::Accepted | DryRunState::None))
    }

    pub fn fails(&self) -> bool {
        self.held.iter().any(|hold| hold.reason.state() == State::Failed)
    }
}

fn own_cas(dry_run: &DryRun, proposal: &Proposal) -> Vec<String> {
    let records = proposal.hub.records.values();
    let of_sources = records.clone().flat_map(|record| record.cas.values().map(|trust| trust.bundle()));
    let manifests = records.flat_map(|record| &record.revisions).flat_map(|revision| &revision.spec.configurations);
    let inline = manifests.flat_map(Webhook::all_in).filter_map(Webhook::ca_bundle).map(str::to_owned);
    let of_sets: Vec<_> =
        of_sources.chain(inline).collect::<BTreeSet<_>>().iter().map(|it| bundle::certificates(it)).collect();
    let before =
        dry_run.writes.iter().filter_map(|planned| planned.write.replaced()).flat_map(|live| live.content.webhooks());
    let bundles: BTreeSet<_> = before.filter_map(|webhook| Webhook(webhook).ca_bundle()).collect();
    let found = bundles.into_iter().flat_map(|text| bundle::certificates(text).to_vec());
    found
        .filter(|it| !of_sets.iter().any(|bundle| bundle.contains(it)))
        .map(|it| crate::bundle::describe(&it))
        .collect()
}

/// Another set's write is the file's doing if it takes over what one of the file's sets has now.
fn is_related(PlannedWrite { write, .. }: &PlannedWrite, proposal: &Proposal, member: &TenantSummary) -> bool {
    let mut held = proposal.sets.iter().filter_map(|set| member.entry(&set.name)).flat_map(|entry| &entry.objects);
    matches!(write.cause, Cause::Change | Cause::Removal)
        && (proposal.concerns(&write.set, member)
            || held.any(|it| it.kind == write.key.kind && it.name == write.key.name))
}

impl Write {
    fn new(
        PlannedWrite { write, result, is_retained }: &PlannedWrite,
        is_related: bool,
        unissued: &[Certificate],
    ) -> Self {
        let (dry_run, refusal) = match result {
            DryRunResult::Accepted => (DryRunState::Accepted, None),
            DryRunResult::Refused(problem) => (DryRunState::Refused, Some(problem.message.clone())),
            DryRunResult::Withheld => (DryRunState::Withheld, None),
            DryRunResult::NotAsked => (DryRunState::None, None),
        };
        let is_orphan = write.cause == Cause::Removal && matches!(write.action, WriteAction::Update(_));
        Self {
            verb: if is_orphan { "orphan" } else { write.action.verb() }.to_owned(),
            kind: write.key.kind.to_string(),
            name: write.key.name.clone(),
            set: write.set.clone(),
            changes: write.changes.iter().map(|change| Field::new(change, unissued)).collect(),
            dry_run,
            refusal,
            unrelated: !is_related,
            retain_may_alter: *is_retained,
            waits_for_check: write.is_checked,
        }
    }
}

impl Field {
    fn new(Change { place, from, to }: &Change, unissued: &[Certificate]) -> Self {
        let show = |value: &Value| -> Value {
            let mut value = value.clone();
            match place {
                // A hash of the tenant's name, which would keep equal diffs apart.
                Place::Label(key) if key == marks::OWNER && value.is_string() => value = json!("(the tenant's)"),
                Place::Label(_) | Place::Annotation(_) => {}
                Place::WebhookField(_, path) => {
                    describe_bundles(path.rsplit('.').next().unwrap_or(path), &mut value, unissued)
                }
                _ => describe_bundles("", &mut value, unissued),
            }
            value
        };
        Self { path: place.to_string(), from: show(from), to: show(to) }
    }
}

/// Replaces each bundle in the field `key` with a line for each of its certificates.
fn describe_bundles(key: &str, value: &mut Value, unissued: &[Certificate]) {
    match value {
        Value::String(text) if key == "caBundle" => {
            let describe = |it: &Certificate| {
                if unissued.contains(it) { "a CA to be issued".to_owned() } else { bundle::describe(it) }
            };
            let lines: Vec<String> = bundle::certificates(text).iter().map(describe).collect();
            *value = if lines.is_empty() { json!(["no certificate"]) } else { json!(lines) };
        }
        Value::Object(fields) => {
            for (key, value) in fields {
                describe_bundles(key, value, unissued);
            }
        }
        Value::Array(items) => {
            for item in items {
                describe_bundles("", item, unissued);
            }
        }
        _ => {}
    }
}
