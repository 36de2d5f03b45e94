//! The loop of one set. It writes the finalizer and the record at once, because tenants wait for them, and the status
//! once their reports are in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{Controller, Reason, Verdict, WebhookSet, WebhookSetStatus};
use hookherd_client::backoff::Backoff;
use hookherd_client::clock;
use hookherd_client::http::CallError;
use hookherd_client::hub::records::{self, OtherFormat};
use hookherd_metrics::SetSeries;
use hookherd_plan::model::{SetView, Sets, Wakeup};
use hookherd_plan::set::{self, Departures, FleetView, SetAction};
use kube_runtime::events::EventType;
use tracing::{error, warn};

use super::set_cas::SetCas;
use super::status::{StatusWriter, Update};
use crate::context::Context;
use crate::hub::Writer;
use crate::key::Key;
use crate::queue::{Reconciler, Requeue};

/// The pause before the next reports are taken in grows with the number of tenants that a pass has looked at.
const PAUSE_PER_TENANT: Duration = Duration::from_micros(250);
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);

pub(super) struct SetReconciler {
    context: Arc<Context>,
    key: Key,
    started: Duration,
    /// Why the last write of the record or the finalizer failed, and when to try again.
    failure: Option<(Verdict, Duration)>,
    backoff: Backoff,
    /// The tenants that the hub has had since the set was gone.
    seen: BTreeSet<String>,
    departures: Departures,
    cas: SetCas,
    status: StatusWriter,
    /// The set's metrics exist for as long as this does.
    series: Option<SetSeries>,
}

impl Reconciler for SetReconciler {
    /// Makes at most one write.
    async fn reconcile(&mut self) -> Requeue {
        let context = self.context.clone();
        let name = self.key.name.clone();
        let _busy = context.health.busy(format!("WebhookSet {name}"));
        let (entry, stored, sets, (tenants, omitted)) = {
            let state = context.store.state();
            let sets = context.store.sets();
            let tenants = match sets.views.contains_key(&name) {
                true => state.tenants.of_set_in_brief(&name, &sets),
                false => (state.tenants.all().values().cloned().collect(), 0),
            };
            (
                state.sets.get(&self.key).map(|set| set.entry.clone()),
                state.records.get(&self.key).cloned(),
                sets,
                tenants,
            )
        };
        if entry.is_none() && stored.is_none() {
            return Requeue::Never;
        }
        self.series = entry.as_ref().map(|_| self.series.take().unwrap_or_else(|| context.metrics.track_set(&name)));
        let set = sets.views.get(&name).map(AsRef::as_ref);
        match set {
            Some(_) => self.seen.clear(),
            None => self.seen.extend(tenants.iter().map(|tenant| tenant.cluster.qualified_name())),
        }

        let now = clock::now();
        let deadline = entry.as_ref().and_then(|entry| entry.deadline(context.settings.cleanup_timeout));
        let retry_at = self.failure.as_ref().map(|(_, at)| *at).filter(|at| *at > now.tick);
        let other_format =
            stored.as_ref().and_then(|stored| stored.record.as_ref().err()).map(|OtherFormat(format)| {
                self.unstorable(&format!(
                    "it has format {format}, which this version cannot read: run the version that wrote it"
                ))
            });
        let seen = self.seen.clone();
        let mut view = FleetView {
            name: &name,
            set,
            record: stored.as_ref().and_then(|stored| stored.record.as_deref().ok()),
            tenants: &tenants,
            omitted,
            overrides: &sets.overrides,
            cas: BTreeMap::new(),
            seen: &seen,
            overdue: deadline.is_some_and(|at| at <= now.tick),
            can_store: other_format.is_none() && retry_at.is_none(),
            now: now.wall,
            running_for: (now.tick - self.started).try_into().unwrap_or_default(),
            is_quiet: false,
        };
        let quiet_at = self.departures.observe(&view, now.tick);
        view.is_quiet = quiet_at.is_none();
        let mut wakeup = Wakeup::from_iter([retry_at, quiet_at, deadline.filter(|at| *at > now.tick)]);
        view.cas = self.cas.advance(&view, &mut wakeup, now).await;

        let object = entry.as_ref().map(|entry| &*entry.object);
        let pause = SHORTEST_PAUSE.max(PAUSE_PER_TENANT * tenants.len().try_into().unwrap_or(u32::MAX));
        let (action, is_too_large) = fitting_action(&view, &sets);
        match action {
            Some(action) if retry_at.is_none() || matches!(action, SetAction::Release { .. }) => {
                let version = stored.as_ref().and_then(|stored| stored.version.clone());
                self.act(action, object, version, &view).await;
                return Requeue::Later { at: Some(now.tick), pause };
            }
            _ if retry_at.is_none() => self.failure = None,
            _ => {}
        }
        if let Some(time) = set::next_timer(&view) {
            wakeup.at_time(time, now);
        }
        let status_due = match object.zip(set) {
            Some((object, set)) => {
                let why = "with the revisions that are in use, it is over 1 MiB: split the set";
                self.report(object, set, &view, other_format.or(is_too_large.then(|| self.unstorable(why)))).await
            }
            None => {
                self.status = StatusWriter::default();
                None
            }
        };
        Requeue::Later { at: Wakeup::from_iter([wakeup.tick(), status_due]).tick(), pause }
    }
}

