//! Which proxy leads to a server, by the rules that kubectl follows.

use std::net::IpAddr;

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use secrecy::ExposeSecret;

use crate::config::{Config, Invalid, Proxy, malformed};

/// The URL may hold a password.
pub fn proxy_for(config: &Config) -> Result<Option<Uri>, Invalid> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let (url, source) = match &config.cluster().proxy {
        Proxy::Url(url) => (Some(url.expose_secret().to_owned()), "proxy"),
        Proxy::FromEnvironment => (from_environment(config.server(), variable), "proxy, which is from HTTPS_PROXY,"),
        Proxy::None => return Ok(None),
    };
    let parse = |url: String| {
        let url = if url.contains("://") { url } else { format!("http://{url}") };
        let url = url
            .parse::<Uri>()
            .ok()
            .filter(|url| matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h")));
        url.ok_or_else(|| malformed(format!("{source} is not an http, https or socks5 URL")))
    };
    url.map(parse).transpose()
}

fn from_environment(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_lowercase()));
    let is_https = server.scheme_str() == Some("https");
    let proxy = either_case(if is_https { "HTTPS_PROXY" } else { "HTTP_PROXY" })?;
    let host = server.host()?.trim_matches(['[', ']']);
    if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) {
        return None;
    }
    let port = format!(":{}", server.port_u16().unwrap_or(if is_https { 443 } else { 80 }));
    let no_proxy = either_case("NO_PROXY").unwrap_or_default();
    let exceptions: Vec<_> = no_proxy.split(',').map(|entry| for_matcher(entry.trim(), host, &port)).collect();
    let matcher = Matcher::builder().all("http://proxy").no(exceptions.join(",")).build();
    matcher.intercept(server).map(|_| proxy.trim().to_owned())
}

/// Rewrites the forms of a `NO_PROXY` entry that Go reads otherwise than the matcher, which follows curl.
fn for_matcher<'a>(entry: &'a str, host: &'a str, port: &str) -> &'a str {
    // An entry with another port is left as it is, and matches nothing.
    let name = entry.strip_suffix(port).filter(|name| !name.contains(':') || name.ends_with(']')).unwrap_or(entry);
    match name.trim_matches(['[', ']']).trim_start_matches('*') {
        "" if entry == "*" => host,
        // A leading dot stands for the subdomains alone.
        name if name.strip_prefix('.').is_some_and(|domain| domain.eq_ignore_ascii_case(host)) => "",
        name => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_https_server_goes_by_https_proxy_alone() {
        let server = "https://a.invalid".parse().unwrap();
        let only = |set: &'static str| from_environment(&server, move |name| (name == set).then(|| "p:1".to_owned()));
        assert_eq!([only("HTTPS_PROXY"), only("https_proxy")], [Some("p:1".to_owned()), Some("p:1".to_owned())]);
        assert_eq!([only("HTTP_PROXY"), only("ALL_PROXY")], [None, None]);
    }
}
