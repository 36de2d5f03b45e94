//! A set's history, and the ways back to an earlier revision.

use hookherd_testbed::Authority;
use hookherd_testbed::fixtures::MUTATING;

use super::*;

const BUNDLE: &str = "/webhooks/0/clientConfig/caBundle";

async fn history(pair: &Pair) -> Vec<Value> {
    serde_json::from_str(&pair.cli("history SET -o json").await.ok().stdout).unwrap()
}

async fn lose_record(pair: &Pair) {
    let record = format!("/api/v1/namespaces/{}/configmaps/hookherd-set-{}", pair.world.id, pair.name);
    pair.world.hub.delete(&record).await.unwrap();
    eventually("a new record", async || pair.world.hub.get(&record).await).await;
}

#[tokio::test]
async fn a_rollback_goes_everywhere_at_once_and_holds_until_the_spec_changes() {
    let mut pair = Pair::empty(canary_first("1h")).await;
    let first = pair.deliver().await;
    assert_says(&pair.cli("rollback SET").await.stderr, &["no earlier stable revision"]);
    let bad = pair.calling("/deny-all");
    let mut set = fixtures::webhook_set(&pair.name, json!({"test": pair.world.id}), vec![bad.clone()]);
    set["spec"]["rollout"] = pair.spec["rollout"].clone();
    let gitops = pair.world.hub.managed_by("argocd-controller");
    gitops.apply(&set).await.unwrap();
    pair.world.verdict_saying(&pair.set, "Unknown", "Progressing", "soaking until").await;
    pair.cli("rollout promote SET").await.ok();
    let second = pair.stable().await;

    let rows = history(&pair).await;
    let column = |rows: &[Value], field: &str| rows.iter().map(|row| row[field].clone()).collect::<Value>();
    assert_eq!(
        (column(&rows, "revision"), column(&rows, "outcome")),
        (json!([first, second]), json!(["Superseded", "Stable"]))
    );
    assert!(rows[1]["manager"] == "argocd-controller" && rows[1]["appliedAt"].is_string(), "{rows:?}");
    let diff = pair.cli(&format!("history SET --diff {}", &first[..5])).await.ok().stdout;
    let changed: Vec<_> = diff.lines().skip(2).filter(|line| line.starts_with(['-', '+'])).collect();
    assert!(matches!(changed[..], [old, new] if old.ends_with("/deny") && new.ends_with("/deny-all")), "{diff}");

    for _ in 0..2 {
        assert_says(&pair.cli(&format!("rollback {}", pair.webhook)).await.ok().stderr, &[&first, "2 of 2 tenants"]);
        pair.both_have(&pair.good, URL).await;
    }
    let traffic = pair.traffic();
    pair.world.verdict_saying(&pair.set, "False", "RolledBack", "admin ran `hookherd rollback`").await;
    assert_eq!(column(&history(&pair).await, "outcome"), json!(["Stable", "RolledBack"]));
    let table = pair.cli("status SET").await.ok().stdout;
    assert!(table.contains("2/2") && !table.contains("0/2"), "{table}");

    // Neither the same file, nor the loss of the annotation or of the record, undoes it.
    gitops.apply(&set).await.unwrap();
    pair.world.hub.merge(&pair.set, &json!({"metadata": {"annotations": null}})).await.unwrap();
    pair.world.rests_across_restart(&[&pair.a, &pair.b]).await;
    pair.a.edit(&pair.good, |object| object["webhooks"][0]["timeoutSeconds"] = json!(1)).await;
    pair.a.has(&pair.good, TIMEOUT, json!(10)).await;
    lose_record(&pair).await;
    pair.world.rest(&pair.both()).await;
    pair.world.verdict(&pair.set, "False", "RolledBack").await;
    pair.put(&pair.good).await;
    assert_eq!(pair.stable().await, first);
    no_request_failed(&traffic).await;
}

#[tokio::test]
async fn ten_revisions_are_kept_and_any_that_was_stable_skips_the_waves() {
    let mut pair = Pair::empty(json!({})).await;
    let mut revisions = Vec::new();
    let version = |pair: &Pair, seconds: usize| with(&pair.good, TIMEOUT, json!(seconds + 10));
    for seconds in 0..12 {
        pair.put(&version(&pair, seconds)).await;
        revisions.push(pair.stable().await);
    }
    let shown: Vec<_> = history(&pair).await.iter().map(|row| row["revision"].as_str().unwrap().to_owned()).collect();
    assert_eq!(shown, revisions[2..]);
    assert_says(&pair.cli(&format!("rollback SET --to {}", revisions[0])).await.stderr, &["no longer stored"]);
    pair.cli(&format!("rollback SET --to {}", revisions[8])).await.ok();
    pair.both_have(&version(&pair, 8), TIMEOUT).await;
    pair.cli("rollout retry SET").await.ok();
    assert_eq!(pair.stable().await, revisions[11]);

    pair.spec = canary_first("1h");
    for seconds in [5, 0] {
        pair.put(&version(&pair, seconds)).await;
        assert_eq!(pair.stable().await, revisions[seconds]);
    }
}

