//! ManagedResource delivery, with a stand-in resource manager.

use hookherd_testbed::fixtures::{self, MUTATING};
use hookherd_testbed::{Mode, check, gardener, path};
use serde_json::{Value, json};

use crate::world::*;

const TIMEOUT: &str = "/webhooks/0/timeoutSeconds";

fn with_timeout(configuration: &Value, seconds: u8) -> Value {
    let mut changed = configuration.clone();
    changed["webhooks"][0]["timeoutSeconds"] = json!(seconds);
    changed
}

#[tokio::test]
async fn the_secret_is_what_direct_delivery_sends_and_is_replaced_only_once_the_new_one_is_applied() {
    let mut world = World::new().await;
    let (shoot, direct) = (world.indirect("a", json!({})).await, world.tenant("a2", 1).await);
    let (validating, mutating) = (world.validating(), world.configuration(MUTATING, "hooks"));
    let set = world.set("policy", &[&mutating, &validating], json!({})).await;
    let resource = shoot.managed_resource("hookherd-policy");
    world.verdict_saying(&shoot.path(), "Unknown", "Progressing", "waits for gardener-resource-manager").await;

    let first = world.payloads(&shoot, 1).await.remove(0);
    let name = first["metadata"]["name"].as_str().unwrap();
    assert!(
        name.strip_prefix("hookherd-policy-").is_some_and(|it| it.len() == 8 && u32::from_str_radix(it, 16).is_ok())
    );
    assert_eq!((&first["immutable"], &first["type"]), (&json!(true), &json!("Opaque")));
    assert_eq!(first["data"].as_object().unwrap().keys().collect::<Vec<_>>(), ["data.yaml.br"]);
    let stored = world.hub.get(&resource).await.unwrap();
    assert_eq!(stored["spec"], json!({"secretRefs": [{"name": name}], "keepObjects": false}));
    let mut annotations = stored["metadata"]["annotations"].as_object().unwrap().iter();
    assert!(
        annotations.any(|(key, value)| key.starts_with("reference.resources.gardener.cloud/secret-") && value == name)
    );
    for (configuration, packed) in [&mutating, &validating].into_iter().zip(gardener::decode(&first).unwrap()) {
        let mut sent = direct.has(configuration, TIMEOUT, json!(10)).await;
        // The name and the owner are each tenant's own.
        let mut metadata = sent["metadata"].take();
        metadata["labels"]["hookherd.dev/owner"] = packed["metadata"]["labels"]["hookherd.dev/owner"].clone();
        // Nobody copies an object within a payload.
        metadata["annotations"].as_object_mut().unwrap().remove("hookherd.dev/name").unwrap();
        sent["metadata"] = json!({"name": format!("{}-hooks-a", world.id), "labels": metadata["labels"], "annotations": metadata["annotations"]});
        assert_eq!(packed, sent);
    }

    let manager = world.manager(&shoot);
    world.ready(&set, 2).await;
    shoot.denies(&world.id).await;
    shoot.mutates(&world.id).await;
    assert_says(&world.hub.get(&shoot.path()).await.unwrap()["status"].to_string(), &["Without a secretRef"]);
    world.rests_across_restart(&[&direct]).await;

    drop(manager);
    world.set("policy", &[&with_timeout(&validating, 3)], json!({"gardener": {"compress": false}})).await;
    world.holds(&resource, |objects| objects.len() == 2 && objects[1].pointer(TIMEOUT).unwrap() == 3).await;
    world.verdict(&shoot.path(), "Unknown", "Progressing").await;
    world.payloads(&shoot, 2).await;
    let _manager = world.manager(&shoot);
    world.ready(&set, 2).await;
    assert!(world.payloads(&shoot, 1).await[0]["data"]["data.yaml"].is_string());
    shoot.has(&validating, TIMEOUT, json!(3)).await;
    shoot.loses(&mutating).await;

    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;
    assert_eq!((world.hub.find(&resource).await.unwrap(), shoot.object(&validating).await), (None, None));
    world.payloads(&shoot, 0).await;
    assert_eq!(shoot.requests(), [], "nothing connects to the shoot");
}

