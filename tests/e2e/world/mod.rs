//! One test's hub, controller, backend and tenants, and the checks that all tests use.

pub mod ca;
pub mod fleet;
mod leftovers;
mod programs;
pub mod servers;
pub mod shoot;
pub mod stored;
mod tenant;

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::*;
use hookherd_manifest::Owner;
use hookherd_testbed::fixtures::{self, VALIDATING};
use hookherd_testbed::{
    Api, Backend, Cluster, Controller, Relay, Request, Scratch, check, install_crds, karmada, path, wait,
};
use serde_json::{Value, json};

pub use self::programs::{Helm, Ran, assert_generated, binary, repository, run, with_hosts};
pub use self::tenant::Tenant;

pub const SETS: &str = "/apis/hookherd.dev/v1alpha1/webhooksets";
pub const TENANTS: &str = "/apis/hookherd.dev/v1alpha1/tenantclusters";

pub const OVERRIDES: &str = "/apis/hookherd.dev/v1alpha1/webhookoverrides";

/// Several times the longest delay with which the controller writes a verdict.
pub const A_WHILE: Duration = Duration::from_millis(1500);

/// The folder of material that is not in the repository. A test that calls this must be marked `#[ignore]`.
pub fn shared() -> std::path::PathBuf {
    std::env::var_os("HOOKHERD_SHARED")
        .expect("this test needs HOOKHERD_SHARED: see docs/guides/contributing.md")
        .into()
}

pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> T {
    wait::until(what, check).await.unwrap_or_else(|error| panic!("{error:#}"))
}

/// Runs `story`, and fails as soon as `check` does before, during or right after it.
pub async fn throughout(what: &str, mut check: impl AsyncFnMut() -> Result<()>, story: impl Future<Output = ()>) {
    let outcome = async {
        check().await?;
        tokio::select! {
            result = wait::stays(wait::PATIENCE * 10, what, &mut check) => {
                result?;
                anyhow::bail!("the test did not end");
            }
            () = story => {}
        }
        check().await
    };
    outcome.await.unwrap_or_else(|error| panic!("{error:#}"));
}

/// Waits until an object has `value` at `pointer`, and returns the object.
pub async fn reaches(api: &Api, path: &str, pointer: &str, value: Value) -> Value {
    eventually(&format!("{path} to have {value} at {pointer}"), async || {
        let mut object = api.get(path).await?;
        object["metadata"]["managedFields"].take();
        ensure!(*object.pointer(pointer).unwrap_or(&Value::Null) == value, "{object}");
        Ok(object)
    })
    .await
}

pub async fn gone(api: &Api, path: &str) {
    eventually(&format!("{path} to go"), async || {
        let object = api.find(path).await?;
        ensure!(object.is_none(), "{}", object.unwrap());
        Ok(())
    })
    .await;
}

pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

/// A set's spec with the endpoint check turned off, for a test of something else whose webhooks have no working server. The
/// API server then dials nothing either.
pub fn unchecked(mut spec: Value) -> Value {
    spec["waitForBackend"] = json!(false);
    spec["checkInterval"] = json!("0s");
    spec
}

pub fn unpack_record(map: &Value) -> Value {
    let packed = BASE64_STANDARD.decode(map["binaryData"]["record.json.gz"].as_str().unwrap()).unwrap();
    serde_json::from_reader(flate2::read::GzDecoder::new(packed.as_slice())).unwrap()
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in: {text}");
    }
}

pub struct World {
    /// Unique to the test. It names the controller's namespace and account, and is the scope of the test's webhooks.
    pub id: String,
    pub hub: Api,
    /// The controller's way to the hub.
    pub hub_relay: Relay,
    pub backend: Backend,
    pub dir: Scratch,
    controller: Option<Controller>,
    lease: servers::Hub,
}

impl World {
    /// With the controller running.
    pub async fn new() -> Self {
        Self::with(&[]).await
    }

    pub async fn with(arguments: &[&str]) -> Self {
        let mut world = Self::idle().await;
        world.start(arguments).await;
        world
    }

