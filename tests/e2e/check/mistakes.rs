//! Each mistake is held back and named, and each working backend is delivered.

use std::time::Duration;

use base64::prelude::*;
use hookherd_testbed::fixtures::MUTATING;
use hookherd_testbed::{Api, Authority, Cluster, Mode, Process, path, webhook_routes};
use tokio::task::JoinSet;

use super::*;

/// Two tenants with requests flowing. One has an administrator's rights, and the other what `onboard` grants.
struct Pair {
    world: World,
    apis: [Api; 2],
    paths: [String; 2],
    traffic: Traffic,
    _servers: (Tenant, Process, Cluster),
}

impl Pair {
    async fn new(name: &str) -> Self {
        let cluster = servers::start(name.to_owned(), &[]).await;
        let tokens = cluster.controller_manager("serviceaccount-token").unwrap();
        let world = World::new().await;
        let admin = world.account("admin", 1).await;
        admin.grant("everything", json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}])).await;
        world.onboard(&admin, json!({"kubeconfig": admin.kubeconfig().to_string()}), json!({})).await;
        let id = &world.id;
        let mut onboard = world.cli(&format!("onboard {id}-acme/acme --label=test={id} --probe-namespace={id}-probes"));
        onboard.arg("--tenant-kubeconfig").arg(cluster.admin_kubeconfig().unwrap());
        run(onboard).await.ok();
        admin.api.create(&fixtures::namespace(&format!("{id}-probes"), json!({}))).await.unwrap();

        let apis = [admin.api.clone(), cluster.admin().unwrap()];
        let paths = [admin.path(), path(&fixtures::tenant_cluster(&format!("{id}-acme"), "acme"))];
        let traffic = Traffic::start(apis.clone().map(|api| (api, fixtures::subject(id, "allow"))));
        Self { world, apis, paths, traffic, _servers: (admin, tokens, cluster) }
    }

    /// Waits until both tenants give this verdict on the set as it is now.
    async fn are(&self, set: &str, reason: &str, words: &[&str]) {
        let generation = self.world.hub.get(set).await.unwrap()["metadata"]["generation"].take();
        for path in &self.paths {
            eventually(&format!("{reason}: {words:?}"), async || {
                let entry = self.world.hub.get(path).await?["status"]["sets"][0].clone();
                let says = |part: &&str| entry["message"].as_str().is_some_and(|message| message.contains(part));
                check!(
                    entry["setGeneration"] == generation && entry["reason"] == reason && words.iter().all(says),
                    "{entry}"
                )
            })
            .await;
        }
    }
}

/// The servers that the mistakes point at.
struct Traps {
    hanging: Relay,
    dropping: Relay,
    plain_port: u16,
    _plain: JoinSet<()>,
}

impl Traps {
    async fn new(pair: &Pair) -> Self {
        let relay = async |mode| {
            let relay = Relay::start(pair.world.backend.port).await.unwrap();
            relay.set(mode);
            relay
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let plain_port = listener.local_addr().unwrap().port();
        let mut _plain = JoinSet::new();
        _plain.spawn(async move { axum::serve(listener, webhook_routes()).await.unwrap() });
        for api in &pair.apis {
            api.create(&fixtures::namespace(&pair.world.id, json!({}))).await.unwrap();
            let metadata = json!({"namespace": pair.world.id, "name": "hooks"});
            let spec = json!({"ports": [{"port": 443}]});
            api.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}))
                .await
                .unwrap();
        }
        Self { hanging: relay(Mode::Hang).await, dropping: relay(Mode::Fail).await, plain_port, _plain }
    }

    /// Each mistake as a `clientConfig`, with the words that must name it.
    fn mistakes(&self, world: &World) -> Vec<(Value, &'static [&'static str])> {
        let ca = world.backend.ca.base64();
        let url = |url: String| json!({"url": url, "caBundle": ca});
        let service = |name: &str, port: u16| json!({"service": {"namespace": world.id, "name": name, "port": port, "path": "/deny"}, "caBundle": ca});
        let wrong_ca =
            json!({"url": world.backend.url("/deny"), "caBundle": Authority::new("wrong").unwrap().base64()});
        vec![
            (json!({"url": dead_url(), "caBundle": ca}), &["connection refused", "Start or repair the backend"]),
            (url(world.backend.url("/typo")), &["could not find the requested resource", "Correct the path"]),
            (wrong_ca, &["unknown authority", "the CA that signed"]),
            (url(format!("https://127.0.0.1:{}/deny", self.plain_port)), &["hookherd proxy"]),
            (url(format!("{}/deny", self.hanging.url())), &["can reach it"]),
            (url(format!("{}/deny", self.dropping.url())), &["fails the check"]),
            (url(world.backend.url("/status/503")), &["unable to handle the request"]),
            (service("hooks", 8443), &["no service port 8443", "a port that the Service has"]),
            (service("absent", 443), &["not found", "Start the backend behind that Service"]),
        ]
    }
}

