//! The CAs that the hub keeps for one set: those that it follows, and those that it issues.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::ObjectRef;
use hookherd_client::backoff::Backoff;
use hookherd_client::clock;
use hookherd_client::http::CallError;
use hookherd_client::hub::ca_source::SourceReader;
use hookherd_client::hub::named_watches::{CaKind, NamedWatches};
use hookherd_client::secrets::{self, Failure};
use hookherd_manifest::{CaSource, Owner, hash};
use hookherd_plan::ca::hub::{Keyring, RotationStep, advance};
use hookherd_plan::ca::{
    Confirmations, OwnedSecret, RotationInput, SecretWrite, Serving, TLS, secret_data, set_of, switch_delay,
};
use hookherd_plan::model::{Now, SetView, Trust, Wakeup};
use hookherd_plan::set::FleetView;
use hookherd_plan::set::ca::{self, WantedCa};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::core::DynamicObject;
use kube_runtime::events::EventType;
use tracing::warn;

use crate::context::Context;
use crate::hub::Writer;
use crate::key::Key;
use crate::queue::Urgency;
use crate::settings::Settings;

/// This is more writes than any one pass needs. The rest waits, in case somebody keeps undoing them.
const MAX_WRITES: usize = 5;

struct ManagedCa<'a> {
    set: &'a SetView,
    wanted: &'a WantedCa<'a>,
    serving: &'a ObjectRef,
    /// The hash of the CA that every tenant has confirmed.
    confirmed: Option<String>,
}

pub(super) struct SetCas {
    context: Arc<Context>,
    owner: Owner,
    watches: NamedWatches,
    confirmations: Confirmations,
    backoff: Backoff,
    /// After a failure, nothing is written before this.
    retry_at: Duration,
}

impl SetCas {
    pub(super) fn new(context: Arc<Context>, set: &str) -> Self {
        let queue = context.store.queues.sets.clone();
        let name = set.to_owned();
        Self {
            owner: Owner::new(&context.settings.instance, "", set),
            watches: NamedWatches::new(context.client.clone(), move || queue.wake(&name, Urgency::Now)),
            context,
            confirmations: Confirmations::default(),
            backoff: Backoff::default(),
            retry_at: Duration::ZERO,
        }
    }

    /// Brings the Secrets up to date, and returns what the record should say of each source. All of it is decided at one
    /// reading of the clock, so that nothing can end between a decision and the timer for the next one.
    pub(super) async fn advance(
        &mut self,
        view: &FleetView<'_>,
        wakeup: &mut Wakeup,
        now: Now,
    ) -> BTreeMap<String, Trust> {
        self.confirmations.start_pass();
        let mut cas = BTreeMap::new();
        if let Some(set) = view.set.filter(|set| set.has_finalizer && !set.terminating && view.can_store) {
            for (id, wanted) in ca::wanted(set, view) {
                let stored = view.record.and_then(|record| record.cas.get(&id)).cloned().unwrap_or_default();
                let result = match wanted.source {
                    CaSource::Managed { secret, .. } => {
                        let is_confirmed =
                            stored.awaits_switch() && ca::is_confirmed(set, view, wanted.source, &stored);
                        let delay = switch_delay(&set.ca, &stored, &wanted.names);
                        let confirmed = is_confirmed
                            .then(|| self.confirmations.confirm(stored.hash(), delay, wakeup, now))
                            .flatten();
                        let ca = ManagedCa { set, wanted: &wanted, serving: secret, confirmed };
                        self.issue(&stored, ca, wakeup, now).await
                    }
                    _ => self.follow(&stored, &wanted, set, now).await,
                };
                let mut trust = stored;
                match result {
                    Ok(new) => trust = new,
                    Err(Failure::Permanent(problem)) => trust.problem = Some(problem),
                    Err(Failure::Transient(_)) => {}
                }
                if let Some(time) = trust.next_change(now.wall) {
                    wakeup.at_time(time, now);
                }
                cas.insert(id, trust);
            }
        }
        if self.retry_at > now.tick {
            wakeup.at(self.retry_at);
        }
        self.watches.sweep();
        cas
    }

