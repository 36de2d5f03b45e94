//! Re-points a webhook's `clientConfig`, and finds the host that it calls. Both work on text that still has variables.

use std::net::IpAddr;

use hookherd_api::names::is_object_name;
use hookherd_api::{ClientConfig, Endpoint, EndpointMode, EndpointService, Url};
use serde_json::{Value, json};

const NO_URL: &str = "has no URL for endpoint mode URL to use: set endpoint.url, or use mode ServiceURL";
const NO_SERVICE: &str =
    "has no Service for this endpoint mode to use: set endpoint.service.namespace and endpoint.service.name";

/// Returns the `clientConfig` that calls `endpoint`. `mode` is the tenant's own mode, if it has one. The error says how
/// to fix the set.
pub(super) fn repoint(
    client: ClientConfig<'_>,
    endpoint: &Endpoint,
    mode: Option<EndpointMode>,
) -> Result<Value, &'static str> {
    let path = client.path();
    let slashed = if path.is_empty() || path.starts_with('/') { path.to_owned() } else { format!("/{path}") };
    let mut new = match mode.unwrap_or(endpoint.mode) {
        EndpointMode::Url => match (&endpoint.url, client.url()) {
            (Some(base), _) if path.is_empty() => json!({"url": base}),
            (Some(base), _) => json!({"url": format!("{}{slashed}", base.trim_end_matches('/'))}),
            (None, Some(own)) => json!({"url": own}),
            (None, None) => return Err(NO_URL),
        },
        EndpointMode::ServiceUrl => {
            let (namespace, name, port) = service(client, endpoint).ok_or(NO_SERVICE)?;
            json!({"url": format!("https://{name}.{namespace}:{port}{slashed}")})
        }
        EndpointMode::Service => {
            let (namespace, name, port) = service(client, endpoint).ok_or(NO_SERVICE)?;
            let path = Some(path).filter(|path| !path.is_empty());
            json!({"service": {"namespace": namespace, "name": name, "port": port, "path": path}})
        }
    };
    new["caBundle"] = client.0["caBundle"].clone();
    Ok(new)
}

/// Returns the namespace, name and port of the endpoint's Service. The manifest supplies the parts that it leaves out.
fn service(client: ClientConfig<'_>, endpoint: &Endpoint) -> Option<(String, String, i64)> {
    let EndpointService { namespace, name, port } = endpoint.service.clone().unwrap_or_default();
    let own = client.service();
    let namespace = namespace.or_else(|| own.namespace().map(str::to_owned))?;
    let name = name.or_else(|| own.name().map(str::to_owned))?;
    Some((namespace, name, port.map_or(own.port(), i64::from)))
}

/// Returns the scheme and authority that an API server calls. Its host is the name that the certificate must have.
pub(super) fn origin(client: ClientConfig<'_>) -> Option<String> {
    match client.url() {
        Some(url) => Some(Url::split(url).origin.to_owned()),
        None => Some(format!("https://{}.{}.svc", client.service().name()?, client.service().namespace()?)),
    }
}

/// Returns the host of a rendered [`origin`] as a certificate holds it, or None if no certificate can.
pub(super) fn host(origin: &str) -> Option<String> {
    let host = Url::split(origin).host()?;
    host.parse::<IpAddr>().map(|address| address.to_string()).ok().or_else(|| is_object_name(&host).then_some(host))
}

#[cfg(test)]
mod tests {
    use hookherd_rules::client_config::verify;

    use super::*;

    fn pointed(client: Value, endpoint: Value) -> Result<Value, String> {
        let mut client = repoint(ClientConfig(&client), &serde_json::from_value(endpoint).unwrap(), None)?;
        client.as_object_mut().unwrap().remove("caBundle");
        verify(ClientConfig(&client)).map(|()| client)
    }

    #[test]
    fn each_mode_keeps_the_path_and_takes_missing_parts_from_the_manifest() {
        let service = || json!({"service": {"namespace": "n", "name": "s", "port": 8443, "path": "/a/b"}});
        let url = || json!({"url": "http://${tenant.labels.a.io/host}:1/a/b"});
        let other = json!({"namespace": "o", "name": "t"});
        let cases = [
            (service(), json!({"mode": "URL", "url": "https://h/base/"}), json!({"url": "https://h/base/a/b"})),
            (url(), json!({"mode": "URL", "url": "https://h"}), json!({"url": "https://h/a/b"})),
            (Value::Null, json!({"mode": "URL", "url": "https://h/x/"}), json!({"url": "https://h/x/"})),
            (
                service(),
                json!({"mode": "ServiceURL", "service": {"namespace": "o"}}),
                json!({"url": "https://s.o:8443/a/b"}),
            ),
            (url(), json!({"mode": "ServiceURL", "service": other}), json!({"url": "https://t.o:443/a/b"})),
            (service(), json!({"mode": "Service"}), service()),
            (
                url(),
                json!({"mode": "Service", "service": other}),
                json!({"service": {"namespace": "o", "name": "t", "port": 443, "path": "/a/b"}}),
            ),
        ];
        for (client, endpoint, expected) in cases {
            assert_eq!(pointed(client, endpoint), Ok(expected));
        }
    }

    #[test]
    fn what_cannot_work_is_refused_with_the_fix() {
        let to_service = json!({"mode": "Service", "service": {"namespace": "o", "name": "t"}});
        for (client, endpoint, fix) in [
            (json!({"service": {}}), json!({"mode": "URL"}), "set endpoint.url"),
            (json!({"url": "https://h"}), json!({"mode": "ServiceURL"}), "set endpoint.service"),
            (json!({"url": "http://h"}), json!({"mode": "URL"}), "hookherd proxy"),
            (json!({"url": "https://u@h"}), json!({"mode": "URL"}), "user info"),
            (json!({"url": "https://h?a=b"}), json!({"mode": "URL", "url": "https://i"}), "a query"),
            (json!({"url": "https://h/Not_valid"}), to_service.clone(), "use mode ServiceURL"),
            (json!({"url": "https://h/a//b"}), to_service, "use mode ServiceURL"),
        ] {
            assert!(pointed(client, endpoint).unwrap_err().contains(fix), "{fix}");
        }
    }

    #[test]
    fn the_host_is_the_name_that_is_verified() {
        let of = |client: Value| host(&origin(ClientConfig(&client))?);
        assert_eq!(of(json!({"service": {"namespace": "n", "name": "s"}})).unwrap(), "s.n.svc");
        assert_eq!(of(json!({"url": "https://Hooks.Example:8443/a"})).unwrap(), "hooks.example");
        assert_eq!(of(json!({"url": "https://[0::1]:1"})).unwrap(), "::1");
        assert_eq!(of(json!({"url": "https://a_b"})), None);
    }
}
