//! TenantClusters from the Secrets of Cluster API and Argo CD.

use std::time::Duration;

use hookherd_testbed::{Controller, Mode, check, fixtures, path, wait};
use serde_json::{Value, json};

use crate::world::*;

/// Longer than discovery waits before it removes anything.
const PAST_GRACE: Duration = Duration::from_secs(13);

pub fn argo_secret(tenant: &Tenant) -> Value {
    let config = json!({"bearerToken": tenant.token, "tlsClientConfig": {"caData": tenant.cluster.ca.base64()}});
    let mut secret =
        tenant.secret(json!({"name": "Any Name", "server": tenant.relay.url(), "config": config.to_string()}));
    secret["metadata"]["labels"] = json!({"argocd.argoproj.io/secret-type": "cluster"});
    secret
}

fn cluster_api_secret(tenant: &Tenant, cluster: &str, purpose: &str) -> Value {
    let mut secret = fixtures::secret(
        &tenant.namespace,
        &format!("{cluster}-{purpose}"),
        json!({"value": tenant.kubeconfig().to_string()}),
    );
    secret["metadata"]["labels"] = json!({"cluster.x-k8s.io/cluster-name": cluster});
    secret["type"] = json!("cluster.x-k8s.io/secret");
    secret
}

/// Other tests leave Secrets on the hub.
fn arguments(world: &World) -> [String; 2] {
    ["--discover=cluster-api,argocd".to_owned(), format!("--namespace-selector=test={}", world.id)]
}

async fn discovering() -> World {
    let mut world = World::idle().await;
    world.start(&arguments(&world).each_ref().map(String::as_str)).await;
    world
}

async fn names(world: &World) -> Vec<Value> {
    world.hub.list(TENANTS).await.unwrap().iter().map(|tenant| tenant["metadata"]["name"].clone()).collect()
}

#[tokio::test]
async fn secrets_become_tenants_with_their_labels_and_leave_their_webhooks_behind() {
    let world = discovering().await;
    let (a, b, outside) = (world.account("a", 0).await, world.account("b", 1).await, world.account("c", 1).await);
    world.label(&outside.namespace_path(), "test", None).await;
    let (capi, mut argo) = (cluster_api_secret(&a, "a", "kubeconfig"), argo_secret(&b));
    for (key, value) in
        [("tier", "canary"), ("app.kubernetes.io/instance", "clusters"), ("kustomize.toolkit.fluxcd.io/name", "x")]
    {
        argo["metadata"]["labels"][key] = json!(value);
    }
    let mut unwanted = cluster_api_secret(&a, "no", "kubeconfig");
    unwanted["metadata"]["labels"]["hookherd.dev/discover"] = json!("false");
    let others = [
        cluster_api_secret(&a, "x", "ca"),
        cluster_api_secret(&a, "x", "user-kubeconfig"),
        unwanted,
        argo_secret(&outside),
    ];
    for secret in others.iter().chain([&capi, &argo]) {
        world.hub.create(secret).await.unwrap();
    }
    let configuration = world.validating();
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 2).await;
    assert_eq!(names(&world).await, ["a", "b"]);
    let found = reaches(&world.hub, &b.path(), "/metadata/labels", json!({"tier": "canary"})).await;
    assert_eq!(found["spec"]["deletionPolicy"], "Orphan");

    let mine = json!({"deletionPolicy": "Delete", "values": {"region": "eu"}});
    world.hub.merge(&b.path(), &json!({"metadata": {"labels": {"mine": "1"}}, "spec": mine})).await.unwrap();
    world.hub.merge(&path(&argo), &json!({"metadata": {"labels": {"tier": null, "zone": "z"}}})).await.unwrap();
    let relabelled = reaches(&world.hub, &b.path(), "/metadata/labels", json!({"mine": "1", "zone": "z"})).await;
    assert_eq!(
        [&relabelled["spec"]["deletionPolicy"], &relabelled["spec"]["values"]],
        [&mine["deletionPolicy"], &mine["values"]]
    );
    world.rest(&[&a, &b]).await;

    for secret in [&capi, &argo] {
        world.hub.delete(&path(secret)).await.unwrap();
    }
    gone(&world.hub, &a.path()).await;
    gone(&world.hub, &b.path()).await;
    a.denies(&world.id).await;
    assert_eq!(b.object(&configuration).await, None, "a person chose Delete");
}

#[tokio::test]
async fn cluster_api_fleets_of_the_three_clouds_are_counted_rightly_and_what_is_passed_over_is_logged_once() {
    let mut world = World::idle().await;
    let (a, outside) = (world.account("a", 0).await, world.account("b", 0).await);
    world.label(&outside.namespace_path(), "test", None).await;
    let owned = |cluster: &str, owner: &str| {
        let mut secret = cluster_api_secret(&a, cluster, "kubeconfig");
        let owner =
            json!({"apiVersion": "v1", "kind": "ControlPlane", "name": owner, "uid": owner, "controller": true});
        secret["metadata"]["ownerReferences"] = json!([owner]);
        secret
    };
    let mut aks = owned("aks", "aks");
    aks["type"] = Value::Null;
    let mut alone = owned("away-user", "away");
    alone["metadata"]["ownerReferences"][0]["kind"] = json!("AWSManagedControlPlane");
    // The name of the second cluster really ends in -user.
    for secret in [
        alone,
        owned("eks", "eks"),
        owned("eks-user", "eks"),
        owned("end", "end"),
        owned("end-user", "end-user"),
        aks,
        argo_secret(&outside),
    ] {
        world.hub.create(&secret).await.unwrap();
    }
    // An earlier release has made a TenantCluster of the people's kubeconfig.
    let mut phantom = fixtures::tenant_cluster(&a.namespace, "eks-user");
    phantom["metadata"]["annotations"] =
        json!({"hookherd.dev/discovered": format!("cluster-api/{}/eks-user", a.namespace)});
    phantom["spec"] = json!({"secretRef": {"name": "eks-user-kubeconfig"}, "deletionPolicy": "Orphan"});
    world.hub.create(&phantom).await.unwrap();

    world.start(&arguments(&world).each_ref().map(String::as_str)).await;
    eventually("the tenants", async || check!(names(&world).await == ["aks", "eks", "end", "end-user"])).await;
    world.label(&path(&owned("eks", "eks")), "tier", Some("canary")).await;
    world.rest(&[]).await;
    let log = world.log();
    let count = |words: &str, namespace: &str| {
        log.lines().filter(|line| line.contains(words) && line.contains(&format!("\"{namespace}\""))).count()
    };
    assert_eq!(
        count("passes over Secret eks-user-kubeconfig, because it is the kubeconfig for people", &a.namespace),
        1,
        "{log}"
    );
    assert_eq!(
        count("passes over Secret b, because its namespace is outside --namespace-selector", &outside.namespace),
        1
    );
}

