//! The manual's examples work.

use std::fs::read_to_string;

use hookherd_testbed::Mode;
use hookherd_testbed::tools::Tool;
use serde_json::{Value, json};

use crate::world::*;

/// The fenced blocks of a page in one language.
pub fn examples(page: &str, language: &str) -> Vec<String> {
    let text = read_to_string(repository().join("docs").join(page)).unwrap();
    let blocks = text.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n').map(str::to_owned)).collect()
}

#[tokio::test]
async fn every_whole_object_is_accepted_by_a_hub() {
    let (world, mut count) = (World::idle().await, 0);
    for page in repository().join("docs").read_dir().unwrap() {
        for example in examples(page.unwrap().file_name().to_str().unwrap(), "yaml") {
            for object in
                serde_saphyr::from_multiple::<Value>(&example).unwrap().iter().filter(|it| it["kind"].is_string())
            {
                world.hub.try_create(object).await.unwrap();
                count += 1;
            }
        }
    }
    assert!(count >= 3);
}

fn lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".to_owned(),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(map) => {
            table(map.iter().map(|(key, value)| format!("[{}]={}", json!(key), lua(value))).collect())
        }
        scalar => scalar.to_string(),
    }
}

#[tokio::test]
async fn the_argo_cd_health_check_reads_real_statuses() {
    let interpreter = tokio::task::spawn_blocking(|| Tool::Lua.path().unwrap()).await.unwrap();
    let example =
        examples("install.md", "yaml").into_iter().find(|example| example.contains("resource.customizations")).unwrap();
    let checks = serde_saphyr::from_str::<Value>(&example).unwrap()["data"].take();
    let (mut world, a, configuration, set) = World::delivered().await;
    let health = async |world: &World| {
        let mut verdicts = Vec::new();
        for object in [world.hub.get(&a.path()).await.unwrap(), world.hub.get(&set).await.unwrap()] {
            let check = checks
                [format!("resource.customizations.health.hookherd.dev_{}", object["kind"].as_str().unwrap())]
            .as_str()
            .unwrap();
            let mut command = std::process::Command::new(&interpreter);
            command.args(["-e", &format!("obj = {}; io.write((function() {check} end)().status)", lua(&object))]);
            verdicts.push(run(command).await.ok().stdout);
        }
        verdicts
    };
    assert_eq!(health(&world).await, ["Healthy"; 2]);
    a.relay.set(Mode::Fail);
    world.verdict(&set, "Unknown", "TenantsNotReady").await;
    assert_eq!(health(&world).await, ["Progressing"; 2]);
    a.relay.set(Mode::Pass);
    world.set("policy", &[&configuration], json!({"suspend": true})).await;
    world.verdict(&a.path(), "Unknown", "Suspended").await;
    world.verdict(&set, "Unknown", "Suspended").await;
    assert_eq!(health(&world).await, ["Suspended"; 2]);
    world.set("policy", &[&configuration, &configuration], json!({})).await;
    world.verdict(&a.path(), "False", "RenderFailed").await;
    world.verdict(&set, "False", "RenderFailed").await;
    assert_eq!(health(&world).await, ["Degraded"; 2]);
    world.stop().await;
    world.set("policy", &[&configuration], json!({})).await;
    assert_eq!(health(&world).await[1], "Progressing", "the status is of an older generation");
}
