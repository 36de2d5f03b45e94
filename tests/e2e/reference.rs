//! The reference pages, which are made from the binary.

use std::process::Command;

use serde_json::Value;

use crate::world::*;

pub async fn hookherd(arguments: &[&str]) -> String {
    let mut command = Command::new(binary());
    command.args(arguments).env("COLUMNS", "120");
    run(command).await.ok().stdout
}

/// Every command, such as `override list`, with its help.
pub async fn commands() -> Vec<(String, String)> {
    let (mut found, mut pending) = (Vec::new(), vec![String::new()]);
    while let Some(command) = pending.pop() {
        let help = hookherd(&command.split_whitespace().chain(["--help"]).collect::<Vec<_>>()).await;
        let listed = help.split("Commands:\n").nth(1).unwrap_or_default().lines().take_while(|line| !line.is_empty());
        let names: Vec<_> =
            listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next()).collect();
        pending.extend(
            names
                .iter()
                .rev()
                .filter(|name| **name != "help")
                .map(|name| format!("{command} {name}").trim().to_owned()),
        );
        found.push((command, help));
    }
    found
}

pub struct Field {
    pub path: String,
    pub is_required: bool,
    pub schema: Value,
}

/// Every field under a schema, parents first.
pub fn fields(path: &str, schema: &Value) -> Vec<Field> {
    let mut all = Vec::new();
    for (name, child) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}").trim_start_matches('.').to_owned();
        let is_required = schema["required"].as_array().is_some_and(|names| names.iter().any(|it| it == name));
        all.push(Field { path: path.clone(), is_required, schema: child.clone() });
        all.extend(fields(&path, child).into_iter().chain(fields(&format!("{path}[]"), &child["items"])));
    }
    all
}

/// Each kind with its fields.
pub async fn kinds() -> Vec<(String, Vec<Field>)> {
    let list: Value = serde_json::from_str(&hookherd(&["crds", "-o", "json"]).await).unwrap();
    let of = |crd: &Value| {
        (
            crd["spec"]["names"]["kind"].as_str().unwrap().to_owned(),
            fields("", &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]),
        )
    };
    list["items"].as_array().unwrap().iter().map(of).collect()
}

#[tokio::test]
async fn the_api_reference_is_current() {
    let mut page = "# API reference\n\nLook up any field of `hookherd.dev/v1alpha1` here. The page is generated from the CRDs, so \
        `kubectl explain webhookset.spec.rollout`, for example, gives the same descriptions. A field in bold is required in its parent.\n".to_owned();
    for (kind, fields) in kinds().await {
        page += &format!("\n## {kind}\n\n| Field | Type | Default | Description |\n|---|---|---|---|\n");
        for Field { path, is_required, schema } in
            fields.iter().filter(|it| !it.path.contains("Selector.") && !it.path.contains("conditions[]"))
        {
            let text = |value: &Value| value.as_str().unwrap_or_default().replace('\n', " ").replace('<', "&lt;");
            let choices = |schema: &Value| {
                Some(
                    schema["enum"]
                        .as_array()?
                        .iter()
                        .filter(|it| !it.is_null())
                        .map(text)
                        .collect::<Vec<_>>()
                        .join(", "),
                )
            };
            let type_ = match &schema["items"] {
                Value::Null => choices(schema).unwrap_or(text(&schema["type"])),
                items => format!("list of {}", choices(items).unwrap_or(text(&items["type"]))),
            };
            let default = Some(&schema["default"])
                .filter(|it| !it.is_null() && path.starts_with("spec"))
                .map(|it| format!("`{it}`"));
            let bold = if *is_required { "**" } else { "" };
            page += &format!(
                "| {bold}`{path}`{bold} | {type_} | {} | {} |\n",
                default.unwrap_or_default(),
                text(&schema["description"])
            );
        }
    }
    assert_generated("docs/reference/api.md", &page);
}

#[tokio::test]
async fn the_command_reference_is_current() {
    let mut page =
        "# Command reference\n\nLook up any command and its flags here. The page is generated from `--help`, so \
        `hookherd override --help`, for example, prints the same text.\n"
            .to_owned();
    for (command, help) in commands().await {
        let lines: Vec<&str> = help.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
        page += &format!("\n## {}\n\n```text\n{}\n```\n", format!("hookherd {command}").trim(), lines.join("\n"));
    }
    assert_generated("docs/reference/cli.md", &page);
}
