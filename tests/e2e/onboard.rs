//! `hookherd onboard`, against a tenant with a real kube-controller-manager.

use std::process::Command;

use base64::prelude::*;
use hookherd_testbed::{Api, ApiError, Cluster, fixtures, path};
use serde_json::{Value, json};

use crate::world::*;

const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/hookherd-tenant";

async fn onboard(world: &World, tenant: &Cluster, target: &str, arguments: &[&str]) -> Ran {
    let mut command = Command::new(binary());
    command.args(["onboard", target, "--tenant-kubeconfig"]).arg(tenant.admin_kubeconfig().unwrap()).args(arguments);
    command.env("KUBECONFIG", world.hub_cluster().admin_kubeconfig().unwrap());
    run(command).await
}

#[tokio::test]
async fn an_onboarded_tenant_becomes_ready_with_a_credential_that_can_do_little_else() {
    let cluster = servers::start("onboarded".to_owned(), &[]).await;
    let _manager = cluster.controller_manager("serviceaccount-token").unwrap();
    let (world, admin) = (World::new().await, cluster.admin().unwrap());
    let namespace = format!("{}-acme", world.id);
    let (target, label) = (format!("{namespace}/acme"), format!("--label=test={}", world.id));
    let (resource, secret) = (
        path(&fixtures::tenant_cluster(&namespace, "acme")),
        path(&fixtures::secret(&namespace, "acme-hookherd", json!({}))),
    );

    let planned = onboard(&world, &cluster, &target, &[&label, "--dry-run"]).await.ok();
    assert_eq!((planned.stderr.matches("would be created").count(), planned.objects().len()), (10, 10));
    assert_eq!(admin.find("/api/v1/namespaces/hookherd-tenant").await.unwrap(), None);
    assert_eq!(world.hub.find(&format!("/api/v1/namespaces/{namespace}")).await.unwrap(), None);

    let first = onboard(&world, &cluster, &target, &[&label, "--label=tier=canary"]).await.ok();
    let set = world.set("policy", &[&world.validating()], json!({})).await;
    world.ready(&set, 1).await;
    let stored = world.hub.get(&secret).await.unwrap();
    let kubeconfig: Value =
        serde_json::from_slice(&BASE64_STANDARD.decode(stored["data"]["kubeconfig"].as_str().unwrap()).unwrap())
            .unwrap();
    let token = |kubeconfig: &Value| kubeconfig["users"][0]["user"]["token"].as_str().unwrap().to_owned();
    let admin_token =
        token(&serde_json::from_slice(&std::fs::read(cluster.admin_kubeconfig().unwrap()).unwrap()).unwrap());
    assert!(!format!("{kubeconfig}{stored}{first:?}{planned:?}").contains(&admin_token));

    let account = Api::new(&kubeconfig).unwrap();
    for readable in ["/api/v1/services", "/apis/discovery.k8s.io/v1/endpointslices"] {
        account.list(readable).await.unwrap();
    }
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "default", "name": "p"}});
    for refused in [
        account.get("/api/v1/namespaces/hookherd-tenant/secrets").await,
        account.create(&pod).await,
        account.get(ROLE).await,
    ] {
        assert_eq!(refused.unwrap_err().downcast::<ApiError>().unwrap().code, 403);
    }
    let published = crate::docs::examples("explanations/security.md", "yaml").concat();
    assert_eq!(admin.get(ROLE).await.unwrap()["rules"], serde_saphyr::from_str::<Value>(&published).unwrap()["rules"]);

    // Again, and without the labels: nothing changes, and what a person set stays.
    world.patch_spec(&resource, json!({"values": {"region": "eu"}})).await;
    let again = onboard(&world, &cluster, &target, &[]).await.ok();
    assert_eq!(again.stderr.matches(" unchanged\n").count(), 10, "{again:?}");
    let kept = world.hub.get(&resource).await.unwrap();
    assert_eq!([&kept["metadata"]["labels"]["tier"], &kept["spec"]["values"]["region"]], ["canary", "eu"]);
    assert_eq!(world.hub.get(&secret).await.unwrap(), stored);

    assert_says(
        &onboard(&world, &cluster, &target, &["--probe-namespace=kube-system"]).await.stderr,
        &["namespace of the probes' own"],
    );
    onboard(&world, &cluster, &target, &["--probe-namespace=probes"]).await.ok();
    let mut probe = world.probe();
    assert_eq!(account.try_create(&probe["object"]).await.unwrap_err().downcast::<ApiError>().unwrap().code, 403);
    probe["object"]["metadata"]["namespace"] = json!("probes");
    world.patch_spec(&set, json!({"probe": probe})).await;
    world.verdict_saying(&set, "True", "Synced", "applied and probed").await;
    world.patch_spec(&set, json!({"probe": null})).await;
    let shown = onboard(&world, &cluster, &target, &["--dry-run"]).await.ok();
    assert!(!format!("{shown:?}{first:?}").contains(&token(&kubeconfig)));
    assert!(!shown.stdout.contains(stored["data"]["kubeconfig"].as_str().unwrap()));

    admin.merge(ROLE, &json!({"rules": []})).await.unwrap();
    assert_says(&onboard(&world, &cluster, &target, &[]).await.ok().stderr, &["ClusterRole hookherd-tenant updated"]);

    let moved = format!("--server=https://localhost:{}", cluster.port);
    let refused = onboard(&world, &cluster, &target, &[&moved]).await;
    assert!(refused.code == Some(2) && refused.stderr.contains("--replace"), "{refused:?}");
    assert_eq!(world.hub.get(&secret).await.unwrap(), stored);
    onboard(&world, &cluster, &target, &[&moved, "--replace"]).await.ok();
    assert_ne!(world.hub.get(&secret).await.unwrap()["data"], stored["data"]);
    world.ready(&set, 1).await;

    // A neighbour's label must not change which sets the first tenant gets.
    let refused = onboard(&world, &cluster, &format!("{namespace}/second"), &["--label=test=other"]).await;
    assert_says(&refused.stderr, &[&format!("has test={}, not other", world.id)]);
    let second =
        onboard(&world, &cluster, &format!("{namespace}/second"), &["--label=test=other", "--replace"]).await.ok();
    assert_says(&second.stderr, &["only the TenantCluster is labelled"]);
    world.ready(&set, 2).await;

    // Another cluster's kubeconfig must not replace a working credential, whatever address is claimed for it.
    let wrong = onboard(&world, servers::tenant(0).await, &target, &[&moved]).await;
    assert!(wrong.code == Some(2) && wrong.stderr.contains("another CA"), "{wrong:?}");

    // The right to one Secret is enough for a CA in the tenant, and onboarding again does not blank it.
    world.hub.delete(&path(&fixtures::tenant_cluster(&namespace, "second"))).await.unwrap();
    world.ready(&set, 1).await;
    world
        .patch_spec(
            &set,
            unchecked(json!({"ca": {"managed": {"location": "Tenant", "servingSecret": {"namespace": "policy", "name": "tls"}}}})),
        )
        .await;
    world.verdict_saying(&resource, "False", "CAUnavailable", "cannot list and watch Secret policy/tls").await;
    onboard(&world, &cluster, &target, &[&moved, "--serving-secret=policy/tls"]).await.ok();
    world.ready(&set, 1).await;
    let served = admin.get("/api/v1/namespaces/policy/secrets/tls").await.unwrap();
    assert_ne!(served["data"]["tls.crt"], "");
    onboard(&world, &cluster, &target, &[&moved, "--serving-secret=policy/tls"]).await.ok();
    assert_eq!(admin.get("/api/v1/namespaces/policy/secrets/tls").await.unwrap(), served);
    assert!(account.get("/api/v1/namespaces/policy/secrets").await.is_err());
}

