//! After something has gone wrong, the way back works, and takes no policy away.

use std::time::Duration;

use anyhow::{Result, ensure};
use hookherd_testbed::fixtures::{self, VALIDATING};
use hookherd_testbed::{Backend, Mode, Relay, check, wait};
use serde_json::{Value, json};

use crate::world::ca::Served;
use crate::world::fleet::Fleet;
use crate::world::*;

const URL: &str = "/webhooks/0/clientConfig/url";
const POLICY: &str = "/webhooks/0/failurePolicy";

/// It is long enough for a wave to pass its probe on a busy machine.
const DEADLINE: Duration = Duration::from_secs(10);
const PAST_THE_DEADLINE: Duration = DEADLINE.saturating_add(Duration::from_secs(5));

/// Three tenants whose set has had a rollout from its first revision on, and is stable at that revision.
struct Stable {
    fleet: Fleet,
    /// The stable revision calls the backend through this.
    way: Relay,
    revision: Value,
}

impl Stable {
    async fn new() -> Self {
        let mut fleet = Fleet::empty(&["a", "b", "c"], json!({"soak": "1s"})).await;
        let way = Relay::start(fleet.world.backend.port).await.unwrap();
        fleet.good = fleet.with(URL, json!(format!("{}/deny", way.url())));
        fleet.put(&[&fleet.good]).await;
        let status = fleet.world.ready(&fleet.set, 3).await["status"].take();
        assert!(status["stableRevision"].is_string() && status["stableRevision"] == status["revision"], "{status}");
        let stable = Self { fleet, way, revision: status["revision"].clone() };
        stable.all_deny().await;
        // A tenant may be written once more when the first revision becomes stable.
        tokio::time::sleep(A_WHILE).await;
        stable.fleet.world.rest(&stable.fleet.all()).await;
        stable
    }

    async fn shorten_deadline(&mut self) {
        self.fleet.spec["rollout"]["deadline"] = json!(format!("{}s", DEADLINE.as_secs()));
        self.fleet.put(&[&self.fleet.good]).await;
        self.fleet.world.ready(&self.fleet.set, 3).await;
    }

    fn record(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps/hookherd-set-policy", self.fleet.world.id)
    }

    async fn status(&self) -> Value {
        self.fleet.world.hub.get(&self.fleet.set).await.unwrap()["status"].take()
    }

    /// What each tenant's object has at `pointer`, or null where the object is missing.
    async fn fields(&self, pointer: &str) -> Vec<Value> {
        let mut fields = Vec::new();
        for tenant in &self.fleet.tenants {
            let object = tenant.object(&self.fleet.good).await.unwrap_or_default();
            fields.push(object.pointer(pointer).cloned().unwrap_or_default());
        }
        fields
    }

    async fn has(&self, pointer: &str, expected: &[Value]) -> Result<()> {
        let found = self.fields(pointer).await;
        check!(
            found == expected,
            "the tenants have {} at {pointer}, and the set says {}",
            json!(found),
            self.says().await
        )
    }

    async fn says(&self) -> Value {
        condition(&json!({"status": self.status().await}), "Ready")["message"].clone()
    }

    async fn is_ready_at(&self, revision: &Value) -> Result<()> {
        let set = self.fleet.world.hub.get(&self.fleet.set).await?;
        let is_ready = condition(&set, "Ready")["status"] == "True";
        check!(is_ready && set["status"]["stableRevision"] == *revision, "{}", set["status"])
    }

    async fn all_deny(&self) {
        for (index, tenant) in self.fleet.tenants.iter().enumerate() {
            tenant.denies(&self.fleet.scope(index)).await;
        }
    }

    async fn all_admit_harmless_requests(&self) -> Result<()> {
        for (index, tenant) in self.fleet.tenants.iter().enumerate() {
            tenant.api.try_create(&fixtures::subject(&self.fleet.scope(index), "allow")).await?;
        }
        Ok(())
    }

    /// The backend dies, and an override of all tenants ends the outage. Returns the override's name.
    async fn break_and_override(&mut self, action: &str) -> String {
        self.shorten_deadline().await;
        self.way.set(Mode::Fail);
        assert!(self.all_admit_harmless_requests().await.is_err());
        let name = self.fleet.world.overrides(&format!("{action} policy --all --for 1h")).await;
        eventually("the outage to end", async || self.all_admit_harmless_requests().await).await;
        name
    }

    /// Applies a revision whose URL works, and waits until every tenant has it. Returns the URL for each tenant.
    async fn deliver_fix(&self) -> Vec<Value> {
        let url = json!(self.fleet.world.backend.url("/deny"));
        self.fleet.put(&[&self.fleet.with(URL, url.clone())]).await;
        let urls = vec![url; 3];
        eventually("the fix in every tenant", async || self.has(URL, &urls).await).await;
        urls
    }
}

