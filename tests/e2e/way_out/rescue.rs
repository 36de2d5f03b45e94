//! What a person does in a tenant to let requests through stays, and is undone only when that is safe.

use hookherd_testbed::Authority;

use super::*;
use crate::world::ca::certificates;

#[tokio::test]
async fn an_edit_that_opens_a_dead_webhook_outlasts_the_controllers_return() {
    let mut pair = Pair::delivered(json!({})).await;
    let before = pair.objects().await;
    pair.world.stop().await;
    pair.way.set(Mode::Fail);
    pair.a.edit(&pair.good, |object| object["webhooks"][0]["failurePolicy"] = json!("Ignore")).await;
    pair.b.edit(&pair.good, |object| object["webhooks"][0]["rules"][0]["resources"] = json!(["nothing"])).await;
    for tenant in pair.both() {
        tenant.admits(&pair.world.id).await;
    }
    let traffic = pair.traffic();
    pair.world.start(&[]).await;
    pair.world.verdict(&pair.set, "False", "BackendDown").await;
    pair.world.rests_across_restart(&[&pair.a, &pair.b]).await;
    pair.way.set(Mode::Pass);
    pair.objects_return_to(&before).await;
    pair.world.ready(&pair.set, 2).await;
    no_request_failed(&traffic).await;
}

#[tokio::test]
async fn a_rescue_needs_no_hub_and_the_controller_restores_the_objects_once_that_is_safe() {
    let mut pair = Pair::empty(json!({"checkInterval": "1s"})).await;
    // The list is full, and is the tenant's.
    pair.good["webhooks"][0]["matchConditions"] =
        (0..64).map(|it| json!({"name": format!("c{it}"), "expression": "true"})).collect();
    pair.spec["tenantOwned"] = json!([{"webhook": pair.webhook, "fields": ["matchConditions"]}]);
    pair.deliver().await;
    let before = pair.objects().await;
    pair.world.stop().await;
    pair.world.hub_relay.set(Mode::Fail);
    pair.way.set(Mode::Fail);

    let by_webhook = format!("{} --for 1h --reason outage", pair.webhook);
    assert_says(&pair.rescue(&format!("{by_webhook} --context a --dry-run")).await.ok().stdout, &["a: ", "dry run"]);
    assert_eq!(pair.objects().await, before);
    for (arguments, words) in [
        ("typo --for 1h --reason r --context a", "no set or webhook named typo"),
        ("SET --for 25h --reason r", "at most 24h"),
    ] {
        let refused = pair.rescue(arguments).await;
        assert!(refused.code == Some(2) && refused.stderr.contains(words), "{refused:?}");
    }
    let rescued = pair.rescue(&format!("{by_webhook} --all-contexts")).await;
    assert_eq!(rescued.code, Some(1));
    assert_says(&rescued.stderr, &["in 2 contexts; 1 missed", "missed hub: Unreachable"]);
    for tenant in pair.both() {
        tenant.admits(&pair.world.id).await;
    }
    let traffic = pair.traffic();
    let refused = pair.rescue("SET --undo --context a,b").await;
    assert!(refused.code == Some(1) && refused.stderr.contains("stays disabled"), "{refused:?}");

    pair.world.hub_relay.set(Mode::Pass);
    pair.world.start(&[]).await;
    let message = pair.world.verdict_saying(&pair.set, "False", "PausedInTenant", "does not answer yet").await;
    assert_says(&message, &["(outage)", "--for 1s"]);
    let gauge = format!("hookherd_set_paused_tenants{{set=\"{}\"}}", pair.name);
    assert_eq!(pair.world.controller().metric(&gauge).await.unwrap(), Some(2.0));
    pair.world.rests_across_restart(&[&pair.a, &pair.b]).await;

    // The pause ends in one tenant while the backend is still dead, and the other is undone by hand later.
    pair.rescue("SET --for 1s --reason over --context a").await.ok();
    pair.world.verdict_saying(&pair.a.path(), "False", "BackendDown", "stays disabled").await;
    pair.way.set(Mode::Pass);
    pair.world.verdict(&pair.a.path(), "True", "Synced").await;
    pair.world.verdict(&pair.b.path(), "False", "PausedInTenant").await;
    pair.world.stop().await;
    pair.rescue("SET --undo --context b").await.ok();
    assert_eq!(pair.objects().await, before);
    no_request_failed(&traffic).await;
}

