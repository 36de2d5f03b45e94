//! The CAs that one tenant has of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hookherd_metrics::Metrics;
use hookherd_plan::ca::local::Local;
use hookherd_plan::ca::{Demand, Trust};
use hookherd_plan::hub::TenantView;
use hookherd_plan::tenant::{Duty, LocalCa, Tenant};
use kube::Client;

use super::follow::Followed;
use super::secret::{Failure, OwnSecret, TLS};
use super::{ENFORCEMENT_LAG, LONGEST_SLEEP, Timers};
use crate::client::CallError;
use crate::clock;

/// How long a Secret that could not be written is left alone.
const AFTER_REFUSAL: Duration = Duration::from_secs(10);

pub(crate) struct LocalCas {
    followed: Followed,
    timers: Timers,
    metrics: Metrics,
    /// By set and source: why a write failed, and until when no other is tried.
    refused: BTreeMap<(String, String), (String, Duration)>,
    /// The sets whose rotation here is under way or held.
    pub(crate) behind: BTreeSet<String>,
}

impl LocalCas {
    pub(crate) fn new(client: Client, metrics: Metrics) -> Self {
        Self {
            followed: Followed::new(client),
            timers: Timers::default(),
            metrics,
            refused: BTreeMap::new(),
            behind: BTreeSet::new(),
        }
    }

    pub(crate) async fn changed(&self) {
        tokio::select! { () = self.followed.changed() => {}, () = clock::until(self.timers.wake_at) => {} }
    }

    /// Brings the serving Secrets up to date, and puts what each has stored into `view`.
    pub(crate) async fn advance(&mut self, view: &mut TenantView, tenant: &Tenant) -> Result<(), CallError> {
        self.timers.start_pass();
        self.behind.clear();
        self.refused.retain(|_, (_, until)| *until > clock::tick());
        for ca in tenant.local_cas(view) {
            let key = (ca.set.clone(), ca.source.id());
            let mut trust = Trust::default();
            match self.keep(&ca, &key, &mut trust, &view.cluster.qualified_name(), tenant).await {
                Ok(()) => {}
                Err(Failure::Lasting(problem)) => trust.problem = Some(format!("in the tenant, {problem}")),
                Err(Failure::Passing(error)) => return Err(error),
            }
            view.local_cas.insert(key, trust);
        }
        self.followed.sweep();
        Ok(())
    }

    /// Leaves in `trust` what is stored, whether or not it fails.
    async fn keep(
        &mut self,
        ca: &LocalCa,
        key: &(String, String),
        trust: &mut Trust,
        site: &str,
        tenant: &Tenant,
    ) -> Result<(), Failure> {
        let metrics = self.metrics.clone();
        let secret =
            OwnSecret { place: &ca.secret, type_: TLS, owner: tenant.owner(), set: &ca.set, site, metrics: &metrics };
        let data = secret.read(&mut self.followed).await?;
        let stored = Local::read(&data);
        let now = clock::now();
        trust.clone_from(&stored.trust);
        self.behind.extend(stored.is_behind(&ca.settings, now.wall).then(|| ca.set.clone()));
        if let Some((problem, until)) = self.refused.get(key) {
            self.timers.wake(*until);
            return Err(Failure::Lasting(problem.clone()));
        }
        let result = match &ca.duty {
            Duty::Leave => {
                // To notice when its rotation falls due.
                self.timers.wake(now.tick + LONGEST_SLEEP);
                return Ok(());
            }
            Duty::Delete => secret.delete(&mut self.followed).await,
            Duty::Keep { names, is_in_force } => {
                let settings = &ca.settings;
                let names = &(names | &tenant.hosts_in_use(&ca.set, trust));
                let reported = tenant.status().set(&ca.set).and_then(|set| set.ca_hash.as_ref());
                let is_confirmed = stored.awaits_switch() && (!is_in_force || reported == Some(&trust.hash()));
                let confirmed = is_confirmed.then(|| self.timers.settle(trust.hash(), now)).flatten();
                let demand = Demand { settings, names, confirmed: confirmed.as_deref(), now: now.wall };
                let live = if *is_in_force { tenant.bundles(&ca.set).concat() } else { Vec::new() };
                let (next, again) = stored.clone().advance(live, &demand)?;
                self.timers.wake_on_wall(next.trust.next_change(now.wall).into_iter().chain([again]), now);
                // The confirmation comes from the plan that follows this pass.
                if next.awaits_switch() {
                    self.timers.wake(now.tick + ENFORCEMENT_LAG);
                }
                if next == stored {
                    return Ok(());
                }
                secret.write(&mut self.followed, &data, &next.data(), "its certificates change").await
            }
        };
        if let Err(Failure::Lasting(problem)) = &result {
            self.refused.insert(key.clone(), (problem.clone(), now.tick + AFTER_REFUSAL));
            self.timers.wake(now.tick + AFTER_REFUSAL);
        }
        result?;
        *trust = Local::read(&secret.read(&mut self.followed).await?).trust;
        Ok(())
    }
}