#[tokio::test]
async fn a_lost_record_and_a_moved_canary_label_take_no_policy_away() {
    let mut stable = Stable::new().await;
    stable.shorten_deadline().await;
    stable.fleet.world.label(&stable.fleet.tenants[0].path(), "tier", None).await;
    let uids = stable.fields("/metadata/uid").await;
    let writes = stable.fleet.writes();

    for is_stopped in [true, false] {
        if is_stopped {
            stable.fleet.world.stop().await;
        }
        stable.fleet.world.hub.delete(&stable.record()).await.unwrap();
        if is_stopped {
            stable.fleet.world.start(&[]).await;
        }
        let recovery = async {
            // The old status still says Ready, and a rollout that began anew would fail only at the deadline.
            tokio::time::sleep(PAST_THE_DEADLINE).await;
            eventually("a new record", async || stable.fleet.world.hub.get(&stable.record()).await).await;
            eventually("the set to be Ready again", async || stable.is_ready_at(&stable.revision).await).await;
            let is_ready = async || stable.is_ready_at(&stable.revision).await;
            wait::stays(A_WHILE * 2, "the stable revision", is_ready).await.unwrap();
        };
        let is_kept = async || stable.has("/metadata/uid", &uids).await;
        throughout("every tenant keeps its object", is_kept, recovery).await;
        stable.all_deny().await;
        assert_eq!(stable.fleet.writes(), writes);
    }
}

#[tokio::test]
async fn a_hub_that_is_restored_without_status_while_the_backend_is_down_takes_no_policy_away() {
    let mut stable = Stable::new().await;
    let uids = stable.fields("/metadata/uid").await;
    stable.fleet.world.stop().await;
    let world = &stable.fleet.world;
    world.hub.delete(&stable.record()).await.unwrap();
    for place in stable.fleet.tenants.iter().map(Tenant::path).chain([stable.fleet.set.clone()]) {
        let mut backup = world.hub.get(&place).await.unwrap();
        backup.as_object_mut().unwrap().remove("status");
        backup["metadata"].as_object_mut().unwrap().retain(|key, _| ["name", "namespace", "labels"].contains(&&**key));
        world.erase(&place).await;
        world.hub.create(&backup).await.unwrap();
    }
    stable.way.set(Mode::Fail);
    stable.fleet.world.start(&[]).await;

    let outage = async {
        eventually("the canary's probe to fail", async || {
            let canary = stable.fleet.world.hub.get(&stable.fleet.tenants[0].path()).await?;
            check!(condition(&canary, "Ready")["status"] == "False", "{}", canary["status"])
        })
        .await;
        tokio::time::sleep(A_WHILE * 4).await;
        stable.way.set(Mode::Pass);
        stable.all_deny().await;
    };
    throughout("every tenant keeps its object", async || stable.has("/metadata/uid", &uids).await, outage).await;
}

#[tokio::test]
async fn a_fix_reaches_every_tenant_under_fail_open_and_becomes_stable() {
    let mut stable = Stable::new().await;
    let name = stable.break_and_override("fail-open").await;
    let repair = async {
        let urls = stable.deliver_fix().await;
        let fix = stable.fleet.world.ready(&stable.fleet.set, 3).await["status"]["revision"].take();
        assert_ne!(fix, stable.revision);
        let is_stable = async || {
            stable.has(URL, &urls).await?;
            stable.has(POLICY, &vec![json!("Ignore"); 3]).await?;
            stable.is_ready_at(&fix).await
        };
        eventually("the fix to be stable", &is_stable).await;
        wait::stays(PAST_THE_DEADLINE, "the fix", &is_stable).await.unwrap();

        run(stable.fleet.world.cli(&format!("override end {name}"))).await.ok();
        eventually("the end of the override", async || stable.has(POLICY, &vec![json!("Fail"); 3]).await).await;
        stable.all_deny().await;
        stable.fleet.world.ready(&stable.fleet.set, 3).await;
        wait::stays(A_WHILE, "the fix", async || stable.has(URL, &urls).await).await.unwrap();
    };
    throughout("no harmless request fails", async || stable.all_admit_harmless_requests().await, repair).await;
}

#[tokio::test]
async fn a_fix_reaches_every_tenant_under_disable_and_becomes_stable_only_afterwards() {
    let mut stable = Stable::new().await;
    let name = stable.break_and_override("disable").await;
    let repair = async {
        let urls = stable.deliver_fix().await;
        let is_unproven = async || {
            stable.has(URL, &urls).await?;
            let status = stable.status().await;
            let has_failed = ["RolledBack", "Halted"].iter().any(|stage| status["rollout"]["stage"] == *stage);
            check!(!has_failed && status["stableRevision"] == stable.revision, "{status}")
        };
        wait::stays(PAST_THE_DEADLINE, "the unproven fix", is_unproven).await.unwrap();

        run(stable.fleet.world.cli(&format!("override end {name}"))).await.ok();
        let fix = stable.status().await["revision"].take();
        assert_ne!(fix, stable.revision);
        let proof = async {
            eventually("the fix to be stable", async || stable.is_ready_at(&fix).await).await;
            stable.all_deny().await;
            wait::stays(A_WHILE, "the stable fix", async || stable.is_ready_at(&fix).await).await.unwrap();
        };
        throughout("every tenant keeps the fix", async || stable.has(URL, &urls).await, proof).await;
    };
    throughout("no harmless request fails", async || stable.all_admit_harmless_requests().await, repair).await;
}

