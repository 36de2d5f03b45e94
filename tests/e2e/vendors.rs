//! Taking a vendor over, and upgrading it: `import --update`, `diff` and `audit`.

use hookherd_testbed::fixtures::{self, MUTATING};
use hookherd_testbed::{Authority, path};
use serde_json::{Value, json};

use crate::world::*;

const WEBHOOK: &str = "deny.example.com";

fn file(world: &World, name: &str, objects: &[&Value]) -> String {
    let text: String = objects.iter().map(|object| format!("---\n{object}\n")).collect();
    world.dir.write(name, text).unwrap().display().to_string()
}

/// A CRD with a conversion webhook and an APIService, both behind the Service `default/ID`.
fn other_callers(id: &str, bundle: &str) -> [Value; 2] {
    let (group, service) = (format!("{id}.example.com"), json!({"namespace": "default", "name": id}));
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": service, "caBundle": bundle}});
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let of_crd = json!({
        "group": group, "scope": "Cluster", "names": {"kind": "Thing", "plural": "things"}, "versions": [version],
        "conversion": {"strategy": "Webhook", "webhook": webhook},
    });
    let of_api = json!({
        "group": format!("api.{group}"), "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": service, "caBundle": bundle,
    });
    [
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("things.{group}")}, "spec": of_crd}),
        json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": format!("v1.api.{group}")}, "spec": of_api}),
    ]
}

#[tokio::test]
async fn an_update_keeps_every_setting_and_says_what_no_longer_fits() {
    let world = World::idle().await;
    let (hooks, gone) = (world.validating(), world.configuration(MUTATING, "gone"));
    let flags = "--name vendor --namespace-selector env=prod --cluster-selector tier!=edge --adopt";
    let mut set = run(world.cli(&format!("import {} {flags}", file(&world, "old", &[&hooks, &gone]))))
        .await
        .ok()
        .objects()
        .remove(0);
    assert_eq!(set["spec"]["adopt"], true);
    assert_eq!(set["spec"]["tenants"]["clusterSelector"]["matchExpressions"][0]["operator"], "NotIn");
    let settings = json!({
        "metadata": {"labels": {"team": "a"}},
        "spec": {
            "rollout": {"waves": [{"percent": 10}], "warnFor": "1m"},
            "deletionPolicy": "Orphan",
            "tenantOwned": [{"webhook": WEBHOOK, "fields": ["rules"]}, {"webhook": "mutate.example.com", "fields": ["rules"]}],
            "acknowledge": [{"webhook": WEBHOOK, "rule": "intercepts-leases", "reason": "once"}],
            "patches": [
                {"kind": MUTATING, "omit": true},
                {"webhook": WEBHOOK, "merge": {"timeoutSeconds": 3}},
                {"webhook": WEBHOOK, "jsonPatch": [{"op": "remove", "path": "/objectSelector/matchLabels/scope"}]},
            ],
        },
    });
    json_patch::merge(&mut set, &settings);
    let mut new = hooks.clone();
    new["webhooks"][0]["objectSelector"] = json!({"matchLabels": {"other": "label"}});
    new["webhooks"][0]["clientConfig"] = json!({"service": {"namespace": "default", "name": world.id}});
    let [crd, api_service] = other_callers(&world.id, "");
    let release = file(&world, "new", &[&crd, &new, &api_service]);
    let update =
        async |set: &Value| run(world.cli(&format!("import {release} --update {}", file(&world, "set", &[set])))).await;

    let updated = update(&set).await.ok();
    let mut expected = set.clone();
    expected["spec"]["configurations"] = json!([new]);
    assert_eq!(updated.objects(), [expected]);
    let unfit: Vec<_> =
        updated.stderr.lines().filter_map(|line| line.strip_suffix(line.split_once(" no longer fits")?.1)).collect();
    let entries = ["tenantOwned[1]", "patches[0]", "patches[2]", "acknowledge[0]"];
    assert_eq!(unfit, entries.map(|entry| format!("warning: {entry} no longer fits")), "{}", updated.stderr);
    assert_says(
        &updated.stderr,
        &[
            "is not in the new files",
            "no longer has a caBundle",
            "CustomResourceDefinition/things.",
            "APIService/v1.api.",
        ],
    );

    // An export from the hub can be applied again.
    let stored = world.hub.create(&set).await.unwrap();
    let exported = update(&stored).await.ok().objects().remove(0);
    assert_eq!((&exported["metadata"], &exported["status"]), (&set["metadata"], &Value::Null));
    set["spec"]["rolout"] = json!({});
    for (old, words) in [(&set, "`rolout` is not a known field"), (&hooks, "has no WebhookSet to update")] {
        let refused = update(old).await;
        assert!(refused.code == Some(2) && refused.stdout.is_empty() && refused.stderr.contains(words), "{refused:?}");
    }
}

