//! The check object: what it costs, whom it matches, and when it goes.

use hookherd_testbed::faults::{Fault, Front, Saboteur};
use hookherd_testbed::fixtures::MUTATING;
use hookherd_testbed::wait;

use super::*;

#[tokio::test]
async fn it_matches_nobody_elses_request_is_repaired_and_goes_with_the_last_set() {
    let site = Site::delivered(json!({})).await;
    let Site { world, a, .. } = &site;
    let other = world.set("other", &[&with(&world.configuration(MUTATING, "other"), URL, dead_url())], json!({})).await;
    world.verdict(&other, "False", "BackendNotReady").await;
    let path = a.check_object_path();
    let stored = a.api.get(&path).await.unwrap();
    assert_eq!(stored["metadata"]["labels"]["hookherd.dev/check"], "true");

    for webhook in stored["webhooks"].as_array().unwrap() {
        // Even with an entry's label, only a dry run is matched.
        let metadata = json!({"namespace": "default", "generateName": "real-", "labels": webhook["objectSelector"]["matchLabels"]});
        a.api.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})).await.unwrap();
    }
    for metadata in
        [json!({"namespace": "default", "generateName": "a-"}), json!({"namespace": "default", "name": "a"})]
    {
        a.api.try_create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})).await.unwrap();
    }

    // A provider's exclusion stays. An edit that would make every check pass does not.
    let exclusion = json!({"key": "control-plane", "operator": "DoesNotExist"});
    let add = |object: &mut Value| {
        for webhook in object["webhooks"].as_array_mut().unwrap() {
            webhook["namespaceSelector"]["matchExpressions"].as_array_mut().unwrap().push(exclusion.clone());
        }
    };
    let writes = world.rest(&[a]).await;
    a.api.edit(&path, add).await.unwrap();
    world.no_writes(&writes, &[a], A_WHILE).await.unwrap();
    a.api.edit(&path, |object| object["webhooks"][0]["failurePolicy"] = json!("Ignore")).await.unwrap();
    reaches(&a.api, &path, POLICY, json!("Fail")).await;
    a.api.edit(&path, |object| object["metadata"]["labels"] = json!({})).await.unwrap();
    reaches(&a.api, &path, "/metadata/labels", stored["metadata"]["labels"].clone()).await;
    world.verdict(&other, "False", "BackendNotReady").await;

    let audit = run(world.cli("audit -o json")).await.stdout;
    assert!(audit.contains("\"disarmed\"") && !audit.contains("hookherd-check"), "{audit}");
    world.hub.delete(&other).await.unwrap();
    gone(&world.hub, &other).await;
    reaches(&a.api, &path, "/webhooks/1/name", json!("end.check.hookherd.dev")).await;
    world.patch_spec(&site.set, json!({"deletionPolicy": "Orphan"})).await;
    world.hub.delete(&site.set).await.unwrap();
    gone(&world.hub, &site.set).await;
    assert_eq!(a.api.find(&path).await.unwrap(), None);
    site.no_request_failed().await;
}

#[tokio::test]
async fn a_change_that_leaves_the_endpoint_alone_is_one_request() {
    let site = Site::delivered(json!({"checkInterval": "24h"})).await;
    let Site { world, a, good, .. } = &site;
    world.rest(&[a]).await;
    let wider = with(good, "/webhooks/0/rules/0/operations", json!(["CREATE", "UPDATE"]));
    for change in
        [wider.clone(), with(&wider, "/webhooks/0/timeoutSeconds", json!(5)), with(good, POLICY, json!("Ignore"))]
    {
        let before = a.requests().len();
        world.set("policy", &[&change], json!({"checkInterval": "24h"})).await;
        world.ready(&site.set, 1).await;
        world.rest(&[a]).await;
        let verbs: Vec<_> = a.requests().split_off(before).into_iter().map(|request| request.verb).collect();
        assert_eq!(verbs, ["update"]);
    }
}

#[tokio::test]
async fn at_rest_each_server_gets_one_call_in_each_interval_and_none_if_that_is_zero() {
    let world = World::new().await;
    let a = world.tenant("a", 0).await;
    let put = async |interval: &str| {
        for (name, kind) in [("policy", VALIDATING), ("other", MUTATING)] {
            let set = world.set(name, &[&world.configuration(kind, name)], json!({"checkInterval": interval})).await;
            world.ready(&set, 1).await;
        }
        world.rest(&[&a]).await
    };
    let writes = put("1s").await;
    let (calls, started) = (world.backend.calls(), std::time::Instant::now());
    eventually("five calls", async || check!(world.backend.calls() >= calls + 5)).await;
    let made = world.backend.calls() - calls;
    assert!(made as u64 <= started.elapsed().as_secs() + 2, "{made} calls in {:?}", started.elapsed());
    world.no_writes(&writes, &[&a], A_WHILE).await.unwrap();

    put("0s").await;
    let calls = world.backend.calls();
    wait::stays(A_WHILE * 2, "no calls", async || check!(world.backend.calls() == calls)).await.unwrap();
}

#[tokio::test]
async fn an_entry_that_the_tenant_refuses_lets_no_other_endpoint_through_unchecked() {
    let mut site = Site::delivered(json!({})).await;
    site.world.stop().await;
    let invalid =
        with(&site.world.configuration(MUTATING, "other"), "/webhooks/0/admissionReviewVersions", json!(["v9"]));
    let other = site.world.set("other", &[&invalid], json!({})).await;
    site.put(&with(&site.good, URL, dead_url())).await;
    site.world.start(&[]).await;
    site.world.verdict_saying(&other, "False", "Rejected", "admissionReviewVersions").await;
    site.world.verdict_saying(&site.set, "False", "BackendNotReady", "connection refused").await;
    let writes = site.world.rest(&[&site.a]).await;
    site.world.no_writes(&writes, &[&site.a], A_WHILE * 4).await.unwrap();
    site.world.rests_across_restart(&[&site.a]).await;
    site.no_request_failed().await;
}

#[tokio::test]
async fn one_refused_request_does_not_leave_the_check_in_a_namespace_that_does_not_exist() {
    for code in [429, 403] {
        let (world, saboteur) = (World::new().await, Saboteur::default());
        let a = world.account("a", 0).await;
        assert_eq!(a.api.find("/api/v1/namespaces/hookherd-tenant").await.unwrap(), None);
        let front = Front::start("a", a.cluster, &saboteur).await.unwrap();
        let mut fault = Some(Fault::Refuse(code));
        saboteur.follow(move |call| fault.take_if(|_| call.uri.path() == "/api/v1/namespaces/default/configmaps"));
        let kubeconfig = a.cluster.kubeconfig(&format!("https://127.0.0.1:{}", front.port), &a.token);
        world.onboard(&a, json!({"kubeconfig": kubeconfig.to_string()}), json!({})).await;
        let set = world.set("policy", &[&world.validating()], json!({})).await;
        assert!(!world.verdict(&set, "True", "Synced").await.contains("not checked"));
        a.denies(&world.id).await;
        world.rest(&[&a]).await;
        assert_eq!(saboteur.injected(), 1);
    }
}