#[tokio::test]
async fn no_mistake_in_a_change_fails_a_request_and_without_the_check_one_does() {
    let mut pair = Pair::new("mistaken-change").await;
    let traps = Traps::new(&pair).await;
    let good = with(&pair.world.validating(), "/webhooks/0/timeoutSeconds", json!(3));
    let set = pair.world.set("policy", &[&good], json!({})).await;
    pair.are(&set, "Synced", &[]).await;
    for (client, words) in traps.mistakes(&pair.world) {
        pair.world.set("policy", &[&with(&good, "/webhooks/0/clientConfig", client)], json!({})).await;
        pair.are(&set, "BackendNotReady", &[words, &["deny.example.com", "waitForBackend: false"]].concat()).await;
    }

    // The server's certificate does not have this name.
    pair.world.backend.serve(&pair.world.backend.ca.issue("backend", &["127.0.0.1"]).unwrap()).unwrap();
    let renamed = with(&good, URL, json!(format!("https://localhost:{}/deny", pair.world.backend.port)));
    pair.world.set("policy", &[&renamed], json!({})).await;
    pair.are(&set, "BackendNotReady", &["x509", "Call a name", "stays at revision"]).await;
    pair.world.kill();
    pair.world.start(&[]).await;

    let pem = pair.world.backend.ca.pem();
    let joined = BASE64_STANDARD.encode(pem.trim_end().to_owned() + &Authority::new("next").unwrap().pem());
    pair.world.set("policy", &[&with(&good, "/webhooks/0/clientConfig/caBundle", json!(joined))], json!({})).await;
    pair.are(&set, "Unsafe", &["unreadable-ca"]).await;

    let mut allowed = fixtures::subject(&pair.world.id, "allow");
    allowed["metadata"]["namespace"] = json!(format!("{}-probes", pair.world.id));
    let probe = json!({"probe": {"allowed": [allowed]}});
    pair.world.set("policy", &[&with(&good, URL, json!(pair.world.backend.url("/deny-all")))], probe.clone()).await;
    pair.are(&set, "BackendNotReady", &["denies probe.allowed[0]"]).await;
    pair.world.set("policy", &[&good], probe).await;
    pair.are(&set, "Synced", &["applied and probed"]).await;
    no_request_failed(&pair.traffic).await;

    pair.world.set("policy", &[&with(&good, URL, dead_url())], json!({"waitForBackend": false})).await;
    some_request_fails(&pair.traffic).await;
    pair.are(&set, "BackendDown", &["fails the requests", "connection refused"]).await;
    pair.world.set("policy", &[&good], json!({})).await;
    pair.are(&set, "Synced", &[]).await;
}

