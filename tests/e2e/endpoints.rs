//! One manifest, registered by Service or by URL.

use hookherd_testbed::fixtures;
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn one_set_reaches_one_tenant_by_service_and_another_by_url() {
    let mut world = World::new().await;
    let (by_service, by_url) = (world.tenant("a", 0).await, world.tenant("b", 1).await);
    world.patch_spec(&by_url.path(), json!({"endpointMode": "URL"})).await;
    by_service.api.create(&fixtures::namespace(&world.id, json!({}))).await.unwrap();
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"namespace": world.id, "name": "hooks"},
        "spec": {"type": "ExternalName", "externalName": "localhost"},
    });
    by_service.api.create(&service).await.unwrap();

    let mut configuration = world.validating();
    configuration["webhooks"][0]["clientConfig"] =
        json!({"service": {"namespace": "vendor", "name": "hooks", "path": "/deny"}});
    let endpoint = json!({"mode": "Service", "url": world.backend.url("/"), "service": {"namespace": world.id, "port": world.backend.port}});
    let set = world
        .set("policy", &[&configuration], json!({"endpoint": endpoint, "ca": world.managed(json!({}), "1h")}))
        .await;
    world.verdict(&set, "False", "BackendNotReady").await;
    let served = world.served().await;
    assert_eq!(served.names(), ["127.0.0.1".to_owned(), format!("hooks.{}.svc", world.id)]);
    world.backend.serve(&served.pair).unwrap();
    world.ready(&set, 2).await;

    let service = json!({"namespace": world.id, "name": "hooks", "path": "/deny", "port": world.backend.port});
    by_service.has(&configuration, "/webhooks/0/clientConfig/service", service).await;
    by_url.has(&configuration, "/webhooks/0/clientConfig/url", json!(world.backend.url("/deny"))).await;
    by_service.denies(&world.id).await;
    by_url.denies(&world.id).await;
    world.rests_across_restart(&[&by_service, &by_url]).await;

    // A mode with nothing to build it from fails that tenant alone, which keeps what it has.
    world.patch_spec(&set, json!({"endpoint": {"url": null}})).await;
    world.verdict_saying(&by_url.path(), "False", "RenderFailed", "set endpoint.url").await;
    world.verdict(&by_service.path(), "True", "Synced").await;
    by_url.denies(&world.id).await;

    world.patch_spec(&set, unchecked(json!({}))).await;
    world.verdict(&set, "False", "TenantsNotReady").await;
    world.patch_spec(&by_url.path(), json!({"endpointMode": "ServiceURL"})).await;
    let url = format!("https://hooks.{}:{}/deny", world.id, world.backend.port);
    by_url.has(&configuration, "/webhooks/0/clientConfig/url", json!(url)).await;
    assert!(world.served().await.names().contains(&format!("hooks.{}", world.id)));
}
