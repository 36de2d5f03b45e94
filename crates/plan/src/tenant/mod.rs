//! The planner for one tenant.
//!
//! Call [`Planner::plan`], carry out the [`Step`] that it returns, pass what came of it to [`Planner::observe`], and plan
//! again until it has settled. Each stage of [`Planner::pass`] is a function in a file of its own. A stage that needs
//! something done ends the pass with a step, so the later stages run only once the earlier ones have nothing left to do.

mod analysis;
pub(crate) mod apply;
mod assignment;
pub(crate) mod backoff;
pub(crate) mod checks;
mod contention;
pub(crate) mod delivery;
pub(crate) mod endpoints;
pub(crate) mod gates;
pub(crate) mod hand_over;
pub(crate) mod inputs;
mod keep;
mod newer_ca;
mod overrides;
mod ownership;
mod pause;
pub(crate) mod policies;
mod prune;
pub(crate) mod record;
mod renderings;
pub(crate) mod repair_limiter;
mod replaced_ca;
mod rest;
mod select;
mod serving_secret;
pub(crate) mod set_plan;
pub(crate) mod state;
mod status;
pub(crate) mod step;
pub(crate) mod target;
mod trust;
mod watches;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use hookherd_api::{DeletionPolicy, Reason, SetStatus, TenantClusterStatus, Verdict, Webhook, marks};
use hookherd_manifest::{ObjectKey, Owner};
use jiff::Timestamp;
use kube::core::FinalizerExt;
use serde_json::Value;

use self::analysis::Analyses;
use self::checks::Checks;
pub use self::checks::{
    AccessResult, BackendResult, Check, CheckId, CheckKey, CheckRequest, CheckResult, EndpointCall, HealthResult,
    MissingParam, NamespaceResult, NotSent, ParamCheckState, ParamReport, ParamRequest, ParamResult, ProbeResult,
    Route,
};
use self::delivery::Delivery;
use self::inputs::Inputs;
use self::pause::Pauses;
use self::policies::{ParamChecks, Params, Warnings};
use self::renderings::RenderCache;
use self::rest::Rest;
pub use self::serving_secret::SecretOutcome;
use self::serving_secret::ServingSecrets;
use self::set_plan::SetPlan;
use self::state::{ObjectCache, TenantState};
pub use self::step::{Connection, Event, Step, Watches};
use self::step::{Flow, Next, stop_for};
pub use self::write::{Batch, Cause, Outcome, Write, WriteAction};
use crate::model::{Now, TenantView, Wakeup, WatchEvent};

pub struct Planner {
    state: TenantState,
    delivery: Box<dyn Delivery>,
    checks: Checks,
    analyses: Analyses,
    warnings: Warnings,
    param_checks: ParamChecks,
    renderings: RenderCache,
    secrets: ServingSecrets,
    /// What the present connection has been asked to watch.
    watches: Watches,
    doubt: Option<Verdict>,
    is_preview: bool,
    rest: Option<Rest>,
    ca_expiries: BTreeMap<String, Timestamp>,
}

impl Planner {
    pub(crate) fn with_delivery(owner: Owner, status: TenantClusterStatus, delivery: Box<dyn Delivery>) -> Self {
        Self {
            checks: Checks::new(&owner),
            warnings: Warnings::new(&owner),
            param_checks: ParamChecks::new(&owner),
            state: TenantState::new(owner, status, delivery.uses_payloads()),
            delivery,
            analyses: Analyses::default(),
            renderings: RenderCache::default(),
            secrets: ServingSecrets::default(),
            watches: Watches::default(),
            doubt: None,
            is_preview: false,
            rest: None,
            ca_expiries: BTreeMap::new(),
        }
    }

    /// A planner for a dry run, which waits neither for a finalizer, nor for the endpoint check, nor for the tenant to
    /// confirm a new CA.
    #[must_use]
    pub fn for_preview(self) -> Self {
        Self { is_preview: true, ..self }
    }