    async fn follow(
        &mut self,
        stored: &Trust,
        wanted: &WantedCa<'_>,
        set: &SetView,
        now: Now,
    ) -> Result<Trust, Failure> {
        let check_readable = |place: &ObjectRef| check_readable(&self.context.settings, place);
        let mut reader = SourceReader { watches: &mut self.watches, check_readable: &check_readable };
        let mut trust = stored.clone();
        reader.follow(&mut trust, wanted.source, &set.ca, now.wall).await.map(|()| trust)
    }

    async fn issue(
        &mut self,
        stored: &Trust,
        ca: ManagedCa<'_>,
        wakeup: &mut Wakeup,
        now: Now,
    ) -> Result<Trust, Failure> {
        let ManagedCa { set, wanted, serving, confirmed } = ca;
        check_readable(&self.context.settings, serving)?;
        let input =
            RotationInput { settings: &set.ca, names: &wanted.names, confirmed: confirmed.as_deref(), now: now.wall };
        let owner = self.owner.clone();
        let serving = OwnedSecret { place: serving, type_: TLS, owner: &owner, set: &set.name };
        let keyring = OwnedSecret {
            place: &keyring_place(&self.context.settings, &set.name, wanted.source),
            type_: "Opaque",
            ..serving
        };
        let mut trust = self.take_over(serving, keyring, wanted.source).await?.unwrap_or_else(|| stored.clone());
        let mut failure =
            Failure::Permanent(format!("Secret {} keeps being changed: stop its other writer", serving.place));
        for _ in 0..MAX_WRITES {
            let served = self.find(serving).await?;
            let keys = self.find(keyring).await?;
            let in_use = Serving::read(&secret_data(served.as_ref()), Serving::KEYS);
            let step = advance(&mut trust, &Keyring::read(&secret_data(keys.as_ref())), in_use.as_ref(), &input)
                .map_err(|error| Failure::Permanent(format!("cannot issue a certificate: {error}")))?;
            let is_loss = matches!(&step, RotationStep::Keyring(new) if new.is_key_lost());
            let (write, old) = match step {
                RotationStep::Done(again) => {
                    self.backoff.reset();
                    wakeup.at_time(again, now);
                    return Ok(trust);
                }
                _ if now.tick < self.retry_at => return Ok(stored.clone()),
                RotationStep::Keyring(new) => (keyring.write(keys.as_ref(), new.data(), "the CA's keys change"), keys),
                RotationStep::Serving(new) => {
                    (serving.write(served.as_ref(), new.data(Serving::KEYS), "a new serving certificate"), served)
                }
            };
            if let Err(error) = self.send(&write, old.as_ref()).await {
                failure = error;
                break;
            } else if is_loss {
                self.report_lost_key(&set.name).await;
            }
        }
        self.retry_at = clock::tick() + self.backoff.next_pause();
        Err(failure)
    }

    async fn report_lost_key(&self, set: &str) {
        let Some(object) = self.context.store.state().sets.get(&Key::global(set)).map(|it| it.entry.object.clone())
        else {
            return;
        };
        let note = "the key of the managed CA is lost. The serving certificate stays in use, and a rotation begins after \
                    keepPrevious at the latest: restore every TenantCluster before that";
        Writer(&self.context).event(&*object, EventType::Warning, "CAKeyLost", note).await;
    }

