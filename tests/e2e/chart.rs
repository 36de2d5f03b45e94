//! The Helm chart, with real Helm 3 and 4. No pod can run here, so the binary is run as the pod would run it.

use std::process::Command;

use hookherd_testbed::tools::Tool;
use hookherd_testbed::{Controller, Request, fixtures, path};
use serde_json::{Value, json};

use crate::outside::profiles;
use crate::world::*;

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// A hub without our CRDs, whose namespace for the release enforces restricted Pod Security.
async fn empty_hub(tool: Tool) -> (World, Helm) {
    let (world, mut helm) = (World::idle().await, Helm::new(tool));
    for crd in
        ["tenantclusters", "webhooksets", "webhookoverrides"].map(|plural| format!("{CRDS}/{plural}.hookherd.dev"))
    {
        world.hub.delete(&crd).await.unwrap();
        gone(&world.hub, &crd).await;
    }
    let namespace = format!("/api/v1/namespaces/{}", world.id);
    world.label(&namespace, "pod-security.kubernetes.io/enforce", Some("restricted")).await;
    helm.kubeconfig = world.hub_cluster().admin_kubeconfig().unwrap();
    (world, helm)
}

async fn run_pod(world: &mut World) {
    let mut command = pod(world, 0).await;
    world.launch(&mut command).await;
}

/// Checks that the hub admits the pod of an installed Deployment, and gives the binary that pod's arguments, account and
/// environment. Its volumes are all the test's folder.
async fn pod(world: &World, index: usize) -> Command {
    let deployments = world.hub.list(&format!("/apis/apps/v1/namespaces/{}/deployments", world.id)).await.unwrap();
    let spec = &deployments[index]["spec"]["template"]["spec"];
    let mut pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": world.id, "name": "p"}, "spec": spec});
    eventually("the pod to be admitted", async || world.hub.try_create(&pod).await).await;
    pod["spec"]["containers"][0]["securityContext"] = json!({});
    assert_says(&format!("{:#}", world.hub.try_create(&pod).await.unwrap_err()), &["violates PodSecurity"]);

    let token = world.hub.token(&world.id, spec["serviceAccountName"].as_str().unwrap()).await.unwrap();
    let kubeconfig = world.hub_cluster().kubeconfig(&world.hub_relay.url(), &token).to_string();
    let (container, mut command) = (&spec["containers"][0], Command::new(binary()));
    for map in
        spec["volumes"].as_array().into_iter().flatten().filter_map(|volume| volume["configMap"]["name"].as_str())
    {
        let map = world.hub.get(&format!("/api/v1/namespaces/{}/configmaps/{map}", world.id)).await.unwrap();
        for (name, content) in map["data"].as_object().unwrap() {
            world.dir.write(name, content.as_str().unwrap()).unwrap();
        }
    }
    let mounts =
        || container["volumeMounts"].as_array().into_iter().flatten().map(|mount| mount["mountPath"].as_str().unwrap());
    let in_folder = |argument: &Value| {
        mounts().fold(argument.as_str().unwrap().to_owned(), |text, mount| {
            text.replace(mount, world.dir.path().to_str().unwrap())
        })
    };
    command.args(container["args"].as_array().unwrap().iter().map(in_folder));
    command.env_clear().env("KUBECONFIG", world.dir.write(&format!("pod-{index}.kubeconfig"), kubeconfig).unwrap());
    for variable in container["env"].as_array().into_iter().flatten() {
        command.env(variable["name"].as_str().unwrap(), in_folder(&variable["value"]));
    }
    command
}

fn pod_requests(world: &World) -> Vec<Request> {
    world.hub_cluster().requests(&world.id, &format!("{}-hookherd", world.id)).unwrap()
}

