//! Tenants that answer as no API server should. Each affects only itself, and says so.

use std::iter::{once, repeat_n};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use hookherd_testbed::faults::{Call, Fault, Front, Impostor, Reply, Saboteur};
use hookherd_testbed::{check, fixtures, wait};
use serde_json::{Value, json};

use super::onboard;
use crate::world::*;

/// Far more than any limit, and still an end if a limit should fail.
const ENDLESS: usize = 1 << 30;

fn is_watch(call: &Call) -> bool {
    call.asks("watch=true") && !call.uri.to_string().contains("may-watch")
}

fn is_list(call: &Call) -> bool {
    call.method == "GET" && call.uri.path().ends_with("configurations") && !call.asks("watch=true")
}

fn endless(start: &str, piece: &str) -> Reply {
    let chunk = piece.repeat(16_384 / piece.len());
    Reply::text(once(start.to_owned()).chain(repeat_n(chunk, ENDLESS / 16_384)))
}

/// An object with the label that the call selects, which is small as text and large once decoded.
fn object(call: &Call, index: usize) -> String {
    let owner = call.uri.query().unwrap().split("%3D").nth(1).unwrap().split('&').next().unwrap();
    let metadata =
        json!({"name": format!("o{index}"), "resourceVersion": "5", "labels": {"hookherd.dev/owner": owner}});
    format!(r#"{{"metadata":{metadata},"webhooks":[{}{{}}]}}"#, r#"{"a":0},"#.repeat(2_000))
}

type Rule = fn(&Call, &[u8]) -> Option<Reply>;

#[tokio::test]
async fn no_reply_costs_more_than_100_mib_or_disturbs_another_tenant() {
    static PAGES: AtomicUsize = AtomicUsize::new(0);
    let cases: [(&str, Rule, &str); 8] = [
        ("version", |_, _| Some(endless("", "x")), "a reply or a watch event of over 8 MiB"),
        ("text", |call, _| is_list(call).then(|| endless(r#"{"items":[""#, "x")), "of over"),
        (
            "values",
            |call, _| is_list(call).then(|| endless(r#"{"items":["#, r#"{"a":0},"#)),
            "with a decoded size of over 16 MiB",
        ),
        ("line", |call, _| is_watch(call).then(|| endless(r#"{"type":""#, "x")), "of over"),
        (
            "empty-pages",
            |call, _| is_list(call).then(|| Reply::json(&json!({"metadata": {"continue": "more"}, "items": []}))),
            "a list with a decoded size of over 24 MiB",
        ),
        (
            "full-pages",
            |call, _| {
                let item = || object(call, PAGES.fetch_add(1, Ordering::Relaxed));
                is_list(call)
                    .then(|| Reply::text([format!(r#"{{"metadata":{{"continue":"more"}},"items":[{}]}}"#, item())]))
            },
            "of over 24 MiB",
        ),
        (
            "events",
            |call, _| {
                let template = is_watch(call).then(|| object(call, 0))?;
                let event = move |index| {
                    format!("{{\"type\":\"ADDED\",\"object\":{}}}\n", template.replace("o0", &format!("o{index}")))
                };
                Some(Reply::text((0..10_000).map(event)).unfinished())
            },
            "of over 24 MiB",
        ),
        (
            "written",
            |call, body| {
                let mut stored: Value = serde_json::from_slice(body).ok().filter(|_| call.is_write())?;
                stored["metadata"]["resourceVersion"] = json!("2");
                stored["metadata"]["annotations"]["padding"] = json!("PADDING");
                Some(Reply::text([stored.to_string().replace("PADDING", &"x".repeat(7 << 20))]))
            },
            "of over",
        ),
    ];
    let world = World::new().await;
    let a = world.tenant("a", 0).await;
    let configurations: Vec<_> =
        (0..8).map(|index| world.configuration(fixtures::VALIDATING, &format!("c{index}"))).collect();
    let set = world.set("policy", &Vec::from_iter(&configurations), unchecked(json!({}))).await;
    world.ready(&set, 1).await;
    let before =
        (world.controller().process.peak_memory().unwrap(), world.hub.get(&a.path()).await.unwrap()["status"].take());
    for (name, rule, words) in cases {
        let impostor = Impostor::start(rule).await.unwrap();
        let tenant = onboard(&world, name, impostor.kubeconfig.to_string()).await;
        let message = world.verdict_saying(&tenant, "Unknown", "Unreachable", "past hookherd's limits").await;
        assert_says(&message, &[words]);
        // The second and third connections meet what the planner has kept of the first.
        eventually("more connections", async || {
            check!(impostor.times(|call| call.uri.path() == "/version").len() >= 3)
        })
        .await;
        world.erase(&tenant).await;
        let growth = world.controller().process.peak_memory().unwrap() - before.0;
        println!("{name}: {growth} MiB");
        assert!(growth < 100, "{name} took {growth} MiB");
    }
    assert_eq!(world.hub.get(&a.path()).await.unwrap()["status"], before.1);
    a.denies(&world.id).await;
}

#[tokio::test]
async fn a_list_that_is_too_large_for_one_reply_comes_in_smaller_pages() {
    let mut world = World::new().await;
    let a = world.tenant("a", 0).await;
    let configurations: Vec<_> =
        (0..40).map(|index| world.configuration(fixtures::VALIDATING, &format!("c{index}"))).collect();
    let set = world.set("policy", &Vec::from_iter(&configurations), unchecked(json!({}))).await;
    world.ready(&set, 1).await;
    for configuration in &configurations {
        let padding = json!({"metadata": {"annotations": {"padding": "x".repeat(230_000)}}});
        a.api.merge(&a.object_path(configuration), &padding).await.unwrap();
    }
    world.restart(&[&a]).await;
    a.api.delete(&a.object_path(&configurations[39])).await.unwrap();
    a.has(&configurations[39], "/webhooks/0/failurePolicy", json!("Fail")).await;
    world.ready(&set, 1).await;
    assert!(a.requests().iter().any(|request| request.uri.contains("limit=5&")), "no smaller page was asked for");
    world.hub.delete(&set).await.unwrap();
    gone(&world.hub, &set).await;
}

#[tokio::test]
async fn a_watch_that_keeps_ending_is_not_ready_and_does_not_spin() {
    let world = World::new().await;
    let is_broken = Arc::new(AtomicBool::new(true));
    let mut tenants = Vec::new();
    for (name, reply) in [
        ("ends", (|| Reply::text([])) as fn() -> Reply),
        ("gone", || Reply::watch_error(410)),
        ("refused", || Reply::refusal(410, None)),
    ] {
        let is_broken = is_broken.clone();
        let has_forgotten = AtomicBool::new(false);
        let rule = move |call: &Call, _: &[u8]| {
            if call.is_write() || (is_list(call) && call.uri.path().contains("validating")) {
                has_forgotten.store(call.is_write(), Ordering::Relaxed);
            }
            match is_watch(call) {
                true if is_broken.load(Ordering::Relaxed) => Some(reply()),
                // A watch cannot show that an object was forgotten, so it asks for a new list.
                true if has_forgotten.load(Ordering::Relaxed) => Some(Reply::watch_error(410)),
                _ => None,
            }
        };
        let impostor = Impostor::start(rule).await.unwrap();
        tenants.push((onboard(&world, name, impostor.kubeconfig.to_string()).await, impostor));
    }
    let set = world.set("policy", &[&world.validating()], unchecked(json!({}))).await;
    for (tenant, impostor) in &tenants {
        world.verdict_saying(tenant, "Unknown", "Unreachable", "ends each watch at once").await;
        assert!(!impostor.times(Call::is_write).is_empty(), "such a tenant is still delivered to");
    }
    let writes = world.rest(&[]).await;
    world.no_writes(&writes, &[], Duration::from_secs(8)).await.unwrap();
    for (_, impostor) in &tenants {
        let times = impostor.times(|_| true);
        let seconds = times[0].elapsed().as_secs_f64();
        assert!(times.len() as f64 / seconds < 10.0, "{} requests in {seconds} s", times.len());
    }
    // An impostor forgets what it is sent, so it cannot come to rest with a set.
    world.erase(&set).await;
    let is_unready = async || check!(condition(&world.hub.get(&tenants[0].0).await?, "Ready")["status"] != "True");
    wait::stays(A_WHILE, "not ready without a set either", is_unready).await.unwrap();
    is_broken.store(false, Ordering::Relaxed);
    for (tenant, _) in &tenants {
        world.verdict(tenant, "True", "Synced").await;
    }
}

#[tokio::test]
async fn a_hub_whose_watches_keep_ending_is_not_ready_and_does_not_spin() {
    let world = World::idle().await;
    let hub = Impostor::start(|call, _| match call.asks("watch=true") {
        true => Some(Reply::text([])),
        false => {
            (call.method == "GET").then(|| Reply::json(&json!({"metadata": {"resourceVersion": "1"}, "items": []})))
        }
    });
    let hub = hub.await.unwrap();
    let mut command = std::process::Command::new(binary());
    command
        .args(["run", "--leader-elect=false", "--kubeconfig"])
        .arg(world.dir.write("hub", hub.kubeconfig.to_string()).unwrap());
    let controller = hookherd_testbed::Controller::spawn(&mut command, world.dir.path().join("log")).unwrap();
    let is_unready = async || check!(hookherd_testbed::http::get(controller.port, "/readyz").await?.0 == 503);
    eventually("the log", async || check!(controller.process.log().contains("each watch ends at once"))).await;
    wait::stays(Duration::from_secs(6), "not ready", is_unready).await.unwrap();
    let times = hub.times(|call| call.uri.path().ends_with("/namespaces"));
    assert!(times.len() as f64 / times[0].elapsed().as_secs_f64() < 3.0, "{} requests", times.len());
}

#[tokio::test]
async fn retry_after_is_honoured_and_named() {
    let world = World::new().await;
    let set = world.set("policy", &[&world.validating()], unchecked(json!({}))).await;
    let is_busy = Arc::new(AtomicBool::new(true));
    let mut tenants = Vec::new();
    let refused = [("all", (|_| true) as fn(&Call) -> bool), ("writes", |call| call.method != "GET")];
    for (name, is_refused) in refused {
        let is_busy = is_busy.clone();
        let rule = move |call: &Call, _: &[u8]| {
            (is_refused(call) && is_busy.load(Ordering::Relaxed)).then(|| Reply::refusal(429, Some(4)))
        };
        let impostor = Impostor::start(rule).await.unwrap();
        tenants.push((onboard(&world, name, impostor.kubeconfig.to_string()).await, impostor, is_refused));
    }
    for (tenant, impostor, is_refused) in &tenants {
        world.verdict_saying(tenant, "Unknown", "Unreachable", "429 Too Many Requests").await;
        let times = eventually("a third try", async || {
            let times = impostor.times(is_refused);
            check!(times.len() >= 3).map(|()| times)
        })
        .await;
        assert!(times.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_secs(4)), "{tenant}: {times:?}");
    }
    is_busy.store(false, Ordering::Relaxed);
    world.ready(&set, 2).await;
}

#[tokio::test]
async fn a_refusal_without_retry_after_is_named_too() {
    let world = World::new().await;
    let (a, saboteur) = (world.account("a", 0).await, Saboteur::default());
    let front = Front::start("a", a.cluster, &saboteur).await.unwrap();
    saboteur.follow(|_| Some(Fault::Refuse(429)));
    world
        .onboard(
            &a,
            json!({"value": a.cluster.kubeconfig(&format!("https://127.0.0.1:{}", front.port), &a.token).to_string()}),
            json!({}),
        )
        .await;
    world.verdict_saying(&a.path(), "Unknown", "Unreachable", "429 Too Many Requests").await;
    saboteur.relent();
    world.verdict(&a.path(), "True", "Synced").await;
}
