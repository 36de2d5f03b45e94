//! Which parameter checks the tenant has: one for each parameter that is looked at, and for good one of each built-in kind.
//! An API server stops watching such a kind when its last binding goes, and does not start again until it restarts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hookherd_api::Kind;
use hookherd_manifest::param_check::{ParamCheck, built_in_kind, is_check};
use hookherd_manifest::{ObjectKey, Owner};

use super::own::{OwnPolicies, Wanted, obstacle};
use super::params::policy_of;
use crate::tenant::checks::{Checks, ParamCheckState};
use crate::tenant::state::{ObjectCache, TenantState};
use crate::tenant::step::{Flow, Next, stop_for};
use crate::tenant::write::Cause;

/// An API server that has not applied a check after this long does not apply policies to webhook configurations.
const MAX_LOADING: Duration = Duration::from_secs(30);

pub(in crate::tenant) struct ParamChecks {
    pub(in crate::tenant) objects: OwnPolicies,
    /// By name, since when the tenant has had each check that is in use.
    stored_since: BTreeMap<String, Duration>,
    /// The kinds of the objects that are in use or still to be deleted. Those that only stay need no watch.
    pub(in crate::tenant) kinds_to_watch: BTreeSet<Kind>,
}

impl ParamChecks {
    pub(in crate::tenant) fn new(owner: &Owner) -> Self {
        let objects = OwnPolicies::new(owner, is_check, Cause::ParamCheck);
        Self { objects, stored_since: BTreeMap::new(), kinds_to_watch: BTreeSet::new() }
    }

    /// Ends the pass if a check is to be written. Call it once all parameters have been asked for. `objects` are the tenant's
    /// real ones.
    pub(in crate::tenant) fn plan(
        &mut self,
        objects: &ObjectCache,
        state: &TenantState,
        checks: &mut Checks,
        is_preview: bool,
        now: Duration,
    ) -> Flow {
        if is_preview {
            return replan_if(checks.await_param_checks(|_| true, now));
        }
        let owner = &objects.owner;
        let in_use: Vec<_> = checks.param_reports().flatten().filter_map(|report| report.check.as_ref()).collect();
        let mut wanted: Wanted<'_> = in_use
            .iter()
            .flat_map(|(check, _)| check.objects(owner))
            .map(|(key, content)| (key, ("", content)))
            .collect();
        let answered = in_use.iter().filter(|(_, state)| *state == ParamCheckState::Answered);
        let kept = self.kept(answered.map(|(check, _)| check.name.as_str()).collect());
        let is_undecided = checks.param_reports().any(|report| report.is_none());
        let unkept = self.objects.iter().map(|live| &live.key).filter(|key| !kept.contains(&key.name));
        let kinds: BTreeSet<_> = wanted.keys().chain(unkept).map(|key| key.kind).collect();
        if kinds != self.kinds_to_watch {
            self.kinds_to_watch = kinds;
            return Flow::Break(Next::Replan);
        }
        for live in self.objects.iter().filter(|live| is_undecided || kept.contains(&live.key.name)) {
            wanted.entry(live.key.clone()).or_insert_with(|| ("", live.content.clone()));
        }
        wanted.retain(|key, _| objects.why_unavailable(key.kind).is_none());
        let is_blocked = obstacle(objects, state).is_some();
        if !is_blocked {
            stop_for(self.objects.plan(&wanted, now))?;
        }

        let is_stored =
            |check: &ParamCheck| check.objects(owner).iter().all(|(key, content)| self.objects.has(key, content));
        let since =
            |check: &ParamCheck| (check.name.clone(), self.stored_since.get(&check.name).copied().unwrap_or(now));
        self.stored_since = in_use.iter().map(|(check, _)| check).filter(|it| is_stored(it)).map(since).collect();
        let is_refused = |key: &ObjectKey| self.objects.failure(key).is_some_and(|failure| failure.is_refusal());
        let is_hopeless = |check: &ParamCheck| {
            is_blocked
                || self.stored_since.get(&check.name).is_some_and(|since| *since + MAX_LOADING <= now)
                || check.objects(owner).iter().any(|(key, _)| is_refused(key))
        };
        replan_if(checks.await_param_checks(is_hopeless, now))
    }

    /// The names of the checks that keep a built-in kind in use. One gives way only to another that the API server has loaded.
    fn kept(&self, answered: BTreeSet<&str>) -> BTreeSet<String> {
        let bound: BTreeSet<_> =
            self.objects.iter().filter_map(|live| policy_of(&live.key, live.content.spec())).collect();
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for live in self.objects.iter().filter(|live| bound.contains(&live.key)) {
            if let Some(kind) = built_in_kind(live.content.spec()) {
                by_kind.entry((live.key.kind, kind)).or_default().push(&live.key.name);
            }
        }
        let choose = |names: Vec<&String>| match names.iter().find(|name| answered.contains(name.as_str())) {
            Some(name) => vec![String::clone(name)],
            None => names.into_iter().cloned().collect(),
        };
        by_kind.into_values().flat_map(choose).collect()
    }

    pub(in crate::tenant) fn next_timer(&self, now: Duration) -> Option<Duration> {
        self.objects.next_timer(now)
    }
}

fn replan_if(has_changed: bool) -> Flow {
    if has_changed { Flow::Break(Next::Replan) } else { Flow::Continue(()) }
}
