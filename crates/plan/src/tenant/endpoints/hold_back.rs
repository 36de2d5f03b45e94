//! Makes the content of one write safe. What is not proven stays as it is in the tenant, or is disarmed if it is new.

use hookherd_api::Webhook;
use hookherd_manifest::disarm::disarmed;
use hookherd_manifest::{Content, ObjectKey, bundle};
use serde_json::Value;

use super::judge::{Judgement, judge};
use super::proof::{Proof, Prover};
use crate::tenant::record::compare;
use crate::tenant::set_plan::SetPlan;
use crate::tenant::state::TenantState;
use crate::tenant::target::Selection;

pub(in crate::tenant) struct Proven {
    pub(in crate::tenant) content: Content,
    /// The content is not all that was wanted.
    pub(in crate::tenant) is_partial: bool,
    /// Some of it needed the endpoint check, and has passed.
    pub(in crate::tenant) is_checked: bool,
}

/// Returns what may be written of `content`, or None if nothing may be just now. The plan says what is held, and why.
pub(in crate::tenant) fn hold_back(
    prover: &mut Prover<'_>,
    key: &ObjectKey,
    mut content: Content,
    is_repair: bool,
    plan: &mut SetPlan<'_>,
) -> Option<Proven> {
    let state = prover.state;
    let live = state.objects.get(key).map(|live| &live.content);
    let was_partial = state.inventory.held(key).is_some();
    let may_disarm = plan.target.selection().is_some_and(|selection| selection.may_disarm);
    let mut must_wait = false;
    let mut is_checked = false;
    let mut webhooks = Vec::new();
    for new in content.webhooks().iter().map(Webhook) {
        let stored = live.and_then(|live| live.webhook(new.name())).map(Webhook);
        let old = stored.filter(|stored| !stored.is_disarmed());
        let Judgement { with_old_certificates, of_removal, returns_bundle, of_change } =
            judge(prover, key, old, new, is_repair);
        is_checked |= matches!(of_removal, Proof::Passed) || matches!(of_change, Proof::Passed);
        match of_removal {
            // A repair is one write if it can be, or a fight with an injector would never be noticed.
            Proof::Pending => {
                must_wait |= returns_bundle || (is_repair && !was_partial);
                plan.await_result(format!("{key} waits for a check without its old CA"));
            }
            Proof::Failed(why) => plan.problems.push(why),
            Proof::NotNeeded if with_old_certificates.is_some() && is_repair => {
                let [present, wanted] =
                    [old.unwrap_or(new), new].map(|it| bundle::certificates(it.ca_bundle().unwrap_or_default()));
                let kept = present.iter().filter(|it| !wanted.contains(it)).filter_map(|it| prover.why_kept(it)).min();
                let note = kept.map(|kept| format!("{key} {}", kept.words()));
                plan.notes.extend(note.filter(|note| !plan.notes.contains(note)));
            }
            Proof::NotNeeded | Proof::Passed => {}
        }
        let wanted = with_old_certificates.unwrap_or_else(|| new.0.clone());
        match of_change {
            Proof::NotNeeded | Proof::Passed => webhooks.push(wanted),
            Proof::Pending => {
                must_wait = true;
                plan.await_result(format!("{key} waits for the endpoint check"));
            }
            Proof::Failed(why) => {
                plan.problems.push(why);
                must_wait |= old.is_none() && !may_disarm;
                webhooks.push(match (old, stored) {
                    (Some(old), _) => bundle::with_certificates_of(old, Some(&wanted)),
                    (None, Some(stored)) if is_repair => stored.0.clone(),
                    (None, _) => disarmed(Webhook(&wanted)),
                });
            }
        }
    }
    let is_partial = webhooks != content.webhooks();
    content.set_webhooks(webhooks);
    (!must_wait).then_some(Proven { content, is_partial, is_checked })
}

/// The disarmed webhooks that an object is to have beside those in `base`, and the hash of the object that they come from.
pub(in crate::tenant) fn staged(
    selection: &Selection,
    key: &ObjectKey,
    base: &Content,
    state: &TenantState,
) -> Option<(Vec<Value>, String)> {
    let live = state.objects.get(key).map(|live| &live.content);
    let is_extra = |webhook: &Webhook<'_>| base.webhook(webhook.name()).is_none();
    let held = state.inventory.held(key);
    let (webhooks, source): (Vec<_>, _) = match &selection.unproven {
        Some(unproven) => {
            let desired = unproven.rendering.object(key).filter(|_| key.kind.is_admission_webhook())?;
            let stage = |new: Webhook<'_>| {
                match live.and_then(|live| live.webhook(new.name())).filter(|it| Webhook(it).is_disarmed()) {
                    // It matches nothing, so whatever the tenant has made of it can stay.
                    Some(stored) if held == Some(&desired.hash) => Some(stored.clone()),
                    Some(_) => Some(disarmed(new)),
                    None => (unproven.has_failed && selection.may_disarm).then(|| disarmed(new)),
                }
            };
            let (content, _) = compare(desired, state);
            (content.webhooks().iter().map(Webhook).filter(is_extra).filter_map(stage).collect(), desired.hash.clone())
        }
        // While something else holds the set, they stay with what the tenant has filled in.
        None if selection.blocked_by.is_some() || selection.rendering.is_none() => {
            let stored = live?.webhooks().iter().map(Webhook).filter(|it| it.is_disarmed()).filter(is_extra);
            (stored.map(|it| it.0.clone()).collect(), held.cloned().unwrap_or_default())
        }
        None => return None,
    };
    (!webhooks.is_empty()).then_some((webhooks, source))
}
