//! The CAs that the hub keeps for one set.

use std::collections::BTreeMap;
use std::time::Duration;

use hookherd_api::ObjectRef;
use hookherd_manifest::{CaSource, Owner};
use hookherd_plan::ca::hub::{self, Step};
use hookherd_plan::ca::{Data, Demand, Serving, Trust};
use hookherd_plan::fleet::FleetView;
use hookherd_plan::fleet::ca::{self as fleet, Wanted};
use hookherd_plan::hub::SetView;
use tracing::warn;

use super::Timers;
use super::follow::Followed;
use super::secret::{Failure, OwnSecret, TLS};
use super::source::Reader;
use crate::backoff::Backoff;
use crate::client::CallError;
use crate::clock;
use crate::context::Context;

const KEYRING_KEY: &str = "keyring.v1.json";

/// More writes than any one pass needs. The rest waits, in case somebody keeps undoing them.
const MAX_WRITES: usize = 5;

pub(crate) struct HubCas<'a> {
    context: &'a Context,
    owner: Owner,
    followed: Followed,
    timers: Timers,
    backoff: Backoff,
    /// Until when nothing is written, after a failure.
    pause: Duration,
}

impl<'a> HubCas<'a> {
    pub(crate) fn new(context: &'a Context, set: &str) -> Self {
        let owner = Owner::new(&context.settings.instance, "", set);
        let followed = Followed::new(context.client.clone());
        Self { context, owner, followed, timers: Timers::default(), backoff: Backoff::default(), pause: Duration::ZERO }
    }

    pub(crate) async fn changed(&self) {
        tokio::select! { () = self.followed.changed() => {}, () = clock::until(self.timers.wake_at) => {} }
    }

    /// Brings the Secrets up to date, and returns what the record should say of each source.
    pub(crate) async fn advance(&mut self, view: &FleetView<'_>) -> BTreeMap<String, Trust> {
        self.timers.start_pass();
        let mut cas = BTreeMap::new();
        let Some(set) = view.set.filter(|set| set.has_finalizer && !set.terminating && view.can_store) else {
            self.followed.sweep();
            return cas;
        };
        for (id, wanted) in fleet::wanted(set, view) {
            let stored = view.record.and_then(|record| record.cas.get(&id)).cloned().unwrap_or_default();
            let mut trust = stored.clone();
            match self.refresh(&mut trust, set, view, &wanted).await {
                Ok(()) => {}
                Err(Failure::Lasting(problem)) => {
                    trust = stored;
                    trust.problem = Some(problem);
                }
                Err(Failure::Passing(_)) => trust = stored,
            }
            self.timers.wake_on_wall(trust.next_change(clock::now().wall), clock::now());
            cas.insert(id, trust);
        }
        self.followed.sweep();
        cas
    }

    /// Best effort: what is left is a key that nobody trusts.
    pub(crate) async fn clean_up(&mut self, set: &SetView, view: &FleetView<'_>) -> Result<(), CallError> {
        for source in fleet::obsolete(set, view) {
            let CaSource::Managed { secret, .. } = source else { continue };
            let keyring = self.keyring(set, source);
            let owner = self.owner.clone();
            for (place, type_) in [(secret, TLS), (&keyring, "Opaque")] {
                let secret = OwnSecret {
                    place,
                    type_,
                    owner: &owner,
                    set: &set.name,
                    site: "hub",
                    metrics: &self.context.metrics,
                };
                match secret.delete(&mut self.followed).await {
                    Ok(()) => {}
                    Err(Failure::Passing(error)) if !view.overdue => return Err(error),
                    Err(_) => warn!(set = set.name, "Secret {place} is left on the hub"),
                }
            }
        }
        Ok(())
    }

    async fn refresh(
        &mut self,
        trust: &mut Trust,
        set: &SetView,
        view: &FleetView<'_>,
        wanted: &Wanted<'_>,
    ) -> Result<(), Failure> {
        if let CaSource::Managed { secret, .. } = wanted.source {
            return self.manage(trust, set, view, wanted, secret).await;
        }
        let context = self.context;
        let mut reader =
            Reader { followed: &mut self.followed, check_readable: &|place| check_readable(context, place) };
        reader.follow(trust, wanted.source, &set.ca).await
    }

    fn keyring(&self, set: &SetView, source: &CaSource) -> ObjectRef {
        let name = format!("hookherd-ca-{}", hookherd_manifest::hash(&(&set.name, source), 16));
        ObjectRef { namespace: self.context.settings.namespace.clone(), name }
    }

    async fn manage(
        &mut self,
        trust: &mut Trust,
        set: &SetView,
        view: &FleetView<'_>,
        wanted: &Wanted<'_>,
        place: &ObjectRef,
    ) -> Result<(), Failure> {
        check_readable(self.context, place)?;
        let ring_place = self.keyring(set, wanted.source);
        let owner = self.owner.clone();
        let serving =
            OwnSecret { place, type_: TLS, owner: &owner, set: &set.name, site: "hub", metrics: &self.context.metrics };
        let ring = OwnSecret { place: &ring_place, type_: "Opaque", ..serving };
        let is_confirmed = trust.awaits_switch() && fleet::is_confirmed(set, view, wanted.source, trust);
        let confirmed = is_confirmed.then(|| self.timers.settle(trust.hash(), clock::now())).flatten();
        let stored = trust.clone();
        let mut failure = Failure::Lasting(format!("Secret {place} keeps being changed: stop its other writer"));
        for _ in 0..MAX_WRITES {
            let served = serving.read(&mut self.followed).await?;
            let keys = ring.read(&mut self.followed).await?;
            let keyring = keys.get(KEYRING_KEY).and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default();
            let now = clock::now();
            let demand =
                Demand { settings: &set.ca, names: &wanted.names, confirmed: confirmed.as_deref(), now: now.wall };
            let written = match hub::advance(trust, &keyring, Serving::read(&served, Serving::KEYS).as_ref(), &demand)?
            {
                Step::Done(again) => {
                    self.timers.wake_on_wall([again], now);
                    self.backoff.reset();
                    return Ok(());
                }
                _ if now.tick < self.pause => {
                    self.timers.wake(self.pause);
                    *trust = stored;
                    return Ok(());
                }
                Step::Keyring(keyring) => {
                    let data = Data::from([(KEYRING_KEY.to_owned(), serde_json::to_vec(&keyring).unwrap_or_default())]);
                    ring.write(&mut self.followed, &keys, &data, "the CA's keys change").await
                }
                Step::Serving(new) => {
                    serving
                        .write(&mut self.followed, &served, &new.data(Serving::KEYS), "a new serving certificate")
                        .await
                }
            };
            if let Err(error) = written {
                failure = error;
                break;
            }
        }
        self.pause = clock::tick() + self.backoff.next();
        self.timers.wake(self.pause);
        Err(failure)
    }
}

fn check_readable(context: &Context, place: &ObjectRef) -> Result<(), Failure> {
    let is_readable =
        context.settings.reads_secrets_in(&place.namespace) || place.namespace == context.settings.namespace;
    is_readable.then_some(()).ok_or_else(|| {
        Failure::Lasting(format!("Secret {place} is out of reach: add {} to --secret-namespaces", place.namespace))
    })
}
