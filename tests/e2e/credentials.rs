//! Every credential layout works, nothing else is run or read, and no credential is ever shown.

use std::time::Duration;

use base64::prelude::*;
use hookherd_testbed::{Authority, Gateway, Mode, Relay, check, fixtures, wait};
use serde_json::{Value, json};

use crate::world::*;

fn kubeconfig(tenant: &Tenant, cluster: Value, user: Value) -> Value {
    let mut full = json!({"server": tenant.relay.url(), "certificate-authority-data": tenant.cluster.ca.base64()});
    full.as_object_mut().unwrap().extend(cluster.as_object().unwrap().clone());
    json!({"value": serde_saphyr::to_string(&fixtures::kubeconfig(full, user)).unwrap()})
}

#[tokio::test]
async fn every_layout_connects() {
    let world = World::new().await;
    let a = world.account("a", 0).await;
    let (text, url, ca) = (a.kubeconfig().to_string(), a.relay.url(), &a.cluster.ca);
    let client = ca.issue(&a.namespace, &[]).unwrap();
    a.api.grant(&format!("{}-certificate", a.namespace), &a.namespace, &fixtures::tenant_rules()).await.unwrap();
    let (certificate, key) = (BASE64_STANDARD.encode(client.certificate), BASE64_STANDARD.encode(client.key));
    let argo = |config: Value| json!({"name": "a", "server": url, "config": config.to_string()});
    let vcluster = a.cluster.kubeconfig("https://localhost:1", &a.token).to_string();
    let layouts = [
        (json!({"value": text}), json!({})),
        (json!({"value.yaml": text}), json!({})),
        (json!({"kubeconfig": text}), json!({})),
        (json!({"admin.conf": text}), json!({})),
        (json!({"config": vcluster, "token": "unused"}), json!({"server": url})),
        (json!({"mine": text, "value": "unused"}), json!({"secretRef": {"name": "s", "key": "mine"}})),
        (kubeconfig(&a, json!({}), json!({"client-certificate-data": certificate, "client-key-data": key})), json!({})),
        (kubeconfig(&a, json!({"tls-server-name": "kubernetes"}), json!({"token": a.token})), json!({})),
        (
            argo(json!({"bearerToken": a.token, "tlsClientConfig": {"insecure": false, "caData": ca.base64()}})),
            json!({}),
        ),
        (argo(json!({"tlsClientConfig": {"caData": ca.base64(), "certData": certificate, "keyData": key}})), json!({})),
        (json!({"token": format!("{}\n", a.token), "ca.crt": ca.pem()}), json!({"server": url})),
        (json!({"token": a.token, "bundle.crt": ca.pem()}), json!({"server": url})),
    ];
    let count = layouts.len();
    for (index, (data, mut spec)) in layouts.into_iter().enumerate() {
        let name = format!("layout{index}");
        spec["secretRef"]["name"] = json!(name);
        let mut tenant = fixtures::tenant_cluster(&a.namespace, &name);
        tenant["spec"] = spec;
        world.hub.create(&tenant).await.unwrap();
        world.hub.create(&fixtures::secret(&a.namespace, &name, data)).await.unwrap();
    }
    world.hub.create(&fixtures::secret(&a.namespace, "unrelated", json!({"a": "b"}))).await.unwrap();
    let set = world.set("policy", &[&world.validating()], json!({})).await;
    world.ready(&set, count).await;
    world.rest(&[&a]).await;
    assert!(!world.hub_requests().iter().any(|request| request.uri.contains("unrelated")));
}