#[tokio::test]
async fn a_pause_holds_repairs_and_changes_and_lets_overrides_and_new_cas_through() {
    let pair = Pair::delivered(json!({})).await;
    let Pair { world, a, b, good, .. } = &pair;
    let pause = async |until: String| {
        a.edit(good, |object| {
            object["metadata"]["annotations"][PAUSED_UNTIL] = json!(until);
            object["webhooks"][0]["timeoutSeconds"] = json!(3);
        })
        .await
    };
    for (until, why) in [(in_seconds(25 * 3600), "more than 24 hours ahead"), ("tomorrow".to_owned(), "not a time")] {
        pause(until).await;
        world.verdict_saying(&a.path(), "True", "Synced", why).await;
        a.has(good, TIMEOUT, json!(10)).await;
    }
    pause(in_seconds(3600)).await;
    world.verdict(&a.path(), "False", "PausedInTenant").await;

    let name = world.overrides(&format!("fail-open {} --all --for 1h", pair.name)).await;
    a.has(good, POLICY, json!("Ignore")).await;
    pair.cli(&format!("override end {name}")).await.ok();
    let next = Authority::new("next").unwrap();
    let [old, new] = [&world.backend.ca, &next].map(|ca| certificates(&ca.pem()).remove(0));
    let bundle = hookherd_manifest::bundle::encode([&old, &new]);
    let changed = with(&with(good, TIMEOUT, json!(7)), "/webhooks/0/clientConfig/caBundle", json!(bundle));
    pair.put(&changed).await;
    b.has(good, TIMEOUT, json!(7)).await;
    a.trusts(good, &[&old, &new]).await;
    world.rest(&[a, b]).await;
    assert_eq!(a.object(good).await.unwrap()["webhooks"][0]["timeoutSeconds"], 3);

    pause(in_seconds(2)).await;
    let object = a.has(good, TIMEOUT, json!(7)).await;
    assert!(object["metadata"]["annotations"][PAUSED_UNTIL].is_null());
    world.ready(&pair.set, 2).await;
}

#[tokio::test]
async fn a_hub_can_refuse_pauses() {
    let mut pair = Pair::delivered(json!({})).await;
    pair.world.stop().await;
    pair.world.start(&["--allow-tenant-pause=false"]).await;
    pair.rescue("SET --for 1h --reason no --context a").await.ok();
    pair.world.verdict_saying(&pair.a.path(), "True", "Synced", "--allow-tenant-pause=false").await;
    pair.a.has(&pair.good, CONDITIONS, Value::Null).await;
    pair.world.rest(&pair.both()).await;
}

#[tokio::test]
async fn a_hub_that_is_a_tenant_gets_no_webhook_that_could_block_break_glass() {
    // A webhook on hookherd's kinds would disturb the tests that use a shared hub later.
    let hub = servers::start("own-tenant".into(), &[]).await;
    let api = hub.admin().unwrap();
    hookherd_testbed::install_crds(&binary(), &api).await.unwrap();
    let mut pair = Pair::empty(json!({})).await;
    let secret = json!({"kubeconfig": std::fs::read_to_string(hub.admin_kubeconfig().unwrap()).unwrap()});
    pair.world.onboard(&pair.a, secret, json!({})).await;
    pair.a.api = api;
    let rule = json!({"apiGroups": ["hookherd.dev"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]});
    let on_our_kinds =
        with(&with(&pair.good, "/webhooks/0/objectSelector", json!({})), "/webhooks/0/rules", json!([rule]));
    pair.put(&on_our_kinds).await;
    assert_says(&pair.world.verdict(&pair.a.path(), "False", "Unsafe").await, &["blocks-hookherd", "webhookoverrides"]);
    pair.world.verdict(&pair.b.path(), "True", "Synced").await;
    assert_eq!(pair.a.object(&pair.good).await, None);

    pair.spec["acknowledge"] = json!([{"webhook": pair.webhook, "rule": "blocks-hookherd", "reason": "test"}]);
    pair.put(&on_our_kinds).await;
    pair.world.ready(&pair.set, 2).await;
    pair.way.set(Mode::Fail);
    pair.a.edit(&pair.good, |object| object["webhooks"][0]["failurePolicy"] = json!("Ignore")).await;
    pair.world.verdict_saying(&pair.a.path(), "False", "BackendDown", "lets requests through").await;
    assert_eq!(pair.a.object(&pair.good).await.unwrap()["webhooks"][0]["failurePolicy"], "Ignore");
}
