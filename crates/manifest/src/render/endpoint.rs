//! Re-points a webhook's `clientConfig`, and finds the host that it calls. Both work on text that still has variables.

use std::net::IpAddr;

use hookherd_api::names::is_object_name;
use hookherd_api::{Endpoint, EndpointMode, EndpointService};
use hookherd_rules::client_config::{path_of, split_url};
use serde_json::{Value, json};

/// `mode` is the tenant's own, if it has one. The error is the fix.
pub(super) fn repoint(client: &Value, endpoint: &Endpoint, mode: Option<EndpointMode>) -> Result<Value, &'static str> {
    let url = client["url"].as_str();
    let old = &client["service"];
    let path = path_of(client);
    let slashed = if path.is_empty() || path.starts_with('/') { path.to_owned() } else { format!("/{path}") };
    let service = || -> Result<(String, String, i64), &'static str> {
        let EndpointService { namespace, name, port } = endpoint.service.clone().unwrap_or_default();
        let part = |given: Option<String>, key: &str| given.or_else(|| old[key].as_str().map(str::to_owned));
        let (namespace, name) = part(namespace, "namespace").zip(part(name, "name")).ok_or(
            "has no Service for this endpoint mode to use: set endpoint.service.namespace and endpoint.service.name",
        )?;
        Ok((namespace, name, port.map(i64::from).or(old["port"].as_i64()).unwrap_or(443)))
    };
    let mut new = match mode.unwrap_or(endpoint.mode) {
        EndpointMode::Url => match (&endpoint.url, url) {
            (Some(base), _) if path.is_empty() => json!({"url": base}),
            (Some(base), _) => json!({"url": format!("{}{slashed}", base.trim_end_matches('/'))}),
            (None, Some(own)) => json!({"url": own}),
            (None, None) => return Err("has no URL for endpoint mode URL to use: set endpoint.url, or use mode ServiceURL"),
        },
        EndpointMode::ServiceUrl => {
            service().map(|(namespace, name, port)| json!({"url": format!("https://{name}.{namespace}:{port}{slashed}")}))?
        }
        EndpointMode::Service => service().map(|(namespace, name, port)| {
            json!({"service": {"namespace": namespace, "name": name, "port": port, "path": Some(path).filter(|path| !path.is_empty())}})
        })?,
    };
    new["caBundle"] = client["caBundle"].clone();
    Ok(new)
}

/// `https://` and the name that an API server verifies when it calls.
pub(super) fn origin(client: &Value) -> Option<String> {
    let service = || {
        Some(format!(
            "https://{}.{}.svc",
            client["service"]["name"].as_str()?,
            client["service"]["namespace"].as_str()?
        ))
    };
    client["url"].as_str().map(|url| split_url(url).0.to_owned()).or_else(service)
}

/// The host of a rendered [`origin`], as a certificate holds it, if one can.
pub(super) fn host(origin: &str) -> Option<String> {
    let host =
        origin.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    host.parse::<IpAddr>().map(|address| address.to_string()).ok().or_else(|| is_object_name(&host).then_some(host))
}

#[cfg(test)]
mod tests {
    use hookherd_rules::client_config::verify;

    use super::*;

    fn pointed(client: Value, endpoint: Value) -> Result<Value, String> {
        let mut client = repoint(&client, &serde_json::from_value(endpoint).unwrap(), None)?;
        client.as_object_mut().unwrap().remove("caBundle");
        verify(&client).map(|()| client)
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
        let of = |client: Value| host(&origin(&client)?);
        assert_eq!(of(json!({"service": {"namespace": "n", "name": "s"}})).unwrap(), "s.n.svc");
        assert_eq!(of(json!({"url": "https://Hooks.Example:8443/a"})).unwrap(), "hooks.example");
        assert_eq!(of(json!({"url": "https://[0::1]:1"})).unwrap(), "::1");
        assert_eq!(of(json!({"url": "https://a_b"})), None);
    }
}
