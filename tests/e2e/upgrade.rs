//! An upgrade in the middle of a rollout, a rotation or an override disturbs none of them, and each reaches its end.
//!
//! | Set | Tenants | Where the release left it |
//! |---|---|---|
//! | `later` | a, b | Its second revision is soaking in the canary, a |
//! | `first` | a, b | Its first revision is soaking in the canary |
//! | `overridden` | a, b | It fails open in both, and is disabled in b |
//! | `hub-ca` | a, b, c | A new CA is published in a and b. The switch waits for c, which is unreachable |
//! | `tenant-ca` | c | A new CA is published, and c became unreachable before the switch |

use std::collections::BTreeMap;

use anyhow::Result;
use hookherd_testbed::fixtures::{self, VALIDATING};
use hookherd_testbed::{Backend, Issued, Mode, Relay, check, wait};
use serde_json::{Value, json};

use crate::world::ca::{Served, certificates};
use crate::world::*;

/// What is stored names its namespaces, so they are the same in every run.
const HOME: &str = "upgrade";

/// Whatever has to be still under way when the files are read lasts for a hundred years.
const CENTURY: &str = "876000h";

/// A revision's id covers its URLs, so each set's backend has a fixed port. These are below those of `free_port`.
const PORTS: [(&str, u16); 5] =
    [("later", 11_901), ("first", 11_902), ("overridden", 11_903), ("hub-ca", 11_904), ("tenant-ca", 11_905)];

const TIMEOUT: &str = "/webhooks/0/timeoutSeconds";

struct Site {
    world: World,
    tenants: [Tenant; 3],
    /// By set, the backend and the way to it.
    backends: BTreeMap<&'static str, (Backend, Relay)>,
}

fn set_path(set: &str) -> String {
    format!("{SETS}/{set}")
}

/// The name of a set's configuration, which is also the scope of its webhook.
fn scope(set: &str, tenant: &str) -> String {
    format!("{HOME}-{set}-{tenant}")
}

/// Enough of a set's configuration to find it in a tenant.
fn named(set: &str) -> Value {
    let name = scope(set, "${tenant.name}");
    json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": VALIDATING, "metadata": {"name": name}})
}

impl Site {
    async fn new() -> Self {
        let mut backends = BTreeMap::new();
        for (set, port) in PORTS {
            let backend = Backend::start().await.unwrap();
            // Another run of this test on the same machine may have the ports.
            let way =
                wait::within(wait::PATIENCE * 3, "a fixed port", async || Relay::start_on(port, backend.port).await);
            let way = way.await.unwrap();
            backends.insert(set, (backend, way));
        }
        let world = World::named(HOME).await;
        let tenants = [world.account("a", 0).await, world.account("b", 1).await, world.account("c", 0).await];
        for tenant in &tenants {
            world.hub.create(&tenant.secret(json!({"kubeconfig": tenant.kubeconfig().to_string()}))).await.unwrap();
        }
        tenants[2].api.create(&fixtures::namespace(HOME, json!({}))).await.unwrap();
        tenants[2].allow_secrets().await;
        Self { world, tenants, backends }
    }

    /// Everything on the hub and in each tenant, with the UIDs that statuses refer to.
    async fn stored(&self) -> Value {
        let core = |plural: &str| format!("/api/v1/namespaces/{HOME}/{plural}");
        let on_hub = [core("secrets"), core("configmaps"), TENANTS.into(), SETS.into(), OVERRIDES.into()];
        let mut all = json!({"hub": stored::collect(&self.world.hub, &on_hub, &["uid"]).await});
        for tenant in &self.tenants {
            let mut objects = stored::collect(&tenant.api, &stored::configurations(), &["uid"]).await;
            objects
                .retain(|object| PORTS.iter().any(|(set, _)| object["metadata"]["name"] == scope(set, &tenant.name)));
            if tenant.name == "c" {
                objects.extend(stored::collect(&tenant.api, &[core("secrets")], &["uid"]).await);
            }
            all[&tenant.name] = json!(objects);
        }
        all
    }

    /// The serving Secrets of `hub-ca` and `tenant-ca`.
    async fn served(&self) -> Result<[Served; 2]> {
        let place = self.world.serving_path();
        Ok([Served::read(&self.world.hub, &place).await?, Served::read(&self.tenants[2].api, &place).await?])
    }

    /// Has the backends of the managed CAs serve what is in their Secrets now.
    async fn reload(&self) -> Result<()> {
        for (set, served) in ["hub-ca", "tenant-ca"].into_iter().zip(self.served().await?) {
            self.backends[set].0.serve(&served.pair)?;
        }
        Ok(())
    }

