//! The loop of one set: its finalizer and record at once, because tenants wait for them, and its status at leisure.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hookherd_api::{Controller, Reason, Verdict, WebhookSet, WebhookSetStatus};
use hookherd_plan::fleet::{self, Action, FleetView};
use hookherd_plan::hub::SetView;
use kube_runtime::events::EventType;
use tracing::{error, warn};

use crate::backoff::Backoff;
use crate::ca::HubCas;
use crate::client::CallError;
use crate::clock;
use crate::context::{Context, Settings};
use crate::hub::records::{self, OtherFormat};
use crate::hub::{Key, Transitions, Writer};

/// How long tenants' reports are gathered into one status write.
pub(crate) const GATHER: Duration = Duration::from_millis(300);

/// The least time between two looks at the whole fleet.
const FLEET_PAUSE: Duration = Duration::from_millis(25);

/// Removals wait until no tenant has left for this long, so that a script's work is judged as a whole.
const CALM: Duration = Duration::from_secs(2);

const ROLLOUT_TICK: Duration = Duration::from_millis(250);

/// A look costs as much as the fleet is large, so it must come as much more rarely.
const PAUSE_PER_TENANT: Duration = Duration::from_micros(250);

struct SetLoop<'a> {
    context: &'a Context,
    key: Key,
    /// Why the last write of the record or finalizer failed, and when to try again.
    failure: Option<(Verdict, Duration)>,
    backoff: Backoff,
    status_due: Option<Duration>,
    /// No status is written before this, after one that failed.
    status_retry: Duration,
    transitions: Option<Transitions>,
    seen: BTreeSet<String>,
    cas: HubCas<'a>,
    started: Duration,
    /// The tenants that wait to be released, and when the last of them came.
    departures: (BTreeSet<String>, Duration),
}

pub(crate) async fn run(context: &Context, name: &str) {
    let mut sets = context.hub.on_sets();
    let mut fleet = context.hub.on_fleet();
    let key = Key::global(name);
    let mut this = SetLoop {
        context,
        key,
        failure: None,
        backoff: Backoff::default(),
        status_due: None,
        status_retry: Duration::ZERO,
        transitions: None,
        seen: BTreeSet::new(),
        cas: HubCas::new(context, name),
        started: clock::tick(),
        departures: Default::default(),
    };
    let mut series = None;
    loop {
        let exists = context.hub.state().sets.contains_key(&this.key);
        series = series.filter(|_| exists).or_else(|| exists.then(|| context.metrics.track_set(name)));
        let wake_at = this.pass().await;
        let tenants = context.hub.state().clusters.len().try_into().unwrap_or(u32::MAX);
        let pause = FLEET_PAUSE.max(PAUSE_PER_TENANT * tenants);
        let reports = async {
            tokio::time::sleep(pause).await;
            fleet.changed().await;
        };
        tokio::select! {
            () = sets.changed() => {}
            () = reports => {}
            () = this.cas.changed() => {}
            () = clock::until(wake_at) => {}
        }
    }
}

