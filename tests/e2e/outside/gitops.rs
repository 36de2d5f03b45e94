//! Helm's `--wait`, which judges by kstatus as Flux does, and the JSON Schemas.

use hookherd_testbed::fixtures;
use hookherd_testbed::tools::Tool;
use serde_json::{Value, json};

use crate::world::*;

#[tokio::test]
async fn helm_waits_for_a_verdict_fails_on_a_rejected_set_and_does_not_hang_on_a_suspended_one() {
    let (mut world, mut helm) = (World::idle().await, Helm::new(Tool::Helm4));
    helm.kubeconfig = world.hub_cluster().admin_kubeconfig().unwrap();
    let (a, configuration) = (world.account("a", 0).await, world.validating());
    world.hub.create(&a.secret(json!({"value": a.kubeconfig().to_string()}))).await.unwrap();
    let (chart, id) = (world.dir.path().join("chart"), world.id.clone());
    std::fs::create_dir_all(chart.join("templates")).unwrap();
    std::fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: policy, version: 1.0.0}").unwrap();
    let set = fixtures::webhook_set("policy", json!({"test": id}), vec![configuration]);
    let release = async |set: &Value, tenant: &Value, timeout: &str| {
        std::fs::write(chart.join("templates/all.yaml"), format!("{set}\n---\n{tenant}\n")).unwrap();
        let arguments =
            ["upgrade", "--install", &id, chart.to_str().unwrap(), "--namespace", &id, "--wait", "--timeout", timeout];
        helm.run(&arguments).await
    };
    let tenant = a.resource();
    let unseen = release(&set, &tenant, "2s").await;
    assert!(unseen.code == Some(1) && unseen.stderr.contains("WebhookSet"), "{unseen:?}");

    world.start(&[]).await;
    release(&set, &tenant, "60s").await.ok();
    assert_eq!(a.writes().len(), 1, "it has returned only once the set was in force");

    let mut rejected = set.clone();
    rejected["spec"]["configurations"][0]["webhooks"][0]["timeoutSeconds"] = json!(99);
    let failed = release(&rejected, &tenant, "60s").await;
    assert!(
        failed.code == Some(1) && failed.stderr.contains("Failed") && !failed.stderr.contains("deadline"),
        "{failed:?}"
    );

    let suspended = |object: &Value| {
        let mut object = object.clone();
        object["spec"]["suspend"] = json!(true);
        object
    };
    release(&suspended(&set), &tenant, "60s").await.ok();
    release(&set, &suspended(&tenant), "60s").await.ok();
    assert_eq!(
        run(world.cli("status --check")).await.code,
        Some(1),
        "a suspended tenant still does not count as ready"
    );
}

#[test]
fn the_json_schemas_are_current_take_the_manuals_objects_and_refuse_a_typo() {
    let (mut compiler, mut compiled) = (boon::Compiler::new(), boon::Schemas::new());
    let mut of_kind = std::collections::BTreeMap::new();
    for (file, schema) in hookherd_api::json_schemas() {
        assert_generated(&format!("schemas/{file}"), &format!("{schema:#}\n"));
        let (kind, location) =
            (schema["properties"]["kind"]["const"].as_str().unwrap().to_owned(), format!("file:///{file}"));
        compiler.add_resource(&location, schema).unwrap();
        of_kind.insert(kind, compiler.compile(&location, &mut compiled).unwrap());
    }
    let is_valid = |object: &Value| {
        compiled.validate(object, of_kind[object["kind"].as_str().unwrap()]).map_err(|it| it.to_string())
    };
    let pages =
        ["guides/sets.md", "guides/onboard.md", "guides/overrides.md", "guides/gardener.md", "guides/certificates.md"];
    let examples = pages.into_iter().flat_map(|page| crate::docs::examples(page, "yaml"));
    let mut objects: Vec<Value> = examples.flat_map(|text| serde_saphyr::from_multiple(&text).unwrap()).collect();
    objects.retain(|object| of_kind.contains_key(object["kind"].as_str().unwrap_or_default()));
    assert!(of_kind.keys().all(|kind| objects.iter().any(|object| object["kind"] == *kind)));
    for mut object in objects {
        assert_eq!(is_valid(&object), Ok(()));
        object["spec"]["suspnd"] = json!(true);
        assert!(is_valid(&object).is_err());
    }

    let set = fixtures::webhook_set(
        "a",
        json!({"a": "b"}),
        vec![json!({"apiVersion": "v", "kind": fixtures::VALIDATING, "metadata": {"name": "a"}, "any": 1})],
    );
    for (changes, expected) in [
        (json!({"rollout": null, "deletionPolicy": null}), true),
        (json!({"tenants": {"namespaceSelector": {"matchLabel": {}}}}), false),
        (json!({"tenants": {"namespaceSelector": {"matchLabels": {"a": null}}}}), false),
        (json!({"deletionPolicy": "orphan"}), false),
        (json!({"suspend": "yes"}), false),
    ] {
        let mut set = set.clone();
        set["spec"].as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        assert_eq!(is_valid(&set).is_ok(), expected, "{changes}");
    }
}
