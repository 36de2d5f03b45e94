//! Keeps the serving Secrets of the CAs that a tenant has of its own. A Secret that cannot be read or written is a
//! problem of its set alone.

mod wanted;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hookherd_api::{ObjectRef, Reason, Verdict};
use k8s_openapi::api::core::v1::Secret;

use self::wanted::SecretAction;
pub(super) use self::wanted::{WantedSecret, wanted};
use super::backoff::{Schedule, WriteBackoff};
use super::inputs::LocalTrusts;
use super::set_plan::SetPlan;
use super::state::TenantState;
use super::step::{Flow, Next, Step, stop_for_any};
use super::trust;
use crate::ca::local::LocalCa;
use crate::ca::{
    Confirmations, ENFORCEMENT_LAG, OwnedSecret, RotationInput, SecretWrite, TLS, secret_data, set_of, switch_delay,
};
use crate::model::{LONGEST_SLEEP, Now, Trust, Wakeup, WatchEvent, version_of};

/// The pause after a write that was refused, or that took its whole deadline.
const LONG_PAUSE: Schedule = Schedule { first: Duration::from_secs(10), longest: Duration::from_secs(10) };

pub enum SecretOutcome {
    /// The Secret as it is now stored, if there still is one.
    Done(Option<Box<Secret>>),
    /// The Secret was not as the planner thought. The watch will show how it is.
    Stale,
    /// The write will not succeed until a person acts, and this says how.
    Refused(String),
    /// The API server could not take the write, for this cause.
    Failed(String),
    /// The API server did not answer. Each try holds up the tenant's other writes, so it is not repeated soon.
    TimedOut(String),
}

#[derive(Default)]
struct Cached {
    secret: Option<Secret>,
    ca: LocalCa,
    /// The newest resourceVersion that was seen. Watch events up to it are ignored.
    version: u64,
    /// Why the watch shows nothing.
    unreadable: Option<String>,
    /// The last write was refused, so a deletion does not wait for it.
    is_refused: bool,
}

impl Cached {
    fn replace(&mut self, secret: Option<Secret>) {
        let version = secret.as_ref().map_or(self.version, |secret| version_of(&secret.metadata));
        *self = Self { ca: LocalCa::read(&secret_data(secret.as_ref())), secret, version, ..Self::default() };
    }
}

#[derive(Default)]
pub(super) struct ServingSecrets {
    cache: BTreeMap<ObjectRef, Cached>,
    backoff: WriteBackoff<ObjectRef>,
    confirmations: Confirmations,
    wakeup: Wakeup,
    /// The sets whose rotation is under way or overdue.
    rotating: BTreeSet<String>,
    awaits_deletion: bool,
}

impl ServingSecrets {
    pub(super) fn observe(&mut self, place: ObjectRef, event: Result<WatchEvent<Secret>, String>) {
        let cached = self.cache.entry(place).or_default();
        let is_newer = |secret: &Secret| version_of(&secret.metadata) > cached.version;
        match event {
            Ok(WatchEvent::Listed(mut secrets)) => cached.replace(secrets.pop()),
            Ok(WatchEvent::Changed(secret)) if is_newer(&secret) => cached.replace(Some(secret)),
            Ok(WatchEvent::Deleted(secret)) if is_newer(&secret) => cached.replace(None),
            Ok(_) => {}
            Err(why) => _ = cached.unreadable.get_or_insert(why),
        }
    }

    pub(super) fn record(&mut self, place: ObjectRef, outcome: SecretOutcome, now: Now) {
        let cached = self.cache.entry(place.clone()).or_default();
        cached.is_refused = matches!(outcome, SecretOutcome::Refused(_));
        let unavailable = |why| Verdict::new(Reason::CAUnavailable, format!("in the tenant, {why}"));
        let (verdict, schedule) = match outcome {
            SecretOutcome::Done(secret) => {
                cached.replace(secret.map(|secret| *secret));
                return self.backoff.clear(&place, "");
            }
            SecretOutcome::Stale => {
                (Verdict::new(Reason::Progressing, format!("Secret {place} has just changed")), Schedule::AFTER_FAILURE)
            }
            SecretOutcome::Failed(why) => (unavailable(why), Schedule::AFTER_FAILURE),
            SecretOutcome::Refused(why) | SecretOutcome::TimedOut(why) => (unavailable(why), LONG_PAUSE),
        };
        self.backoff.record(&place, "", verdict, schedule, now.tick);
    }

    /// The cached Secret, or why the set cannot use it.
    fn usable(&self, wanted: &WantedSecret<'_>, state: &TenantState) -> Option<Result<&Cached, String>> {
        let cached = self.cache.get(wanted.place)?;
        // A CA goes with its Secret from a set that is deleted to one that names it.
        let is_keeper = matches!(wanted.action, SecretAction::Keep { .. });
        let former = set_of(cached.secret.as_ref()).filter(|holder| is_keeper && wanted.sets.is_going(holder));
        let expected = OwnedSecret { set: former.unwrap_or(&wanted.set.name), ..owned(wanted, state) };
        let problem = cached.unreadable.clone().or_else(|| expected.verify(cached.secret.as_ref()).err());
        Some(problem.map_or(Ok(cached), |why| Err(format!("in the tenant, {why}"))))
    }

