//! The incident page, typed as it is written.

use std::process::Command;

use hookherd_testbed::tools::Tool;

use super::*;
use crate::docs::examples;

#[tokio::test]
async fn every_step_works_with_a_rollout_and_with_the_hub_down() {
    let mut pair = Pair::empty(canary_first("1s")).await;
    let through_relay = pair.good.clone();
    pair.good = pair.calling("/deny");
    pair.deliver().await;
    pair.put(&through_relay).await;
    pair.stable().await;

    let kubectl = tokio::task::spawn_blocking(|| Tool::Kubectl.path().unwrap()).await.unwrap();
    let folders = [binary(), kubectl].map(|program| program.parent().unwrap().display().to_string());
    let path = format!("{}:{}", folders.join(":"), std::env::var("PATH").unwrap());
    let step = async |pair: &Pair, script: &str, name: &str| {
        // The webhook's name is all that the person knows at first.
        let script = script.replace("SET", &pair.webhook).replace("check.example.com", &pair.webhook);
        let mut shell = Command::new("bash");
        shell.args(["-euo", "pipefail", "-c", &script.replace("NAME", name).replace("TENANT", "a")]);
        shell.env("PATH", &path).env("KUBECONFIG", pair.contexts()).env("HOME", pair.world.dir.path());
        run(shell).await
    };
    let [open, look, back, end, confirm, rescue, hand_back, by_hand] =
        examples("guides/incident.md", "sh").try_into().unwrap();
    let outage = async |pair: &Pair| {
        pair.way.set(Mode::Fail);
        for tenant in pair.both() {
            let subject = fixtures::subject(&pair.world.id, "allow");
            eventually("an outage", async || check!(tenant.api.try_create(&subject).await.is_err())).await;
        }
    };
    let is_over = async |pair: &Pair| {
        for tenant in pair.both() {
            tenant.admits(&pair.world.id).await;
        }
        pair.traffic()
    };

    outage(&pair).await;
    let name = step(&pair, &open, "").await.ok().stdout.trim().to_owned();
    let traffic = is_over(&pair).await;
    assert_says(&step(&pair, &look, "").await.ok().stdout, &[&name, "2/2"]);
    assert_eq!(step(&pair, &end, &name).await.code, Some(1));
    assert_says(&step(&pair, &back, "").await.ok().stdout, &["Superseded", "Stable"]);
    step(&pair, &end, &name).await.ok();
    pair.a.denies(&pair.world.id).await;
    assert_eq!(step(&pair, &confirm, "").await.code, Some(1));
    pair.put(&pair.good).await;
    pair.stable().await;
    step(&pair, &confirm, "").await.ok();
    no_request_failed(&traffic).await;
    drop(traffic);

    pair.way.set(Mode::Pass);
    pair.put(&through_relay).await;
    pair.stable().await;
    let before = pair.objects().await;
    pair.world.hub_relay.set(Mode::Fail);
    outage(&pair).await;
    assert_says(&step(&pair, &open, "").await.stderr, &["hookherd rescue"]);
    assert_says(&step(&pair, &rescue, "").await.stderr, &["in 2 contexts", "missed hub"]);
    let traffic = is_over(&pair).await;
    pair.world.hub_relay.set(Mode::Pass);
    pair.world.verdict(&pair.set, "False", "PausedInTenant").await;
    pair.way.set(Mode::Pass);
    step(&pair, &hand_back, "").await.ok();
    pair.objects_return_to(&before).await;
    no_request_failed(&traffic).await;

    step(&pair, &by_hand, &format!("{}-hooks-a", pair.name)).await.ok();
    pair.world.verdict(&pair.a.path(), "False", "PausedInTenant").await;
    pair.a.admits(&pair.world.id).await;
}