#[tokio::test]
async fn no_mistake_in_a_first_delivery_fails_a_request() {
    let pair = Pair::new("mistaken-start").await;
    let traps = Traps::new(&pair).await;
    let good = with(&pair.world.validating(), "/webhooks/0/timeoutSeconds", json!(3));
    for (client, words) in traps.mistakes(&pair.world) {
        let set = pair.world.set("policy", &[&with(&good, "/webhooks/0/clientConfig", client)], json!({})).await;
        pair.are(&set, "BackendNotReady", &[words, &["is not enforced"]].concat()).await;
    }
    let set = pair.world.set("policy", &[&good], json!({})).await;
    pair.are(&set, "Synced", &[]).await;
    no_request_failed(&pair.traffic).await;
}

#[tokio::test]
async fn a_mistake_in_a_tenants_values_is_held_across_a_restart() {
    let mut site = Site::empty().await;
    let port = async |site: &Site, port: u16| {
        site.world.patch_spec(&site.a.path(), json!({"values": {"port": port.to_string()}})).await;
    };
    port(&site, site.way.port).await;
    site.put(&with(&site.good, URL, json!("https://127.0.0.1:${values.port}/deny"))).await;
    site.world.ready(&site.set, 1).await;

    port(&site, free_port().unwrap()).await;
    site.is("BackendNotReady", "connection refused").await;
    site.a.api.delete(&site.a.object_path(&site.good)).await.unwrap();
    site.a.has(&site.good, URL, site.good.pointer(URL).unwrap().clone()).await;
    site.world.rests_across_restart(&[&site.a]).await;
    site.a.denies(&site.world.id).await;
    port(&site, site.world.backend.port).await;
    site.a.has(&site.good, URL, json!(site.world.backend.url("/deny"))).await;
    site.world.ready(&site.set, 1).await;
    site.no_request_failed().await;
}

#[tokio::test]
async fn a_controller_that_is_killed_at_any_moment_enforces_nothing_unproven() {
    let mut site = Site::delivered(json!({})).await;
    let direct = with(&site.good, URL, json!(site.world.backend.url("/deny")));
    let mut added = site.good.clone();
    let second = with(&with(&site.good, URL, dead_url()), "/webhooks/0/name", json!("second.example.com"));
    added["webhooks"].as_array_mut().unwrap().push(second["webhooks"][0].clone());
    // The kill comes after more and more of the requests that a change takes.
    for requests in 0..5 {
        for configuration in [with(&site.good, URL, dead_url()), added.clone(), direct.clone()] {
            let before = site.a.requests().len();
            site.put(&configuration).await;
            let start = tokio::time::Instant::now();
            while site.a.requests().len() < before + requests && start.elapsed() < Duration::from_secs(2) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            site.world.kill();
            site.world.start(&[]).await;
            match configuration == direct {
                true => _ = site.world.ready(&site.set, 1).await,
                false => _ = site.world.verdict(&site.set, "False", "BackendNotReady").await,
            }
            site.a.denies(&site.world.id).await;
        }
    }
    assert_eq!(site.a.object(&direct).await.unwrap()["webhooks"].as_array().unwrap().len(), 1);
    site.no_request_failed().await;
}