async fn install_upgrade_and_uninstall(tool: Tool) {
    let (mut world, helm) = empty_hub(tool).await;
    let id = world.id.clone();
    helm.release("install", &id, &json!({})).await.ok();
    run_pod(&mut world).await;
    let (a, mut configuration) = (world.tenant("a", 0).await, world.validating());
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 1).await;
    a.denies(&id).await;

    let (found, unread) = (world.account("b", 1).await, world.tenant("c", 1).await);
    world.ready(&set, 2).await;
    world.hub.delete(&unread.path()).await.unwrap();
    gone(&world.hub, &unread.path()).await;
    world.stop().await;
    let values = json!({
        "secretNamespaces": [a.namespace, found.namespace], "discover": ["cluster-api", "argocd"],
        "namespaceSelector": format!("test in ({id})"), "networkPolicy": {"enabled": true}, "grafanaDashboard": {"enabled": true},
    });
    helm.release("upgrade", &id, &values).await.ok();
    run_pod(&mut world).await;
    let secret = world.hub.create(&crate::discovery::argo_secret(&found)).await.unwrap();
    world.hub.create(&unread.resource()).await.unwrap();
    world.verdict_saying(&unread.path(), "False", "Forbidden", "--secret-namespaces").await;
    world.hub.delete(&unread.path()).await.unwrap();
    configuration["webhooks"][0]["timeoutSeconds"] = json!(3);
    world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 2).await;
    world.label(&path(&secret), "tier", Some("canary")).await;
    reaches(&world.hub, &found.path(), "/metadata/labels/tier", json!("canary")).await;
    let other = world
        .set(
            "other",
            &[&world.configuration(fixtures::MUTATING, "other")],
            unchecked(json!({"ca": {"managed": {"servingSecret": {"namespace": a.namespace, "name": "tls"}}}})),
        )
        .await;
    world.ready(&other, 2).await;
    for (deleted, goes) in [(&other, &other), (&path(&secret), &found.path())] {
        world.hub.delete(deleted).await.unwrap();
        gone(&world.hub, goes).await;
    }
    assert_eq!(pod_requests(&world).into_iter().filter(|request| request.code == 403).collect::<Vec<_>>(), []);
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
        "user": format!("system:serviceaccount:{id}:{id}-hookherd"),
        "resourceAttributes": {"verb": "get", "resource": "secrets", "namespace": unread.namespace},
    }});
    assert_eq!(world.hub.create(&review).await.unwrap()["status"]["allowed"], false);

    let before = (a.writes(), a.object(&configuration).await);
    helm.run(&["uninstall", &id, "--namespace", &id]).await.ok();
    tokio::time::sleep(A_WHILE).await;
    world.stop().await;
    assert_eq!((a.writes(), a.object(&configuration).await), before);
    assert!(world.hub.get(&set).await.unwrap()["metadata"]["deletionTimestamp"].is_null());
    a.denies(&id).await;
}

#[tokio::test]
async fn helm_3_installs_upgrades_and_uninstalls() {
    install_upgrade_and_uninstall(Tool::Helm3).await;
}

#[tokio::test]
async fn helm_4_installs_upgrades_and_uninstalls() {
    install_upgrade_and_uninstall(Tool::Helm4).await;
}

#[tokio::test]
async fn the_charts_rights_suffice_for_gardener_and_interpreters() {
    let (mut world, helm) = empty_hub(Tool::Helm4).await;
    let values = json!({"rbac": {"managedResources": true, "servingSecrets": false}, "interpreters": true});
    let notes = helm.release("install", &world.id, &values).await.ok().stdout;
    assert_says(&notes, &["networking.gardener.cloud/access-target-apiserver=allowed", "hookherd purge"]);
    let labels = helm.rendered("Deployment", &values).await["spec"]["template"]["metadata"]["labels"].take();
    assert_eq!(labels["networking.gardener.cloud/to-runtime-apiserver"], "allowed");
    run_pod(&mut world).await;
    let shoot = world.indirect("a", json!({})).await;
    let (_manager, configuration) = (world.manager(&shoot), world.validating());
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 1).await;
    world.set("policy", &[&configuration], json!({"gardener": {"compress": false}})).await;
    world.ready(&set, 1).await;
    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;
    assert_eq!(pod_requests(&world).into_iter().filter(|request| request.code == 403).collect::<Vec<_>>(), []);
    helm.run(&["uninstall", &world.id, "--namespace", &world.id]).await.ok();
}