    /// What each Secret has stored. The webhooks get a CA only once it is stored.
    pub(super) fn trusts(&self, wanted: &[WantedSecret<'_>], state: &TenantState, now: Now) -> LocalTrusts {
        let trust = |wanted: &WantedSecret<'_>| {
            let failure = self.backoff.in_force(wanted.place, "", now.tick).map(|failure| &failure.verdict);
            let problem = failure.filter(|it| it.reason == Reason::CAUnavailable).map(|it| it.message.clone());
            let (mut trust, problem) = match self.usable(wanted, state)? {
                Ok(cached) => (cached.ca.trust.clone(), problem),
                Err(why) => (Trust::default(), Some(why)),
            };
            trust.problem = problem;
            Some(((wanted.set.name.clone(), wanted.source.clone()), trust))
        };
        wanted.iter().filter_map(trust).collect()
    }

    /// Ends the pass if a Secret is to be written.
    pub(super) fn plan(
        &mut self,
        wanted: &[WantedSecret<'_>],
        plans: &mut [SetPlan<'_>],
        state: &TenantState,
        is_preview: bool,
        now: Now,
    ) -> Flow {
        self.cache.retain(|place, _| wanted.iter().any(|it| it.place == place));
        self.confirmations.start_pass();
        self.wakeup = Wakeup::default();
        self.rotating.clear();
        self.awaits_deletion = false;
        let mut writes = Vec::new();
        for wanted in wanted {
            let Some(Ok(cached)) = self.usable(wanted, state) else { continue };
            let is_refused = cached.is_refused;
            if cached.ca.is_behind(&wanted.set.ca, now.wall) {
                self.rotating.insert(wanted.set.name.clone());
            }
            if let Some(failure) = self.backoff.in_force(wanted.place, "", now.tick) {
                // Once the set is reported as removed, nobody would try again.
                if matches!(wanted.action, SecretAction::Delete | SecretAction::HandOver(_)) && !is_refused {
                    self.awaits_deletion = true;
                    for plan in plans.iter_mut().filter(|plan| plan.set == wanted.set.name) {
                        plan.problems.push(failure.verdict.clone());
                    }
                }
                continue;
            }
            match self.next_write(wanted, state, is_preview, now) {
                Ok(write) => writes.extend(write),
                Err(error) => {
                    let outcome = SecretOutcome::Refused(format!("cannot issue a certificate: {error}"));
                    self.record(wanted.place.clone(), outcome, now);
                    return Flow::Break(Next::Replan);
                }
            }
        }
        stop_for_any(writes, Step::WriteSecrets)?;
        self.backoff.forget_expired(now.tick);
        Flow::Continue(())
    }

    fn next_write(
        &mut self,
        wanted: &WantedSecret<'_>,
        state: &TenantState,
        is_preview: bool,
        now: Now,
    ) -> Result<Option<SecretWrite>, hookherd_pki::Error> {
        let Some(Cached { secret, ca, .. }) = self.cache.get(wanted.place) else { return Ok(None) };
        let (names, is_in_force) = match &wanted.action {
            SecretAction::Keep { names, is_in_force } => (names, *is_in_force),
            SecretAction::Delete => return Ok(owned(wanted, state).delete(secret.as_ref())),
            SecretAction::HandOver(heir) => {
                let heirs = OwnedSecret { owner: &heir.owner, set: heir.set, ..owned(wanted, state) };
                return Ok(secret.as_ref().map(|it| heirs.write(Some(it), secret_data(Some(it)), "it changes hands")));
            }
            SecretAction::Leave => {
                // This is to notice when its rotation falls due.
                self.wakeup.at(now.tick + LONGEST_SLEEP);
                return Ok(None);
            }
        };
        let set = &wanted.set.name;
        let is_in_force = is_in_force || (wanted.is_revision_unknown && trust::is_relied_on(set, &ca.trust, state));
        let names = names | &trust::hosts_in_use(set, &ca.trust, state);
        let reported = state.status.set(set).and_then(|entry| entry.ca_hash.as_ref());
        let is_confirmed = ca.awaits_switch() && (!is_in_force || reported == Some(&ca.trust.hash()));
        let delay = if is_in_force { switch_delay(&wanted.set.ca, &ca.trust, &names) } else { ENFORCEMENT_LAG };
        let confirmed =
            is_confirmed.then(|| self.confirmations.confirm(ca.trust.hash(), delay, &mut self.wakeup, now)).flatten();
        let input =
            RotationInput { settings: &wanted.set.ca, names: &names, confirmed: confirmed.as_deref(), now: now.wall };
        let live = if is_in_force { trust::live_bundles(set, state).concat() } else { Vec::new() };
        let (mut next, again) = ca.clone().advance(live, &input)?;
        if is_preview {
            let hash = next.trust.hash();
            (next, _) = next.advance(Vec::new(), &RotationInput { confirmed: Some(&hash), ..input })?;
        }

        for time in next.trust.next_change(now.wall).into_iter().chain([again]) {
            self.wakeup.at_time(time, now);
        }
        // The confirmation comes from the status, which is made at the end of this pass.
        if next.awaits_switch() && !(is_confirmed && next == *ca) {
            self.wakeup.at(now.tick + ENFORCEMENT_LAG);
        }
        let is_due = next != *ca || set_of(secret.as_ref()) != Some(set);
        Ok(is_due.then(|| owned(wanted, state).write(secret.as_ref(), next.data(), "its certificates change")))
    }

    pub(super) fn next_timer(&self, now: Now) -> Option<Duration> {
        Wakeup::from_iter([self.wakeup.tick(), self.backoff.next_retry(now.tick)]).tick()
    }

    pub(super) fn rotating(&self) -> &BTreeSet<String> {
        &self.rotating
    }

    pub(super) fn awaits_deletion(&self) -> bool {
        self.awaits_deletion
    }
}

fn owned<'a>(wanted: &WantedSecret<'a>, state: &'a TenantState) -> OwnedSecret<'a> {
    OwnedSecret { place: wanted.place, type_: TLS, owner: &state.objects.owner, set: &wanted.set.name }
}
