//! `hookherd debug`.

use axum::routing::post;
use axum::{Json, Router};
use hookherd_testbed::fixtures::{self, MUTATING};
use hookherd_testbed::{Api, Process, Relay, Signal, check, free_port};
use serde_json::{Value, json};

use crate::overrides::returns_to;
use crate::world::*;

async fn debugger(world: &World, tenant: &Tenant, arguments: &str) -> Process {
    let mut command = world.cli(&format!("debug policy --tenant {}/{} {arguments}", tenant.namespace, tenant.name));
    let process =
        Process::spawn(&mut command, world.dir.path().join(format!("debug-{}", free_port().unwrap()))).unwrap();
    eventually("the redirection", async || check!(process.log().contains("Redirecting"), "{}", process.log())).await;
    process
}

/// A plain-HTTP webhook that denies everything, in words of its own.
async fn local_process() -> String {
    let deny = async |Json(review): Json<Value>| {
        let response =
            json!({"uid": review["request"]["uid"], "allowed": false, "status": {"message": "the laptop says no"}});
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move { axum::serve(listener, Router::new().route("/deny", post(deny))).await });
    url
}

async fn refusal(api: &Api, object: &Value) -> String {
    format!("{:#}", api.try_create(object).await.unwrap_err())
}

#[tokio::test]
async fn one_users_requests_go_to_the_laptop_and_a_killed_debugger_leaves_nothing() {
    let world = World::with(&["--allow-redirect"]).await;
    let (a, b, mut configuration) = (world.tenant("a", 0).await, world.tenant("b", 1).await, world.validating());
    let bundle = configuration["webhooks"][0]["clientConfig"]["caBundle"].take();
    configuration["metadata"]["annotations"] = json!({"cert-manager.io/inject-ca-from": "n/c"});
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.verdict(&set, "False", "BackendNotReady").await;
    let inject = |object: &mut Value| object["webhooks"][0]["clientConfig"]["caBundle"] = bundle.clone();
    for tenant in [&a, &b] {
        tenant.edit(&configuration, inject).await;
    }
    world.ready(&set, 2).await;
    let original = a.object(&configuration).await.unwrap();
    let (author, user) = (Api::new(&a.kubeconfig()).unwrap(), format!("system:serviceaccount:default:{}", a.namespace));
    let (harmless, to) = (fixtures::subject(&world.id, "allow"), local_process().await);

    let mut process = debugger(&world, &a, &format!("--to {to} --only-user {user}")).await;
    assert_says(&refusal(&author, &harmless).await, &["the laptop says no"]);
    for other in [&a, &b] {
        other.api.try_create(&harmless).await.unwrap();
        assert_says(&refusal(&other.api, &fixtures::subject(&world.id, "deny")).await, &["not welcome"]);
    }
    assert_eq!(process.log().matches("CREATE").count(), 1);
    assert_says(
        &process.log(),
        &[&format!("CREATE ConfigMap default/subject by {user} (dry run): denied: the laptop says no")],
    );
    process.signal(Signal::INT).unwrap();
    returns_to(&a, &configuration, &original).await;
    assert_eq!(world.hub.list(OVERRIDES).await.unwrap(), [Value::Null; 0]);

    let mut process = debugger(&world, &a, &format!("--to {to}")).await;
    assert_says(&refusal(&a.api, &harmless).await, &["the laptop says no"]);
    eventually("a heartbeat", async || check!(world.hub.list(OVERRIDES).await?[0]["metadata"]["generation"] == 2))
        .await;
    process.signal(Signal::KILL).unwrap();
    a.api.try_create(&harmless).await.expect("a dead debugger blocks nobody");
    returns_to(&a, &configuration, &original).await;
    assert_eq!((a.writes().len(), b.writes().len()), (6, 2), "a heartbeat writes to no tenant");
}

#[tokio::test]
async fn it_serves_one_namespace_through_a_tunnel_from_a_process_with_tls_and_prints_the_patch() {
    let world = World::with(&["--allow-redirect"]).await;
    let (a, mut configuration) = (world.tenant("a", 0).await, world.configuration(MUTATING, "hooks"));
    configuration["webhooks"][0]["rules"][0]["resources"] = json!(["configmaps", "secrets"]);
    world.ready(&world.set("policy", &[&configuration], json!({})).await, 1).await;
    a.api.create(&fixtures::namespace(&world.id, json!({}))).await.unwrap();
    let (port, dir) = (free_port().unwrap(), world.dir.path().join("certs"));
    let tunnel = Relay::start(port).await.unwrap();
    let arguments = format!(
        "--to {} --listen 127.0.0.1:{port} --advertise https://localhost:{} --only-namespace {} --cert-dir {} --fail-closed -v",
        world.backend.url(""),
        tunnel.port,
        world.id,
        dir.display()
    );
    let process = debugger(&world, &a, &arguments).await;
    let [certificate, key] = ["tls.crt", "tls.key"].map(|name| std::fs::read_to_string(dir.join(name)).unwrap());
    world.backend.serve(&hookherd_testbed::Issued { certificate, key }).unwrap();

    let mut secret = fixtures::secret(&world.id, "s", json!({"password": "hunter2"}));
    secret["metadata"]["labels"] = json!({"scope": world.id});
    assert_eq!(a.api.try_create(&secret).await.unwrap()["metadata"]["annotations"]["mutated"], "yes");
    assert_says(&process.log(), &["patch: add /metadata/annotations [redacted]", r#""password":"[redacted]""#]);
    assert!(!process.log().contains("aHVudGVyMg"));
    let mut plain = fixtures::subject(&world.id, "allow");
    plain["metadata"]["namespace"] = json!(world.id);
    a.api.try_create(&plain).await.unwrap();
    assert_says(&process.log(), &[r#"patch: add /metadata/annotations {"mutated":"yes"}"#]);
    tunnel.set(hookherd_testbed::Mode::Fail);
    assert_says(&refusal(&a.api, &secret).await, &["failed calling webhook \"hookherd-redirect."]);
    assert_says(
        &refusal(&a.api, &fixtures::subject(&world.id, "allow")).await,
        &["failed calling webhook \"mutate.example.com"],
    );
}

#[tokio::test]
async fn without_allow_redirect_it_says_so_and_leaves_nothing() {
    let (world, a, ..) = World::delivered().await;
    let ran = run(world.cli(&format!("debug policy --tenant {}/a --to {}", a.namespace, local_process().await))).await;
    assert!(ran.code == Some(2) && ran.stderr.contains("--allow-redirect"), "{ran:?}");
    assert_eq!((world.hub.list(OVERRIDES).await.unwrap().len(), a.writes().len()), (0, 1));
}
