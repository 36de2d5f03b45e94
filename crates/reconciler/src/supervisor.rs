//! Keeps one task for each tenant and each set. It never waits for any of them.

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
use crate::controller::Role;
use crate::hub::{Hub, Key};
use crate::shard::{self, Shard};
use crate::{discovery, fleet, overrides, tenant};

const AFTER_PANIC: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Job {
    /// With its UID, so that a TenantCluster made anew starts afresh.
    Tenant(Key, Option<String>),
    /// A TenantCluster that has our finalizer and is outside `--namespace-selector`.
    Release(Key),
    Set(String),
    Override(Key),
    Discovery,
    Shards,
}

impl Job {
    fn is_for(&self, role: Role, shard: Shard) -> bool {
        match self {
            Self::Tenant(key, _) | Self::Release(key) => role != Role::Fleet && shard.has(key),
            Self::Shards => role == Role::Fleet,
            Self::Set(_) | Self::Override(_) | Self::Discovery => role != Role::Tenants,
        }
    }
}

/// Runs for ever. Dropping it cancels every task.
pub(crate) async fn run(context: &Arc<Context>, role: Role) {
    let mut roster = context.hub.on_roster();
    let mut tasks = BTreeMap::new();
    if role == Role::Fleet {
        shard::recall(context);
    }
    loop {
        let mut wanted = jobs(&context.hub);
        wanted.extend((!context.settings.discover.is_empty()).then_some(Job::Discovery));
        wanted.insert(Job::Shards);
        wanted.retain(|job| tasks.contains_key(job) || job.is_for(role, context.settings.shard));
        tasks.retain(|job, _| wanted.contains(job));
        for job in wanted {
            tasks
                .entry(job.clone())
                .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(work(context.clone(), job))));
        }
        roster.changed().await;
    }
}

fn jobs(hub: &Hub) -> BTreeSet<Job> {
    let tenants = hub.members().into_iter().filter_map(|member| {
        let key = Key::of(&*member.cluster);
        if member.is_managed() {
            return Some(Job::Tenant(key, member.cluster.uid()));
        }
        // A namespace that the watch has not shown yet is not outside the selector.
        let is_outside = hub.state().namespaces.contains_key(&Key::global(&key.namespace));
        (is_outside && member.cluster.has_finalizer(marks::FINALIZER)).then_some(Job::Release(key))
    });
    let overrides: Vec<Job> = hub.state().overrides.keys().cloned().map(Job::Override).collect();
    tenants.chain(hub.set_names().into_iter().map(Job::Set)).chain(overrides).collect()
}

/// A bug that one object sets off must not take the rest of the fleet with it.
async fn work(context: Arc<Context>, job: Job) {
    loop {
        // Boxed, or each task would be as large as the largest kind of job.
        let run = match &job {
            Job::Tenant(key, _) => tenant::run(&context, key).boxed(),
            Job::Release(key) => tenant::let_go(&context, key).boxed(),
            Job::Override(key) => overrides::run(&context, key).boxed(),
            Job::Shards => shard::monitor(&context).boxed(),
            Job::Discovery => discovery::run(&context).boxed(),
            Job::Set(name) => fleet::run(&context, name).boxed(),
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