    /// A CA goes with its serving Secret from a set that is deleted to one that names it. The Secret's marks change last, so
    /// that this can be repeated after a crash. Returns what the other set's record says of the CA.
    async fn take_over(
        &mut self,
        serving: OwnedSecret<'_>,
        keyring: OwnedSecret<'_>,
        source: &CaSource,
    ) -> Result<Option<Trust>, Failure> {
        let context = self.context.clone();
        let sets = context.store.sets();
        let found = self.read(serving.place).await?;
        let Some(set) = set_of(found.as_ref()).filter(|set| *set != serving.set && sets.is_going(set)) else {
            return Ok(None);
        };
        let former = OwnedSecret { owner: &Owner::new(&context.settings.instance, "", set), set, ..serving };
        former.verify(found.as_ref()).map_err(Failure::Permanent)?;
        let former_keyring =
            OwnedSecret { place: &keyring_place(&context.settings, set, source), type_: keyring.type_, ..former };
        if let Some(keys) = self.find(former_keyring).await? {
            let own = self.find(keyring).await?;
            let data = secret_data(Some(&keys));
            if secret_data(own.as_ref()) != data {
                self.send(&keyring.write(own.as_ref(), data, "it changes hands"), own.as_ref()).await?;
            }
            self.delete(former_keyring).await?;
        }
        self.send(&serving.write(found.as_ref(), secret_data(found.as_ref()), "it changes hands"), found.as_ref())
            .await?;
        Ok(sets.records.get(set).and_then(|record| record.cas.get(&source.id())).cloned())
    }

    /// This is best effort, since what it leaves is a key that nobody trusts.
    pub(super) async fn clean_up(&mut self, set: &SetView, view: &FleetView<'_>) -> Result<(), CallError> {
        let owner = self.owner.clone();
        let sets = self.context.store.sets();
        for source in ca::obsolete(set, view).into_iter().filter(|source| sets.users_of(source).next().is_none()) {
            let CaSource::Managed { secret, .. } = source else { continue };
            for (place, type_) in [(secret, TLS), (&keyring_place(&self.context.settings, &set.name, source), "Opaque")]
            {
                match self.delete(OwnedSecret { place, type_, owner: &owner, set: &set.name }).await {
                    Ok(()) => {}
                    Err(Failure::Transient(error)) if !view.overdue => return Err(error),
                    Err(_) => warn!(set = set.name, "Secret {place} is left on the hub"),
                }
            }
        }
        Ok(())
    }

    async fn delete(&mut self, secret: OwnedSecret<'_>) -> Result<(), Failure> {
        let found = self.find(secret).await?;
        match secret.delete(found.as_ref()) {
            Some(write) => self.send(&write, found.as_ref()).await,
            None => Ok(()),
        }
    }

    async fn find(&mut self, secret: OwnedSecret<'_>) -> Result<Option<Secret>, Failure> {
        let found = self.read(secret.place).await?;
        secret.verify(found.as_ref()).map_err(Failure::Permanent)?;
        Ok(found)
    }

    async fn read(&mut self, place: &ObjectRef) -> Result<Option<Secret>, Failure> {
        let seen = self.watches.get(CaKind::Secret, place).await;
        let seen = seen.map_err(|error| Failure::of(error, &format!("list and watch Secret {place}")))?;
        let parse = |object: Arc<DynamicObject>| Arc::unwrap_or_clone(object).try_parse();
        seen.map(parse).transpose().map_err(|_| Failure::Transient(CallError::Garbled))
    }

    /// Returns once the watch has moved past `old`. The caller reads again, since the write may have lost a race.
    async fn send(&mut self, write: &SecretWrite, old: Option<&Secret>) -> Result<(), Failure> {
        let sent = secrets::send(self.context.client.clone(), write, "hub", Some(&self.context.metrics)).await;
        sent.map_err(|error| Failure::of(error, &format!("{} Secret {}", write.change.verb(), write.place)))?;
        let version = old.and_then(ResourceExt::resource_version);
        self.watches.past(CaKind::Secret, &write.place, version).await.map(drop).map_err(Failure::Transient)
    }
}

fn keyring_place(settings: &Settings, set: &str, source: &CaSource) -> ObjectRef {
    ObjectRef { namespace: settings.namespace.clone(), name: format!("hookherd-ca-{}", hash(&(set, source), 16)) }
}

fn check_readable(settings: &Settings, place: &ObjectRef) -> Result<(), Failure> {
    if settings.reads_secrets_in(&place.namespace) || place.namespace == settings.namespace {
        return Ok(());
    }
    Err(Failure::Permanent(format!("Secret {place} is out of reach: add {} to --secret-namespaces", place.namespace)))
}