    /// The next thing to do.
    pub fn plan(&mut self, view: &TenantView, now: Now) -> Step {
        self.rest.take_if(|rest| !rest.goes_on(view, now.tick));
        if let Some(rest) = &self.rest {
            let endpoints = &mut self.checks.endpoints;
            return match endpoints.start_due(now.tick) {
                Break(Next::Step(step)) => step,
                _ => Step::Settled { wake_at: Wakeup::from_iter([rest.wake_at, endpoints.next_call()]).tick() },
            };
        }
        let step = loop {
            match self.pass(view, now) {
                Break(Next::Replan) => {}
                Break(Next::Step(step)) => break step,
                Continue(wake_at) => break self.settle(wake_at, view, now),
            }
        };
        if let Step::Disconnected(why) = &step {
            status::report_disconnected(&mut self.state, &*self.delivery, view, why, now);
        }
        // These steps take no time, so the next pass follows at once.
        if !matches!(step, Step::Check(_) | Step::Staged(_)) {
            self.release();
        }
        step
    }

    /// Ends a pass that has found nothing to do before `wake_at`, apart from the endpoint checks.
    fn settle(&mut self, wake_at: Option<Duration>, view: &TenantView, now: Now) -> Step {
        let expiry = |set: &SetStatus| Some((set.name.clone(), trust::first_expiry(&set.name, &self.state)?));
        self.ca_expiries = self.status().sets.iter().filter_map(expiry).collect();
        let endpoints = &self.checks.endpoints;
        if self.state.connection.is_up() && !self.is_preview && !endpoints.is_awaited() {
            self.rest = Rest::new(view, wake_at, now.tick);
        }
        Step::Settled { wake_at: Wakeup::from_iter([wake_at, endpoints.next_call()]).tick() }
    }

    /// Frees the parsed form of all objects, which would be most of a tenant's memory.
    fn release(&mut self) {
        self.renderings.release(&self.state);
        self.state.release();
        self.checks.endpoints.release();
        if let Some(objects) = self.delivery.tenant_objects_mut() {
            objects.release();
        }
    }

    /// The pipeline. If it gets to its end, it returns its first timer.
    fn pass(&mut self, view: &TenantView, now: Now) -> Flow<Option<Duration>> {
        let Self {
            state,
            delivery,
            checks,
            analyses,
            warnings,
            param_checks,
            renderings,
            secrets,
            watches,
            doubt,
            is_preview,
            ..
        } = self;
        delivery.prepare(state, view)?;
        // The finalizer comes before the first write.
        stop_for((!*is_preview && !view.cluster.has_finalizer(marks::FINALIZER)).then_some(Step::Idle))?;
        state.refresh_inventory(view);
        hand_over::note_deletions(state, view, now);
        checks.start_pass();

        let names = state.set_names(view, delivery.sets());
        let wanted_secrets = serving_secret::wanted(state, view);
        let has_warn_copies = !warnings.copies.is_empty();
        watches::update(watches, &names, &wanted_secrets, has_warn_copies, &param_checks.kinds_to_watch, state, view)?;
        let mut trusts = secrets.trusts(&wanted_secrets, state, now);
        let next_ca_end = newer_ca::keep(&mut trusts, state, view, now);
        let inputs = Inputs::new(view, trusts, *is_preview, now);

        renderings.recall(state, &inputs);
        let (targets, ownership) = select::targets(names, state, &inputs, &**delivery, renderings, checks);
        analyses.read(&targets, state, &inputs, checks);
        checks.start_due()?;

        // Overrides go first, so that nothing else that fails can keep one out.
        let mut plans: Vec<_> = targets.iter().map(|(name, target)| SetPlan::new(name, target)).collect();
        delivery.write(overrides::plan(&mut plans, state, &inputs), state, checks, now)?;
        let unread = watches::unread_objects(&targets, state, now);
        let given = apply::Given { ownership: &ownership, inputs: &inputs, tenant_objects: None };
        endpoints::check_while_reading(&unread, &plans, given, state, checks)?;
        delivery.read(unread, &targets, state, now)?;
        let next_ca_drop = replaced_ca::note(&targets, state, &inputs);
        secrets.plan(&wanted_secrets, &mut plans, state, *is_preview, now)?;

        let given = apply::Given { tenant_objects: delivery.tenant_objects(), ..given };
        let batches = apply::plan(&mut plans, given, state, checks)?;
        checks.start_due()?;
        delivery.write(batches, state, checks, now)?;
        endpoints::health(&mut plans, state, &inputs, delivery.tenant_objects(), checks);
        delivery.publish(&mut plans, state, &inputs, checks)?;

        let next_pause =
            Pauses { state, inputs: &inputs, tenant_objects: delivery.tenant_objects() }.report(&mut plans);
        let real_objects = delivery.tenant_objects().unwrap_or(&state.objects);
        Params { state, checks, now: now.tick }.report(&mut plans);
        param_checks.plan(real_objects, state, checks, *is_preview, now.tick)?;
        policies::note_type_warnings(&mut plans, real_objects);
        if !*is_preview {
            warnings.plan(&mut plans, real_objects, state, checks, now)?;
        }
        checks::probe(&mut plans, real_objects, state, checks, now);
        checks.start_due()?;
        endpoints::run_checks(&plans, state, &inputs, checks)?;

        let next_reading = analyses.report(&mut plans, state, now.tick);
        match doubt {
            Some(why) => status::report_disconnected(state, &**delivery, view, why, now),
            None => status::report(&plans, state, &inputs, &**delivery),
        }
        state.forget_expired(plans.iter().any(SetPlan::awaits_check), now);
        checks.forget_unused();
        let timers = [
            state.next_timer(now),
            inputs.next_expiry(),
            next_pause,
            next_reading,
            warnings.next_timer(),
            param_checks.next_timer(now.tick),
            next_ca_end,
            next_ca_drop,
            plans.iter().filter_map(|plan| hand_over::awaits_successor(plan.set, state, &inputs)).min(),
            secrets.next_timer(now),
            checks.next_due(),
            delivery.next_timer(now),
        ];
        Continue(Wakeup::from_iter(timers).tick())
    }