#[tokio::test]
async fn a_persons_tenant_is_never_touched_and_a_secret_that_is_made_anew_loses_nothing() {
    let world = discovering().await;
    let (a, b) = (world.account("a", 0).await, world.account("b", 0).await);
    let renewed = argo_secret(&a);
    world.hub.create(&renewed).await.unwrap();
    world.verdict(&a.path(), "True", "Synced").await;
    let discovered = world.hub.get(&a.path()).await.unwrap();

    // One has the name that discovery would use. The other is a copy of a discovered one, and uses its own Secret.
    let (same_name, mut copy) = (b.resource(), fixtures::tenant_cluster(&b.namespace, "copy"));
    copy["metadata"]["annotations"] = discovered["metadata"]["annotations"].clone();
    copy["spec"]["secretRef"]["name"] = json!("c-kubeconfig");
    let secrets = [cluster_api_secret(&b, "b", "kubeconfig"), cluster_api_secret(&b, "c", "kubeconfig")];
    for object in [&same_name, &copy].into_iter().chain(&secrets) {
        world.hub.create(object).await.unwrap();
    }
    world.verdict(&path(&copy), "True", "Synced").await;
    for secret in secrets.iter().chain([&renewed]) {
        world.hub.delete(&path(secret)).await.unwrap();
    }
    world.verdict(&a.path(), "False", "SecretMissing").await;
    world.hub.create(&renewed).await.unwrap();

    // A discovered one that a person has given a Secret of their own no longer goes with the tool's.
    let (first, moved) =
        (cluster_api_secret(&b, "moved", "kubeconfig"), path(&fixtures::tenant_cluster(&b.namespace, "moved")));
    world.hub.create(&first).await.unwrap();
    world.verdict(&moved, "True", "Synced").await;
    world.patch_spec(&moved, json!({"secretRef": {"name": "own"}})).await;
    world.hub.delete(&path(&first)).await.unwrap();

    wait::stays(PAST_GRACE, "all four", async || check!(names(&world).await == ["a", "b", "copy", "moved"]))
        .await
        .unwrap();
    assert_eq!(world.hub.get(&a.path()).await.unwrap()["metadata"]["uid"], discovered["metadata"]["uid"]);
    let theirs = world.hub.get(&b.path()).await.unwrap();
    assert_eq!((&theirs["metadata"]["generation"], &theirs["metadata"]["labels"]), (&json!(1), &Value::Null));
}

#[tokio::test]
async fn without_a_whole_list_nothing_is_removed() {
    let mut world = discovering().await;
    let (a, b) = (world.account("a", 0).await, world.account("b", 0).await);
    for tenant in [&a, &b] {
        world.hub.create(&argo_secret(tenant)).await.unwrap();
        world.verdict(&tenant.path(), "True", "Synced").await;
    }

    // The Secret's going is seen, and its return is not.
    world.hub.delete(&path(&argo_secret(&a))).await.unwrap();
    world.verdict(&a.path(), "False", "SecretMissing").await;
    let everything =
        |groups: Value, resources: Value| json!({"apiGroups": groups, "resources": resources, "verbs": ["*"]});
    let no_secrets = json!([
        everything(json!(["hookherd.dev", "events.k8s.io", "apiextensions.k8s.io"]), json!(["*"])),
        everything(json!([""]), json!(["namespaces", "configmaps"])),
    ]);
    let mut second = world.command(&world.id, &world.hub_relay).await;
    world.hub.account(&world.id, &no_secrets).await.unwrap();
    world.hub_relay.set(Mode::Fail);
    eventually("the watches to fail", async || check!(world.log().contains("cannot watch the hub's secrets"))).await;
    world.hub.create(&argo_secret(&a)).await.unwrap();
    world.hub_relay.set(Mode::Pass);
    // A process that starts meanwhile has no list at all.
    let starting =
        Controller::spawn(second.arg("--leader-elect=false").args(arguments(&world)), world.dir.path().join("second"))
            .unwrap();

    wait::stays(PAST_GRACE, "both", async || check!(names(&world).await == ["a", "b"])).await.unwrap();
    assert_says(&starting.process.log(), &["secrets is forbidden"]);
    drop(starting);

    // Nor does narrowing what may be read remove anything.
    let narrowed = [arguments(&world).as_slice(), &[format!("--secret-namespaces={}", a.namespace)]].concat();
    world.start(&narrowed.iter().map(String::as_str).collect::<Vec<_>>()).await;
    wait::stays(PAST_GRACE, "both", async || check!(names(&world).await == ["a", "b"])).await.unwrap();
    assert!(!world.hub_requests().iter().any(|request| request.verb == "delete"));
}