    /// Has the backends of the other sets serve `pair`.
    fn serve(&self, pair: &Issued) {
        for set in ["later", "first", "overridden"] {
            self.backends[set].0.serve(pair).unwrap();
        }
    }

    async fn put(&self, set: &str, tiers: &[&str], mut spec: Value) {
        let scope = scope(set, "${tenant.name}");
        let mut configuration = fixtures::configuration(VALIDATING, &scope, &self.world.backend, &scope);
        let client = &mut configuration["webhooks"][0]["clientConfig"];
        client["url"] = json!(format!("{}/deny", self.backends[set].1.url()));
        if spec["ca"].is_null() {
            spec["probe"] = json!({"object": fixtures::subject(&scope, "deny"), "expect": "Denied"});
        } else {
            client.as_object_mut().unwrap().remove("caBundle");
        }
        spec["tenants"] = json!({
            "namespaceSelector": {"matchLabels": {"test": HOME}},
            "clusterSelector": {"matchExpressions": [{"key": "tier", "operator": "In", "values": tiers}]},
        });
        self.world.set(set, &[&configuration], spec).await;
    }

    async fn is_soaking(&self, set: &str) -> Result<()> {
        let status = self.world.hub.get(&set_path(set)).await?["status"].take();
        check!(status["rollout"]["wave"] == 1 && status["rollout"]["stage"] == "Soaking", "{set}: {status}")
    }

    async fn has_two_cas(&self, tenant: &Tenant, set: &str) {
        eventually("a new CA", async || check!(certificates(&tenant.bundle(&named(set)).await).len() == 2)).await;
    }

    /// Brings about the state in the table above. The keys in it are of CAs that nothing else trusts.
    async fn make(&mut self) -> Value {
        self.world.start(&[]).await;
        let (world, [a, b, c]) = (&self.world, &self.tenants);
        let pair = world.backend.ca.issue("backend", &["127.0.0.1"]).unwrap();
        self.serve(&pair);
        for (tenant, tier) in [(a, "canary"), (b, "main"), (c, "remote")] {
            let mut cluster = tenant.resource();
            cluster["metadata"]["labels"] = json!({"tier": tier});
            world.hub.create(&cluster).await.unwrap();
        }
        let rollout = |soak: &str| {
            let waves = json!([{"clusterSelector": {"matchLabels": {"tier": "canary"}}}]);
            json!({"rollout": {"waves": waves, "soak": soak, "deadline": CENTURY}})
        };
        let ca =
            |location: &str| json!({"ca": world.managed(json!({"location": location, "validity": CENTURY}), "5s")});
        self.put("later", &["canary", "main"], rollout("1s")).await;
        self.put("first", &["canary", "main"], rollout(CENTURY)).await;
        self.put("overridden", &["canary", "main"], json!({})).await;
        self.put("hub-ca", &["canary", "main", "remote"], ca("Hub")).await;
        self.put("tenant-ca", &["remote"], ca("Tenant")).await;
        eventually("the serving Secrets", async || self.reload().await).await;
        for (set, count) in [("later", 2), ("overridden", 2), ("hub-ca", 3), ("tenant-ca", 1)] {
            world.ready(&set_path(set), count).await;
        }

        let revise = |set: &mut Value| {
            set["spec"]["configurations"][0]["webhooks"][0]["timeoutSeconds"] = json!(7);
            set["spec"]["rollout"]["soak"] = json!(CENTURY);
        };
        world.hub.edit(&set_path("later"), revise).await.unwrap();
        world.overrides(&format!("fail-open overridden --all --for {CENTURY} --name open")).await;
        world.overrides(&format!("disable overridden --tenant {}/b --for {CENTURY} --name off", b.namespace)).await;
        // The switch comes a second after the tenant has the new CA.
        world.rotate_ca("tenant-ca").await.ok();
        self.has_two_cas(c, "tenant-ca").await;
        c.relay.set(Mode::Fail);
        world.verdict(&c.path(), "Unknown", "Unreachable").await;
        world.rotate_ca("hub-ca").await.ok();
        for tenant in [a, b] {
            self.has_two_cas(tenant, "hub-ca").await;
        }
        for set in ["later", "first"] {
            eventually("the soak", async || self.is_soaking(set).await).await;
        }
        world.rest(&[a, b, c]).await;
        self.world.stop().await;
        let mut release = self.stored().await;
        release["backend"] = json!({"certificate": pair.certificate, "key": pair.key});
        release
    }

