//! What a release has promised, in `tests/released`, still holds.

use std::collections::BTreeSet;
use std::fs;

use hookherd_api::Reason;
use hookherd_testbed::fixtures::{self, MUTATING, VALIDATING};
use hookherd_testbed::{Api, gardener, path};
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use crate::reference::{Field, commands, fields, kinds};
use crate::world::*;

/// Fails for a line that has gone and that the changelog does not list, even under `HOOKHERD_BLESS`.
#[track_caller]
fn holds(file: &str, now: &BTreeSet<String>) {
    let file = format!("tests/released/{file}");
    let read = |file: &str| fs::read_to_string(repository().join(file)).unwrap();
    assert_eq!(
        unlisted_breaks(&read(&file), now, &read("CHANGELOG.md")),
        [""; 0],
        "this breaks what {file} has promised. If that is meant, quote each line in backticks in CHANGELOG.md, under \
         \"{BREAKING}\" in \"{UNRELEASED}\", and give the upgrade step"
    );
    assert_generated(&file, &now.iter().map(|line| format!("{line}\n")).collect::<String>());
}

const UNRELEASED: &str = "## Unreleased";
const BREAKING: &str = "### Breaking changes";

/// The `promised` lines that are not there `now`, and that the unreleased breaking changes do not quote in full.
fn unlisted_breaks<'a>(promised: &'a str, now: &BTreeSet<String>, changelog: &str) -> Vec<&'a str> {
    let unreleased = changelog.lines().skip_while(|line| *line != UNRELEASED).skip(1);
    let unreleased = unreleased.take_while(|line| !line.starts_with("## "));
    let breaking = unreleased.skip_while(|line| *line != BREAKING).skip(1).take_while(|line| !line.starts_with("### "));
    let listed: BTreeSet<_> = breaking.flat_map(|line| line.split('`').skip(1).step_by(2)).collect();
    promised.lines().filter(|line| !now.contains(*line) && !listed.contains(line)).collect()
}

#[test]
fn a_line_may_go_only_if_the_unreleased_breaking_changes_quote_it() {
    let promised = "hookherd run --old\nreason Kept\nreason Old\n";
    let now = BTreeSet::from(["reason Kept".to_owned(), "reason New".to_owned()]);
    let breaks = |changelog: &str| unlisted_breaks(promised, &now, changelog);
    let both = "- `hookherd run --old` and `reason Old` are gone.";

    assert_eq!(breaks(&format!("## Unreleased\n\n### Upgrade steps\n\n### Breaking changes\n\n{both}\n")), [""; 0]);
    assert_eq!(breaks("## Unreleased\n### Breaking changes\n- `reason Old` is gone."), ["hookherd run --old"]);
    for changelog in [
        String::new(),
        format!("## Unreleased\n{both}\n### Breaking changes"),
        format!("## Unreleased\n### Breaking changes\n### Fixed\n{both}"),
        format!("## Unreleased\n### Breaking changes\n## 0.2.0\n{both}"),
        format!("## Unreleased\n### Fixed\n## 0.2.0\n### Breaking changes\n{both}"),
        format!("## 0.2.0\n### Breaking changes\n{both}"),
        format!("## Unreleased\n### Breaking changes\n{}", both.replace('`', "")),
        "## Unreleased\n### Breaking changes\n- `--old`, `hookherd run` and `reason Older` are gone.".to_owned(),
    ] {
        assert_eq!(breaks(&changelog), ["hookherd run --old", "reason Old"], "{changelog}");
    }
}

