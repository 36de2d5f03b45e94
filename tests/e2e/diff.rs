//! `hookherd diff`, held against what the controller then really does.

use hookherd_testbed::fixtures::{self, MUTATING, VALIDATING};
use hookherd_testbed::karmada::{self, Interpreter};
use hookherd_testbed::{Authority, Mode, Request, check, crds, path};
use serde_json::{Value, json};

use crate::world::*;

const TIMEOUT: &str = "/webhooks/0/timeoutSeconds";

fn with(configuration: &Value, field: &str, value: Value) -> Value {
    let mut changed = configuration.clone();
    changed["webhooks"][0][field] = value;
    changed
}

fn file(world: &World, configurations: &[&Value], spec: Value) -> Value {
    let configurations = configurations.iter().map(|it| (*it).clone()).collect();
    let mut set = fixtures::webhook_set("policy", json!({"test": world.id}), configurations);
    set["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    set
}

/// Runs a command as a hub account of its own, and checks that it writes nothing anywhere.
pub async fn only_reading(world: &World, tenants: &[&Tenant], arguments: &str) -> Ran {
    let account = format!("{}-reader", world.id);
    if !world.dir.path().join(&account).exists() {
        world.command(&account, &world.hub_relay).await;
    }
    let writes = || tenants.iter().map(|tenant| tenant.writes()).collect::<Vec<_>>();
    let before = writes();
    let ran = run(world.cli(&format!("{arguments} --kubeconfig {}", world.dir.path().join(&account).display()))).await;
    // The audit log trails the answer by a moment.
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    let to_hub = world.hub_cluster().requests("default", &account).unwrap();
    assert!(!to_hub.is_empty() && !to_hub.iter().any(Request::is_write), "{to_hub:?} {ran:?}");
    assert_eq!(writes(), before, "{arguments}");
    ran
}

async fn diff(world: &World, tenants: &[&Tenant], set: &Value, flags: &str) -> Ran {
    let file = world.dir.write("set.json", set.to_string()).unwrap();
    only_reading(world, tenants, &format!("diff -f {}{flags}", file.display())).await
}

/// Applies the set, and checks that each tenant's audit log gains exactly the predicted writes. Returns their verbs.
async fn comes_true(world: &World, tenants: &[&Tenant], set: &Value, verdict: (&str, &str)) -> Vec<Vec<String>> {
    let ran = diff(world, tenants, set, " -o json").await;
    assert_eq!(ran.code, Some(1), "{ran:?}");
    let prediction: Value = serde_json::from_str(&ran.stdout).unwrap();
    let before: Vec<usize> = tenants.iter().map(|tenant| tenant.writes().len()).collect();
    let applied = path(&world.hub.apply(set).await.unwrap());
    world.verdict(&applied, verdict.0, verdict.1).await;
    let mut verbs = Vec::new();
    for (tenant, before) in tenants.iter().zip(before) {
        let name = format!("{}/{}", tenant.namespace, tenant.name);
        let entry = prediction["tenants"].as_array().unwrap().iter().find(|it| it["tenant"] == name).unwrap();
        let writes = entry["writes"].as_array().unwrap().iter();
        let sent: Vec<_> = writes.filter(|it| it["dryRun"] != "refused" && it["dryRun"] != "withheld").collect();
        let mut expected = Vec::new();
        for write in &sent {
            let [verb, kind, name] = ["verb", "kind", "name"].map(|key| write[key].as_str().unwrap());
            // The audit log has no name for a creation.
            let name = if verb == "create" { "" } else { name.rsplit('/').next().unwrap() };
            expected.push(format!("{} {}s/{name}", verb.replace("orphan", "update"), kind.to_lowercase()));
        }
        expected.sort();
        eventually("the writes", async || check!(tenant.writes().len() >= before + expected.len(), "{entry}")).await;
        tokio::time::sleep(A_WHILE).await;
        let mut real = Vec::new();
        for Request { verb, uri, code, .. } in &tenant.writes()[before..] {
            let parts: Vec<&str> = uri.split('?').next().unwrap().rsplit('/').collect();
            let (plural, name) = if verb == "create" { (parts[0], "") } else { (parts[1], parts[0]) };
            assert!(*code < 300, "{verb} {uri}: {code}");
            real.push(format!("{verb} {plural}/{name}"));
        }
        real.sort();
        assert_eq!(real, expected, "{entry}");
        verbs.push(sent.iter().map(|write| write["verb"].as_str().unwrap().to_owned()).collect());
    }
    verbs
}

const SYNCED: (&str, &str) = ("True", "Synced");

#[tokio::test]
async fn it_predicts_exactly_the_writes_of_a_new_set_a_change_a_refusal_and_a_departure() {
    let world = World::new().await;
    let (a, b) = (&world.tenant("a", 0).await, &world.tenant("b", 1).await);
    world.label(&a.path(), "stays", Some("yes")).await;
    world.verdict(&a.path(), "True", "Synced").await;
    world.verdict(&b.path(), "True", "Synced").await;
    let (kept, dropped, added) =
        (world.validating(), world.configuration(VALIDATING, "old"), world.configuration(MUTATING, "new"));
    let first = file(&world, &[&kept, &dropped], json!({}));
    assert_eq!(comes_true(&world, &[a, b], &first, SYNCED).await, [["create", "create"]; 2]);
    assert_says(
        &diff(&world, &[a, b], &first, "").await.ok().stdout,
        &["is as on the hub", "2 tenants: ", "no writes"],
    );

    let slower = with(&kept, "timeoutSeconds", json!(3));
    let second = file(&world, &[&slower, &added], json!({}));
    assert_says(
        &diff(&world, &[a, b], &second, "").await.stdout,
        &[
            &format!("2 tenants: {}/a, {}/b\n", a.namespace, b.namespace),
            &format!("update {VALIDATING}/{}-hooks-${{tenant.name}} (dry run passed)", world.id),
            "- webhooks[deny.example.com].timeoutSeconds: 10\n      + webhooks[deny.example.com].timeoutSeconds: 3\n",
            "[loopback-url]",
        ],
    );
    assert_eq!(comes_true(&world, &[a, b], &second, SYNCED).await, [["update", "create", "delete"]; 2]);
    a.has(&kept, TIMEOUT, json!(3)).await;

    let broken = with(&added, "matchConditions", json!([{"name": "a", "expression": "nonsense.x == 1"}]));
    let third = file(&world, &[&kept, &broken], json!({}));
    let said = diff(&world, &[a, b], &third, "").await.stdout;
    assert_says(
        &said,
        &["dry run REFUSED", "undeclared reference", "not sent, since", "held: WebhookSet policy: Rejected"],
    );
    assert!(comes_true(&world, &[a, b], &third, ("False", "Rejected")).await.concat().is_empty());

    let mut fourth = file(&world, &[&slower, &added], json!({"deletionPolicy": "Orphan"}));
    fourth["spec"]["tenants"]["clusterSelector"] = json!({"matchLabels": {"stays": "yes"}});
    assert_eq!(comes_true(&world, &[a, b], &fourth, SYNCED).await, [vec![], vec!["orphan", "orphan"]]);
}

#[tokio::test]
async fn a_ca_is_shown_for_people_whether_it_is_read_or_still_to_be_issued() {
    let (world, a, configuration, _) = World::delivered().await;
    let ca = Authority::new("fresh").unwrap();
    world.hub.create(&fixtures::secret(&world.id, "ca", json!({"ca.crt": ca.pem()}))).await.unwrap();
    let read =
        file(&world, &[&configuration], unchecked(json!({"ca": {"secretRef": {"namespace": world.id, "name": "ca"}}})));
    let mut digest = std::process::Command::new("sh");
    let pem = world.dir.write("ca.pem", ca.pem()).unwrap();
    digest.args(["-c", &format!("grep -v ^- {} | base64 -di | sha256sum", pem.display())]);
    let fingerprint = run(digest).await.ok().stdout[..64].to_owned();
    let said = diff(&world, &[&a], &read, "").await.stdout;
    assert_says(&said, &[&format!("clientConfig.caBundle: CN=fresh CA, SHA-256 {fingerprint}, expires 4096-01-01")]);
    assert_eq!(comes_true(&world, &[&a], &read, SYNCED).await, [["update"]]);

    let missing =
        file(&world, &[&configuration], json!({"ca": {"secretRef": {"namespace": world.id, "name": "none"}}}));
    assert_says(&diff(&world, &[&a], &missing, "").await.stdout, &["CAUnavailable", "does not exist on the hub"]);

    let managed = file(&world, &[&configuration], unchecked(json!({"ca": world.managed(json!({}), "1h")})));
    assert_says(&diff(&world, &[&a], &managed, "").await.stdout, &["caBundle: a CA to be issued", "hub's Secret"]);
    assert_eq!(comes_true(&world, &[&a], &managed, SYNCED).await, [["update"]]);

    allow_secrets(&world, &a).await;
    let local =
        file(&world, &[&configuration], unchecked(json!({"ca": world.managed(json!({"location": "Tenant"}), "1h")})));
    assert_says(&diff(&world, &[&a], &local, "").await.stdout, &["caBundle: a CA to be issued", "create Secret/"]);
    assert_eq!(comes_true(&world, &[&a], &local, SYNCED).await, [["create", "update"]]);
    diff(&world, &[&a], &local, "").await.ok();
}

/// Lets a managed CA keep its serving Secret in the tenant.
pub async fn allow_secrets(world: &World, tenant: &Tenant) {
    let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["*"]}]);
    tenant.api.apply(&fixtures::namespace(&world.id, json!({}))).await.unwrap();
    let user = format!("system:serviceaccount:default:{}", tenant.namespace);
    tenant.api.grant(&format!("{}-secrets", tenant.namespace), &user, &rules).await.unwrap();
}

