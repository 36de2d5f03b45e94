//! `hookherd interpret`, against interpreter webhooks over real TLS.

use std::net::IpAddr;
use std::process::Command;
use std::time::Duration;

use hookherd_testbed::karmada::{self, Answer, CONFIGURATIONS, Interpreter};
use hookherd_testbed::{Cluster, Etcd, Scratch, free_port};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use crate::world::*;

const HEALTH: &str = "--config=config --operation=InterpretHealth -f object";

/// A webhook, and a folder with the files `config` and `object` for it.
struct Desk {
    server: Interpreter,
    dir: Scratch,
}

impl Desk {
    async fn new() -> Self {
        let desk = Self { server: Interpreter::start().await.unwrap(), dir: Scratch::new().unwrap() };
        desk.write("config", desk.configuration("hooks"));
        desk.write("object", workload(2));
        desk
    }

    fn configuration(&self, name: &str) -> Value {
        karmada::configuration(name, &self.server, &["*"], "workload.example.io", "Workload")
    }

    fn write(&self, name: &str, content: impl ToString) {
        self.dir.write(name, content.to_string()).unwrap();
    }

    /// It has no cluster but the one that `arguments` name.
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(binary());
        command.current_dir(self.dir.path()).env_clear().env("KUBECONFIG", "absent");
        command.arg("interpret").args(arguments.split(' '));
        command
    }

    async fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&run(self.command(&format!("{arguments} -o json"))).await.ok().stdout).unwrap()
    }

    async fn fails(&self, arguments: &str, words: &[&str]) {
        let ran = run(self.command(arguments)).await;
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(2), ""), "{}", ran.stderr);
        assert_says(&ran.stderr, words);
    }
}

fn workload(replicas: i32) -> Value {
    json!({"apiVersion": "workload.example.io/v1", "kind": "Workload", "metadata": {"name": "shop"}, "spec": {"replicas": replicas}})
}

fn printed(mut fields: Value) -> Value {
    (fields["webhook"], fields["shadowed"]) = (json!("hooks/interpreter.example.com"), json!([]));
    fields
}

#[tokio::test]
async fn every_operation_sends_its_input_and_prints_its_reply() {
    let desk = Desk::new().await;
    desk.write("live", json!({"kind": "List", "items": [workload(7)]}));
    desk.write("members", "clusterName: a\nstatus: {ready: 1}\n---\n- clusterName: b\n  status: {ready: 8}\n");
    for (arguments, source, replicas) in [
        ("ReviseReplica --replicas=5", "/replicas", 5),
        ("retain --observed-file=live", "/observedObject/spec/replicas", 7),
        ("AggregateStatus --status-file=members", "/aggregatedStatus/1/status/ready", 8),
    ] {
        desk.server.answer(|request| {
            Answer::patch(json!([{"op": "replace", "path": "/spec/replicas", "value": request.pointer(source)}]))
        });
        let reply = desk.json(&format!("--config=config -f object --operation={arguments}")).await;
        assert_eq!(reply, printed(json!({"object": workload(replicas)})));
    }
    for (operation, fields) in [
        ("InterpretReplica", json!({"replicas": 0, "replicaRequirements": {"resourceRequest": {"cpu": "1"}}})),
        ("InterpretComponent", json!({"components": [{"name": "front", "replicas": 2}]})),
        ("InterpretStatus", json!({"rawStatus": {"ready": 1}})),
        ("InterpretHealth", json!({"healthy": false})),
        ("InterpretDependency", json!({"dependencies": [{"apiVersion": "v1", "kind": "Secret", "name": "key"}]})),
    ] {
        let answer = Answer::with(fields.clone());
        desk.server.answer(move |_| answer.clone());
        let ran = run(desk.command(&format!("--config=config -f object --operation={operation}"))).await.ok();
        assert_eq!(ran.objects(), [printed(fields)]);
        assert_eq!(desk.server.requests().pop().unwrap()["operation"], operation);
    }
}