#[tokio::test]
async fn a_large_set_sheds_the_revisions_that_do_not_fit() {
    let pair = Pair::empty(json!({})).await;
    let mut dice = fastrand::Rng::with_seed(1);
    let mut revisions = Vec::new();
    for _ in 0..5 {
        let mut noisy = |name: &str| {
            let noise: String = std::iter::repeat_with(|| dice.alphanumeric()).take(190_000).collect();
            json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": MUTATING, "webhooks": pair.good["webhooks"],
                   "metadata": {"name": format!("{}-{name}-${{tenant.name}}", pair.name), "annotations": {"noise": noise}}})
        };
        pair.world.set(&pair.name, &[&noisy("x"), &noisy("y")], json!({})).await;
        revisions.push(pair.stable().await);
    }
    assert_eq!(
        history(&pair).await.iter().map(|row| &row["stored"]).collect::<Vec<_>>(),
        [false, false, true, true, true]
    );
    assert_says(&pair.cli("rollback SET").await.ok().stderr, &[&revisions[3]]);
}

#[tokio::test]
async fn a_failed_rollout_returns_each_tenant_to_what_it_had_and_the_record_may_then_be_lost() {
    let mut pair = Pair::empty(json!({})).await;
    let open = with(&pair.good, POLICY, json!("Ignore"));
    pair.put(&open).await;
    pair.stable().await;
    // Only the canary can render the revisions that follow, so none of them becomes stable.
    pair.world.patch_spec(&pair.a.path(), json!({"values": {"team": "a"}})).await;
    let mut closed = pair.good.clone();
    closed["metadata"]["labels"] = json!({"team": "${values.team}"});
    pair.spec["probe"] = pair.world.probe();
    pair.put(&closed).await;
    pair.world.verdict(&pair.b.path(), "False", "RenderFailed").await;
    pair.a.has(&closed, POLICY, json!("Fail")).await;
    pair.world.verdict_saying(&pair.a.path(), "True", "Synced", "probed").await;
    let before = pair.objects().await;

    pair.spec["rollout"] = canary_first("1h")["rollout"].take();
    pair.put(&with(&closed, URL, json!(pair.world.backend.url("/mutate")))).await;
    pair.world.verdict_saying(&pair.set, "False", "RolledBack", "to what each tenant had,").await;
    pair.objects_return_to(&before).await;
    pair.world.rests_across_restart(&[&pair.a, &pair.b]).await;
    let writes = pair.a.writes();
    lose_record(&pair).await;
    pair.world.rests_across_restart(&[&pair.a, &pair.b]).await;
    assert_eq!(pair.a.writes(), writes);
    pair.world.verdict(&pair.set, "False", "RolledBack").await;
}

#[tokio::test]
async fn what_a_revision_overwrote_of_the_tenants_returns_when_that_revision_goes() {
    let mut pair = Pair::empty(json!({})).await;
    let injected = pair.good["webhooks"][0]["clientConfig"].as_object_mut().unwrap().remove("caBundle").unwrap();
    let owned = json!([{"webhook": pair.webhook, "fields": ["timeoutSeconds"]}]);
    pair.spec = json!({"tenantOwned": owned});
    pair.put(&pair.good).await;
    for tenant in pair.both() {
        tenant.has(&pair.good, TIMEOUT, json!(10)).await;
        let inject = |object: &mut Value| *object = with(&with(object, BUNDLE, injected.clone()), TIMEOUT, json!(4));
        tenant.edit(&pair.good, inject).await;
    }
    pair.stable().await;
    let before = pair.objects().await;
    let traffic = pair.traffic();

    let wrong = with(&pair.good, BUNDLE, json!(Authority::new("wrong").unwrap().base64()));
    let mut rollout = canary_first("1h");
    rollout["rollout"]["deadline"] = json!("6s");
    pair.world.set(&pair.name, &[&wrong], rollout).await;
    pair.a.has(&pair.good, TIMEOUT, json!(10)).await;
    pair.world.restart(&[&pair.a]).await;
    pair.world.verdict(&pair.set, "False", "RolledBack").await;
    pair.objects_return_to(&before).await;
    no_request_failed(&traffic).await;
    drop(traffic);

    // The same holds for a revert, with no check to keep the old bundle, and for a webhook or an object that had gone.
    let right = with(&pair.good, BUNDLE, injected.clone());
    let elsewhere = with(&pair.calling("/deny"), BUNDLE, injected);
    let renamed = with(&elsewhere, "/webhooks/0/name", json!("renamed.example.com"));
    let moved = with(&right, "/metadata/name", json!(format!("{}-moved-${{tenant.name}}", pair.name)));
    for (other, restarts) in [(&wrong, true), (&renamed, true), (&moved, false)] {
        pair.world.set(&pair.name, &[other], unchecked(json!({}))).await;
        pair.world.ready(&pair.set, 2).await;
        if restarts {
            pair.world.restart(&[&pair.a, &pair.b]).await;
        }
        pair.put(&pair.good).await;
        pair.world.ready(&pair.set, 2).await;
        assert_eq!(pair.objects().await, before);
    }
}