#[tokio::test]
async fn both_objects_are_repaired_and_a_new_name_moves_the_objects_over() {
    let mut world = World::new().await;
    let (shoot, configuration) = (world.indirect("a", json!({})).await, world.validating());
    let (_manager, resource) = (world.manager(&shoot), shoot.managed_resource("hookherd-policy"));
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 1).await;
    let good = world.hub.get(&resource).await.unwrap();
    let mut secret = world.payloads(&shoot, 1).await.remove(0);
    (secret["apiVersion"], secret["kind"]) = (json!("v1"), json!("Secret"));

    world.hub.delete(&path(&secret)).await.unwrap();
    assert_eq!(world.payloads(&shoot, 1).await[0]["data"], secret["data"]);
    world.label(&path(&secret), "hookherd.dev/owner", None).await;
    reaches(&world.hub, &path(&secret), "/metadata/labels", secret["metadata"]["labels"].clone()).await;
    for change in [
        json!({"spec": {"secretRefs": [{"name": "other"}]}}),
        json!({"spec": {"keepObjects": true, "class": "seed"}}),
        json!({"metadata": {"labels": null, "annotations": null}}),
    ] {
        world.hub.merge(&resource, &change).await.unwrap();
        for pointer in ["/spec", "/metadata/labels", "/metadata/annotations"] {
            reaches(&world.hub, &resource, pointer, good.pointer(pointer).unwrap().clone()).await;
        }
    }
    world.hub.delete(&resource).await.unwrap();
    eventually("a new one", async || {
        check!(world.hub.get(&resource).await?["metadata"]["uid"] != good["metadata"]["uid"])
    })
    .await;

    // Forged under the right name while nobody watches.
    world.stop().await;
    world.hub.delete(&path(&secret)).await.unwrap();
    let forged =
        fixtures::secret(&shoot.namespace, secret["metadata"]["name"].as_str().unwrap(), json!({"data.yaml": "{"}));
    world.hub.create(&forged).await.unwrap();
    world.start(&[]).await;
    reaches(&world.hub, &path(&secret), "/data", secret["data"].clone()).await;

    let uid = shoot.has(&configuration, TIMEOUT, json!(10)).await["metadata"]["uid"].clone();
    world.set("policy", &[&configuration], json!({"gardener": {"managedResourceName": "renamed"}})).await;
    gone(&world.hub, &resource).await;
    world.ready(&set, 1).await;
    assert_says(&world.payloads(&shoot, 1).await[0]["metadata"]["name"].to_string(), &["renamed-"]);
    assert_eq!(shoot.object(&configuration).await.unwrap()["metadata"]["uid"], uid);
    world.rests_across_restart(&[]).await;
}

#[tokio::test]
async fn the_conditions_become_the_status_and_orphan_keeps_the_objects() {
    let mut world = World::new().await;
    let shoot = world.indirect("a", json!({})).await;
    let (_manager, resource) = (world.manager(&shoot), shoot.managed_resource("hookherd-policy"));
    let (validating, mut mutating) = (world.validating(), world.configuration(MUTATING, "hooks"));
    mutating["webhooks"][0]["clientConfig"]["caBundle"].take();
    let owned = json!([{"webhook": "mutate.example.com", "fields": ["rules"]}]);
    let set =
        world.set("policy", &[&validating, &mutating], json!({"tenantOwned": owned, "deletionPolicy": "Orphan"})).await;
    world.ready(&set, 1).await;
    reaches(&world.hub, &resource, "/spec/keepObjects", json!(true)).await;
    let status = world.hub.get(&shoot.path()).await.unwrap()["status"].to_string();
    assert_says(&status, &["tenantOwned has no effect", "caBundle injected in the tenant does not last"]);

    let good = world.hub.get(&resource).await.unwrap()["status"].take();
    for (index, change, verdict) in [
        (1, json!({"status": "False", "message": "it is missing"}), ("False", "Unhealthy", "it is missing")),
        (2, json!({"status": "True"}), ("Unknown", "Progressing", "waits")),
        (0, json!({"reason": "ManagedResourceIgnored"}), ("True", "Suspended", "is ignored")),
    ] {
        let mut status = good.clone();
        status["conditions"][index].as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        world.hub.merge(&format!("{resource}/status"), &json!({"status": status})).await.unwrap();
        world.verdict_saying(&shoot.path(), verdict.0, verdict.1, verdict.2).await;
    }
    let mut refused = validating.clone();
    refused["webhooks"][0]["matchConditions"] = json!([{"name": "a", "expression": "nonsense"}]);
    world.set("policy", &[&refused, &mutating], json!({"deletionPolicy": "Orphan"})).await;
    world.verdict_saying(&shoot.path(), "False", "Rejected", "undeclared reference").await;
    world.rests_across_restart(&[]).await;

    world.set("policy", &[&validating], json!({"deletionPolicy": "Orphan"})).await;
    world.ready(&set, 1).await;
    world.holds(&resource, |objects| objects.len() == 1).await;
    world.hub.delete(&shoot.path()).await.unwrap();
    gone(&world.hub, &shoot.path()).await;
    assert_eq!(world.hub.find(&resource).await.unwrap(), None);
    assert!(shoot.object(&validating).await.is_some() && shoot.object(&mutating).await.is_some());
}