#[tokio::test]
async fn the_charts_rights_suffice_for_shards() {
    let (world, helm) = empty_hub(Tool::Helm4).await;
    helm.release("install", &world.id, &json!({"shards": 2})).await.ok();
    let mut shards = Vec::new();
    for index in 0..2 {
        let log = world.dir.path().join(format!("shard-{index}"));
        shards.push(Controller::spawn(&mut pod(&world, index).await, log).unwrap());
    }
    for index in 0..2 {
        let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/hookherd-shard-{index}", world.id);
        eventually("a shard to lead", async || world.hub.get(&lease).await).await;
    }
    let (a, b) = (world.tenant("a", 0).await, world.tenant("b", 1).await);
    let set = world.set("policy", &[&world.validating()], json!({})).await;
    world.ready(&set, 2).await;
    world.rest(&[&a, &b]).await;
    for shard in &mut shards {
        assert!(shard.stop().await.unwrap().success());
    }
    assert_eq!(pod_requests(&world).into_iter().filter(|request| request.code == 403).collect::<Vec<_>>(), []);
    helm.run(&["uninstall", &world.id, "--namespace", &world.id]).await.ok();
}

/// The clouds' own plugins cannot run here. A script of the same name stands in, and hands out a real token.
#[tokio::test]
async fn the_exec_plugin_examples_reach_a_tenant() {
    let (mut world, helm) = empty_hub(Tool::Helm4).await;
    for (name, verb) in [("eks", "install"), ("gke", "upgrade")] {
        let text = std::fs::read_to_string(repository().join(format!("charts/hookherd/examples/{name}.yaml"))).unwrap();
        helm.release(verb, &world.id, &serde_saphyr::from_str(&text).unwrap()).await.ok();
        run_pod(&mut world).await;
        let documented: String =
            text.lines().filter_map(|line| Some(format!("{}\n", line.strip_prefix("#   ")?))).collect();
        let (user, tenant): (Value, _) = (serde_saphyr::from_str(&documented).unwrap(), world.account(name, 0).await);
        world.script(
            user["exec"]["command"].as_str().unwrap(),
            &format!("echo '{}'", json!({"status": {"token": tenant.token}})),
        );
        let kubeconfig = fixtures::kubeconfig(tenant.kubeconfig()["clusters"][0]["cluster"].take(), user);
        world.onboard(&tenant, json!({"kubeconfig": kubeconfig.to_string()}), json!({})).await;
        world.verdict(&tenant.path(), "True", "Synced").await;
        world.stop().await;
    }
    helm.run(&["uninstall", &world.id, "--namespace", &world.id]).await.ok();
}