    /// Learns of a change in the tenant, or of what came of a step.
    pub fn observe(&mut self, event: Event, now: Now) {
        let is_news = match &event {
            Event::Objects(_, WatchEvent::Changed(object)) => !self.watched_objects().has_seen(object),
            Event::Checked(id, result) => !self.checks.endpoints.is_as_before(id, result, now.tick),
            _ => true,
        };
        self.rest.take_if(|_| is_news);
        match event {
            Event::Connection(connection) => self.change_connection(connection),
            Event::Doubt(why) => self.doubt = why,
            Event::Objects(kind, event) => {
                let event = self.checks.endpoints.intercept(kind, event);
                let event = event.and_then(|event| self.warnings.copies.intercept(kind, event));
                if let Some(event) = event.and_then(|event| self.param_checks.objects.intercept(kind, event)) {
                    self.watched_objects().observe(kind, event);
                }
            }
            Event::Served(kind, version) => _ = self.state.versions.insert(kind, version),
            Event::Read(key, object) if hookherd_manifest::warn_copy::is_copy(&key) => {
                self.warnings.copies.record_read(&key, object, now.tick)
            }
            Event::Written(write, outcome) if write.cause == Cause::WarnCopy => {
                self.warnings.record_write(&write, outcome, now.tick)
            }
            Event::Read(key, object) if hookherd_manifest::param_check::is_check(&key) => {
                self.param_checks.objects.record_read(&key, object, now.tick)
            }
            Event::Written(write, outcome) if write.cause == Cause::ParamCheck => {
                self.param_checks.objects.record_write(&write, outcome, now.tick)
            }
            Event::KindUnavailable(kind, why) => self.watched_objects().mark_unavailable(kind, why),
            Event::Read(key, object) if self.checks.endpoints.is_check_object(&key) => {
                self.checks.endpoints.record_read(object, now.tick)
            }
            Event::Written(write, outcome) if write.cause == Cause::Check => {
                self.checks.endpoints.record_write(outcome, now.tick)
            }
            Event::Read(key, object) => self.watched_objects().store_reply(&key, object, now.tick),
            Event::Written(write, outcome) => record::write(&write, outcome, &mut self.state, &mut self.checks, now),
            Event::Secret(place, event) => self.secrets.observe(place, event),
            Event::SecretWritten(place, outcome) => self.secrets.record(place, outcome, now),
            Event::Checked(id, result) => self.checks.record(&id, result, now.tick),
            Event::Hub(event) => self.delivery.observe(event, now),
        }
    }

