//! Keeps one task for each tenant, and one for each controller. It never waits for any of them.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use hookherd_api::marks;
use kube::ResourceExt;
use kube::core::FinalizerExt;
use tokio_util::task::AbortOnDropHandle;
use tracing::error;

use crate::context::Context;
use crate::election::shards;
use crate::key::Key;
use crate::queue::AFTER_PANIC;
use crate::shard::Shard;
use crate::store::Store;
use crate::{controllers, tenant};

/// Each look goes over all tenants, so the changes to a large fleet are taken in together.
const PAUSE_PER_TASK: Duration = Duration::from_micros(50);

/// Which loops a Lease is for.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Role {
    /// Those of sets, overrides and discovery.
    Fleet,
    /// Those of one shard's tenants.
    Tenants,
    Both,
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Job {
    /// With its UID, so that a TenantCluster made anew starts afresh.
    Tenant(Key, Option<String>),
    /// A TenantCluster that has our finalizer and is outside `--namespace-selector`.
    Release(Key),
    Sets,
    Overrides,
    Discovery,
    Unreadable,
    Shards,
}

impl Job {
    fn is_for(&self, role: Role, shard: Shard) -> bool {
        match self {
            Self::Tenant(key, _) | Self::Release(key) => role != Role::Fleet && shard.has(key),
            Self::Shards => role == Role::Fleet,
            Self::Sets | Self::Overrides | Self::Discovery | Self::Unreadable => role != Role::Tenants,
        }
    }
}

/// Runs for ever. Dropping it cancels every task.
pub(crate) async fn run(context: &Arc<Context>, role: Role) {
    let mut tasks_changed = context.store.on_tasks();
    let mut tasks = BTreeMap::new();
    if role == Role::Fleet {
        shards::recall(context);
    }
    loop {
        let mut wanted = tenant_jobs(&context.store);
        wanted.extend([Job::Sets, Job::Overrides, Job::Discovery, Job::Unreadable, Job::Shards]);
        wanted.retain(|job| tasks.contains_key(job) || job.is_for(role, context.settings.shard));
        tasks.retain(|job, _| wanted.contains(job));
        for job in wanted {
            tasks
                .entry(job.clone())
                .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(work(context.clone(), job))));
        }
        tokio::time::sleep(PAUSE_PER_TASK * tasks.len().try_into().unwrap_or(u32::MAX)).await;
        tasks_changed.changed().await;
    }
}

fn tenant_jobs(store: &Store) -> BTreeSet<Job> {
    let state = store.state();
    let mut jobs = BTreeSet::new();
    for (key, tenant) in state.tenants.all().iter().filter(|(key, _)| state.clusters.contains_key(key)) {
        if tenant.is_managed() {
            jobs.insert(Job::Tenant(key.clone(), tenant.cluster.uid()));
        // A namespace that the watch has not shown yet is not outside the selector.
        } else if state.namespaces.contains_key(&Key::global(&key.namespace))
            && tenant.cluster.has_finalizer(marks::FINALIZER)
        {
            jobs.insert(Job::Release(key.clone()));
        }
    }
    jobs
}

/// A bug that one object sets off must not take the rest of the fleet with it.
async fn work(context: Arc<Context>, job: Job) {
    loop {
        // Boxed, or each task would be as large as the largest kind of job.
        let run = match &job {
            Job::Tenant(key, _) => tenant::run(&context, key).boxed(),
            Job::Release(key) => tenant::let_go(&context, key).boxed(),
            Job::Sets => controllers::sets(context.clone()).boxed(),
            Job::Overrides => controllers::overrides(context.clone()).boxed(),
            Job::Discovery => controllers::discovery(context.clone()).boxed(),
            Job::Unreadable => controllers::report_unreadable(&context).boxed(),
            Job::Shards => shards::monitor(&context).boxed(),
        };
        match AssertUnwindSafe(run).catch_unwind().await {
            // Its object is gone or has left. If it is back before the supervisor has looked, so is the job.
            Ok(()) => tokio::time::sleep(Duration::from_millis(100)).await,
            Err(_) => {
                error!(?job, "the task panicked, which is a bug in hookherd; it starts again");
                tokio::time::sleep(AFTER_PANIC).await;
            }
        }
    }
}