/// A limit is a line too, so that tightening one shows. To loosen one, edit its line.
fn describe(root: &str, Field { path, is_required, schema }: &Field) -> Vec<String> {
    let limits = ["type", "default", "pattern", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"];
    let limits: String = limits.iter().filter_map(|key| Some(format!(" {key}={}", schema.get(key)?))).collect();
    let choices = [&schema["enum"], &schema["items"]["enum"]].into_iter().filter_map(Value::as_array).flatten();
    let rules = schema["x-kubernetes-validations"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|rule| &rule["rule"])
        // The rule against unknown fields only repeats the fields, each of which has a line of its own.
        .filter(|rule| !rule.as_str().unwrap().starts_with("size(dyn(self))"))
        .collect::<Vec<_>>();
    let own = format!(
        "{root} {path} {}{limits}{}",
        if *is_required { "required" } else { "optional" },
        if rules.is_empty() { String::new() } else { format!(" rules={}", json!(rules)) }
    );
    choices.map(|choice| format!("{root} {path} takes {choice}")).chain([own]).collect()
}

#[tokio::test]
async fn fields_values_flags_reasons_and_rule_ids_stay() {
    let kinds = kinds().await;
    let now: BTreeSet<String> =
        kinds.iter().flat_map(|(kind, fields)| fields.iter().flat_map(|field| describe(kind, field))).collect();
    let file = fs::read_to_string(repository().join("tests/released/fields.txt")).unwrap();
    for (kind, Field { path, .. }) in
        kinds.iter().flat_map(|(kind, fields)| fields.iter().filter(|it| it.is_required).map(move |it| (kind, it)))
    {
        let is_known = |path: &str| file.contains(&format!("{kind} {} ", path.trim_end_matches("[]")));
        assert!(
            is_known(path) || path.rsplit_once('.').is_none_or(|(parent, _)| !is_known(parent)),
            "{path} is new, and so cannot be required"
        );
    }
    holds("fields.txt", &now);

    let values = fs::read_to_string(repository().join("charts/hookherd/values.schema.json")).unwrap();
    holds(
        "values.txt",
        &fields("", &serde_json::from_str(&values).unwrap())
            .iter()
            .flat_map(|field| describe("chart", field))
            .collect(),
    );

    let mut names: BTreeSet<String> = Reason::iter().map(|reason| format!("reason {reason}")).collect();
    names.extend(hookherd_lint::check::rules().iter().map(|rule| format!("rule {}", rule.id)));
    for (command, help) in commands().await {
        let options = help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
        let flags = options.flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')));
        names.extend(flags.map(|flag| {
            format!("hookherd {command} {}", flag.split(|c: char| c != '-' && !c.is_alphanumeric()).next().unwrap())
        }));
    }
    holds("names.txt", &names);
}

const HOME: &str = "released";

/// Everything that the controller has stored, and its sets, tenants and overrides.
async fn stored(world: &World, tenant: &Tenant) -> Value {
    let collect = async |api: &Api, collections: &[String]| {
        let mut objects = stored::collect(api, collections, &[]).await;
        objects.retain(|object| path(object).contains(HOME) && !path(object).ends_with("/secrets/direct"));
        objects
    };
    let core = |plural: &str| format!("/api/v1/namespaces/{HOME}/{plural}");
    let on_hub = [
        core("secrets"),
        core("configmaps"),
        gardener::managed_resources(HOME),
        TENANTS.into(),
        SETS.into(),
        OVERRIDES.into(),
    ];
    let in_tenant = [&[core("secrets")][..], &stored::configurations()].concat();
    json!({"hub": collect(&world.hub, &on_hub).await, "tenant": collect(&tenant.api, &in_tenant).await})
}

/// Brings about every stored format at once. The keys in it are of CAs that nothing trusts.
async fn make(world: &mut World, tenant: &Tenant) -> Value {
    world.start(&["--namespace", HOME]).await;
    let mut shoot = fixtures::tenant_cluster(HOME, "shoot");
    (shoot["spec"], shoot["metadata"]["labels"]) = (json!({"delivery": "ManagedResource"}), json!({"shoot": "yes"}));
    let _manager = gardener::ResourceManager::start(&world.hub, HOME, &tenant.api);
    let set = |name: &str, kind: &str, location: &str| {
        let mut configuration =
            fixtures::configuration(kind, &format!("{HOME}-${{tenant.name}}"), &world.backend, HOME);
        configuration["webhooks"][0]["clientConfig"] = json!({"url": "https://localhost:1/"});
        configuration["metadata"]["labels"] = json!({"from": "manifest"});
        let mut set = fixtures::webhook_set(name, json!({"test": HOME}), vec![configuration]);
        set["spec"]["ca"] = json!({"managed": {"location": location, "validity": "876000h", "servingSecret": {"namespace": HOME, "name": "tls"}}});
        set["spec"] = unchecked(set["spec"].take());
        set
    };
    let (mut staged, mut local) =
        (set("released-staged", VALIDATING, "Hub"), set("released-local", MUTATING, "Tenant"));
    local["spec"]["tenants"]["clusterSelector"] =
        json!({"matchExpressions": [{"key": "shoot", "operator": "DoesNotExist"}]});
    staged["spec"]["rollout"] =
        json!({"waves": [{"clusterSelector": local["spec"]["tenants"]["clusterSelector"]}], "soak": "1s"});
    local["spec"]["patches"] = json!([{"webhook": "mutate.example.com", "merge": {"timeoutSeconds": 5}}]);
    for object in [&shoot, &fixtures::tenant_cluster(HOME, "direct"), &staged, &local] {
        world.hub.create(object).await.unwrap();
    }
    world.ready(&path(&staged), 2).await;
    world.ready(&path(&local), 1).await;
    world
        .hub
        .edit(&path(&staged), |set| set["spec"]["configurations"][0]["webhooks"][0]["timeoutSeconds"] = json!(99))
        .await
        .unwrap();
    world.verdict(&path(&staged), "False", "RolledBack").await;
    run(world.cli("override fail-open released-local --all --for 876000h --reason released --name released"))
        .await
        .ok();
    world.rest(&[tenant]).await;
    world.stop().await;
    stored(world, tenant).await
}

/// A release adds its own file, by running this with `HOOKHERD_BLESS`, and never changes an earlier one.
#[tokio::test]
async fn what_each_release_stored_is_taken_up_as_it_is_and_its_metrics_stay() {
    let mut world = World::idle().await;
    let tenant = world.account("a", 0).await;
    gardener::install_crds(&world.hub).await.unwrap();
    let secrets = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["*"]}]);
    tenant.api.grant(HOME, &format!("system:serviceaccount:default:{}", tenant.namespace), &secrets).await.unwrap();
    for api in [&world.hub, &tenant.api] {
        api.create(&fixtures::namespace(HOME, json!({"test": HOME}))).await.unwrap();
    }
    world
        .hub
        .create(&fixtures::secret(HOME, "direct", json!({"kubeconfig": tenant.kubeconfig().to_string()})))
        .await
        .unwrap();

    for (file, release) in stored::of_each_release("stored", async || make(&mut world, &tenant).await).await {
        let left = stored(&world, &tenant).await;
        for (site, api) in [("hub", &world.hub), ("tenant", &tenant.api)] {
            stored::clear(api, &left[site]).await;
            for object in release[site].as_array().unwrap() {
                stored::restore(api, object).await;
            }
        }
        let before = world.writes(&[&tenant]);
        world.start(&["--namespace", HOME]).await;
        world.verdict(&format!("{SETS}/released-staged"), "False", "RolledBack").await;
        world.ready(&format!("{SETS}/released-local"), 1).await;
        let mut writes = world.rest(&[&tenant]).await;
        // A restore starts each object's generation and UID afresh.
        writes.retain(|write| {
            !before.contains(write)
                && !write.uri.contains("/status")
                && !write.uri.contains("/events")
                && !write.is_of_check()
        });
        assert_eq!(writes, [], "{file:?}");
        let without_status = |mut objects: Value| {
            for object in objects["hub"].as_array_mut().unwrap().iter_mut() {
                object["status"].take();
                // The hub fills in the defaults of newer fields as it reads an object.
                if let Some(Value::Object(spec)) = object.get_mut("spec") {
                    spec.retain(|field, value| field != "checkInterval" || value != "60s");
                    if let Some(Value::Object(rollout)) = spec.get_mut("rollout") {
                        rollout.retain(|field, value| field != "analysis" || value["minRequests"] != 20);
                        rollout.retain(|field, value| field != "maxWarnings" || value != 0);
                    }
                }
            }
            objects
        };
        assert_eq!(without_status(stored(&world, &tenant).await), without_status(release));

        let scrape = world.controller().metrics().await.unwrap();
        let series =
            scrape.lines().filter(|line| line.starts_with("hookherd_")).map(|line| line.rsplit_once(' ').unwrap().0);
        let types =
            scrape.lines().filter_map(|line| Some(format!("hookherd_{}", line.strip_prefix("# TYPE hookherd_")?)));
        holds("metrics.txt", &series.map(|series| series.split('"').step_by(2).collect()).chain(types).collect());
        world.stop().await;
    }
}
