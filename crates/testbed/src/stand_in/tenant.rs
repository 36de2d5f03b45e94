//! One tenant of the stand-in. Only hookherd writes to it, so it has no need to apply a label selector.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures::channel::mpsc;
use futures::stream::{self, BoxStream, StreamExt};
use http::Method;
use http::request::Parts;
use serde_json::{Value, json};

const GROUP: &str = "/apis/admissionregistration.k8s.io/v1/";

/// As long as hookherd asks for.
const WATCH: Duration = Duration::from_secs(290);

type Reply = (u16, BoxStream<'static, Bytes>);

#[derive(Default)]
pub(super) struct Tenant {
    version: u64,
    resources: BTreeMap<String, Resource>,
}

#[derive(Default)]
struct Resource {
    /// By name, the resourceVersion and the JSON.
    objects: BTreeMap<String, (u64, String)>,
    watches: Vec<mpsc::UnboundedSender<Bytes>>,
}

fn text(code: u16, body: String) -> Reply {
    (code, stream::iter([Bytes::from(body)]).boxed())
}

fn refusal(code: u16, reason: &str, message: &str) -> Reply {
    let status = json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message});
    text(code, status.to_string())
}

fn event(kind: &str, object: &str) -> Bytes {
    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n").into()
}

impl Tenant {
    pub(super) fn answer(&mut self, head: &Parts, body: Value) -> Reply {
        match head.uri.path() {
            "/version" => text(200, json!({"gitVersion": "v1.34.0-stand-in"}).to_string()),
            "/api/v1/namespaces/default/configmaps" => self.dry_run(&body),
            path if let Some(rest) = path.strip_prefix(GROUP) => {
                let (resource, name) = rest.split_once('/').unwrap_or((rest, ""));
                self.resources.entry(resource.to_owned()).or_default().answer(head, name, body, &mut self.version)
            }
            _ => refusal(404, "NotFound", "the stand-in does not serve this"),
        }
    }

    /// The sentinel of the check object stops the ConfigMaps whose names have a suffix, and says whether it lists them.
    fn dry_run(&self, config_map: &Value) -> Reply {
        let name = config_map["metadata"]["name"].as_str().unwrap_or_default();
        if name == "hookherd-check" {
            return text(201, config_map.to_string());
        }
        let mut objects = self.resources.values().flat_map(|resource| resource.objects.values());
        let key = if objects.any(|(_, object)| object.contains(name)) { "loaded" } else { "not-loaded" };
        refusal(403, "Forbidden", &format!("no such key: hookherd-check-{key}"))
    }
}

impl Resource {
    fn answer(&mut self, head: &Parts, name: &str, mut object: Value, version: &mut u64) -> Reply {
        let query: BTreeMap<_, _> =
            head.uri.query().unwrap_or_default().split('&').filter_map(|it| it.split_once('=')).collect();
        let name = object["metadata"]["name"].as_str().unwrap_or(name).to_owned();
        let stored = self.objects.get(&name).cloned();
        match (&head.method, stored) {
            (&Method::GET, _) if query.contains_key("fieldSelector") => text(200, String::new()),
            (&Method::GET, _) if query.contains_key("watch") => {
                self.watch(query.get("resourceVersion").and_then(|text| text.parse().ok()).unwrap_or_default())
            }
            (&Method::GET, _) if name.is_empty() => {
                let items: Vec<_> = self.objects.values().map(|(_, object)| object.as_str()).collect();
                text(
                    200,
                    format!(r#"{{"metadata":{{"resourceVersion":"{}"}},"items":[{}]}}"#, *version + 1, items.join(",")),
                )
            }
            (&Method::GET, Some((_, stored))) => text(200, stored),
            (&Method::POST, Some(_)) => refusal(409, "AlreadyExists", "it exists"),
            (&Method::PUT, Some((at, _))) if object["metadata"]["resourceVersion"] != json!(at.to_string()) => {
                refusal(409, "Conflict", "it has changed")
            }
            (&Method::POST, None) | (&Method::PUT, Some(_)) if query.contains_key("dryRun") => {
                text(200, object.to_string())
            }
            (&Method::POST, None) | (&Method::PUT, Some(_)) => {
                *version += 2;
                object["metadata"]["resourceVersion"] = json!(version.to_string());
                object["metadata"]["uid"] = json!("00000000-0000-4000-8000-000000000000");
                let stored = object.to_string();
                self.watches.retain(|watch| watch.unbounded_send(event("MODIFIED", &stored)).is_ok());
                self.objects.insert(name, (*version, stored.clone()));
                text(200, stored)
            }
            _ => refusal(404, "NotFound", "the stand-in has no such object, and deletes none"),
        }
    }

    fn watch(&mut self, after: u64) -> Reply {
        let missed = self.objects.values().filter(|(at, _)| *at > after).map(|(_, object)| event("MODIFIED", object));
        let (sender, events) = mpsc::unbounded();
        let events = stream::iter(missed.collect::<Vec<_>>()).chain(events);
        self.watches.push(sender);
        (200, events.take_until(tokio::time::sleep(WATCH)).boxed())
    }
}