#[tokio::test]
async fn a_working_backend_that_rejects_the_checks_kind_is_delivered_and_a_broken_one_is_not() {
    let mut world = World::new().await;
    let (a, admin) = (world.tenant("a", 0).await, world.tenant("admin", 1).await);
    admin.allow_secrets().await;
    let both = [&a, &admin];
    let traffic = Traffic::start(both.map(|tenant| (tenant.api.clone(), on_secrets(&world, MUTATING, "").1)));
    let set = format!("{SETS}/policy");
    let put = async |world: &World, path: &str, spec: Value| {
        let (configuration, _) = on_secrets(world, MUTATING, path);
        world.set("policy", &[&configuration], spec).await;
        configuration
    };
    for path in ["/secrets/404", "/secrets/drop", "/secrets/patch"] {
        let configuration = put(&world, path, json!({})).await;
        world.ready(&set, 2).await;
        world.verdict_saying(&set, "True", "Synced", "reached, path unproven").await;
        for tenant in both {
            assert_eq!(tenant.has(&configuration, URL, json!(world.backend.url(path))).await.pointer(CONDITIONS), None);
        }
    }
    world.rests_across_restart(&both).await;

    // These would fail for any kind: a gateway without a backend, and a load balancer without one.
    put(&world, "/status/502", json!({})).await;
    world.verdict_saying(&set, "False", "BackendNotReady", "Bad Gateway").await;
    let dropping = Relay::start(world.backend.port).await.unwrap();
    dropping.set(Mode::Fail);
    put(&world, "/secrets/drop", json!({"endpoint": {"mode": "URL", "url": dropping.url()}})).await;
    world.verdict(&set, "False", "BackendNotReady").await;

    // A new path must answer if the present one does, unless that is waived.
    put(&world, "/deny", json!({})).await;
    world.ready(&set, 2).await;
    put(&world, "/typo", json!({})).await;
    world.verdict_saying(&set, "False", "BackendNotReady", "unproven-path").await;
    put(&world, "/secrets/404", json!({})).await;
    world.verdict_saying(&a.path(), "False", "BackendNotReady", "/secrets/404").await;
    // Where hookherd may ask about a Secret, that settles it.
    admin.has(&on_secrets(&world, MUTATING, "").0, URL, json!(world.backend.url("/secrets/404"))).await;
    let waiver = json!([{"webhook": "mutate.example.com", "rule": "unproven-path", "reason": "tested"}]);
    put(&world, "/secrets/404", json!({"acknowledge": waiver})).await;
    world.ready(&set, 2).await;
    no_request_failed(&traffic).await;
}

#[tokio::test]
async fn a_wrong_path_in_a_first_delivery_is_found_with_a_kind_that_the_webhook_covers() {
    let world = World::new().await;
    let a = world.tenant("a", 0).await;
    a.allow_secrets().await;
    let (configuration, secret) = on_secrets(&world, VALIDATING, "/typo");
    let traffic = Traffic::start([(a.api.clone(), secret)]);
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.verdict_saying(&set, "False", "BackendNotReady", "Correct the path").await;
    no_request_failed(&traffic).await;
}

#[tokio::test]
async fn somebody_elses_dead_or_denying_webhook_changes_no_verdict() {
    let world = World::new().await;
    let a = world.tenant("a", 0).await;
    let hanging = Relay::start(world.backend.port).await.unwrap();
    hanging.set(Mode::Hang);
    let good = world.validating();
    let urls = [dead_url(), json!(world.backend.url("/deny-all")), json!(format!("{}/deny", hanging.url()))];
    for (index, url) in urls.into_iter().enumerate() {
        // It matches every ConfigMap that hookherd sends as this tenant, and nothing of the other tests.
        let user = format!("request.userInfo.username == 'system:serviceaccount:default:{}'", a.namespace);
        let theirs = with(&foreign(&world, &format!("00-{}", world.id), url), "/webhooks/0/objectSelector", json!({}));
        let mut theirs = with(&theirs, CONDITIONS, json!([{"name": "user", "expression": user}]));
        theirs["kind"] = json!(MUTATING);
        a.api.apply(&theirs).await.unwrap();
        let spec = json!({"checkInterval": "1s"});
        let set = world.set("policy", &[&with(&good, URL, dead_url())], spec.clone()).await;
        world.verdict_saying(&set, "False", "BackendNotReady", "connection refused").await;
        let path = ["/deny", "/mutate"][index % 2];
        world.set("policy", &[&with(&good, URL, json!(world.backend.url(path)))], spec).await;
        world.ready(&set, 1).await;
        let calls = world.backend.calls();
        let writes = world.rest(&[&a]).await;
        eventually("checks at rest", async || check!(world.backend.calls() >= calls + 2)).await;
        world.no_writes(&writes, &[&a], A_WHILE).await.unwrap();
    }
}