#[tokio::test]
async fn the_cluster_profile_example_finds_and_reaches_a_tenant() {
    let (mut world, helm) = empty_hub(Tool::Helm4).await;
    let text = std::fs::read_to_string(repository().join("charts/hookherd/examples/cluster-profile.yaml")).unwrap();
    let mut values: Value = serde_saphyr::from_str(&text).unwrap();
    values["namespaceSelector"] = json!(format!("test={}", world.id));
    helm.release("install", &world.id, &values).await.ok();
    profiles::install_crd(&world).await;
    run_pod(&mut world).await;
    let a = world.account("a", 0).await;
    let answer = json!({"status": {"token": a.token}});
    world.script(
        "cp-creds",
        &format!(r#"case "$1 $KUBERNETES_EXEC_INFO" in --managed-serviceaccount=*acme*) echo '{answer}';; esac"#),
    );
    let documented: String =
        text.lines().filter_map(|line| Some(format!("{}\n", line.strip_prefix("#   ")?))).collect();
    let offer = serde_saphyr::from_str::<Value>(&documented).unwrap()["status"]["accessProviders"][0].take();
    let access = profiles::access(offer["name"].as_str().unwrap(), &a, offer["cluster"]["extensions"].clone());
    profiles::publish(&world, &a, json!({"accessProviders": [access]})).await;
    let set = world.set("policy", &[&world.validating()], json!({})).await;
    world.ready(&set, 1).await;
    assert_eq!(pod_requests(&world).into_iter().filter(|request| request.code == 403).collect::<Vec<_>>(), []);
    helm.run(&["uninstall", &world.id, "--namespace", &world.id]).await.ok();
    assert_says(
        &helm.release("template", "a", &json!({"discover": ["cluster-profile"]})).await.stderr,
        &["needs clusterProfileProviders"],
    );
}

#[tokio::test]
async fn rendering_is_the_same_every_time_and_grants_no_wildcard() {
    let on = json!({"enabled": true});
    let values = json!({
        "networkPolicy": on, "serviceMonitor": on, "prometheusRule": on, "grafanaDashboard": on,
        "discover": ["argocd"], "podLabels": {"a": "b"}, "nodeSelector": {"c": "d"}, "priorityClassName": "high",
    });
    let (three, four) = (Helm::new(Tool::Helm3), Helm::new(Tool::Helm4));
    let first = four.release("template", "hookherd", &values).await.ok();
    assert_eq!(four.release("template", "hookherd", &values).await.stdout, first.stdout);
    assert_eq!(three.release("template", "hookherd", &values).await.objects(), first.objects());
    for helm in [&three, &four] {
        helm.run(&["lint", "--strict", Helm::chart().to_str().unwrap()]).await.ok();
    }

    let odd = four.release("template", "1.a", &json!({"image": {"tag": 20250101}})).await.ok().stdout;
    assert_says(&odd, &["\"r1-a-hookherd-metrics\"", "hookherd:20250101\""]);

    let objects = first.objects();
    let of_kind = |kind: &str| objects.iter().filter(|object| object["kind"] == kind).collect::<Vec<_>>();
    for role in [of_kind("Role"), of_kind("ClusterRole")].concat() {
        assert!(
            !role["rules"].to_string().contains('*') && !role["metadata"].to_string().contains("aggregate"),
            "{role}"
        );
    }
    let (deployment, service) = (&of_kind("Deployment")[0]["spec"], of_kind("Service")[0]);
    let selector = &deployment["selector"];
    assert_eq!((&deployment["replicas"], &service["spec"]["selector"]), (&json!(2), &selector["matchLabels"]));
    assert_eq!(&deployment["template"]["spec"]["topologySpreadConstraints"][0]["labelSelector"], selector);
    assert_eq!(&of_kind("PodDisruptionBudget")[0]["spec"]["selector"], selector);
    let monitor = &of_kind("ServiceMonitor")[0]["spec"];
    assert_eq!(monitor["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    for (key, value) in monitor["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(&service["metadata"]["labels"][key], value);
    }
}

#[tokio::test]
async fn a_typo_in_the_values_is_refused() {
    for tool in [Tool::Helm3, Tool::Helm4] {
        for (values, words) in [
            (json!({"replicas": 3}), "replicas"),
            (json!({"serviceMonitor": {"enable": true}}), "enable"),
            (json!({"podSecurityContext": {"runAsUsr": 1}}), "runAsUsr"),
            (json!({"image": {"repository": "/hookherd"}}), "repository"),
            (json!({"image": {"repository": "localhost/hookherd:1"}}), "repository"),
            (json!({"discover": ["capi"]}), "discover"),
            (json!({"cleanupTimeout": "5"}), "cleanupTimeout"),
            (json!({"prometheusRule": {"alerts": {"NoLeader": {}}}}), "NoLeader"),
        ] {
            let ran = Helm::new(tool).release("template", "hookherd", &values).await;
            assert!(ran.code != Some(0) && ran.stderr.contains(words), "{ran:?}");
        }
    }
}

#[tokio::test]
async fn the_charts_crds_and_version_are_current() {
    let mut command = Command::new(binary());
    command.arg("crds");
    let kept = run(command)
        .await
        .ok()
        .stdout
        .replace("\nmetadata:\n", "\nmetadata:\n  annotations:\n    helm.sh/resource-policy: keep\n");
    let expected = format!(
        "{{{{- /* Generated from the Rust types: HOOKHERD_BLESS=1 cargo test --workspace --test e2e chart:: */}}}}\n\
         {{{{- if .Values.crds.install }}}}\n{kept}{{{{- end }}}}\n"
    );
    assert_generated("charts/hookherd/templates/crds.yaml", &expected);
    let chart = std::fs::read_to_string(repository().join("charts/hookherd/Chart.yaml")).unwrap();
    assert_eq!(serde_saphyr::from_str::<Value>(&chart).unwrap()["appVersion"], env!("CARGO_PKG_VERSION"));
}
