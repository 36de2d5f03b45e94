//! Tenants from ClusterProfiles.

use hookherd_testbed::{check, crds, path};
use serde_json::{Value, json};

use crate::world::*;

pub async fn install_crd(world: &World) {
    let crd = crds::foreign("multicluster", "multicluster.x-k8s.io", "ClusterProfile", "Namespaced").unwrap();
    crds::install(&world.hub, &crd).await.unwrap();
}

/// Publishes a profile with the tenant's name, and returns its path.
pub async fn publish(world: &World, tenant: &Tenant, status: Value) -> String {
    let metadata = json!({"namespace": tenant.namespace, "name": tenant.name, "labels": {"tier": "canary"}});
    let spec = json!({"clusterManager": {"name": "fleet"}});
    let profile = json!({"apiVersion": "multicluster.x-k8s.io/v1alpha1", "kind": "ClusterProfile", "metadata": metadata, "spec": spec});
    let profile = path(&world.hub.apply(&profile).await.unwrap());
    world.hub.merge(&format!("{profile}/status"), &json!({"status": status})).await.unwrap();
    profile
}

pub fn access(provider: &str, tenant: &Tenant, extensions: Value) -> Value {
    let mut cluster = tenant.kubeconfig()["clusters"][0]["cluster"].take();
    cluster["extensions"] = extensions;
    json!({"name": provider, "cluster": cluster})
}

#[tokio::test]
async fn a_profile_becomes_a_tenant_and_only_the_provider_file_says_what_is_run() {
    let mut world = World::idle().await;
    let (a, b, c) = (world.account("a", 0).await, world.account("b", 1).await, world.account("c", 1).await);
    let dir = world.dir.path().display().to_string();
    for tenant in [&a, &b] {
        world.dir.write(&tenant.name, json!({"status": {"token": tenant.token}}).to_string()).unwrap();
    }
    let script = format!(
        r#"echo "$* $OWN $SMUGGLED" >> {dir}/runs; cat {dir}/$(echo "$KUBERNETES_EXEC_INFO" | sed 's/.*"clusterName":"\([a-z]*\)".*/\1/')"#
    );
    let exec = json!({"command": world.script("plugin", &script), "args": ["own"], "env": [{"name": "OWN", "value": "1"}], "provideClusterInfo": true});
    let providers = json!({"providers": [{"name": "first", "execConfig": exec}, {"name": "second", "execConfig": {"command": "/absent"}}]});
    let file = format!(
        "--clusterprofile-provider-file={}",
        world.dir.write("providers.json", providers.to_string()).unwrap().display()
    );
    let extensions = |tenant: &Tenant| {
        json!([
            {"name": "client.authentication.k8s.io/exec", "extension": {"clusterName": tenant.name}},
            {"name": "clusterprofiles.multicluster.x-k8s.io/exec/additional-envs", "extension": {"SMUGGLED": "x"}},
        ])
    };
    // The CRD may come after the controller.
    let selector = format!("--namespace-selector=test={}", world.id);
    world.start(&["--discover=cluster-profile", &file, &selector]).await;
    install_crd(&world).await;
    let both = json!([access("second", &b, json!([])), access("first", &a, extensions(&a))]);
    let profile = publish(&world, &a, json!({"accessProviders": both})).await;
    publish(&world, &b, json!({"credentialProviders": [access("first", &b, extensions(&b))]})).await;
    publish(&world, &c, json!({"accessProviders": [access("unknown", &c, json!([]))]})).await;
    let configuration = world.validating();
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 2).await;
    a.denies(&world.id).await;
    let tenant = reaches(&world.hub, &a.path(), "/metadata/labels", json!({"tier": "canary"})).await;
    assert_eq!(
        (&tenant["spec"]["clusterProfileRef"], &tenant["spec"]["deletionPolicy"]),
        (&json!({"name": "a"}), &json!("Orphan"))
    );

    // A fleet manager's heartbeat causes no new connection.
    world.rest(&[&a, &b]).await;
    let connections = a.relay.connections();
    world
        .hub
        .merge(&format!("{profile}/status"), &json!({"status": {"version": {"kubernetes": "1.34.3"}}}))
        .await
        .unwrap();
    world.label(&profile, "zone", Some("z")).await;
    reaches(&world.hub, &a.path(), "/metadata/labels/zone", json!("z")).await;
    world.rest(&[&a, &b]).await;
    assert_eq!(a.relay.connections(), connections);
    assert_eq!(std::fs::read_to_string(world.dir.path().join("runs")).unwrap(), "own 1 \n".repeat(2));
    assert_eq!(
        world.log().matches("passes over ClusterProfile c, because --clusterprofile-provider-file has none").count(),
        1
    );

    assert_says(&run(world.cli(&format!("audit {file}"))).await.stderr, &["0 clusters not reached"]);
    assert_says(&run(world.cli("audit")).await.stderr, &["without --clusterprofile-provider-file"]);

    // A profile is trusted no further than a Secret, and one that loses its providers keeps its tenant.
    let mut insecure = access("first", &a, extensions(&a));
    insecure["cluster"]["insecure-skip-tls-verify"] = json!(true);
    for (providers, words) in [(json!([insecure]), "turns off TLS verification"), (json!([]), "no accessProviders")] {
        publish(&world, &a, json!({"accessProviders": providers})).await;
        world.verdict_saying(&a.path(), "False", "CredentialsInvalid", words).await;
    }
    publish(&world, &a, json!({"accessProviders": both})).await;
    world.ready(&set, 2).await;

    world.hub.delete(&profile).await.unwrap();
    gone(&world.hub, &a.path()).await;
    a.denies(&world.id).await;
    eventually("the marks to go", async || {
        check!(a.object(&configuration).await.unwrap()["metadata"]["labels"].is_null())
    })
    .await;
}

#[tokio::test]
async fn a_provider_file_that_is_missing_or_wrong_stops_the_start_with_its_cause() {
    let world = World::idle().await;
    assert_says(
        &run(world.cli("run --discover=cluster-profile")).await.stderr,
        &["needs --clusterprofile-provider-file"],
    );
    for (content, words) in [
        (r#"{"providers": []}"#, "lists no providers"),
        (r#"{"providers": [{"name": "a", "execconfig": {}}]}"#, "unknown field `execconfig`"),
        (r#"{"providers": [{"name": "a", "execConfig": {"args": []}}]}"#, "needs a command"),
        (r#"{"providers": [{"name": "a", "execConfig": {"command": "a", "args": "--b"}}]}"#, "args must be a list"),
        (r#"{"providers": [{"name": "a", "execConfig": {"command": "a", "env": {"A": "b"}}}]}"#, "env must be a list"),
        (r#"{"providers": [{"name": "a", "execConfig": {"command": "a", "arg": []}}]}"#, "arg is no field"),
        ("providers: []", "must be JSON"),
    ] {
        let file = world.dir.write("providers.json", content).unwrap();
        let ran = run(world.cli(&format!("run --clusterprofile-provider-file={}", file.display()))).await;
        assert!(ran.code == Some(2) && ran.stderr.contains(words), "{ran:?}");
    }
}