impl SetLoop<'_> {
    /// Makes at most one write, and returns when to look again.
    async fn pass(&mut self) -> Option<Duration> {
        let Context { hub, health, settings, .. } = self.context;
        let _busy = health.busy(format!("WebhookSet {}", self.key));
        let (entry, stored, set) = {
            let state = hub.state();
            let set = hub.deliveries().borrow().views.get(&self.key.name).cloned();
            (state.sets.get(&self.key).cloned(), state.records.get(&self.key).cloned(), set)
        };
        let members = hub.members();
        let name = self.key.name.clone();
        let now = clock::tick();
        let deadline = entry.as_ref().and_then(|entry| entry.deadline(settings.cleanup_timeout));
        let retry_at = self.failure.as_ref().map(|(_, at)| *at).filter(|at| *at > now);
        let other_format =
            stored.as_ref().and_then(|stored| stored.record.as_ref().err()).map(|OtherFormat(format)| {
                self.unstorable(&format!(
                    "it has format {format}, which this version cannot read: run the version that wrote it"
                ))
            });
        match set {
            Some(_) => self.seen.clear(),
            None => self.seen.extend(members.iter().map(|member| member.cluster.qualified_name())),
        }
        let seen = self.seen.clone();
        let sets = hub.deliveries().borrow().clone();
        let mut view = FleetView {
            cas: BTreeMap::new(),
            name: &name,
            set: set.as_deref(),
            record: stored.as_ref().and_then(|stored| stored.record.as_deref().ok()),
            members: &members,
            overrides: &sets.overrides,
            seen: &seen,
            overdue: deadline.is_some_and(|at| at <= now),
            can_store: other_format.is_none() && retry_at.is_none(),
            now: clock::now().wall,
            running_for: (now - self.started).try_into().unwrap_or_default(),
            is_calm: false,
        };
        let departures = fleet::departures(&view);
        let last = if departures.is_subset(&self.departures.0) { self.departures.1 } else { now };
        let calm_at = (!departures.is_empty()).then_some(last + CALM).filter(|at| *at > now);
        (self.departures, view.is_calm) = ((departures, last), calm_at.is_none());

        view.cas = self.cas.advance(&view).await;
        let object = entry.as_ref().map(|entry| &*entry.object);
        match fleet::next_action(&view) {
            Some(action) if retry_at.is_none() || matches!(action, Action::Release { .. }) => {
                if let (Action::DeleteRecord, Some(set)) = (&action, &set)
                    && let Err(error) = self.cas.clean_up(set, &view).await
                {
                    warn!(set = name, %error, "cannot delete the set's CA yet");
                    return Some(clock::tick() + self.backoff.next());
                }
                self.act(action, object, stored.as_ref().and_then(|stored| stored.version.clone()), view.overdue).await;
                return Some(now);
            }
            _ if retry_at.is_none() => self.failure = None,
            _ => {}
        }
        match (object, &set) {
            (Some(object), Some(set)) => self.report(object, set, &view, other_format).await,
            _ => (self.status_due, self.transitions) = (None, None),
        }
        [
            self.status_due,
            retry_at,
            calm_at,
            view.is_timed().then_some(now + ROLLOUT_TICK),
            deadline.filter(|at| *at > now),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    async fn act(
        &mut self,
        action: Action,
        object: Option<&WebhookSet>,
        record_version: Option<String>,
        overdue: bool,
    ) {
        let writer = Writer(self.context);
        let name = &self.key.name;
        let result = match (&action, object) {
            (Action::Store(record), _) => writer.record(name, Some(record), record_version).await,
            (Action::DeleteRecord, _) => writer.record(name, None, record_version).await,
            (Action::AddFinalizer | Action::Release { .. }, Some(object)) => {
                writer.finalizer(object, action == Action::AddFinalizer).await
            }
            (_, None) => return,
        };
        match (result, action, object) {
            (Ok(true), Action::Release { left }, Some(object)) if !left.is_empty() => {
                let note = format!("not cleaned up in {}, which will be once they can be reached", left.join(", "));
                writer.event(object, EventType::Warning, "CleanupIncomplete", &note).await;
            }
            (Ok(_), ..) => self.backoff.reset(),
            (Err(error), Action::Release { .. }, _) => {
                warn!(set = name, %error, "cannot remove the finalizer");
                self.backoff.pause().await;
            }
            // A failure that is noted lets the deletion end without this, and so leaves the record behind.
            (Err(error), Action::DeleteRecord, _) if !overdue && !matches!(error.code(), Some(401 | 403)) => {
                warn!(set = name, %error, "cannot delete the set's record yet");
                self.backoff.pause().await;
            }
            (Err(error), action, _) => {
                let cause = match &error {
                    CallError::Api { code: 400..=499, message } => message.clone(),
                    _ => "the hub does not answer".to_owned(),
                };
                let problem = match action {
                    Action::AddFinalizer => {
                        Verdict::new(Reason::StoreFailed, format!("cannot add the finalizer: {cause}"))
                    }
                    _ => self.unstorable(&format!("{cause}: check --namespace and the controller's RBAC")),
                };
                error!(set = name, %error, "{}", problem.message);
                self.context.metrics.concluded(problem.reason);
                self.failure = Some((problem, clock::tick() + self.backoff.next()));
            }
        }
    }

    async fn report(
        &mut self,
        object: &WebhookSet,
        set: &SetView,
        view: &FleetView<'_>,
        other_format: Option<Verdict>,
    ) {
        let old = object.status.clone().unwrap_or_default();
        let unstorable = other_format.as_ref().or(self.failure.as_ref().map(|(problem, _)| problem));
        let now = clock::now();
        let Settings { namespace, instance, .. } = &self.context.settings;
        let controller = Some(Controller {
            namespace: namespace.clone(),
            instance: instance.clone(),
            dead_shards: self.context.hub.dead_shards(),
        });
        let status = WebhookSetStatus { controller, ..fleet::status(set, view, &old, unstorable, now.wall) };
        let reason = |status: &WebhookSetStatus| -> Option<Reason> { Some(status.conditions.ready()?.reason) };
        // A delivery that was long enough to be told of has ended, and no more reports will come.
        let is_final = reason(&status) == Some(Reason::Synced)
            && reason(&old) == Some(Reason::Progressing)
            && old.observed_generation == status.observed_generation;
        if status == old {
            self.status_due = None;
            return;
        }
        let gathered = if is_final { now.tick } else { self.status_due.unwrap_or(now.tick + GATHER) };
        if *self.status_due.insert(gathered.max(self.status_retry)) <= now.tick {
            let writer = Writer(self.context);
            self.status_due = None;
            match writer.status(object, &status).await {
                Ok(true) => {
                    let transitions = self.transitions.get_or_insert_with(|| Transitions::since(Some(&old.conditions)));
                    transitions.tell(writer, object, &status.conditions).await;
                }
                Ok(false) => {}
                Err(error) => {
                    warn!(set = self.key.name, %error, "cannot write the status");
                    self.status_retry = clock::tick() + self.backoff.next();
                    self.status_due = Some(self.status_retry);
                }
            }
        }
    }

    fn unstorable(&self, why: &str) -> Verdict {
        let namespace = &self.context.settings.namespace;
        let name = records::name(&self.key.name);
        Verdict::new(
            Reason::StoreFailed,
            format!("cannot store the set's revision in ConfigMap {namespace}/{name}: {why}"),
        )
    }
}