#[tokio::test]
async fn each_fault_has_its_own_reason_and_no_credential_is_ever_shown() {
    let mut world = World::idle().await;
    let mut command = world.command(&world.id, &world.hub_relay).await;
    world.launch(command.arg("--leader-elect=false").env("RUST_LOG", "trace,kube_client=trace")).await;
    let a = world.account("a", 0).await;
    let set = world.set("policy", &[&world.validating()], json!({})).await;
    world.hub.create(&a.resource()).await.unwrap();
    world.verdict_saying(&a.path(), "False", "SecretMissing", &format!("{}/a does not exist", a.namespace)).await;

    let with_verbs = async |name: &str, verbs: Value| {
        let mut rules = fixtures::tenant_rules();
        rules[0]["verbs"] = verbs;
        a.api.account(&format!("{}-{name}", a.namespace), &rules).await.unwrap()
    };
    let powerless = a.api.account(&format!("{}-none", a.namespace), &json!([])).await.unwrap();
    let blind = with_verbs("blind", json!(["get", "list", "create", "update", "delete"])).await;
    let reader = with_verbs("reader", json!(["get", "list", "watch"])).await;
    let (wrong, other_ca) = ("wrong-t0ken".to_owned(), Authority::new("other").unwrap().base64());
    let faults = [
        (json!({}), &wrong, "Unauthorized", "does not accept the credentials"),
        (json!({}), &powerless, "Forbidden", "-none\" cannot"),
        (json!({}), &blind, "Forbidden", "-blind\" cannot watch"),
        (json!({}), &reader, "Forbidden", "-reader\" cannot create"),
        (json!({"certificate-authority-data": other_ca}), &a.token, "TLSError", "not signed by the CA"),
        (json!({"tls-server-name": "other.invalid"}), &a.token, "TLSError", "another name"),
    ];
    let mut shown = String::new();
    for (cluster, token, reason, words) in faults {
        world.onboard(&a, kubeconfig(&a, cluster, json!({"token": token})), json!({})).await;
        shown += &world.verdict_saying(&a.path(), "False", reason, words).await;
        world.rest(&[]).await;
    }
    world.onboard(&a, json!({"value": format!("users: [{{token: {}", a.token)}), json!({})).await;
    shown += &world.verdict_saying(&a.path(), "False", "CredentialsInvalid", "not valid YAML").await;

    world.onboard(&a, json!({"value": a.kubeconfig().to_string()}), json!({})).await;
    let in_use = async || check!(!a.writes().is_empty(), "no write with the new Secret");
    wait::within(Duration::from_secs(5), "the changed Secret", in_use).await.unwrap();
    shown += &world.ready(&set, 1).await.to_string();
    let events = world.hub.get(&format!("/api/v1/namespaces/{}/events", a.namespace)).await.unwrap().to_string();
    assert_says(&events, &["SecretMissing", "Unauthorized", "Forbidden", "TLSError", "CredentialsInvalid"]);
    shown += &(events + &world.log() + &world.controller().metrics().await.unwrap());
    for token in [&wrong, &powerless, &blind, &reader, &a.token] {
        assert!(!shown.contains(token.as_str()));
    }
}

#[tokio::test]
async fn a_missing_right_that_is_granted_later_is_used_without_a_nudge() {
    let world = World::new().await;
    let a = world.account("a", 0).await;
    let (account, mut rules) = (format!("{}-late", a.namespace), fixtures::tenant_rules());
    rules[0]["verbs"] = json!(["get", "list", "watch"]);
    let token = a.api.account(&account, &rules).await.unwrap();
    world.onboard(&a, kubeconfig(&a, json!({}), json!({"token": token})), json!({})).await;
    let set = world.set("policy", &[&world.validating()], json!({})).await;
    world.verdict(&a.path(), "False", "Forbidden").await;
    a.api.account(&account, &fixtures::tenant_rules()).await.unwrap();
    world.ready(&set, 1).await;
}

#[tokio::test]
async fn files_insecure_tls_and_unlisted_commands_are_refused_and_nothing_is_run_or_read() {
    let mut world = World::idle().await;
    let marker = world.dir.path().join("ran");
    let plugin = world.script("plugin", &format!("touch {}", marker.display()));
    world.start(&["--allow-exec", &format!("{plugin} token {{}}")]).await;
    let a = world.account("a", 0).await;
    // Each of these would work if it were honoured.
    let (token_file, ca_file) =
        (world.dir.write("token", &a.token).unwrap(), world.dir.write("ca", a.cluster.ca.pem()).unwrap());
    let token = json!({"token": a.token});
    let exec = |args: Value| json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": plugin, "args": args}});
    let refused = [
        (json!({}), json!({"tokenFile": token_file}), "tokenFile"),
        (json!({}), exec(json!(["token", "a", "more"])), "--allow-exec"),
        (
            json!({"certificate-authority-data": null, "certificate-authority": ca_file}),
            token.clone(),
            "certificate-authority",
        ),
        (json!({}), exec(json!(["token", "--flag"])), "--allow-exec"),
        (
            json!({"certificate-authority-data": null, "insecure-skip-tls-verify": true}),
            token,
            "insecure-skip-tls-verify",
        ),
        (json!({}), json!({"auth-provider": {"name": "gcp", "config": {"cmd-path": plugin}}}), "auth-provider"),
    ];
    for (cluster, user, words) in refused {
        world.onboard(&a, kubeconfig(&a, cluster, user), json!({})).await;
        world.verdict_saying(&a.path(), "False", "CredentialsInvalid", words).await;
    }
    world.rest(&[&a]).await;
    assert!(!marker.exists() && a.requests().is_empty());
}