#[tokio::test]
#[ignore = "needs HOOKHERD_SHARED: see docs/guides/contributing.md"]
async fn the_recorded_exchanges_of_karmada_s_example_are_repeated_and_understood() {
    let shared = shared();
    let (desk, mut count) = (Desk::new().await, 0);
    for line in std::fs::read_to_string(shared.join("karmada-exchanges.jsonl")).unwrap().lines() {
        let exchange: Value = serde_json::from_str(line).unwrap();
        let (mut request, mut expected) =
            (exchange["request"]["request"].clone(), exchange["reply"]["response"].clone());
        desk.server.answer(move |sent| {
            let uids = [&exchange["request"]["request"], sent].map(|request| request["uid"].as_str().unwrap());
            Answer::raw(
                exchange["status"].as_u64().unwrap() as u16,
                exchange["reply"].to_string().replace(uids[0], uids[1]),
            )
        });
        count += 1;
        if expected["successful"] == false {
            // These answer requests that hookherd never makes.
            desk.fails(HEALTH, &["code 400", expected["status"]["message"].as_str().unwrap()]).await;
            continue;
        }
        desk.write("object", &request["object"]);
        desk.write("live", &request["observedObject"]);
        desk.write("members", &request["aggregatedStatus"]);
        let (operation, mut object) = (request["operation"].as_str().unwrap(), request["object"].clone());
        let flag = match operation {
            "ReviseReplica" => {
                (object["spec"]["replicas"], object["status"]) = (json!(5), json!({}));
                " --replicas=5"
            }
            "Retain" => {
                (object["spec"]["paused"], object["status"]) = (json!(true), json!({}));
                " --observed-file=live"
            }
            "AggregateStatus" => {
                object["status"] = json!({"readyReplicas": 3});
                " --status-file=members"
            }
            _ => "",
        };
        expected.as_object_mut().unwrap().retain(|field, _| !["uid", "successful", "status"].contains(&field.as_str()));
        let reply = desk.json(&format!("--config=config -f object --operation={operation}{flag}")).await;
        assert_eq!(reply, printed(if flag.is_empty() { expected } else { json!({"object": object}) }));
        let sent = desk.server.requests().pop().unwrap();
        request["uid"] = sent["uid"].clone();
        assert_eq!(sent, request);
    }
    assert_eq!(count, 11);
}

#[tokio::test]
async fn only_the_winner_is_called_even_if_it_fails() {
    let (desk, other) = (Desk::new().await, Desk::new().await);
    let mut winner = desk.configuration("a-b");
    let bundle = |winner: &Value| format!("{}\n---\nkind: Service\n---\n{winner}", other.configuration("a"));
    desk.write("config", bundle(&winner));
    assert_eq!(
        desk.json(HEALTH).await,
        json!({"webhook": "a-b/interpreter.example.com", "shadowed": ["a/interpreter.example.com"], "healthy": true})
    );
    desk.server.answer(|_| Answer::failure("out of order").after(Duration::from_millis(600)));
    let (shadows, failed) = ("shadows a/interpreter.example.com", "webhook a-b/interpreter.example.com: ");
    desk.fails(HEALTH, &[shadows, failed, "out of order", "slow interpreter call"]).await;
    winner["webhooks"][0]["timeoutSeconds"] = json!(0);
    desk.write("config", bundle(&winner));
    desk.fails(HEALTH, &[shadows, failed, "Karmada would refuse a-b", "not valid: timeoutSeconds"]).await;
    assert_eq!(other.server.connections(), 0);
}

#[tokio::test]
async fn without_a_bundle_the_system_s_roots_are_trusted_and_no_proxy_is_used() {
    let (desk, proxy) = (Desk::new().await, Interpreter::start().await.unwrap());
    let mut configuration = desk.configuration("hooks");
    configuration["webhooks"][0]["clientConfig"]["caBundle"] = json!("");
    desk.write("config", configuration);
    let trusting = async |roots: String| {
        desk.write("roots", roots);
        let mut command = desk.command(HEALTH);
        command.env("SSL_CERT_FILE", "roots").env("HTTPS_PROXY", format!("http://127.0.0.1:{}", proxy.port));
        run(command).await
    };
    assert_says(&trusting(desk.server.ca.pem()).await.ok().stdout, &["healthy: true"]);
    assert_says(&trusting(proxy.ca.pem()).await.stderr, &["not signed by one of the system's roots"]);
    assert_eq!(proxy.connections(), 0);
}

#[tokio::test]
async fn unusable_input_is_named_and_nothing_is_called() {
    let desk = Desk::new().await;
    desk.write("two", json!([workload(1), workload(2)]));
    desk.write("kindless", "apiVersion: v1");
    desk.write("pod", "{apiVersion: v1, kind: Pod}");
    desk.write("broken", "a: b\nc: [");
    desk.write("misspelt", "{kind: InterpreterConfiguration, webhooks: []}");
    desk.write("twin", karmada::configuration("hooks", &desk.server, &["Retain"], "", "Pod"));
    for (arguments, words) in [
        ("--operation=Prune", "write one of InterpretReplica,"),
        ("--operation=Retain", "Retain needs --observed-file"),
        ("--operation=ReviseReplica", "ReviseReplica needs --replicas"),
        ("--operation=ReviseReplica --replicas -1", "-1 is not in 0.."),
        ("--operation=AggregateStatus", "AggregateStatus needs --status-file"),
        ("--operation=AggregateStatus --status-file=pod", "pod: item 1 has no clusterName"),
        ("-f two", "two: needs exactly one object, and holds 2"),
        ("-f kindless", "kindless: the object has no kind"),
        ("-f broken", "broken:2: "),
        ("-f pod", "no webhook matches InterpretHealth of v1 Pod"),
        ("-f - --config=-", "only one file"),
        ("--config=misspelt", "misspelt: a document with webhooks needs kind"),
        ("--config=twin", "twin: hooks is given twice"),
    ] {
        desk.fails(&format!("{HEALTH} {arguments}"), &[words]).await;
    }
    desk.write("config", workload(1));
    desk.fails(HEALTH, &["config: no ResourceInterpreterWebhookConfiguration found"]).await;
    assert_eq!(desk.server.connections(), 0);
}

