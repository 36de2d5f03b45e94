//! A tenant's own CAs as they would become. Secrets are read, and written only in memory.

use std::collections::BTreeMap;

use hookherd_api::{ObjectRef, marks};
use hookherd_metrics::Metrics;
use hookherd_plan::ca::local::Local;
use hookherd_plan::ca::{Demand, Trust};
use hookherd_plan::hub::TenantView;
use hookherd_plan::tenant::{Duty, LocalCa, Tenant};
use jiff::Timestamp;
use kube::{Client, ResourceExt};

use super::follow::{Followed, Kind};
use super::secret::{Failure, OwnSecret, TLS};
use crate::client::CallError;

pub(crate) struct ImaginedCas {
    followed: Followed,
    metrics: Metrics,
    /// By set and source, what the Secret would hold by now.
    written: BTreeMap<(String, String), Local>,
    /// The verb, set and Secret of each write.
    pub(crate) writes: Vec<(&'static str, String, ObjectRef)>,
    /// Each bundle before and after a write.
    pub(crate) bundles: Vec<(String, String)>,
}

impl ImaginedCas {
    pub(crate) fn new(client: Client, metrics: Metrics) -> Self {
        let followed = Followed::new(client);
        Self { followed, metrics, written: BTreeMap::new(), writes: Vec::new(), bundles: Vec::new() }
    }

    pub(crate) async fn advance(
        &mut self,
        view: &mut TenantView,
        tenant: &Tenant,
        now: Timestamp,
    ) -> Result<(), CallError> {
        for ca in tenant.local_cas(view) {
            let key = (ca.set.clone(), ca.source.id());
            let mut trust = Trust::default();
            match self.keep(&ca, &key, tenant, now).await {
                Ok(kept) => trust = kept,
                Err(Failure::Lasting(problem)) => trust.problem = Some(format!("in the tenant, {problem}")),
                Err(Failure::Passing(error)) => return Err(error),
            }
            view.local_cas.insert(key, trust);
        }
        Ok(())
    }

    async fn keep(
        &mut self,
        ca: &LocalCa,
        key: &(String, String),
        tenant: &Tenant,
        now: Timestamp,
    ) -> Result<Trust, Failure> {
        if let Some(local) = self.written.get(key) {
            return Ok(local.trust.clone());
        }
        let place = &ca.secret;
        let owner = tenant.owner();
        let metrics = &self.metrics;
        let data =
            OwnSecret { place, type_: TLS, owner, set: &ca.set, site: "", metrics }.read(&mut self.followed).await?;
        let found = self.followed.get(Kind::Secret, place).await.map_err(Failure::Passing)?;
        let stored = Local::read(&data);
        let (verb, next) = match &ca.duty {
            Duty::Delete if found.as_ref().is_some_and(|it| !it.labels().contains_key(marks::SERVING_SECRET)) => {
                ("delete", Local::default())
            }
            Duty::Delete | Duty::Leave => return Ok(stored.trust),
            Duty::Keep { names, .. } => {
                let names = &(names | &tenant.hosts_in_use(&ca.set, &stored.trust));
                let demand = Demand { settings: &ca.settings, names, confirmed: None, now };
                let (next, _) = stored.clone().advance(Vec::new(), &demand)?;
                // The tenant is taken to confirm a new CA at once.
                let hash = next.trust.hash();
                let (next, _) = next.advance(Vec::new(), &Demand { confirmed: Some(&hash), ..demand })?;
                (if found.is_some() { "update" } else { "create" }, next)
            }
        };
        if next != stored {
            self.writes.push((verb, ca.set.clone(), place.clone()));
            self.bundles.push((stored.trust.bundle(), next.trust.bundle()));
            self.written.insert(key.clone(), next.clone());
        }
        Ok(next.trust)
    }
}