/// The set's next write, with a record that a ConfigMap can hold, and whether the set's own revision is left out for that.
fn fitting_action(view: &FleetView<'_>, sets: &Sets) -> (Option<SetAction>, bool) {
    let mut action = set::record_of_former_name(view, sets).or_else(|| set::next_action(view));
    if let Some(SetAction::Store(record)) = &mut action {
        while !records::fits(record) {
            if !set::shed_revision(view, record) {
                return (set::without_target(view), true);
            }
        }
    }
    (action, false)
}

impl SetReconciler {
    pub(super) fn new(context: Arc<Context>, name: &str) -> Self {
        Self {
            cas: SetCas::new(context.clone(), name),
            context,
            key: Key::global(name),
            started: clock::tick(),
            failure: None,
            backoff: Backoff::default(),
            seen: BTreeSet::new(),
            departures: Departures::default(),
            status: StatusWriter::default(),
            series: None,
        }
    }

    async fn act(
        &mut self,
        action: SetAction,
        object: Option<&WebhookSet>,
        record_version: Option<String>,
        view: &FleetView<'_>,
    ) {
        let writer = Writer(&self.context);
        let name = view.name;
        if let (SetAction::DeleteRecord, Some(set)) = (&action, view.set)
            && let Err(error) = self.cas.clean_up(set, view).await
        {
            warn!(set = name, %error, "cannot delete the set's CA yet");
            return self.backoff.pause().await;
        }
        let result = match (&action, object) {
            (SetAction::Store(record), _) => writer.record(name, Some(record), record_version).await,
            (SetAction::DeleteRecord, _) => writer.record(name, None, record_version).await,
            (SetAction::AddFinalizer, Some(object)) => writer.finalizer(object, true).await,
            (SetAction::Release { .. }, Some(object)) => writer.finalizer(object, false).await,
            (_, None) => return,
        };
        match (result, action, object) {
            (Ok(true), SetAction::Release { left }, Some(object)) if !left.is_empty() => {
                let note = format!(
                    "not cleaned up in {}, which will be once they can be reached and no override is in force",
                    left.join(", ")
                );
                writer.event(object, EventType::Warning, "CleanupIncomplete", &note).await;
            }
            (Ok(_), ..) => self.backoff.reset(),
            (Err(error), SetAction::Release { .. }, _) => {
                warn!(set = name, %error, "cannot remove the finalizer");
                self.backoff.pause().await;
            }
            // A failure that is noted lets the deletion end without this write, and so leaves the record behind.
            (Err(error), SetAction::DeleteRecord, _) if !view.overdue && !matches!(error.code(), Some(401 | 403)) => {
                warn!(set = name, %error, "cannot delete the set's record yet");
                self.backoff.pause().await;
            }
            (Err(error), action, _) => {
                let cause = match &error {
                    CallError::Api { code: 400..=499, message } => message,
                    _ => "the hub does not answer",
                };
                let verdict = match action {
                    SetAction::AddFinalizer => {
                        Verdict::new(Reason::StoreFailed, format!("cannot add the finalizer: {cause}"))
                    }
                    _ => self.unstorable(&format!("{cause}: check --namespace and the controller's RBAC")),
                };
                error!(set = name, %error, "{}", verdict.message);
                self.context.metrics.concluded(verdict.reason);
                self.failure = Some((verdict, clock::tick() + self.backoff.next_pause()));
            }
        }
    }

    /// Returns when the status is due, if it is still to be written.
    async fn report(
        &mut self,
        object: &WebhookSet,
        set: &SetView,
        view: &FleetView<'_>,
        lasting_failure: Option<Verdict>,
    ) -> Option<Duration> {
        let Context { settings, store, .. } = &*self.context;
        let controller = Some(Controller {
            namespace: settings.namespace.clone(),
            instance: settings.instance.clone(),
            dead_shards: store.dead_shards(),
            refuses_pauses: (!settings.allow_tenant_pause).then_some(true),
        });
        let old = object.status.clone().unwrap_or_default();
        let unstorable = lasting_failure.as_ref().or(self.failure.as_ref().map(|(verdict, _)| verdict));
        let status = WebhookSetStatus { controller, ..set::status(set, view, &old, unstorable, view.now) };
        let reason = |status: &WebhookSetStatus| status.conditions.ready().map(|ready| ready.reason);
        let update = (status != old).then_some(Update {
            status: &status,
            old_conditions: &old.conditions,
            new_conditions: &status.conditions,
            // A delivery that was long enough to be reported has ended.
            is_final: reason(&status) == Some(Reason::Synced)
                && reason(&old) == Some(Reason::Progressing)
                && old.observed_generation == status.observed_generation,
        });
        self.status.write(Writer(&self.context), object, update).await
    }

    fn unstorable(&self, why: &str) -> Verdict {
        let place = format!("{}/{}", self.context.settings.namespace, records::name(&self.key.name));
        Verdict::new(Reason::StoreFailed, format!("cannot store the set's revision in ConfigMap {place}: {why}"))
    }
}