#[tokio::test]
async fn a_cluster_supplies_the_configurations_and_resolves_services() {
    // Its own, because it must start without the CRD.
    let cluster = Cluster::start(&Etcd::start().await.unwrap(), "karmada", &[]).await.unwrap();
    let (desk, api) = (Desk::new().await, cluster.admin().unwrap());
    let live =
        format!("--operation=InterpretHealth -f object --kubeconfig={}", cluster.admin_kubeconfig().unwrap().display());
    desk.fails(&live, &["the cluster does not serve ResourceInterpreterWebhookConfiguration"]).await;
    api.create(&karmada::crd().unwrap()).await.unwrap();
    eventually("the CRD", async || api.get(CONFIGURATIONS).await).await;
    desk.fails(&live, &["no webhook matches"]).await;
    api.create(&desk.configuration("hooks")).await.unwrap();
    assert_eq!(desk.json(&live).await, printed(json!({"healthy": true})));

    let service = async |name: &str, spec: Value| {
        let metadata = json!({"namespace": "default", "name": name});
        api.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})).await.unwrap()
    };
    let point_at = async |name: &str, port: u16| {
        let mut configuration = desk.configuration("hooks");
        configuration["webhooks"][0]["clientConfig"] = json!({
            "caBundle": desk.server.ca.base64(),
            "service": {"namespace": "default", "name": name, "port": port, "path": "/interpret"},
        });
        desk.write("config", &configuration);
        api.apply(&configuration).await.unwrap();
    };
    point_at("alias", desk.server.port).await;
    service("alias", json!({"type": "ExternalName", "externalName": "localhost"})).await;
    desk.fails(&live, &["certificate is not for the name alias.default.svc"]).await;
    desk.server.serve(&desk.server.ca.issue("hook", &["alias.default.svc", "direct.default.svc"]).unwrap()).unwrap();
    assert_eq!(desk.json(&live).await["healthy"], true);
    assert_eq!(desk.json(&format!("{live} --config=config")).await["healthy"], true);
    desk.fails(HEALTH, &["is behind a Service", "kubeconfig"]).await;

    let (port, target) = (free_port().unwrap(), desk.server.port);
    let direct = service("direct", json!({"ports": [{"port": port}]})).await;
    let address: IpAddr = direct["spec"]["clusterIP"].as_str().unwrap().parse().unwrap();
    assert!(address.is_loopback());
    // What kube-proxy would do.
    let front = TcpListener::bind((address, port)).await.unwrap();
    tokio::spawn(async move {
        let (mut outer, mut inner) = (front.accept().await?.0, TcpStream::connect(("127.0.0.1", target)).await?);
        tokio::io::copy_bidirectional(&mut outer, &mut inner).await
    });
    point_at("direct", port).await;
    assert_eq!(desk.json(&live).await["healthy"], true);
    point_at("direct", target).await;
    desk.fails(&live, &[&format!("Service default/direct has no port {target}")]).await;
    service("headless", json!({"clusterIP": "None", "ports": [{"port": port}]})).await;
    point_at("headless", port).await;
    desk.fails(&live, &["Service default/headless is headless"]).await;
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_service_that_the_api_server_lacks_is_dialled_by_its_name() {
    let (world, desk) = (World::idle().await, Desk::new().await);
    let mut configuration = desk.configuration("hooks");
    let client = configuration["webhooks"][0]["clientConfig"].as_object_mut().unwrap();
    client.remove("url");
    client.insert("service".to_owned(), json!({"namespace": "host", "name": "hook", "port": desk.server.port}));
    desk.write("config", configuration);
    let arguments = format!("{HEALTH} --kubeconfig={}", world.hub_cluster().admin_kubeconfig().unwrap().display());
    // The server's certificate is for another name, so this error shows that the name was dialled.
    for (known, words) in [("hook.host.svc", "is not for the name hook.host.svc"), ("other", "hook.host.svc")] {
        let ran = run(with_hosts(&desk.command(&arguments), known, &desk.dir)).await;
        assert!(
            ran.stderr.contains(words) && ran.stderr.contains("cannot be resolved") == (known == "other"),
            "{ran:?}"
        );
    }
}