    fn change_connection(&mut self, connection: Connection) {
        if let Connection::Up { kubernetes_version, cluster_id } = &connection {
            if let Some(id) = cluster_id {
                self.state.identify(id);
            }
            self.state.kubernetes_version.clone_from(kubernetes_version);
            // A new connection may come with other rights, so refused writes get a dry run at once.
            self.state.limits.backoff.make_due();
            self.checks = Checks::new(&self.state.objects.owner);
            self.analyses = Analyses::default();
            self.warnings = Warnings::new(&self.state.objects.owner);
            self.param_checks = ParamChecks::new(&self.state.objects.owner);
            self.secrets = ServingSecrets::default();
            self.watches = Watches::default();
        }
        self.doubt = None;
        self.state.connection = connection;
    }

    fn watched_objects(&mut self) -> &mut ObjectCache {
        self.delivery.tenant_objects_mut().unwrap_or(&mut self.state.objects)
    }

    pub fn owner(&self) -> &Owner {
        &self.state.objects.owner
    }

    /// The status as of the last plan that ended in [`Step::Settled`] or [`Step::Disconnected`].
    pub fn status(&self) -> &TenantClusterStatus {
        &self.state.status
    }

    /// The objects that hookherd is known to have in the tenant.
    pub fn inventory(&self) -> impl Iterator<Item = &ObjectKey> {
        self.state.inventory.keys()
    }

    /// The objects of a set that have a webhook without a caBundle.
    pub fn objects_without_ca<'a>(&'a self, set: &'a str) -> impl Iterator<Item = &'a ObjectKey> {
        let lacks_ca = |webhook: &Value| Webhook(webhook).ca_bundle().is_none_or(str::is_empty);
        self.state
            .live_objects(set)
            .filter(move |live| live.content.webhooks().iter().any(lacks_ca))
            .map(|live| &live.key)
    }

    /// By set, when the first of its webhooks is left with no valid CA, whoever wrote the bundle.
    pub fn ca_expiries(&self) -> &BTreeMap<String, Timestamp> {
        &self.ca_expiries
    }

    /// The sets whose CA in this tenant is being rotated, or should be.
    pub fn rotating_sets(&self) -> &BTreeSet<String> {
        self.secrets.rotating()
    }

    /// Whether the tenant is terminating, and the last plan left nothing to wait for.
    pub fn is_cleaned_up(&self, view: &TenantView) -> bool {
        let is_done = |set: &SetStatus| {
            set.objects.is_empty() && set.warnings.is_none() && !self.delivery.has_leftovers(&set.name)
        };
        view.terminating()
            && (self.state.uses_payloads || self.state.connection.is_up())
            && !self.secrets.awaits_deletion()
            && !(self.state.connection.is_up() && self.checks.endpoints.awaits_deletion())
            && self.status().sets.iter().all(|set| is_done(set) || set.reason == Reason::SetMissing)
    }

    /// Whether a terminating tenant that is out of reach for this cause may go without its clean-up timeout.
    pub fn has_nothing_to_wait_for(&self, view: &TenantView, cause: &Verdict) -> bool {
        let was_never_reached = self.state.kubernetes_version.is_none() && self.inventory().next().is_none();
        let only_removes_marks = view.policy(DeletionPolicy::Delete) == DeletionPolicy::Orphan;
        view.terminating()
            && !self.state.uses_payloads
            && (was_never_reached
                || (only_removes_marks && matches!(cause.reason, Reason::SecretMissing | Reason::Forbidden)))
    }
}