    /// Puts back what a release stored. An upgrade changes no UID and no generation, but creating the objects anew does,
    /// so the statuses are made to refer to the new ones.
    async fn load(&self, release: &Value) {
        let left = self.stored().await;
        let mut uids = BTreeMap::new();
        let tenants = self.tenants.iter().map(|tenant| (tenant.name.as_str(), tenant.api.managed_by("hookherd")));
        for (site, api) in tenants.chain([("hub", self.world.hub.clone())]) {
            stored::clear(&api, &left[site]).await;
            for mut object in release[site].as_array().unwrap().clone() {
                let old = object["metadata"].as_object_mut().unwrap().remove("uid").unwrap();
                if let Some(status) = object.get_mut("status") {
                    renumber(status, &uids);
                }
                uids.insert(old.to_string(), stored::restore(&api, &object).await["metadata"]["uid"].take());
            }
        }
        let text = |key: &str| release["backend"][key].as_str().unwrap().to_owned();
        self.serve(&Issued { certificate: text("certificate"), key: text("key") });
        self.reload().await.unwrap();
        self.backends["first"].1.set(Mode::Pass);
        self.tenants[2].relay.set(Mode::Fail);
    }

    /// Sends a harmless request through each webhook but that of `first`, whose backend is made to die.
    async fn admits_harmless_requests(&self) -> Result<()> {
        self.reload().await?;
        for tenant in &self.tenants {
            let sets =
                if tenant.name == "c" { &["hub-ca", "tenant-ca"][..] } else { &["hub-ca", "later", "overridden"] };
            for set in sets {
                tenant.api.try_create(&fixtures::subject(&scope(set, &tenant.name), "allow")).await?;
            }
        }
        Ok(())
    }

    fn writes(&self) -> [usize; 3] {
        self.tenants.each_ref().map(|tenant| tenant.writes().len())
    }

    /// The arguments are what was stored, and each tenant's counts of requests, before the controller started.
    async fn nothing_moves(&self, before: &Value, writes: [usize; 3], probes: [usize; 3]) {
        let (world, [a, b, c]) = (&self.world, &self.tenants);
        let served = self.served().await.unwrap();
        // The statuses were loaded too, so only a request shows that the new controller has seen a tenant.
        for (tenant, earlier) in [a, b].into_iter().zip(probes) {
            eventually("a probe", async || check!(tenant.probes() > earlier)).await;
        }
        tokio::time::sleep(A_WHILE * 2).await;
        world.rest(&[a, b, c]).await;
        for set in ["later", "first"] {
            self.is_soaking(set).await.unwrap();
        }
        world.ca_trusted(&set_path("hub-ca"), "False", &format!("{}/c", c.namespace)).await;
        assert!(self.served().await.unwrap() == served);

        // The mark of a first rollout means nothing once its set has a stable revision, so one write may take it off.
        let now = self.stored().await;
        for ((tenant, earlier), later) in self.tenants.iter().zip(writes).zip(self.writes()) {
            let mut unmarked = before[&tenant.name].clone();
            let mut objects = unmarked.as_array_mut().unwrap().iter_mut();
            if let Some(object) = objects.find(|object| object["metadata"]["name"] == scope("later", &tenant.name)) {
                object["metadata"]["annotations"].as_object_mut().unwrap().remove("hookherd.dev/created-in");
            }
            let is_unchanged = now[&tenant.name] == before[&tenant.name];
            assert_eq!(now[&tenant.name], if is_unchanged { before[&tenant.name].clone() } else { unmarked });
            assert_eq!(later - earlier, usize::from(!is_unchanged), "{:?}", &tenant.writes()[earlier..]);
        }
    }

    async fn the_later_rollout_completes(&self) {
        let (set, [a, b, _]) = (set_path("later"), &self.tenants);
        let before = self.world.hub.get(&set).await.unwrap()["status"].take();
        assert!(before["stableRevision"].is_string() && before["stableRevision"] != before["revision"], "{before}");
        self.world.patch_spec(&set, json!({"rollout": {"soak": "1s"}})).await;
        assert_eq!(self.world.ready(&set, 2).await["status"]["stableRevision"], before["revision"]);
        for tenant in [a, b] {
            tenant.has(&named("later"), TIMEOUT, json!(7)).await;
            tenant.denies(&scope("later", &tenant.name)).await;
        }
    }

    async fn the_first_rollout_fails_and_is_undone(&self) {
        let (set, [a, b, _]) = (set_path("first"), &self.tenants);
        a.denies(&scope("first", "a")).await;
        self.backends["first"].1.set(Mode::Fail);
        self.world.patch_spec(&set, json!({"rollout": {"soak": "1s"}})).await;
        self.world.verdict(&set, "False", "RolledBack").await;
        a.loses(&named("first")).await;
        assert_eq!(b.object(&named("first")).await, None);
    }