#[tokio::test]
async fn a_diff_of_a_takeover_groups_injected_cas_warns_and_tells_a_change_from_a_refusal() {
    let world = World::new().await;
    let tenants = [world.tenant("a", 0).await, world.tenant("b", 1).await];
    let hooks = world.validating();
    for tenant in &tenants {
        let mut own: Value = serde_json::from_str(&hooks.to_string().replace("${tenant.name}", &tenant.name)).unwrap();
        own["metadata"]["annotations"] = json!({"meta.helm.sh/release-name": "vendor"});
        own["webhooks"][0]["clientConfig"]["caBundle"] =
            json!(Authority::new(&format!("ca-{}", tenant.name)).unwrap().base64());
        tenant.api.create(&own).await.unwrap();
        world.verdict(&tenant.path(), "True", "Synced").await;
    }
    let diff = async |objects: &[&Value], flags: &str| {
        run(world.cli(&format!("diff -f {}{flags}", file(&world, "diff", objects)))).await
    };
    let mut set = fixtures::webhook_set("vendor", json!({"test": world.id}), vec![hooks.clone()]);
    let result = async |set: &Value| {
        let ran = diff(&[set], " --detailed-exit-code -o json").await;
        (ran.code.unwrap(), serde_json::from_str::<Value>(&ran.stdout).unwrap()["result"].take())
    };
    assert_eq!(result(&set).await, (3, json!("wouldBeRefused")));
    assert_eq!(diff(&[&set], "").await.code, Some(1));
    set["spec"]["adopt"] = json!(true);
    assert_eq!(result(&set).await, (1, json!("wouldChange")));
    let text = diff(&[&set], "").await.stdout;
    assert_says(
        &text,
        &["\n2 tenants: ", "(the tenant's own CA)", "belongs to Helm", "resource-policy=keep", "share no certificate"],
    );

    set["spec"]["patches"] = json!([{"clusterSelector": {"matchLabels": {"tier": "edge"}}, "webhook": WEBHOOK, "merge": {"timeoutSeconds": 20}}]);
    set["spec"]["rollout"] = json!({"soak": "0s"});
    set["spec"]["deletionPolicy"] = json!("Orphan");
    let at = path(&world.hub.apply(&set).await.unwrap());
    world.ready(&at, 2).await;
    let writes = world.rest(&tenants.each_ref()).await;
    assert_eq!(result(&set).await, (0, json!("unchanged")));
    json_patch::merge(&mut set, &json!({"spec": {"rollout": null, "deletionPolicy": null}}));
    assert_says(
        &diff(&[&set], "").await.stdout,
        &["- spec.rollout: {", "- spec.deletionPolicy: \"Orphan\"", "+ spec.deletionPolicy: \"Delete\""],
    );

    let mut tenant = tenants[1].resource();
    diff(&[&tenant], "").await.ok();
    tenant["metadata"]["labels"] = json!({"tier": "edge"});
    let relabelled = diff(&[&tenant], " --detailed-exit-code").await;
    assert_eq!(relabelled.code, Some(1));
    assert_says(&relabelled.stdout, &["/b changes\n  + labels.tier: \"edge\"", "\n1 tenant: ", "timeoutSeconds: 20"]);
    tenants[1].relay.set(hookherd_testbed::Mode::Fail);
    assert_eq!(diff(&[&tenant], " --detailed-exit-code").await.code, Some(4));
    assert_eq!(
        tenants.iter().flat_map(Tenant::all_writes).count(),
        writes.iter().filter(|it| it.uri.contains("admissionreg")).count()
    );
}

#[tokio::test]
async fn an_audit_lists_conversion_webhooks_and_api_services() {
    let cluster = servers::start("other-callers".to_owned(), &[]).await;
    let api = cluster.admin().unwrap();
    for object in other_callers("vendor", &Authority::new("vendor").unwrap().base64()) {
        api.create(&object).await.unwrap();
    }
    let audit = async |kubeconfig: std::path::PathBuf| {
        let mut command = std::process::Command::new(binary());
        command.args(["audit", "--ca-warning", "9000y", "-o", "json", "--kubeconfig"]).arg(kubeconfig);
        run(command).await
    };
    let ran = audit(cluster.admin_kubeconfig().unwrap()).await;
    let rows = serde_json::from_str::<Value>(&ran.stdout).unwrap()["webhooks"].take();
    let row = |it: &Value| json!([it["kind"], it["backend"], it["findings"][0]["rule"], it["findings"][1]["rule"]]);
    let expected = ["CustomResourceDefinition", "APIService"]
        .map(|kind| json!([kind, "Service default/vendor:443", "dead-service", "expiring-ca"]));
    assert_eq!((ran.code, rows.as_array().unwrap().iter().map(row).collect::<Vec<_>>()), (Some(1), expected.into()));

    let token = api.account("narrow", &fixtures::tenant_rules()).await.unwrap();
    let dir = hookherd_testbed::Scratch::new().unwrap();
    let narrow =
        audit(dir.write("kubeconfig", cluster.kubeconfig(&cluster.url(), &token).to_string()).unwrap()).await.ok();
    assert_says(&narrow.stderr, &["not audited", "customresourcedefinitions, apiservices"]);
}
