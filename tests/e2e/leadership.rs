//! With two replicas, one writes.

use std::collections::BTreeSet;
use std::time::Duration;

use hookherd_client::config::{Config, Kubeconfig};
use hookherd_metrics::Metrics;
use hookherd_reconciler::{Settings, Shard};
use hookherd_testbed::{Controller, Mode, Relay, Request, Signal, check, http, wait};
use serde_json::{Value, json};

use crate::world::*;

struct Replica {
    account: String,
    relay: Relay,
    controller: Controller,
}

impl Replica {
    async fn start(world: &World, name: &str) -> Self {
        let (account, relay) = (format!("{}-{name}", world.id), Relay::start(world.hub_cluster().port).await.unwrap());
        let mut command = world.command(&account, &relay).await;
        let controller = Controller::spawn(&mut command, world.dir.path().join(format!("{name}.log"))).unwrap();
        controller.ready().await.unwrap();
        Self { account, relay, controller }
    }

    async fn has_role(&self, leads: bool) -> anyhow::Result<()> {
        check!(
            self.controller.metric("hookherd_leader").await? == Some(f64::from(leads)),
            "{}",
            self.controller.process.log_tail()
        )
    }

    async fn leads_within(&self, seconds: u64) {
        wait::within(Duration::from_secs(seconds), "the takeover", async || self.has_role(true).await).await.unwrap();
    }

    /// Its writes that the hub took, and its attempts on tenants.
    fn writes(&self, world: &World) -> (usize, usize) {
        let to_hub =
            world.hub_cluster().requests("default", &self.account).unwrap().into_iter().filter(Request::is_write);
        (to_hub.count(), self.controller.process.log().matches(" diff=").count())
    }
}

struct Pair {
    world: World,
    tenant: Tenant,
    configuration: Value,
    leader: Replica,
    standby: Replica,
}

impl Pair {
    async fn start() -> Self {
        let world = World::idle().await;
        let leader = Replica::start(&world, "one").await;
        leader.leads_within(60).await;
        let (standby, tenant) = (Replica::start(&world, "two").await, world.tenant("a", 0).await);
        let mut pair = Self { configuration: world.validating(), world, tenant, leader, standby };
        pair.change(9).await;
        tokio::time::sleep(A_WHILE).await;
        // The tests rely on counts that stay as they are, so a write has to show in them.
        let (to_hub, to_tenants) = pair.leader.writes(&pair.world);
        assert!(to_hub > 0, "the hub's audit log does not show the leader's writes");
        assert_eq!(to_tenants, pair.tenant.writes().len(), "the leader's log and the tenant's audit log disagree");
        pair
    }

    async fn change(&mut self, timeout: u32) {
        self.configuration["webhooks"][0]["timeoutSeconds"] = json!(timeout);
        let set = self.world.set("policy", &[&self.configuration], json!({})).await;
        self.world.ready(&set, 1).await;
        self.tenant.has(&self.configuration, "/webhooks/0/timeoutSeconds", json!(timeout)).await;
    }

    /// The old leader comes back to a tenant that no longer looks as it wants it to.
    async fn returns_without_a_write(mut self, bring_back: impl FnOnce(&mut Replica)) {
        self.standby.leads_within(20).await;
        self.change(2).await;
        let before = (self.leader.writes(&self.world), self.tenant.writes());
        bring_back(&mut self.leader);
        eventually("it to stand by", async || self.leader.has_role(false).await).await;
        self.leader.controller.ready().await.unwrap();
        wait::stays(A_WHILE * 2, "the new leader", async || self.standby.has_role(true).await).await.unwrap();
        assert_eq!((self.leader.writes(&self.world), self.tenant.writes()), before);
        assert!(!self.leader.controller.metrics().await.unwrap().contains("hookherd_tenants"));

        // It is still good for the next term.
        assert!(self.standby.controller.stop().await.unwrap().success());
        self.leader.leads_within(3).await;
        self.change(3).await;
    }
}

