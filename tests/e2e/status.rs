//! `hookherd status`, and the command line's comforts.

use std::process::Command;

use hookherd_testbed::tools::Tool;
use hookherd_testbed::{Mode, Process, check};
use serde_json::{Value, json};

use crate::world::*;

#[tokio::test]
async fn problems_come_first_and_a_watch_shows_what_changes() {
    let (world, a, mut configuration, set) = World::delivered().await;
    let z = world.tenant("z", 1).await;
    let revision = world.ready(&set, 2).await["status"]["revision"].as_str().unwrap().to_owned();
    let watch = Process::spawn(&mut world.cli("status --watch"), world.dir.path().join("watch")).unwrap();
    eventually("the table", async || check!(watch.log().contains("2/2"))).await;

    z.relay.set(Mode::Fail);
    world.verdict(&z.path(), "Unknown", "Unreachable").await;
    world.label(&a.path(), "tier", Some("canary")).await;
    configuration["webhooks"][0]["timeoutSeconds"] = json!(3);
    let rollout = json!({"waves": [{"clusterSelector": {"matchLabels": {"tier": "canary"}}}]});
    world.set("policy", &[&configuration], json!({"rollout": rollout})).await;
    eventually("the change", async || check!(watch.log().contains("wave 1/2 Soaking"), "{}", watch.log())).await;

    let table = run(world.cli("status policy")).await.ok().stdout;
    let rows: Vec<&str> = table.lines().skip(4).collect();
    assert_says(rows[0], &[&format!("{}/z", z.namespace), &revision, "Unreachable"]);
    assert_says(rows[1], &[&format!("{}/a", a.namespace), "Synced"]);
    assert!(!table.contains('\x1b') && !watch.log().contains('\x1b'));
    let data: Value = serde_json::from_str(&run(world.cli("status -o json")).await.ok().stdout).unwrap();
    assert_eq!(
        [&data["sets"][0]["status"]["rollout"]["stage"], &data["tenants"][0]["reason"]],
        ["Soaking", "Unreachable"]
    );
    assert_eq!(run(world.cli("status typo")).await.code, Some(2));
}

#[tokio::test]
async fn it_is_a_kubectl_plugin_with_completions_and_an_example_for_each_command() {
    let dir = hookherd_testbed::Scratch::new().unwrap();
    std::os::unix::fs::symlink(binary(), dir.path().join("kubectl-hookherd")).unwrap();
    let kubectl = async |arguments: &[&str]| {
        let mut command = tokio::task::spawn_blocking(|| Tool::Kubectl.command().unwrap()).await.unwrap();
        command.arg("hookherd").args(arguments).env("PATH", dir.path());
        run(command).await.ok().stdout
    };
    let help = kubectl(&["--help"]).await;
    assert_says(&help, &["Usage: kubectl hookherd"]);
    for (command, help) in
        crate::reference::commands().await.iter().filter(|(it, _)| !it.is_empty() && !it.contains(' '))
    {
        assert_says(help, &["Example", &format!("hookherd {command}")]);
    }
    let script = dir.write("script", kubectl(&["completions", "bash"]).await).unwrap();
    let mut bash = Command::new("bash");
    bash.arg("-c").arg(r#"source "$0"; COMP_WORDS=(hookherd override fa); COMP_CWORD=2; _hookherd hookherd fa override; echo "$COMPREPLY""#).arg(script);
    assert_eq!(run(bash).await.ok().stdout, "fail-open\n");
}
