//! Puts overrides into force, and takes them out. That comes before all else, and needs nothing but the live objects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::Verdict;
use hookherd_manifest::diff::diff;
use hookherd_manifest::{Content, LiveObject, ObjectKey, Override, hash, overlay};
use kube::core::DynamicObject;

use super::converge::Work;
use super::fights::Fights;
use super::{Action, Batch, Cause, Tenant, Write};
use crate::Now;
use crate::hub::TenantView;
use crate::overrides::Remark;

/// The wall clock can jump, so a far expiry is approached in steps.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Overlays {
    /// By set, those that are to be in force here, oldest first.
    active: BTreeMap<String, Vec<Arc<Override>>>,
    /// Apart from the fights over drift, so that an object which is contested can still be overridden.
    pub(super) fights: Fights<ObjectKey>,
}

impl Overlays {
    pub(super) fn new() -> Self {
        Self { active: BTreeMap::new(), fights: Fights::new() }
    }

    pub(super) fn refresh(&mut self, view: &TenantView, now: Now) {
        self.active.clear();
        let mut all: Vec<&Arc<Override>> = view.sets.overrides.values().filter(|it| it.is_active(now.wall)).collect();
        all.retain(|it| it.selects(&view.cluster, &view.namespace_labels));
        all.sort_by_key(|it| it.created);
        all.into_iter().for_each(|it| self.active.entry(it.spec.set.clone()).or_default().push(it.clone()));
    }

    pub(super) fn of(&self, set: &str) -> &[Arc<Override>] {
        self.active.get(set).map_or(&[], Vec::as_slice)
    }

    /// The object to send for `content`.
    pub(super) fn object(
        &self,
        set: &str,
        key: &ObjectKey,
        content: Content,
        live: Option<&LiveObject>,
    ) -> DynamicObject {
        LiveObject::request(key, overlay::apply(key, content, self.of(set)).0, live)
    }

    pub(super) fn next_change(&mut self, now: Now) -> Option<Duration> {
        let first = self.active.values().flatten().map(|it| it.spec.expires_at.0).min();
        let left =
            first.map(|end| Duration::try_from(end.duration_since(now.wall)).unwrap_or_default().min(LONGEST_SLEEP));
        left.map(|left| now.tick + left).into_iter().chain(self.fights.next_end(now.tick)).min()
    }
}

impl Tenant {
    /// The writes that the set's overrides need. With none left, `work` says which are in force.
    pub(super) fn overlay(&self, set: &str, work: &mut Work, now: Duration) -> Option<Batch> {
        let active = self.overlays.of(set);
        let mut writes = Vec::new();
        let mut losers = BTreeSet::new();
        let objects = self.held_by(set).filter_map(|key| self.live.get(key));
        for live in objects.filter(|live| !active.is_empty() || live.overridden.is_some()) {
            let key = &live.key;
            let (wanted, lost) = overlay::apply(key, live.content.clone(), active);
            losers.extend(lost);
            if !key.kind.is_admission_webhook() {
                work.notes.push(format!("{key} is of a kind that cannot be overridden"));
            }
            if wanted == *live.stored() {
                continue;
            }
            let goal = hash(&wanted, 16);
            let refusal = self.refusals.in_force(key, &goal, now).map(|refusal| &refusal.problem);
            match refusal.or(self.overlays.fights.truce(key, &goal, now)) {
                Some(Verdict { reason, message, .. }) => {
                    work.problems.push(Verdict::new(*reason, format!("{}: {message}", Remark::Stuck)))
                }
                None => {
                    let changes = diff(live.stored(), &wanted);
                    let action = Action::Update(LiveObject::request(key, wanted, Some(live)));
                    writes.push(Write { goal, ..Write::over(live, set, action, Cause::Override, changes) });
                }
            }
        }
        for it in active.iter().filter(|_| work.problems.is_empty()) {
            if losers.contains(&it.name) {
                work.notes.push(Remark::Yields(&it.name).to_string());
            } else if self
                .held_by(set)
                .filter_map(|key| self.live.get(key))
                .any(|live| it.touches(&live.key, &live.content))
            {
                work.overrides.push(it.clone());
            } else {
                work.notes.push(Remark::FitsNothing(&it.name).to_string());
            }
        }
        (!writes.is_empty()).then_some(Batch { writes, dry_run_first: false })
    }
}
