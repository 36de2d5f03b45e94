//! `HTTPS_PROXY` and `NO_PROXY` lead kubectl, the commands and the controller the same way.

use hookherd_testbed::{Gateway, Relay, fixtures};
use serde_json::json;

use super::both_clients;
use crate::world::*;

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn each_setting_takes_the_route_that_kubectl_takes() {
    let world = World::idle().await;
    let hub = world.hub_cluster();
    let token =
        world.hub.account(&world.id, &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}])).await.unwrap();
    // Only the proxy leads to the cluster. The direct way is a port that refuses.
    let proxy = Gateway::connect_proxy(hub.port).await.unwrap();
    let url = format!("http://127.0.0.1:{}", proxy.port);
    let (name, address) = ("api.corp.test", "0.0.0.0");
    let with_no_proxy = [
        (name, "", true),
        (name, "other.test,", true),
        (name, "other.test, corp.test,", false),
        (name, "orp.test", true),
        (name, ".corp.test", false),
        (name, "*.corp.test", false),
        (name, ".api.corp.test", true),
        (name, "API.Corp.Test", false),
        (name, "api.corp.test:1", false),
        (name, "api.corp.test:443", true),
        (name, "10.0.0.0/8,not a host,::1,[::1]:80", true),
        (name, "*", false),
        (address, "*", false),
        (address, "0.0.0.0/24", false),
        (address, "0.0.0.0:1", false),
        (address, "10.0.0.0/8", true),
        ("localhost", "", false),
    ];
    let mut rows = Vec::from(
        with_no_proxy
            .map(|(host, list, is_proxied)| (host, vec![("HTTPS_PROXY", &url[..]), ("NO_PROXY", list)], is_proxied)),
    );
    rows.extend([
        (name, vec![("HTTPS_PROXY", url.trim_start_matches("http://"))], true),
        (name, vec![("HTTPS_PROXY", ""), ("https_proxy", &url)], true),
        (name, vec![("https_proxy", &url), ("no_proxy", "corp.test")], false),
        (name, vec![("HTTP_PROXY", &url), ("ALL_PROXY", &url)], false),
    ]);
    for (host, variables, is_proxied) in rows {
        let cluster = json!({"server": format!("https://{host}:1"), "certificate-authority-data": hub.ca.base64(), "tls-server-name": "kubernetes"});
        let file =
            world.dir.write("kubeconfig", fixtures::kubeconfig(cluster, json!({"token": token})).to_string()).unwrap();
        for mut client in both_clients(&world.dir).await {
            client.env("KUBECONFIG", &file).envs(variables.clone());
            let ran = run(with_hosts(&client, name, &world.dir)).await;
            let fits = if is_proxied { ran.code == Some(0) } else { ran.stderr.contains("refused") };
            assert!(fits, "{host} with {variables:?}: {:?} gave {ran:?}", client.get_program());
        }
    }
}

#[tokio::test]
async fn the_controller_takes_a_proxy_without_a_scheme_and_names_one_that_is_down() {
    let mut world = World::idle().await;
    let a = world.account("a", 0).await;
    let proxy = Gateway::connect_proxy(a.cluster.port).await.unwrap();
    let relay = Relay::start(proxy.port).await.unwrap();
    let mut command = world.command(&world.id, &world.hub_relay).await;
    command.env("HTTPS_PROXY", relay.url().trim_start_matches("https://")).env("NO_PROXY", "corp.test,");
    world.launch(command.arg("--leader-elect=false")).await;
    // This address is not loopback to the rules, and leads nowhere else without the proxy.
    let cluster = json!({"server": "https://0.0.0.0:1", "certificate-authority-data": a.cluster.ca.base64(), "tls-server-name": "kubernetes"});
    world
        .onboard(&a, json!({"value": fixtures::kubeconfig(cluster, json!({"token": a.token})).to_string()}), json!({}))
        .await;
    world.verdict(&a.path(), "True", "Synced").await;
    relay.set(hookherd_testbed::Mode::Fail);
    world.verdict_saying(&a.path(), "Unknown", "Unreachable", "through the proxy").await;
}