/// Makes the set `policy` fail open everywhere.
pub async fn fail_open(world: &World) {
    let spec = json!({"set": "policy", "tenants": {"all": true}, "action": "FailOpen", "reason": "down", "expiresAt": jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1)});
    let object = json!({"apiVersion": "hookherd.dev/v1alpha1", "kind": "WebhookOverride", "metadata": {"name": "open"}, "spec": spec});
    world.hub.create(&object).await.unwrap();
}

#[tokio::test]
async fn it_says_what_would_be_held_and_whom_it_did_not_reach() {
    let (mut world, mut all) = (World::new().await, Vec::new());
    for name in ["a", "b", "c", "d"] {
        all.push(world.tenant(name, 0).await);
    }
    let (tenants, configuration): (Vec<&Tenant>, _) = (all.iter().collect(), world.validating());
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 4).await;
    let says = async |configuration: &Value, spec: Value, parts: &[&str]| {
        let ran = diff(&world, &tenants, &file(&world, &[configuration], spec), "").await;
        assert_eq!(ran.code, Some(1), "{ran:?}");
        assert_says(&ran.stdout, parts);
    };
    let typo = json!({"tenants": {"namespaceSelector": {"matchLabels": {"test": "typo"}}}});
    says(&configuration, typo, &["the removal guard holds", "4 tenants: ", "delete Validating"]).await;
    let mut hazard = with(&configuration, "objectSelector", json!({}));
    hazard["webhooks"][0]["rules"][0]["resources"] = json!(["pods"]);
    says(&hazard, json!({}), &["Unsafe", "intercepts-kube-system"]).await;
    let service = with(&configuration, "clientConfig", json!({"service": {"namespace": "none", "name": "hooks"}}));
    says(&service, json!({}), &["BackendNotReady", "Service none/hooks does not exist"]).await;
    let theirs = world.configuration(VALIDATING, "theirs");
    all[0]
        .api
        .create(&fixtures::configuration(VALIDATING, &format!("{}-theirs-a", world.id), &world.backend, &world.id))
        .await
        .unwrap();
    says(&theirs, json!({}), &["1 tenant: ", "Conflict", "3 tenants: "]).await;
    let (faster, waves) = (
        with(&configuration, "timeoutSeconds", json!(2)),
        json!({"rollout": {"waves": [{"percent": 25}], "soak": "1s"}}),
    );
    says(&faster, waves.clone(), &["up to 2 waves", "a later wave has", "4 tenants: "]).await;
    assert_eq!(comes_true(&world, &tenants, &file(&world, &[&faster], waves.clone()), SYNCED).await, [["update"]; 4]);

    fail_open(&world).await;
    for tenant in &all {
        reaches(&world.hub, &tenant.path(), "/status/sets/0/overrides", json!(["open"])).await;
    }
    world.stop().await;
    let same = file(&world, &[&faster], waves);
    all[1].edit(&configuration, |object| object["webhooks"][0]["timeoutSeconds"] = json!(9)).await;
    assert_says(
        &diff(&world, &tenants, &same, "").await.ok().stdout,
        &["due without this file", "stays overridden by open"],
    );
    all[2].relay.set(Mode::Hang);
    let ran = diff(&world, &tenants, &same, " --timeout 5s").await;
    assert_eq!(ran.code, Some(1));
    assert_says(&ran.stdout, &[&format!("1 tenant: {}/c\n  not reached: Unreachable", all[2].namespace)]);

    for (bad, words) in [
        (file(&world, &[&configuration], json!({"adpot": true})), "adpot"),
        (file(&world, &[], json!({})), "the hub refuses it"),
        (configuration.clone(), "holds no WebhookSet"),
    ] {
        let ran = diff(&world, &tenants, &bad, "").await;
        assert_eq!(ran.code, Some(2), "{ran:?}");
        assert_says(&ran.stderr, &[words]);
    }
}

