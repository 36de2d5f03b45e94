//! Ready means that the webhooks answer.

use std::time::Duration;

use hookherd_testbed::{Mode, path};

use super::*;

async fn gauge(world: &World, name: &str, value: u8) {
    let line = format!("hookherd_set_{name}_tenants{{set=\"policy\"}} {value}\n");
    eventually(&line, async || check!(world.controller().metrics().await?.contains(&line))).await;
}

#[tokio::test]
async fn a_backend_that_dies_is_reported_under_any_policy_and_underneath_an_override() {
    let spec = json!({"checkInterval": "1s"});
    let mut site = Site::delivered(spec.clone()).await;
    site.way.set(Mode::Fail);
    assert_says(
        &site.is("BackendDown", "fails the requests").await,
        &["deny.example.com", "override fail-open policy"],
    );
    site.world.verdict(&site.set, "False", "BackendDown").await;
    gauge(&site.world, "backend_down", 1).await;
    site.world.rests_across_restart(&[&site.a]).await;
    assert_eq!(site.a.all_writes().len(), 2, "the check object and the webhook");

    // It may be opened, and not widened.
    let open = with(&site.good, POLICY, json!("Ignore"));
    site.world.set("policy", &[&open], spec.clone()).await;
    site.is("BackendDown", "lets requests through unchecked").await;
    let wider = with(&open, "/webhooks/0/rules/0/operations", json!(["CREATE", "UPDATE"]));
    for held in [&wider, &site.good] {
        site.world.set("policy", &[held], spec.clone()).await;
        site.world.verdict_saying(&site.set, "False", "BackendNotReady", "is not changed").await;
        gauge(&site.world, "backend_down", 1).await;
    }
    site.way.set(Mode::Pass);
    site.world.ready(&site.set, 1).await;
    gauge(&site.world, "backend_down", 0).await;

    site.world.patch_spec(&site.set, json!({"probe": site.world.probe()})).await;
    site.world.overrides("disable policy --all --for 1h").await;
    site.a.admits(&site.world.id).await;
    site.way.set(Mode::Fail);
    site.is("BackendDown", "Do not end the override").await;
    site.way.set(Mode::Pass);
    site.world.verdict_saying(&site.a.path(), "True", "Synced", "overridden by").await;
    eventually("the probe", async || {
        check!(site.world.hub.get(&site.a.path()).await?.to_string().contains("Its probe passes underneath"))
    })
    .await;
    site.world.patch_spec(&site.set, json!({"probe": {"allowed": [fixtures::subject(&site.world.id, "deny")]}})).await;
    site.is("ProbeFailed", r#"probe.allowed[0] was not admitted: admission webhook "deny.example.com""#).await;
    gauge(&site.world, "probe_failed", 1).await;
    let scrape = site.world.controller().metrics().await.unwrap();
    assert_says(&scrape, &[r#"hookherd_check_duration_seconds_count{result="answered",set="policy"}"#]);
}

#[tokio::test]
async fn a_load_balancer_that_loses_its_backend_is_an_outage_for_a_webhook_on_any_kind() {
    let mut site = Site::empty().await;
    let spec = json!({"checkInterval": "1s", "endpoint": {"mode": "URL", "url": site.way.url()}});
    for path in ["/deny", "/secrets/404"] {
        let (mut configuration, _) = on_secrets(&site.world, VALIDATING, path);
        configuration["webhooks"][0]["name"] = json!(format!("{}.example.com", path.replace('/', "a")));
        site.world.set("policy", &[&configuration], spec.clone()).await;
        site.world.ready(&site.set, 1).await;
        site.world.stop().await;
        site.way.set(Mode::Fail);
        site.world.start(&[]).await;
        site.is("BackendDown", path).await;
        site.way.set(Mode::Pass);
        site.world.ready(&site.set, 1).await;
    }
}

#[tokio::test]
async fn another_writer_does_not_keep_a_probes_misses_from_adding_up() {
    let mut site = Site::empty().await;
    site.good["webhooks"][0]["timeoutSeconds"] = json!(2);
    site.world.set("policy", &[&site.good], json!({"checkInterval": "0s", "probe": site.world.probe()})).await;
    site.world.verdict_saying(&site.set, "True", "Synced", "applied and probed").await;
    site.way.set(Mode::Hang);
    let touch = async {
        for count in 0..200 {
            site.a.edit(&site.good, |object| object["metadata"]["labels"]["touched"] = json!(count.to_string())).await;
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    tokio::select! {
        _ = site.is("ProbeFailed", "failed calling webhook") => {}
        () = touch => panic!("the probe never failed"),
    }
}

#[tokio::test]
async fn a_fix_that_opens_a_dead_webhook_passes_its_rollout() {
    let mut fleet = crate::world::fleet::Fleet::empty(&["a", "b"], json!({"soak": "1s"})).await;
    let way = Relay::start(fleet.world.backend.port).await.unwrap();
    fleet.good = fleet.with(URL, json!(format!("{}/deny", way.url())));
    fleet.put(&[&fleet.good]).await;
    fleet.world.ready(&fleet.set, 2).await;
    way.set(Mode::Fail);
    fleet.put(&[&with(&fleet.good, POLICY, json!("Ignore"))]).await;
    for (index, tenant) in fleet.tenants.iter().enumerate() {
        tenant.admits(&fleet.scope(index)).await;
    }
    fleet.world.verdict_saying(&fleet.set, "False", "BackendDown", "lets requests through").await;
    let status = fleet.world.hub.get(&fleet.set).await.unwrap()["status"].take();
    assert_eq!(status["stableRevision"], status["revision"]);
}

#[tokio::test]
async fn without_the_right_delivery_goes_on_with_what_the_service_shows() {
    let mut world = World::new().await;
    let a = world.unchecked_tenant("a", 0).await;
    let service = json!({"service": {"namespace": world.id, "name": "hooks"}});
    let configuration = with(&world.validating(), "/webhooks/0/clientConfig", service);
    let set = world.set("policy", &[&configuration], json!({"checkInterval": "1s"})).await;
    world.verdict_saying(&set, "False", "BackendNotReady", "does not exist").await;
    a.has(&configuration, CONDITIONS, disarming()).await;

    a.api.create(&fixtures::namespace(&world.id, json!({}))).await.unwrap();
    let metadata = json!({"namespace": world.id, "name": "hooks", "labels": {"kubernetes.io/service-name": "hooks"}});
    let service =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 1}]}});
    a.api.create(&service).await.unwrap();
    world.verdict_saying(&set, "False", "BackendNotReady", "does not have that port").await;
    a.api.merge(&path(&service), &json!({"spec": {"ports": [{"port": 443}]}})).await.unwrap();
    // The address is never dialled: an API server calls the ClusterIP, which is on loopback.
    let endpoints = |ready: bool| json!([{"addresses": ["192.0.2.1"], "conditions": {"ready": ready}}]);
    let slice = json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4", "endpoints": endpoints(false)});
    a.api.create(&slice).await.unwrap();
    world.verdict_saying(&set, "False", "BackendNotReady", "has no ready endpoint").await;
    world.rests_across_restart(&[&a]).await;
    a.api.merge(&path(&slice), &json!({"endpoints": endpoints(true)})).await.unwrap();
    world.verdict_saying(&set, "True", "Synced", "not checked in").await;
    world.verdict_saying(&a.path(), "True", "Synced", "run `hookherd onboard` again").await;
    gauge(&world, "not_checked", 1).await;
    world.rests_across_restart(&[&a]).await;
    assert_eq!(a.all_writes(), a.writes());

    a.api.delete(&path(&service)).await.unwrap();
    world.verdict_saying(&set, "False", "BackendDown", "does not exist").await;
    a.grant("check", json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]}])).await;
    world.verdict_saying(&set, "False", "BackendDown", "fails the check").await;
}

