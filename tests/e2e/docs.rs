//! The manual's examples work.

use std::fs::read_to_string;
use std::path::PathBuf;

use hookherd_testbed::Mode;
use hookherd_testbed::tools::Tool;
use serde_json::{Value, json};

use crate::world::*;

/// The fenced blocks of a page in one language.
pub fn examples(page: &str, language: &str) -> Vec<String> {
    blocks(&read_to_string(repository().join("docs").join(page)).unwrap(), language)
}

fn blocks(text: &str, language: &str) -> Vec<String> {
    let blocks = text.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n').map(str::to_owned)).collect()
}

#[tokio::test]
async fn every_whole_object_is_accepted_by_a_hub() {
    let (world, mut count) = (World::idle().await, 0);
    for (_, text) in pages() {
        // The proxy's example says that its `sleep` hook takes Kubernetes 1.30.
        for example in blocks(&text, "yaml").into_iter().filter(|it| servers::minor() >= 30 || !it.contains("sleep:")) {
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
    let example = examples("guides/install.md", "yaml")
        .into_iter()
        .find(|example| example.contains("resource.customizations"))
        .unwrap();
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
    world.verdict(&a.path(), "True", "Suspended").await;
    world.verdict(&set, "True", "Suspended").await;
    assert_eq!(health(&world).await, ["Suspended"; 2]);
    world.set("policy", &[&configuration, &configuration], json!({})).await;
    world.verdict(&a.path(), "False", "RenderFailed").await;
    world.verdict(&set, "False", "RenderFailed").await;
    assert_eq!(health(&world).await, ["Degraded"; 2]);
    world.stop().await;
    world.set("policy", &[&configuration], json!({})).await;
    assert_eq!(health(&world).await[1], "Progressing", "the status is of an older generation");
}

/// Every page of the manual, at any depth, and the READMEs outside it.
fn pages() -> Vec<(PathBuf, String)> {
    let mut pending = ["docs", "README.md", "examples/README.md"].map(|it| repository().join(it)).to_vec();
    let mut pages = Vec::new();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|file| file.unwrap().path()));
        } else if path.extension().unwrap() == "md" {
            pages.push((path.clone(), read_to_string(path).unwrap()));
        }
    }
    pages
}

#[test]
fn the_index_lists_every_page() {
    let docs = repository().join("docs");
    let index = read_to_string(docs.join("README.md")).unwrap();
    for (page, _) in pages().iter().filter(|(page, _)| !page.ends_with("README.md")) {
        assert_says(&index, &[&format!("]({})", page.strip_prefix(&docs).unwrap().display())]);
    }
}

#[tokio::test]
async fn every_command_line_has_only_flags_that_exist() {
    let mut count = 0;
    for (_, text) in pages() {
        let scripts =
            text.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix("sh\n")).collect::<String>();
        for line in
            scripts.replace("\\\n", " ").split(['\n', '|']).filter_map(|line| line.trim().strip_prefix("hookherd "))
        {
            let words = shell_words::split(line.split(" > ").next().unwrap()).unwrap();
            // A placeholder in capitals stands for a name.
            let words: Vec<String> =
                words.iter().map(|word| word.replace("SET", "set").replace("NAME", "name")).collect();
            crate::reference::hookherd(&words.iter().map(String::as_str).chain(["--help"]).collect::<Vec<_>>()).await;
            count += 1;
        }
    }
    assert!(count > 20);
}

#[tokio::test]
async fn every_set_passes_the_lint() {
    let dir = hookherd_testbed::Scratch::new().unwrap();
    for (_, text) in pages() {
        for example in blocks(&text, "yaml").iter().filter(|it| it.contains("kind: WebhookSet")) {
            crate::reference::hookherd(&["lint", dir.write("set.yaml", example).unwrap().to_str().unwrap()]).await;
        }
    }
}

#[test]
fn every_link_leads_somewhere() {
    let slug = |heading: &str| {
        heading.trim().to_lowercase().replace(' ', "-").replace(|c: char| c != '-' && !c.is_alphanumeric(), "")
    };
    let changelog = repository().join("CHANGELOG.md");
    let mut broken = Vec::new();
    for (page, text) in pages().into_iter().chain([(changelog.clone(), read_to_string(changelog).unwrap())]) {
        for link in
            text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).filter(|link| !link.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = read_to_string(if file.is_empty() { page.clone() } else { page.with_file_name(file) });
            let has_anchor = |text: String| {
                text.lines().any(|line| line.starts_with('#') && slug(line.trim_start_matches('#')) == anchor)
            };
            if !target.is_ok_and(|text| anchor.is_empty() || has_anchor(text)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