#[tokio::test]
async fn it_marks_what_a_retain_hook_may_alter_and_shows_a_payload() {
    let (world, a, configuration, set) = World::delivered().await;
    let shoot = world.indirect("s", json!({})).await;
    let _manager = world.manager(&shoot);
    world.ready(&set, 2).await;
    let interpreter = Interpreter::start().await.unwrap();
    crds::install(&world.hub, &karmada::crd().unwrap()).await.unwrap();
    let hook = karmada::configuration("diff", &interpreter, &["Retain"], "admissionregistration.k8s.io", VALIDATING);
    world.hub.create(&hook).await.unwrap();

    let changed = [&with(&configuration, "timeoutSeconds", json!(3)), &world.configuration(MUTATING, "new")];
    let said = diff(&world, &[&a], &file(&world, &changed, json!({})), "").await.stdout;
    assert_says(
        &said,
        &[
            "-hooks-a (dry run passed; a Retain hook may alter it)",
            "-new-a (dry run passed; waits for the endpoint check)",
            "-hooks-s (no dry run)\n      - webhooks[deny.example.com].timeoutSeconds: 10\n",
            "-new-s (no dry run)",
            "the ManagedResource of WebhookSet policy is written",
        ],
    );
    let same = diff(&world, &[&a], &file(&world, &[&configuration], json!({})), "").await.ok();
    assert_says(&same.stdout, &["2 tenants: ", "no writes"]);
    assert!(interpreter.requests().is_empty());
    world.hub.delete(&path(&hook)).await.unwrap();
}
