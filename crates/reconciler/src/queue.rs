//! Runs a reconciler for each key on kube-runtime's `Controller`, which schedules, deduplicates and requeues.
//!
//! The hub's store says which key a change concerns, so the `Controller` has no watches of its own. A key may outlive
//! its object, as the record of a deleted set does, so the `Controller`'s reader holds only a stub for each key.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use hookherd_client::clock;
use kube::ResourceExt;
use kube::core::{ApiResource, DynamicObject};
use kube_runtime::controller::{Action, Config, Controller};
use kube_runtime::reflector::store::Writer;
use kube_runtime::watcher::Event;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::error;

pub(crate) const AFTER_PANIC: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Urgency {
    /// The change waits for the pause after the last pass, so that a fleet's reports are taken in together.
    /// kube-runtime's own debounce would not do, since it starts afresh with each change and so may never end.
    Soon,
    Now,
}

/// What is kept for one key from one pass to the next.
pub(crate) trait Reconciler: Send + 'static {
    fn reconcile(&mut self) -> impl Future<Output = Requeue> + Send;
}

pub(crate) enum Requeue {
    /// Reconcile again at the tick `at`, and after any change. One that is not urgent waits for `pause`.
    Later { at: Option<Duration>, pause: Duration },
    /// Nothing is left under this key.
    Never,
}

struct Entry<R> {
    reconciler: R,
    due: Option<Duration>,
    paused_until: Duration,
}

struct Keys {
    /// The keys that have changed since their last pass began.
    changed: BTreeMap<String, Urgency>,
    /// Those of them that the `Controller` has yet to be told of.
    untold: BTreeSet<String>,
    stubs: Writer<DynamicObject>,
}

pub(crate) struct WorkQueue {
    resource: ApiResource,
    keys: Mutex<Keys>,
    has_untold: Notify,
}

impl WorkQueue {
    /// The keys are names of objects of this kind.
    pub(crate) fn new(resource: ApiResource) -> Arc<Self> {
        let mut stubs = Writer::new(resource.clone());
        stubs.apply_watcher_event(&Event::Init);
        stubs.apply_watcher_event(&Event::InitDone);
        let keys = Mutex::new(Keys { changed: BTreeMap::new(), untold: BTreeSet::new(), stubs });
        Arc::new(Self { resource, keys, has_untold: Notify::new() })
    }

    pub(crate) fn wake(&self, key: &str, urgency: Urgency) {
        let mut keys = self.keys.lock();
        if keys.changed.get(key) < Some(&urgency) {
            keys.changed.insert(key.to_owned(), urgency);
            keys.untold.insert(key.to_owned());
            self.has_untold.notify_one();
        }
    }

    /// Runs for ever, with at most `concurrency` passes at once; 0 is no limit. Dropping it cancels them.
    pub(crate) async fn run<R: Reconciler>(
        self: Arc<Self>,
        concurrency: u16,
        new: impl Fn(&str) -> R + Send + Sync + 'static,
    ) {
        let reader = self.keys.lock().stubs.as_reader();
        let triggers = stream::unfold(self.clone(), async |queue| Some((Ok(queue.next_stub().await), queue)));
        let controller = Controller::for_stream_with(triggers, reader, self.resource.clone());
        let shared = Arc::new((self, Mutex::new(BTreeMap::new()), new));
        let reconcile = async |stub: Arc<DynamicObject>, shared: Arc<(Arc<Self>, _, _)>| {
            let (queue, entries, new) = &*shared;
            Ok::<_, Infallible>(queue.reconcile::<R>(&stub, entries, new).await)
        };
        let results = controller.with_config(Config::default().concurrency(concurrency)).run(
            reconcile,
            |_, never, _| match *never {},
            shared,
        );
        results.for_each(async |_| {}).await;
    }

    async fn next_stub(&self) -> DynamicObject {
        loop {
            if let Some(stub) = self.pop_stub() {
                return stub;
            }
            self.has_untold.notified().await;
        }
    }

    fn pop_stub(&self) -> Option<DynamicObject> {
        let mut keys = self.keys.lock();
        let stub = DynamicObject::new(&keys.untold.pop_first()?, &self.resource);
        keys.stubs.apply_watcher_event(&Event::Apply(stub.clone()));
        Some(stub)
    }

    /// The `Controller` never runs this twice at once for one key.
    async fn reconcile<R: Reconciler>(
        &self,
        stub: &DynamicObject,
        entries: &Mutex<BTreeMap<String, Entry<R>>>,
        new: &(impl Fn(&str) -> R + Sync),
    ) -> Action {
        let key = stub.name_any();
        let requeue = |at: Duration| Action::requeue(at.saturating_sub(clock::tick()));
        let not_before =
            entries.lock().get(&key).map(|entry| entry.paused_until.min(entry.due.unwrap_or(Duration::MAX)));
        if let Some(at) = self.postpone(&key, not_before) {
            return requeue(at);
        }
        let known = entries.lock().remove(&key);
        let mut reconciler = known.map_or_else(|| new(&key), |entry| entry.reconciler);
        // A bug that one object sets off must not take the others with it.
        match AssertUnwindSafe(reconciler.reconcile()).catch_unwind().await {
            Ok(Requeue::Later { at, pause }) => {
                entries.lock().insert(key, Entry { reconciler, due: at, paused_until: clock::tick() + pause });
                at.map_or_else(Action::await_change, requeue)
            }
            Ok(Requeue::Never) => {
                let mut keys = self.keys.lock();
                if !keys.changed.contains_key(&key) {
                    keys.stubs.apply_watcher_event(&Event::Delete(stub.clone()));
                }
                Action::await_change()
            }
            Err(_) => {
                error!(
                    kind = self.resource.kind,
                    key, "the reconciler panicked, which is a bug in hookherd; it starts again"
                );
                Action::requeue(AFTER_PANIC)
            }
        }
    }

    /// Returns until when the key's pass is put off. If it is not, the key's changes count as taken in.
    fn postpone(&self, key: &str, not_before: Option<Duration>) -> Option<Duration> {
        let mut keys = self.keys.lock();
        let until = not_before.filter(|at| *at > clock::tick() && keys.changed.get(key) == Some(&Urgency::Soon));
        if until.is_none() {
            keys.changed.remove(key);
        }
        until
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Namespace;
    use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

    use super::*;

    struct Recorder(String, UnboundedSender<String>);

    impl Reconciler for Recorder {
        async fn reconcile(&mut self) -> Requeue {
            self.1.send(self.0.clone()).unwrap();
            match self.0.as_str() {
                "panics" => panic!("on purpose"),
                "gone" => Requeue::Never,
                _ => Requeue::Later { at: None, pause: Duration::from_secs(3600) },
            }
        }
    }

    #[tokio::test]
    async fn a_change_wakes_only_its_key_and_only_an_urgent_one_cuts_the_pause_short() {
        let queue = WorkQueue::new(ApiResource::erase::<Namespace>(&()));
        let (sender, mut passes) = unbounded_channel();
        tokio::spawn(queue.clone().run(0, move |key| Recorder(key.to_owned(), sender.clone())));
        for key in ["a", "panics", "gone", "gone", "b"] {
            queue.wake(key, Urgency::Soon);
            assert_eq!(passes.recv().await.unwrap(), key);
        }
        queue.wake("a", Urgency::Soon);
        for key in ["b", "b", "a"] {
            queue.wake(key, Urgency::Now);
            assert_eq!(passes.recv().await.unwrap(), key);
        }
        assert!(passes.is_empty());
    }
}