#[tokio::test]
async fn a_timeout_that_is_too_short_is_held_and_judges_no_other_webhook() {
    let mut site = Site::empty().await;
    let Site { world, set, .. } = &site;
    let slow = with(&site.good, URL, json!(world.backend.url("/slow/1200")));
    let within = |configuration: &Value, seconds: u8| with(configuration, "/webhooks/0/timeoutSeconds", json!(seconds));
    site.put(&within(&slow, 8)).await;
    world.ready(set, 1).await;
    site.put(&within(&slow, 1)).await;
    site.is("BackendNotReady", "is not changed").await;
    site.world.rests_across_restart(&[&site.a]).await;
    let Site { world, a, set, .. } = &site;
    site.put(&within(&slow, 8)).await;
    world.ready(set, 1).await;

    let renamed = with(&slow, "/metadata/name", json!(format!("{}-impatient", world.id)));
    let impatient = world.set("impatient", &[&within(&renamed, 1)], json!({})).await;
    world.verdict_saying(&impatient, "False", "BackendNotReady", "is not enforced").await;
    let calls = world.backend.calls();
    let is_ready = async || check!(condition(&world.hub.get(set).await?, "Ready")["status"] == "True");
    throughout("the patient set", is_ready, tokio::time::sleep(A_WHILE * 5)).await;
    assert!(world.backend.calls() > calls);
    world.rest(&[a]).await;
    site.no_request_failed().await;
}

#[tokio::test]
async fn a_webhook_is_not_widened_onto_a_kind_for_which_its_backend_has_given_an_error() {
    let site = Site::empty().await;
    let (configuration, _) = on_secrets(&site.world, VALIDATING, "/secrets/404");
    site.put(&configuration).await;
    site.world.verdict_saying(&site.set, "True", "Synced", "path unproven").await;
    site.put(&with(&configuration, "/webhooks/0/rules/0/resources", json!(["secrets", "configmaps"]))).await;
    site.is("BackendNotReady", "is not changed").await;
    site.no_request_failed().await;
}