#[tokio::test]
async fn a_dead_url_fails_the_probe_of_a_canary_that_fails_open_and_goes_no_further() {
    let stable = Stable::new().await;
    let (fleet, canary) = (&stable.fleet, &stable.fleet.tenants[0]);
    fleet.world.overrides(&format!("fail-open policy --tenant {}/a --for 1h", canary.namespace)).await;
    let urls = stable.fields(URL).await;
    let writes = fleet.writes();

    // The deadline is ten minutes away, so only the probe can end this rollout.
    let attempt = async {
        let dead = fleet.dead();
        fleet.world.set("policy", &[&dead], unchecked(fleet.spec.clone())).await;
        canary.has(&dead, URL, dead.pointer(URL).unwrap().clone()).await;
        let cause = format!("{}/a is ProbeFailed", canary.namespace);
        fleet.world.verdict_saying(&fleet.set, "False", "RolledBack", &cause).await;
        eventually("the rollback", async || stable.has(URL, &urls).await).await;
        stable.all_deny().await;
        wait::stays(A_WHILE * 2, "the rollback", async || stable.has(URL, &urls).await).await.unwrap();
    };
    throughout("no harmless request fails", async || stable.all_admit_harmless_requests().await, attempt).await;
    assert_eq!(fleet.writes()[1..], writes[1..]);
    assert_eq!(stable.fields(POLICY).await, ["Ignore", "Fail", "Fail"]);
    assert_eq!(stable.status().await["stableRevision"], stable.revision);
}

#[tokio::test]
async fn a_dead_webhook_that_blocks_its_own_serving_secret_fails_only_its_set_and_can_be_overridden() {
    let world = World::new().await;
    let tenant = world.tenant("a", 0).await;
    tenant.api.create(&fixtures::namespace(&world.id, json!({}))).await.unwrap();
    tenant.allow_secrets().await;
    let backend = Backend::start().await.unwrap();
    let way = Relay::start(backend.port).await.unwrap();
    let mut guard = fixtures::configuration(VALIDATING, &format!("{}-guard", world.id), &backend, &world.id);
    let webhook = &mut guard["webhooks"][0];
    webhook["clientConfig"] = json!({"url": format!("{}/deny", way.url())});
    webhook["rules"][0]["operations"] = json!(["CREATE", "UPDATE"]);
    webhook["rules"][0]["resources"] = json!(["secrets"]);
    webhook["objectSelector"] = json!({});
    webhook["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": world.id}});
    let set = world.set("guard", &[&guard], json!({"ca": world.managed(json!({"location": "Tenant"}), "3s")})).await;
    let served = async || Served::read(&tenant.api, &world.serving_path()).await;
    let old = eventually("the serving Secret", &served).await;
    backend.serve(&old.pair).unwrap();
    world.ready(&set, 1).await;
    let bystander = world.validating();
    let other_set = world.set("bystander", &[&bystander], json!({})).await;
    world.ready(&other_set, 1).await;

    way.set(Mode::Fail);
    let secret = fixtures::secret(&world.id, "harmless", json!({}));
    eventually("the webhook to block Secrets", async || {
        let answer = format!("{:?}", tenant.api.try_create(&secret).await);
        check!(answer.contains("failed calling webhook"), "{answer}")
    })
    .await;

    let is_contained = async || {
        let cluster = world.hub.get(&tenant.path()).await?;
        ensure!(condition(&cluster, "Ready")["reason"] != "Unreachable", "{}", condition(&cluster, "Ready"));
        let other = world.hub.get(&other_set).await?;
        check!(condition(&other, "Ready")["reason"] == "Synced", "{}", other["status"])
    };
    let rescue = async {
        world.rotate_ca("guard").await.ok();
        world.verdict(&set, "False", "CAUnavailable").await;
        tenant.edit(&bystander, |object| object["webhooks"][0]["failurePolicy"] = json!("Ignore")).await;
        tenant.has(&bystander, POLICY, json!("Fail")).await;
        wait::stays(A_WHILE, "the old certificate", async || check!(served().await? == old)).await.unwrap();

        world.overrides("fail-open guard --all --for 1h").await;
        tenant.has(&guard, POLICY, json!("Ignore")).await;
        eventually("the switch", async || check!(served().await?.ca != old.ca)).await;
        let new = served().await.unwrap();
        backend.serve(&new.pair).unwrap();
        way.set(Mode::Pass);
        tenant.trusts(&guard, &[&new.ca]).await;
        world.ready(&set, 1).await;
        world.rest(&[&tenant]).await;
    };
    throughout("the tenant is reachable, and its other set is Synced", is_contained, rescue).await;
}