#[tokio::test]
async fn a_standby_is_ready_and_idle_and_takes_over_within_3_seconds_of_sigterm() {
    let mut pair = Pair::start().await;
    assert_eq!(pair.standby.writes(&pair.world), (0, 0));
    assert_eq!(http::get(pair.standby.controller.port, "/readyz").await.unwrap().0, 200);
    let gauges = |text: String| {
        text.lines().filter(|line| line.starts_with("hookherd_tenant") || line.starts_with("hookherd_set")).count()
    };
    assert_eq!(gauges(pair.standby.controller.metrics().await.unwrap()), 0);
    assert_ne!(gauges(pair.leader.controller.metrics().await.unwrap()), 0);

    // Deleting or clearing the Lease must not make two leaders.
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/hookherd", pair.world.id);
    pair.world.hub.merge(&lease, &json!({"spec": {"holderIdentity": ""}})).await.unwrap();
    wait::stays(A_WHILE * 2, "the standby", async || pair.standby.has_role(false).await).await.unwrap();
    pair.world.hub.delete(&lease).await.unwrap();
    wait::stays(A_WHILE * 3, "the standby", async || pair.standby.has_role(false).await).await.unwrap();

    let to_tenant = pair.tenant.writes();
    pair.leader.controller.process.signal(Signal::TERM).unwrap();
    pair.standby.leads_within(3).await;
    tokio::time::sleep(A_WHILE).await;
    assert_eq!(pair.standby.writes(&pair.world), (0, 0), "a takeover is no reason to write");
    assert_eq!(pair.tenant.writes(), to_tenant);
    pair.change(2).await;
}

#[tokio::test]
async fn after_kill_9_the_standby_leads_within_20_seconds_whatever_the_leases_times_say() {
    let mut pair = Pair::start().await;
    pair.leader.controller.process.signal(Signal::KILL).unwrap();
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/hookherd", pair.world.id);
    pair.world.hub.merge(&lease, &json!({"spec": {"renewTime": "2999-01-01T00:00:00.000000Z"}})).await.unwrap();
    pair.standby.leads_within(20).await;
    pair.change(2).await;
}

#[tokio::test]
async fn a_frozen_leader_writes_nothing_when_it_thaws() {
    let mut pair = Pair::start().await;
    pair.leader.controller.process.signal(Signal::STOP).unwrap();
    pair.returns_without_a_write(|old| old.controller.process.signal(Signal::CONT).unwrap()).await;
}

#[tokio::test]
async fn a_leader_that_is_cut_off_from_the_hub_stops_by_itself() {
    let pair = Pair::start().await;
    pair.leader.relay.set(Mode::Hang);
    pair.returns_without_a_write(|old| old.relay.set(Mode::Pass)).await;
}

#[tokio::test]
async fn the_lease_is_renewed_however_long_the_tenants_work_queues() {
    let world = World::idle().await;
    let token = world.hub.account(&world.id, &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}])).await;
    let kubeconfig = world.hub_cluster().kubeconfig(&world.hub_cluster().url(), &token.unwrap());
    let file = Kubeconfig::load(Some(&world.dir.write("hub", kubeconfig.to_string()).unwrap())).unwrap();
    let config = Config::new(file.context(&file.current_context().unwrap()).unwrap()).unwrap();
    let settings = Settings {
        namespace: world.id.clone(),
        namespace_selector: Default::default(),
        instance: world.id.clone(),
        candidate: Some("busy".to_owned()),
        shard: Shard::ALL,
        concurrency: 1,
        cleanup_timeout: Duration::ZERO,
        allowed_commands: Vec::new(),
        providers: Default::default(),
        secret_namespaces: Vec::new(),
        discover: Vec::new(),
        interpreters: false,
        allow_redirect: false,
        allow_tenant_pause: false,
    };
    // Nothing drives this runtime, so its tasks wait for ever.
    let workers = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let metrics = Metrics::new("test").unwrap();
    let controller = hookherd_reconciler::Controller::new(config, settings, metrics, workers.handle().clone());

    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/hookherd", world.id);
    let renewals = std::cell::RefCell::new(BTreeSet::new());
    // Seven renewals take longer than the deadline for one.
    let renewed = wait::until("seven renewals", async || {
        let time = world.hub.get(&lease).await?["spec"]["renewTime"].to_string();
        let mut renewals = renewals.borrow_mut();
        renewals.insert(time);
        check!(renewals.len() > 7)
    });
    let watch = async {
        renewed.await.unwrap();
        assert_eq!(
            controller.ready(),
            Err("the hub is not listed yet".to_owned()),
            "the loops did not use the workers"
        );
    };
    let result = controller.run(watch).await;
    workers.shutdown_background();
    result.unwrap();
}