    async fn the_overrides_end(&self) {
        let [a, b, _] = &self.tenants;
        b.admits(&scope("overridden", "b")).await;
        let mut originals = Vec::new();
        for tenant in [a, b] {
            let mut object = tenant.has(&named("overridden"), "/webhooks/0/failurePolicy", json!("Ignore")).await;
            object["webhooks"][0]["failurePolicy"] = json!("Fail");
            object["webhooks"][0].as_object_mut().unwrap().remove("matchConditions");
            object["metadata"]["annotations"].as_object_mut().unwrap().remove("hookherd.dev/displaced").unwrap();
            originals.push(object);
        }
        for name in ["off", "open"] {
            run(self.world.cli(&format!("override end {name}"))).await.ok();
        }
        for (tenant, original) in [a, b].into_iter().zip(&originals) {
            crate::overrides::returns_to(tenant, &named("overridden"), original).await;
            tenant.denies(&scope("overridden", &tenant.name)).await;
        }
        self.world.ready(&set_path("overridden"), 2).await;
    }

    /// Each switches to the very CA that the release had published.
    async fn the_rotations_switch(&self) {
        let [a, _, c] = &self.tenants;
        let old = self.served().await.unwrap().map(|served| served.ca);
        let mut new = Vec::new();
        for ((tenant, set), old) in [(a, "hub-ca"), (c, "tenant-ca")].into_iter().zip(&old) {
            let bundle = certificates(&tenant.bundle(&named(set)).await);
            assert!(bundle.len() == 2 && bundle[1] == *old, "{set} is not in the middle of a rotation");
            new.push(bundle[0].clone());
        }
        let written = c.writes().len();
        c.relay.set(Mode::Pass);
        eventually("the switches", async || check!(self.served().await?.map(|served| served.ca)[..] == new)).await;
        for tenant in &self.tenants {
            tenant.trusts(&named("hub-ca"), &[&new[0]]).await;
            tenant.denies(&scope("hub-ca", &tenant.name)).await;
        }
        c.trusts(&named("tenant-ca"), &[&new[1]]).await;
        c.denies(&scope("tenant-ca", "c")).await;
        for (set, count) in [("hub-ca", 3), ("tenant-ca", 1)] {
            self.world.ready(&set_path(set), count).await;
            self.world.ca_trusted(&set_path(set), "True", "").await;
        }
        self.world.rest(&[c]).await;
        let writes = c.writes().split_off(written);
        let count = |name: &str| writes.iter().filter(|write| write.uri.contains(name)).count();
        // The hub's new CA comes, and its old one goes. The tenant's own new CA was there already.
        assert_eq!([count(&scope("hub-ca", "c")), count(&scope("tenant-ca", "c"))], [2, 1], "{writes:?}");
    }
}

/// Makes a status refer to the first generation of each object, and to the new UIDs, which are keyed by the old as JSON.
fn renumber(status: &mut Value, uids: &BTreeMap<String, Value>) {
    match status {
        Value::Array(items) => {
            for item in items {
                renumber(item, uids);
            }
        }
        Value::Object(fields) => {
            for (key, value) in fields {
                match key.as_str() {
                    "observedGeneration" | "setGeneration" => *value = json!(1),
                    "uid" => *value = uids[&value.to_string()].clone(),
                    _ => renumber(value, uids),
                }
            }
        }
        _ => {}
    }
}

#[tokio::test]
async fn what_each_release_left_under_way_is_not_disturbed_and_goes_on_to_its_end() {
    let mut site = Site::new().await;
    for (file, release) in stored::of_each_release("under-way", async || site.make().await).await {
        eprintln!("starting from {}", file.display());
        site.load(&release).await;
        let before = site.stored().await;
        let writes = site.writes();
        let probes = site.tenants.each_ref().map(Tenant::probes);
        eventually("the webhooks to work", async || site.admits_harmless_requests().await).await;
        site.world.start(&[]).await;
        let story = async {
            site.nothing_moves(&before, writes, probes).await;
            tokio::join!(
                site.the_later_rollout_completes(),
                site.the_first_rollout_fails_and_is_undone(),
                site.the_overrides_end(),
            );
            site.the_rotations_switch().await;
        };
        throughout("no harmless request fails", async || site.admits_harmless_requests().await, story).await;
        site.world.rest(&site.tenants.each_ref()).await;
        site.world.stop().await;
    }
}