#[tokio::test]
async fn what_is_in_the_way_is_named_before_anything_is_written() {
    let world = World::idle().await;
    let (taken, squatted) = (world.tenant("a", 0).await, world.account("b", 0).await);
    world.hub.create(&fixtures::secret(&squatted.namespace, "b-hookherd", json!({}))).await.unwrap();
    let not_a_hub = format!("--kubeconfig={}", taken.cluster.admin_kubeconfig().unwrap().display());
    let cases = [
        (format!("{}/a", taken.namespace), vec![], "exists, with the Secret a"),
        (format!("{}/b", squatted.namespace), vec![], "b-hookherd exists and is somebody else's"),
        ("n/c".to_owned(), vec![not_a_hub.as_str()], "does not have hookherd's CRDs"),
        ("n/c".to_owned(), vec!["--server=http://localhost:1"], "not an https URL"),
        ("n/c".to_owned(), vec!["--tenant-context=absent"], "absent"),
        ("n/c".to_owned(), vec!["--label=novalue"], "KEY=VALUE"),
        ("acme".to_owned(), vec![], "NAMESPACE/NAME"),
    ];
    for (target, arguments, words) in cases {
        let ran = onboard(&world, taken.cluster, &target, &arguments).await;
        assert!(ran.code == Some(2) && ran.stderr.contains(words), "{ran:?}");
    }
    assert_eq!(taken.api.find(ROLE).await.unwrap(), None);
}
