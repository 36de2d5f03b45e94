//! The gauges that mirror the status of tenants and sets.

use hookherd_api::{CheckState, OverrideAction, Reason, SetStatus, State, TenantCounts};
use prometheus::proto::MetricFamily;
use prometheus::{Error, IntGaugeVec, Opts, Registry};
use strum::IntoEnumIterator;

use crate::register;

#[derive(Debug, Default)]
pub struct Fleet {
    /// This is true if another process exports the fleet. This one then exports only the CA gauges of its own tenants.
    pub is_partial: bool,
    pub tenants: Vec<TenantSample>,
    pub sets: Vec<SetSample>,
    /// These are the overrides that have not expired.
    pub overrides: Vec<OverrideSample>,
}

#[derive(Debug)]
pub struct OverrideSample {
    pub set: String,
    pub action: OverrideAction,
    /// This is a Unix time in seconds.
    pub expiry: i64,
}

#[derive(Debug)]
pub struct TenantSample {
    /// This is `namespace/name`.
    pub name: String,
    pub reason: Reason,
}

#[derive(Debug)]
pub struct SetSample {
    pub name: String,
    pub tenants: TenantCounts,
    pub stalled: bool,
    /// This is 0 if there is no rollout.
    pub wave: i32,
    pub troubles: Troubles,
    /// This is a Unix time in seconds, if any of the set's webhooks has a certificate.
    pub ca_expiry: Option<i64>,
    pub awaits_ca_switch: bool,
}

/// Counts the tenants in which a set has each kind of trouble.
#[derive(Clone, Copy, Debug, Default)]
pub struct Troubles {
    contested: i64,
    backend_down: i64,
    backend_not_ready: i64,
    probe_failed: i64,
    param_missing: i64,
    not_checked: i64,
    paused: i64,
}

impl Troubles {
    pub fn add(&mut self, entry: &SetStatus) {
        self.contested += i64::from(entry.reason == Reason::Contested);
        self.backend_down += i64::from(entry.is_backend_down());
        self.backend_not_ready += i64::from(entry.reason == Reason::BackendNotReady);
        self.probe_failed += i64::from(entry.reason == Reason::ProbeFailed);
        self.param_missing += i64::from(entry.reason == Reason::ParamMissing);
        self.paused += i64::from(entry.reason == Reason::PausedInTenant);
        self.not_checked += i64::from(entry.check_state() == Some(CheckState::NotChecked));
    }
}

/// The name of a gauge, its help, and the count that it shows.
type TroubleGauge = (&'static str, &'static str, fn(&Troubles) -> i64);

const TROUBLES: [TroubleGauge; 7] = [
    ("hookherd_set_paused_tenants", "Tenants in which an object of the set is paused.", |it| it.paused),
    ("hookherd_set_contested_tenants", "Tenants in which an object of the set is contested.", |it| it.contested),
    ("hookherd_set_backend_down_tenants", "Tenants in which a webhook of the set does not answer.", |it| {
        it.backend_down
    }),
    ("hookherd_set_backend_not_ready_tenants", "Tenants in which the endpoint check holds a write of the set.", |it| {
        it.backend_not_ready
    }),
    ("hookherd_set_probe_failed_tenants", "Tenants in which the set's probe fails.", |it| it.probe_failed),
    ("hookherd_set_param_missing_tenants", "Tenants that lack the parameter of a policy of the set.", |it| {
        it.param_missing
    }),
    ("hookherd_set_not_checked_tenants", "Tenants in which the set's endpoints cannot be checked.", |it| {
        it.not_checked
    }),
];

impl Fleet {
    pub(crate) fn gather(&self) -> Result<Vec<MetricFamily>, Error> {
        let registry = Registry::new();
        let gauge = |name: &str, help: &str, labels: &[&str]| {
            register(&registry, IntGaugeVec::new(Opts::new(name, help), labels))
        };

        let by_state = gauge("hookherd_tenants", "Managed tenants.", &["state"])?;
        let ready = gauge("hookherd_tenant_ready", "1 if the tenant is Ready, else 0.", &["tenant"])?;
        let reason =
            gauge("hookherd_tenant_reason", "Always 1, with the reason of the tenant's Ready.", &["tenant", "reason"])?;
        for state in State::iter() {
            by_state.with_label_values(&[<&str>::from(state)]).set(0);
        }
        for tenant in &self.tenants {
            let state = tenant.reason.state();
            by_state.with_label_values(&[<&str>::from(state)]).inc();
            ready.with_label_values(&[&tenant.name]).set((state == State::Ready).into());
            reason.with_label_values(&[tenant.name.as_str(), tenant.reason.into()]).set(1);
        }

        let counts = gauge("hookherd_set_tenants", "Tenants that the set selects.", &["set", "state"])?;
        let stalled = gauge("hookherd_set_stalled", "1 if the set is Stalled, else 0.", &["set"])?;
        let wave =
            gauge("hookherd_rollout_wave", "The newest open wave of the set's rollout, from 1, or 0.", &["set"])?;
        for (name, help, count) in TROUBLES {
            let trouble = gauge(name, help, &["set"])?;
            for set in &self.sets {
                trouble.with_label_values(&[&set.name]).set(count(&set.troubles));
            }
        }
        let expiry = gauge(
            "hookherd_ca_expiry_timestamp_seconds",
            "When the first of the set's webhooks has no valid CA left.",
            &["set"],
        )?;
        let pending = gauge(
            "hookherd_ca_rotation_pending",
            "1 while a rotation waits for tenants to confirm, else 0.",
            &["set"],
        )?;
        for set in &self.sets {
            if let Some(time) = set.ca_expiry {
                expiry.with_label_values(&[&set.name]).set(time);
            }
            pending.with_label_values(&[&set.name]).set(set.awaits_ca_switch.into());
            let TenantCounts { ready, failed, unknown, .. } = set.tenants;
            for (state, count) in [(State::Ready, ready), (State::Failed, failed), (State::Unknown, unknown)] {
                counts.with_label_values(&[set.name.as_str(), state.into()]).set(count.into());
            }
            stalled.with_label_values(&[&set.name]).set(set.stalled.into());
            wave.with_label_values(&[&set.name]).set(set.wave.into());
        }

        let active = gauge("hookherd_overrides_active", "Overrides that have not expired.", &["set", "action"])?;
        let end = gauge(
            "hookherd_override_expiry_timestamp_seconds",
            "When the first of the set's overrides ends, Redirects aside, or 0.",
            &["set"],
        )?;
        for set in self.sets.iter().map(|set| &set.name).chain(self.overrides.iter().map(|it| &it.set)) {
            let own = || self.overrides.iter().filter(|it| it.set == *set);
            for action in OverrideAction::iter() {
                active
                    .with_label_values(&[set.as_str(), action.into()])
                    .set(own().filter(|it| it.action == action).map(|_| 1).sum());
            }
            let first = own().filter(|it| it.action != OverrideAction::Redirect).map(|it| it.expiry).min();
            end.with_label_values(&[set]).set(first.unwrap_or(0));
        }
        Ok(registry
            .gather()
            .into_iter()
            .filter(|family| !self.is_partial || family.name().starts_with("hookherd_ca_"))
            .collect())
    }
}
