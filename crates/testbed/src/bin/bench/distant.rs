//! One tenant behind a relay with a long round trip. Each time is taken at its API server, and is given in round trips.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use hookherd_testbed::fixtures::VALIDATING;
use hookherd_testbed::{Backend, DistantRelay, check, path, wait};
use serde_json::{Value, json};

use crate::fleet::Server;
use crate::hub::Hub;
use crate::sets;
use crate::times::median;
use crate::watches::{Watches, Webhook, has_change};

const ROUND_TRIP: Duration = Duration::from_millis(400);
const SET: &str = "distant";
const OBJECTS: usize = 10;

/// The set's objects. Each has the rules of its own change.
fn objects(backend: &Backend, changes: [u32; OBJECTS]) -> Vec<Value> {
    let object = |(index, change)| sets::configuration(VALIDATING, &format!("c{index}"), "far", backend, change);
    changes.into_iter().enumerate().map(object).collect()
}

fn names(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|index| format!("c{index}-far"))
}

fn is_enforced(webhook: &Webhook) -> bool {
    webhook.match_conditions.is_none()
}

struct Scene {
    hub: Hub,
    server: Server,
    direct: Value,
}

impl Scene {
    /// From just before `act` until the first `count` objects are shown as wanted.
    async fn time<T>(
        &self,
        count: usize,
        is_wanted: impl Fn(&Webhook) -> bool,
        act: impl Future<Output = Result<T>>,
    ) -> Result<Duration> {
        let mut watches = Watches::open([&self.direct]).await?;
        let started = Instant::now();
        let (_, shown) = tokio::try_join!(act, watches.show(names(count), is_wanted))?;
        self.hub.ready(SET, 1).await?;
        Ok(shown - started)
    }

    async fn deliver(&self, objects: Vec<Value>) -> Result<()> {
        self.hub.edit(SET, &json!({"configurations": objects})).await
    }
}

fn report(what: &str, times: &[Duration]) {
    println!("  {what}: {:.1}", median(times).div_duration_f64(ROUND_TRIP));
}

pub async fn distant(binary: &Path, runs: usize) -> Result<()> {
    let hub = Hub::start(binary).await?;
    let server = Server::start(&hub, "far").await?;
    let token = server.account("far").await?;
    let relay = DistantRelay::start(server.cluster.port, ROUND_TRIP).await?;
    let far = server.cluster.kubeconfig(&format!("https://127.0.0.1:{}", relay.port), &token);
    let tenant = hub.prepare("far", &far).await?;
    let scene = Scene { direct: server.cluster.kubeconfig(&server.cluster.url(), &token), hub, server };
    let backends = [Backend::start().await?, Backend::start().await?];
    let mut changes = [0; OBJECTS];
    scene.hub.api.create(&sets::of(SET, objects(&backends[0], changes)[..1].to_vec())).await?;
    println!("Round trips of {ROUND_TRIP:?}");
    report(
        "from onboarding to one enforced object",
        &[scene.time(1, is_enforced, scene.hub.api.create(&tenant)).await?],
    );
    scene.hub.api.delete(&path(&tenant)).await?;
    wait::until("a deletion", async || check!(scene.hub.api.find(&path(&tenant)).await?.is_none())).await?;
    scene.deliver(objects(&backends[0], changes)).await?;
    report("from onboarding to ten", &[scene.time(OBJECTS, is_enforced, scene.hub.api.create(&tenant)).await?]);

    let runs = runs.min(3);
    let mut change = 0;
    for count in [1, 9] {
        let mut times = Vec::new();
        for _ in 0..runs {
            change += 1;
            changes[..count].fill(change);
            times.push(scene.time(count, has_change(change), scene.deliver(objects(&backends[0], changes))).await?);
        }
        report(&format!("to change {count} of its objects"), &times);
    }
    for count in [1, OBJECTS] {
        let paths: Vec<_> = objects(&backends[0], changes).iter().take(count).map(path).collect();
        let mut times = Vec::new();
        for _ in 0..runs {
            let delete = try_join_all(paths.iter().map(|path| scene.server.admin.delete(path)));
            times.push(scene.time(count, is_enforced, delete).await?);
            // Repairs in quick succession are taken for a fight, and are slowed down.
            change += 1;
            changes.fill(change);
            scene.time(OBJECTS, has_change(change), scene.deliver(objects(&backends[0], changes))).await?;
        }
        report(&format!("to restore {count} deleted"), &times);
    }
    let mut times = Vec::new();
    for run in 1..=runs {
        let backend = &backends[run % 2];
        let mut all = objects(&backends[0], changes);
        all[0] = objects(backend, changes).swap_remove(0);
        for webhook in all[0]["webhooks"].as_array_mut().into_iter().flatten() {
            webhook["clientConfig"]["url"] = json!(backend.url(&format!("/tenants/moved{run}/deny")));
        }
        let is_moved =
            |it: &Webhook| it.client_config.url.as_ref().is_some_and(|url| url.contains(&format!("moved{run}")));
        times.push(scene.time(1, is_moved, scene.deliver(all)).await?);
    }
    report("to move one object to a new endpoint", &times);
    Ok(())
}