#[tokio::test]
async fn without_create_if_not_exists_only_a_fitting_managed_resource_is_updated_and_none_is_deleted() {
    let mut world = World::new().await;
    let (shoot, configuration) = (world.indirect("a", json!({})).await, world.validating());
    let (_manager, resource) = (world.manager(&shoot), shoot.managed_resource("theirs"));
    let lend = async |documents: String| {
        world.hub.apply(&fixtures::secret(&shoot.namespace, "theirs", json!({"a.yaml": documents}))).await.unwrap();
        let object = json!({"apiVersion": "resources.gardener.cloud/v1alpha1", "kind": "ManagedResource",
            "metadata": {"namespace": shoot.namespace, "name": "theirs", "labels": {"origin": "extension"}},
            "spec": {"secretRefs": [{"name": "theirs"}], "injectLabels": {"a": "b"}}});
        world.hub.apply(&object).await.unwrap();
    };
    let remove = async || {
        world.hub.delete(&resource).await.unwrap();
        gone(&world.hub, &resource).await;
    };
    let borrowing = json!({"gardener": {"managedResourceName": "theirs", "createIfNotExists": false}});
    let set = world.set("policy", &[&configuration], borrowing.clone()).await;
    world.verdict_saying(&set, "True", "Synced", "0 of 1 tenants ready, 1 hibernated, leaving or skipped").await;
    world.verdict(&shoot.path(), "True", "Synced").await;
    assert_eq!(world.hub.find(&resource).await.unwrap(), None);

    let old = serde_saphyr::to_string(&with_timeout(&configuration, 7)).unwrap().replace("${tenant.name}", "a");
    lend(format!(
        "{old}---\n{}",
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "default", "name": world.id}})
    ))
    .await;
    world.verdict_saying(&shoot.path(), "False", "Conflict", "holds ConfigMap/").await;
    assert_eq!(world.hub.get(&resource).await.unwrap()["spec"]["secretRefs"], json!([{"name": "theirs"}]));
    remove().await;
    world.set("policy", &[&configuration], json!({"suspend": true})).await;
    world.verdict(&shoot.path(), "True", "Suspended").await;
    lend(old.clone()).await;
    world.set("policy", &[&configuration], json!({"gardener": {"managedResourceName": "theirs"}})).await;
    world.verdict_saying(&shoot.path(), "False", "Conflict", "is not hookherd's").await;

    world.set("policy", &[&configuration], borrowing).await;
    world.ready(&set, 1).await;
    shoot.has(&configuration, TIMEOUT, json!(10)).await;
    remove().await;
    world.verdict_saying(&set, "True", "Synced", "0 of 1").await;
    world.payloads(&shoot, 1).await;
    lend(old).await;
    world.ready(&set, 1).await;
    world.rests_across_restart(&[]).await;

    // What its owner adds is safe even while the set cannot be rendered.
    let good = world.hub.get(&resource).await.unwrap()["spec"]["secretRefs"].take();
    let extra =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "default", "name": world.id}});
    world.hub.create(&fixtures::secret(&shoot.namespace, "extra", json!({"a": extra.to_string()}))).await.unwrap();
    world.stop().await;
    world
        .hub
        .edit(&set, |set| set["spec"]["configurations"][0]["metadata"]["name"] = json!("${values.none}"))
        .await
        .unwrap();
    world.hub.delete(&format!("/api/v1/namespaces/{}/configmaps/hookherd-set-policy", world.id)).await.unwrap();
    let both = json!([good[0], {"name": "extra"}]);
    world.patch_spec(&resource, json!({"secretRefs": both})).await;
    world.start(&[]).await;
    world.verdict(&shoot.path(), "False", "RenderFailed").await;
    world.rest(&[]).await;
    assert_eq!(world.hub.get(&resource).await.unwrap()["spec"]["secretRefs"], both);

    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;
    let left = world.hub.get(&resource).await.unwrap();
    assert_eq!(
        (&left["metadata"]["labels"], &left["metadata"]["deletionTimestamp"]),
        (&json!({"origin": "extension"}), &Value::Null)
    );
    assert_eq!((&left["spec"]["injectLabels"], &left["spec"]["keepObjects"]), (&json!({"a": "b"}), &Value::Null));
    world.holds(&resource, |objects| objects.len() == 1).await;
}