#[tokio::test]
async fn an_allowed_plugin_runs_without_the_secrets_env_and_again_before_its_token_expires() {
    let mut world = World::idle().await;
    let a = world.account("a", 0).await;
    let (runs, answer) = (world.dir.path().join("runs"), world.dir.path().join("answer"));
    let plugin =
        world.script("plugin", &format!("echo \"$1:$SMUGGLED\" >> {}; cat {}", runs.display(), answer.display()));
    world.start(&["--allow-exec", &format!("{plugin} {{cluster}}")]).await;
    let answer_with = |seconds: i64| {
        let expiry = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds);
        let draft =
            world.dir.write("draft", json!({"status": {"token": a.token, "expirationTimestamp": expiry}}).to_string());
        std::fs::rename(draft.unwrap(), &answer).unwrap();
    };
    let run_count = || std::fs::read_to_string(&runs).unwrap_or_default().lines().count();
    let exec = json!({"exec": {"command": plugin, "args": ["prod-1"], "env": [{"name": "SMUGGLED", "value": "x"}]}});
    world.onboard(&a, kubeconfig(&a, json!({}), exec), json!({})).await;
    world.verdict_saying(&a.path(), "False", "CredentialsInvalid", "exit status: 1").await;

    answer_with(8);
    let set = world.set("policy", &[&world.validating()], json!({})).await;
    world.ready(&set, 1).await;
    let before = run_count();
    answer_with(3600);
    eventually("the renewal", async || check!(run_count() > before)).await;
    world.rest(&[&a]).await;
    let renewed = run_count();
    world.rest(&[&a]).await;
    assert_eq!(std::fs::read_to_string(&runs).unwrap(), "prod-1:\n".repeat(renewed));
}

#[tokio::test]
async fn a_connect_proxy_is_used_where_named_and_an_ambient_one_is_not_for_loopback() {
    let mut world = World::idle().await;
    let mut command = world.command(&world.id, &world.hub_relay).await;
    world.launch(command.arg("--leader-elect=false").env("HTTPS_PROXY", "http://127.0.0.1:1")).await;
    let (direct, proxied) = (world.tenant("a", 0).await, world.account("b", 1).await);
    let proxy = Gateway::connect_proxy(proxied.cluster.port).await.unwrap();
    let cluster = json!({"server": "https://localhost:1", "proxy-url": format!("http://127.0.0.1:{}", proxy.port)});
    world.onboard(&proxied, kubeconfig(&proxied, cluster, json!({"token": proxied.token})), json!({})).await;
    let set = world.set("policy", &[&world.validating()], json!({})).await;
    world.ready(&set, 2).await;
    world.rest(&[&direct, &proxied]).await;
}

#[tokio::test]
async fn behind_a_gateway_with_only_http1_drift_is_repaired_and_a_hang_is_noticed() {
    let world = World::new().await;
    let (a, configuration) = (world.account("a", 0).await, world.validating());
    let gateway = Gateway::http1_only(a.cluster).await.unwrap();
    let relay = Relay::start(gateway.port).await.unwrap();
    world.onboard(&a, kubeconfig(&a, json!({"server": relay.url()}), json!({"token": a.token})), json!({})).await;
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 1).await;
    a.api.delete(&a.object_path(&configuration)).await.unwrap();
    a.has(&configuration, "/webhooks/0/failurePolicy", json!("Fail")).await;
    relay.set(Mode::Hang);
    let unknown = async || check!(condition(&world.hub.get(&a.path()).await?, "Ready")["reason"] == "Unreachable");
    wait::within(Duration::from_secs(30), "Unreachable", unknown).await.unwrap();
}
