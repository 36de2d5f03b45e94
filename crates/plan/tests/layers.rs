//! No crate has an import cycle between its top-level modules and folders.
#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

fn sources(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

/// By module, the other modules that it names in a path from `crate::`.
fn imports(src: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let paths = fs::read_dir(src).unwrap().map(|entry| entry.unwrap().path());
    let modules: BTreeMap<_, _> =
        paths.map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), sources(&path))).collect();
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let imports_of = |(module, text): (&String, &String)| {
        let code: String = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        let mut names = BTreeSet::new();
        for rest in code.split("crate::").skip(1) {
            let heads =
                rest.strip_prefix('{').map_or(vec![rest], |list| list.split('}').next().unwrap().split(',').collect());
            names.extend(
                heads.into_iter().map(|head| head.trim().chars().take_while(|c| is_name(*c)).collect::<String>()),
            );
        }
        names.retain(|name| name != module && modules.contains_key(name));
        (module.clone(), names)
    };
    modules.iter().map(imports_of).collect()
}

#[test]
fn modules_form_layers() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    assert_eq!(imports(&crates.join("plan/src"))["model"], BTreeSet::new());
    assert!(imports(&crates.join("plan/src"))["delivery"].contains("tenant"), "the imports are not being found");
    for name in ["manifest", "plan", "client", "reconciler"] {
        let mut left = imports(&crates.join(name).join("src"));
        while let Some(lowest) =
            left.iter().find(|(_, uses)| uses.iter().all(|it| !left.contains_key(it))).map(|(name, _)| name.clone())
        {
            left.remove(&lowest);
        }
        assert_eq!(left, BTreeMap::new(), "{name} has a cycle among these");
    }
}
