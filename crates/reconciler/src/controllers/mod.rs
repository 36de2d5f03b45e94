//! The loops of sets, overrides and discovery. Each is a reconciler on a work queue that the store wakes by key.

mod discovery;
mod overrides;
mod set;
mod set_cas;
mod status;
mod unreadable;

use std::sync::Arc;

use self::discovery::DiscoveryReconciler;
use self::overrides::OverrideReconciler;
use self::set::SetReconciler;
pub(crate) use self::unreadable::report_unreadable;
use crate::context::Context;

/// The number of namespaces in which discovery writes at once.
const DISCOVERY_CONCURRENCY: u16 = 4;

pub(crate) async fn sets(context: Arc<Context>) {
    context.store.queues.sets.clone().run(0, move |name| SetReconciler::new(context.clone(), name)).await;
}

pub(crate) async fn overrides(context: Arc<Context>) {
    context.store.queues.overrides.clone().run(0, move |name| OverrideReconciler::new(context.clone(), name)).await;
}

pub(crate) async fn discovery(context: Arc<Context>) {
    let queue = context.store.queues.discovery.clone();
    queue.run(DISCOVERY_CONCURRENCY, move |namespace| DiscoveryReconciler::new(context.clone(), namespace)).await;
}
