//! A kubeconfig's named entries. Only those of the context that is asked for are looked into.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hookherd_api::json::list;
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use super::{Cluster, Invalid, User, malformed, text};

/// One document, or several that are merged. Of those, the first to have a name or a current context wins.
#[derive(Default)]
pub struct Kubeconfig(Vec<Document>);

struct Document {
    content: Value,
    folder: Option<PathBuf>,
}

/// What one context says.
#[derive(Clone, Default)]
pub struct Context {
    pub cluster: Cluster,
    pub user: User,
    pub namespace: Option<String>,
}

impl Kubeconfig {
    /// Adds a kubeconfig that has a lower priority. `folder` is that of its file, if it is from one.
    pub fn add(&mut self, bytes: &[u8], folder: Option<&Path>) -> Result<(), Invalid> {
        let options = serde_saphyr::options! {
            // A kubeconfig of a large fleet has many values, and often merges one anchor into each cluster.
            budget: serde_saphyr::budget! {
                max_nodes: usize::MAX,
                max_events: usize::MAX,
                max_merge_keys: usize::MAX,
                enforce_alias_anchor_ratio: false,
            },
            with_snippet: false,
            duplicate_keys: DuplicateKeyPolicy::LastWins,
            non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        };
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        // kubectl reads only the first document.
        let first = serde_saphyr::read_with_options::<_, Value>(&mut text.as_bytes(), options).next().transpose();
        let content = first.map_err(|error| syntax(&error))?.unwrap_or_default();
        if !content.is_null() && !content.is_object() {
            return Err(Invalid::Lacks("clusters".to_owned()));
        }
        self.0.push(Document { content, folder: folder.map(Path::to_owned) });
        Ok(())
    }

    pub fn current_context(&self) -> Result<String, Invalid> {
        self.0.iter().find_map(|document| text(&document.content["current-context"])).ok_or(Invalid::NoCurrentContext)
    }

    pub fn context_names(&self) -> Vec<String> {
        self.names("contexts")
    }

    fn names(&self, section: &str) -> Vec<String> {
        let mut seen = BTreeSet::new();
        let names = self.0.iter().flat_map(|document| list(&document.content[section])).map(name_of);
        names.filter(|name| seen.insert(name.clone())).collect()
    }

    pub fn context(&self, name: &str) -> Result<Context, Invalid> {
        let (context, _) = self.entry("context", name)?.ok_or_else(|| Invalid::Lacks(format!("the context {name}")))?;
        self.resolve(context, |_| None)
    }

    /// The context that a kubeconfig from a Secret stands for. A name may be left out where there is only one to choose from.
    pub(crate) fn implied_context(&self) -> Result<Context, Invalid> {
        let only = |section: &str| <[String; 1]>::try_from(self.names(section)).ok().map(|[name]| name);
        let lacks = |what: &str| Invalid::Lacks(what.to_owned());
        if self.names("clusters").is_empty() {
            return Err(lacks("clusters"));
        } else if self.context_names().is_empty() {
            return self.resolve(&Value::Null, only);
        }
        let name = self.current_context().ok().or_else(|| only("contexts")).unwrap_or_default();
        let (context, _) = self.entry("context", &name)?.ok_or_else(|| lacks("a current context"))?;
        self.resolve(context, only)
    }

    /// `implied` gives the name of an entry in a section, for a context that names none.
    fn resolve(&self, context: &Value, implied: impl Fn(&str) -> Option<String>) -> Result<Context, Invalid> {
        let lacks = |kind: &str| Invalid::Lacks(format!("its context's {kind}"));
        let find = |kind: &str| match text(&context[kind]).or_else(|| implied(&format!("{kind}s"))) {
            Some(name) => self.entry(kind, &name)?.map(Some).ok_or_else(|| lacks(kind)),
            None => Ok(None),
        };
        let (cluster, folder) = find("cluster")?.ok_or_else(|| lacks("cluster"))?;
        let cluster = Cluster::read(cluster, folder)?;
        // A server without TLS gets no credentials, so it does not matter whether the user is there.
        let is_plain_http = cluster.server.as_ref().is_some_and(|server| server.starts_with("http://"));
        let user = if is_plain_http { None } else { find("user")? };
        Ok(Context {
            cluster,
            user: user.map(|(user, folder)| User::read(user, folder)).transpose()?.unwrap_or_default(),
            namespace: text(&context["namespace"]),
        })
    }

    /// The body of the `kind` with this name, and the folder of its file.
    fn entry(&self, kind: &str, name: &str) -> Result<Option<(&Value, Option<&Path>)>, Invalid> {
        for Document { content, folder } in &self.0 {
            let named = list(&content[format!("{kind}s")]).iter().filter(|entry| name_of(entry) == name);
            let mut bodies = named.map(|entry| &entry[kind]);
            if let Some(first) = bodies.next() {
                if bodies.any(|other| other != first) {
                    return Err(malformed(format!("{kind}s have two different entries of one name: remove one")));
                }
                return Ok(Some((first, folder.as_deref())));
            }
        }
        Ok(None)
    }
}

fn name_of(entry: &Value) -> String {
    text(&entry["name"]).unwrap_or_default()
}

/// The parser's own words may quote a credential.
fn syntax(error: &serde_saphyr::Error) -> Invalid {
    let line = error.location().map(|at| at.line());
    match error.render_with_formatter(&serde_saphyr::UserMessageFormatter).starts_with("comments must be separated") {
        true => malformed(format!(
            "line {} has a comment without a space before it: put one before the `#`",
            line.unwrap_or(1)
        )),
        false => Invalid::Syntax(line),
    }
}