    /// With the CRDs and nothing else.
    pub async fn idle() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        Self::named(&format!("t{}", COUNT.fetch_add(1, Ordering::Relaxed))).await
    }

    /// Like [`Self::idle`], with an id that no other test may use.
    pub async fn named(id: &str) -> Self {
        let id = id.to_owned();
        leftovers::delete_those_of_finished_tests().await;
        let lease = servers::hub(&id).await;
        let (hub, hub_relay) = (lease.cluster.admin().unwrap(), Relay::start(lease.cluster.port).await.unwrap());
        install_crds(&binary(), &hub).await.unwrap();
        hub.create(&fixtures::namespace(&id, json!({}))).await.unwrap();
        let (backend, dir) = (Backend::start().await.unwrap(), Scratch::new().unwrap());
        let world = Self { id, hub, hub_relay, backend, dir, controller: None, lease };
        for object in world.hub_objects().await {
            world.erase(&path(&object)).await;
        }
        if world.hub.find(karmada::CONFIGURATIONS).await.unwrap().is_some() {
            world.hub.delete(karmada::CONFIGURATIONS).await.unwrap();
        }
        world
    }

    pub fn hub_cluster(&self) -> &Cluster {
        &self.lease.cluster
    }

    /// Deletes a hub object as a disaster would, without giving its finalizers a say.
    pub async fn erase(&self, path: &str) {
        self.hub.merge(path, &json!({"metadata": {"finalizers": null}})).await.unwrap();
        _ = self.hub.delete(path).await;
        gone(&self.hub, path).await;
    }

    async fn hub_objects(&self) -> Vec<Value> {
        [
            self.hub.list(SETS).await.unwrap(),
            self.hub.list(TENANTS).await.unwrap(),
            self.hub.list(OVERRIDES).await.unwrap(),
        ]
        .concat()
    }

    /// `hookherd run` as the hub account `account`, which may do anything, through `relay`.
    pub async fn command(&self, account: &str, relay: &Relay) -> Command {
        let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
        let token = self.hub.account(account, &everything).await.unwrap();
        let kubeconfig = self.hub_cluster().kubeconfig(&relay.url(), &token).to_string();
        let mut command = Command::new(binary());
        command
            .args(["run", "--namespace", &self.id, "--kubeconfig"])
            .arg(self.dir.write(account, kubeconfig).unwrap());
        command.env_remove("RUST_LOG");
        command
    }

    pub async fn start(&mut self, arguments: &[&str]) {
        let mut command = self.command(&self.id, &self.hub_relay).await;
        self.launch(command.arg("--leader-elect=false").args(arguments)).await;
    }

    pub async fn launch(&mut self, command: &mut Command) {
        self.controller = None;
        self.controller = Some(Controller::spawn(command, self.dir.path().join("log")).unwrap());
        self.controller().ready().await.unwrap();
    }

    pub async fn stop(&mut self) {
        assert!(self.controller.as_mut().unwrap().stop().await.unwrap().success());
    }

    /// Returns once the new process has listed each of `tenants`.
    pub async fn restart(&mut self, tenants: &[&Tenant]) {
        let lists = |tenant: &Tenant| tenant.requests().iter().filter(|request| request.verb == "list").count();
        self.stop().await;
        let before: Vec<usize> = tenants.iter().map(|tenant| lists(tenant)).collect();
        self.start(&[]).await;
        for (tenant, before) in tenants.iter().zip(before) {
            eventually("a new list", async || check!(lists(tenant) >= before + 2, "none yet")).await;
        }
    }

    pub fn kill(&mut self) {
        self.controller.as_mut().unwrap().process.signal(hookherd_testbed::Signal::KILL).unwrap();
    }

    pub fn controller(&self) -> &Controller {
        self.controller.as_ref().unwrap()
    }

    /// Writes a shell script into the test's folder, and returns its path.
    pub fn script(&self, name: &str, body: &str) -> String {
        let path = self.dir.write(name, format!("#!/bin/sh\n{body}\n")).unwrap();
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
        path.display().to_string()
    }

    pub fn log(&self) -> String {
        self.controller().process.log()
    }

    pub fn hub_requests(&self) -> Vec<Request> {
        self.hub_cluster().requests("default", &self.id).unwrap()
    }

    /// An account on tenant server `server`, and a hub namespace that [`Self::set`] selects.
    pub async fn account(&self, name: &str, server: usize) -> Tenant {
        self.account_with(name, server, fixtures::tenant_rules()).await
    }

    /// A tenant whose account lacks the right that the endpoint check needs, as after an upgrade.
    pub async fn unchecked_tenant(&self, name: &str, server: usize) -> Tenant {
        let mut rules = fixtures::tenant_rules();
        rules.as_array_mut().unwrap().retain(|rule| rule["resources"][0] != "configmaps");
        let tenant = self.account_with(name, server, rules).await;
        self.onboard(&tenant, json!({"kubeconfig": tenant.kubeconfig().to_string()}), json!({})).await;
        tenant
    }

    async fn account_with(&self, name: &str, server: usize, rules: Value) -> Tenant {
        let (namespace, cluster) = (format!("{}-{name}", self.id), servers::tenant(server).await);
        let (api, relay) = (cluster.admin().unwrap(), Relay::start(cluster.port).await.unwrap());
        let token = api.account(&namespace, &rules).await.unwrap();
        self.hub.create(&fixtures::namespace(&namespace, json!({"test": self.id}))).await.unwrap();
        leftovers::delete_after_this_test(server, Owner::new("default", &namespace, name));
        Tenant { name: name.to_owned(), namespace, cluster, api, relay, token }
    }

    /// An account, onboarded with a kubeconfig.
    pub async fn tenant(&self, name: &str, server: usize) -> Tenant {
        let tenant = self.account(name, server).await;
        self.onboard(&tenant, json!({"kubeconfig": tenant.kubeconfig().to_string()}), json!({})).await;
        tenant
    }

    /// Creates or replaces the Secret, and the TenantCluster with `spec` added.
    pub async fn onboard(&self, tenant: &Tenant, secret: Value, spec: Value) {
        let (secret, mut resource) = (tenant.secret(secret), tenant.resource());
        match self.hub.find(&path(&secret)).await.unwrap() {
            Some(_) => self.hub.edit(&path(&secret), |old| *old = secret.clone()).await.unwrap(),
            None => self.hub.create(&secret).await.unwrap(),
        };
        resource["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        self.hub.apply(&resource).await.unwrap();
    }

    /// A configuration whose name is unique to the test and the tenant.
    pub fn configuration(&self, kind: &str, name: &str) -> Value {
        fixtures::configuration(kind, &format!("{}-{name}-${{tenant.name}}", self.id), &self.backend, &self.id)
    }

    pub fn validating(&self) -> Value {
        self.configuration(VALIDATING, "hooks")
    }

    /// A probe that the test's validating webhook denies.
    pub fn probe(&self) -> Value {
        json!({"object": fixtures::subject(&self.id, "deny"), "expect": "Denied"})
    }

    /// `hookherd` with the hub's admin kubeconfig. `arguments` are split at spaces.
    pub fn cli(&self, arguments: &str) -> Command {
        let mut command = Command::new(binary());
        command.args(arguments.split(' ')).env("KUBECONFIG", self.hub_cluster().admin_kubeconfig().unwrap());
        command
    }

    /// Runs `hookherd override` with `arguments`, and returns the name of the override once it is in force.
    pub async fn overrides(&self, arguments: &str) -> String {
        run(self.cli(&format!("override {arguments} --reason test"))).await.ok().stdout.trim().to_owned()
    }

    /// Creates or replaces a set for the test's namespaces, with `spec` added, and returns its path.
    pub async fn set(&self, name: &str, configurations: &[&Value], spec: Value) -> String {
        let configurations = configurations.iter().map(|it| (*it).clone()).collect();
        let mut set = fixtures::webhook_set(name, json!({"test": self.id}), configurations);
        set["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        path(&self.hub.apply(&set).await.unwrap())
    }

    /// A running controller, one tenant, and one set of one configuration that is Ready there.
    pub async fn delivered() -> (Self, Tenant, Value, String) {
        let world = Self::new().await;
        let (tenant, configuration) = (world.tenant("a", 0).await, world.validating());
        let set = world.set("policy", &[&configuration], json!({})).await;
        world.ready(&set, 1).await;
        (world, tenant, configuration, set)
    }

    pub async fn patch_spec(&self, path: &str, spec: Value) {
        self.hub.merge(path, &json!({"spec": spec})).await.unwrap();
    }

    pub async fn label(&self, path: &str, key: &str, value: Option<&str>) {
        self.hub.merge(path, &json!({"metadata": {"labels": {key: value}}})).await.unwrap();
    }

    /// Waits until a set is Ready in `count` tenants, and returns it.
    pub async fn ready(&self, set: &str, count: usize) -> Value {
        eventually(&format!("{set} to be ready in {count} tenants"), async || {
            let set = self.hub.get(set).await?;
            let ready = condition(&set, "Ready");
            let is_current = ready["observedGeneration"] == set["metadata"]["generation"];
            ensure!(
                is_current && ready["status"] == "True" && set["status"]["tenants"]["ready"] == count,
                "{}",
                set["status"]
            );
            Ok(set)
        })
        .await
    }

    /// Waits until the Ready of a hub object's present generation has this status and reason, and returns its message.
    pub async fn verdict(&self, path: &str, status: &str, reason: &str) -> String {
        self.verdict_saying(path, status, reason, "").await
    }

    pub async fn verdict_saying(&self, path: &str, status: &str, reason: &str, words: &str) -> String {
        eventually(&format!("{path} to be {status}/{reason} {words}"), async || {
            let object = self.hub.get(path).await?;
            let ready = condition(&object, "Ready");
            let message = ready["message"].as_str().unwrap_or_default();
            let is_current = ready["observedGeneration"] == object["metadata"]["generation"];
            let fits = ready["status"] == status && ready["reason"] == reason && message.contains(words);
            ensure!(is_current && fits, "{}", object["status"]);
            Ok(message.to_owned())
        })
        .await
    }

    /// What the controller has stored about a set.
    pub async fn record(&self, set: &str) -> Value {
        let map = self.hub.get(&format!("/api/v1/namespaces/{}/configmaps/hookherd-set-{set}", self.id)).await.unwrap();
        unpack_record(&map)
    }

    pub async fn events(&self, namespace: &str, reason: &str) -> Vec<String> {
        let events = self.hub.list(&format!("/api/v1/namespaces/{namespace}/events")).await.unwrap();
        let events = events.iter().filter(|event| event["reason"] == reason);
        events.map(|event| event["message"].as_str().unwrap().to_owned()).collect()
    }

    /// Every write so far, to the hub and to `tenants`.
    pub fn writes(&self, tenants: &[&Tenant]) -> Vec<Request> {
        let to_hub = self.hub_requests().into_iter().filter(Request::is_write);
        to_hub.chain(tenants.iter().flat_map(|tenant| tenant.all_writes())).collect()
    }

    /// Waits until writing has stopped, checks that every status is well-formed, and returns the writes so far. No
    /// tenant may be written meanwhile.
    pub async fn rest(&self, tenants: &[&Tenant]) -> Vec<Request> {
        let to_tenants = || tenants.iter().map(|tenant| tenant.writes()).collect::<Vec<_>>();
        // The audit log trails the answer by a moment.
        tokio::time::sleep(Duration::from_millis(200)).await;
        let before = to_tenants();
        let writes = eventually("the writes to stop", async || {
            let writes = self.writes(tenants);
            self.no_writes(&writes, tenants, A_WHILE).await.map(|()| writes)
        })
        .await;
        assert_eq!(to_tenants(), before);
        for object in self.hub_objects().await {
            check_status(&object);
        }
        writes
    }

    pub async fn no_writes(&self, before: &[Request], tenants: &[&Tenant], time: Duration) -> Result<()> {
        tokio::time::sleep(time).await;
        let now = self.writes(tenants);
        let same = before.iter().zip(&now).take_while(|(before, now)| before == now).count();
        ensure!(now == before, "after the first {same} writes, {:?} became {:?}", &before[same..], &now[same..]);
        Ok(())
    }

    /// The state stays: neither waiting nor a restart causes one more write anywhere.
    pub async fn rests_across_restart(&mut self, tenants: &[&Tenant]) {
        let writes = self.rest(tenants).await;
        let before = format!("{:#}", json!(self.hub_objects().await));
        self.restart(tenants).await;
        if let Err(error) = self.no_writes(&writes, tenants, A_WHILE * 2).await {
            let after = format!("{:#}", json!(self.hub_objects().await));
            panic!("{error}\n{}", similar::TextDiff::from_lines(&before, &after).unified_diff());
        }
    }
}

/// What holds for every status at rest.
fn check_status(object: &Value) {
    let (status, ready) = (&object["status"], condition(object, "Ready"));
    if status["observedGeneration"] == -1
        || object["kind"] == "TenantCluster" && object["metadata"]["finalizers"].is_null()
    {
        return;
    }
    assert_eq!(status["observedGeneration"], object["metadata"]["generation"], "{object}");
    assert!(!status.to_string().contains("dial tcp: lookup"), "an API server was made to leave loopback: {object}");
    assert!(ready["message"].as_str().is_some_and(|message| !message.is_empty()), "{object}");
    for other in status["conditions"].as_array().unwrap() {
        assert_eq!(other["observedGeneration"], status["observedGeneration"], "{object}");
        assert!(
            other == ready || other["type"] == "CATrusted" || (other["status"] == "True" && ready["status"] != "True"),
            "{object}"
        );
    }
    if let Some(counts) = status.get("tenants") {
        let count = |name: &str| counts[name].as_u64().unwrap();
        assert_eq!(count("ready") + count("failed") + count("unknown"), count("matched"), "{object}");
        let is_left_out = ready["reason"] == "Suspended" || ready["message"].as_str().unwrap().contains("hibernated");
        let asleep = if is_left_out { count("unknown") } else { 0 };
        let is_suspended = object["spec"]["suspend"] == true;
        assert!(ready["status"] != "True" || is_suspended || count("ready") + asleep == count("matched"), "{object}");
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let Some(controller) = self.controller.take() else { return };
        if std::thread::panicking() {
            eprintln!("--- the controller's log ---\n{}", controller.process.log_tail());
        } else {
            assert!(!controller.process.log().contains("panicked"), "{}", controller.process.log());
        }
    }
}