#[tokio::test]
async fn with_a_connection_drift_triggers_the_resource_manager_and_without_one_delivery_goes_on() {
    let mut world = World::new().await;
    let (shoot, configuration) = (world.indirect("a", json!({"secretRef": {"name": "a"}})).await, world.validating());
    let _manager = world.manager(&shoot);
    let set = world.set("policy", &[&configuration], json!({})).await;
    world.ready(&set, 1).await;
    shoot.edit(&configuration, |object| object["webhooks"][0]["failurePolicy"] = json!("Ignore")).await;
    shoot.has(&configuration, "/webhooks/0/failurePolicy", json!("Fail")).await;
    shoot.api.delete(&shoot.object_path(&configuration)).await.unwrap();
    shoot.has(&configuration, TIMEOUT, json!(10)).await;
    world.ready(&set, 1).await;
    world.rests_across_restart(&[&shoot]).await;

    shoot.relay.set(Mode::Fail);
    world.verdict(&shoot.path(), "Unknown", "Unreachable").await;
    world.set("policy", &[&with_timeout(&configuration, 3)], json!({})).await;
    shoot.has(&configuration, TIMEOUT, json!(3)).await;
    shoot.relay.set(Mode::Pass);
    world.ready(&set, 1).await;
    assert_eq!(shoot.writes(), []);

    let error = world.hub.merge(&shoot.path(), &json!({"spec": {"delivery": "Direct"}})).await.unwrap_err();
    assert_says(&format!("{error:#}"), &["delivery cannot change"]);
    world.patch_spec(&shoot.path(), json!({"secretRef": null})).await;
    let local =
        json!({"ca": {"managed": {"location": "Tenant", "servingSecret": {"namespace": "default", "name": "tls"}}}});
    world.set("policy", &[&configuration], local).await;
    world.verdict_saying(&shoot.path(), "False", "CAUnavailable", "needs a connection").await;
    shoot.has(&configuration, TIMEOUT, json!(3)).await;
}

#[tokio::test]
async fn neither_a_refused_replacement_nor_a_handover_deletes_a_working_object() {
    let world = World::new().await;
    let (shoot, old) = (world.indirect("a", json!({})).await, world.validating());
    let _manager = world.manager(&shoot);
    let first = world.set("first", &[&old], json!({})).await;
    let revision = world.ready(&first, 1).await["status"]["revision"].take();
    let uid = shoot.object(&old).await.unwrap()["metadata"]["uid"].take();
    let mut new = world.configuration(fixtures::VALIDATING, "new");
    new["webhooks"][0]["matchConditions"] = json!([{"name": "a", "expression": "nonsense"}]);
    world.set("first", &[&new], json!({})).await;
    world.verdict(&shoot.path(), "False", "Rejected").await;
    assert_eq!(world.hub.get(&shoot.path()).await.unwrap()["status"]["sets"][0]["revision"], revision);

    let other = world.configuration(MUTATING, "other");
    world.set("first", &[&old], json!({})).await;
    world.ready(&first, 1).await;
    let second = world.set("second", &[&old], json!({})).await;
    world.verdict(&second, "False", "Conflict").await;
    world.set("first", &[&other], json!({})).await;
    world.ready(&second, 1).await;
    world.ready(&first, 1).await;
    world.set("first", &[&old], json!({})).await;
    world.verdict(&first, "False", "Conflict").await;
    world.hub.delete(&second).await.unwrap();
    gone(&world.hub, &second).await;
    world.ready(&first, 1).await;
    world.rest(&[]).await;
    assert_eq!(shoot.object(&old).await.unwrap()["metadata"]["uid"], uid);
}
