//! A view of one entry of a configuration's `webhooks`. Configurations are carried as JSON, because typed objects would
//! drop the fields of newer clusters. Any JSON may be viewed.

use serde::Deserialize;
use serde_json::Value;

use crate::json::{list, text};
use crate::{ObjectRef, Url, marks};

#[derive(Clone, Copy, Debug)]
pub struct Webhook<'a>(pub &'a Value);

impl<'a> Webhook<'a> {
    /// Lists the webhooks of a whole configuration.
    pub fn all_in(configuration: &'a Value) -> impl Iterator<Item = Self> {
        list(&configuration["webhooks"]).iter().map(Self)
    }

    pub fn name(self) -> &'a str {
        text(&self.0["name"])
    }

    pub fn client_config(self) -> ClientConfig<'a> {
        ClientConfig(&self.0["clientConfig"])
    }

    pub fn ca_bundle(self) -> Option<&'a str> {
        self.client_config().0["caBundle"].as_str()
    }

    pub fn rules(self) -> &'a [Value] {
        list(&self.0["rules"])
    }

    pub fn match_conditions(self) -> &'a [Value] {
        list(&self.0["matchConditions"])
    }

    /// Returns `timeoutSeconds`, or its default in v1.
    pub fn timeout_seconds(self) -> i64 {
        self.0["timeoutSeconds"].as_i64().unwrap_or(10)
    }

    /// Says whether requests are refused while this admission webhook cannot be called.
    pub fn fails_closed(self) -> bool {
        self.0["failurePolicy"] != "Ignore"
    }

    /// Says whether hookherd has made it match nothing until its check passes.
    pub fn is_disarmed(self) -> bool {
        self.match_conditions().iter().any(|condition| condition["name"] == marks::DISARMED)
    }
}

/// A view of a webhook's `clientConfig`. Its strings may still hold variables.
#[derive(Clone, Copy, Debug)]
pub struct ClientConfig<'a>(pub &'a Value);

impl<'a> ClientConfig<'a> {
    pub fn url(self) -> Option<&'a str> {
        self.0["url"].as_str()
    }

    pub fn service(self) -> ServiceReference<'a> {
        ServiceReference(&self.0["service"])
    }

    /// Names the server, whatever the path.
    pub fn server(self) -> String {
        let service = self.service();
        match self.url() {
            Some(url) => Url::split(url).origin.to_owned(),
            None => {
                let [namespace, name] = [service.namespace(), service.name()].map(Option::unwrap_or_default);
                format!("Service {namespace}/{name}:{}", service.port())
            }
        }
    }

    /// Names the server and the path.
    pub fn address(self) -> String {
        self.server() + self.path()
    }

    /// Returns the path that is called, from the URL or the Service reference. It is empty if neither has one.
    pub fn path(self) -> &'a str {
        self.url().map_or_else(|| self.service().path(), |url| Url::split(url).path)
    }
}

/// A view of a webhook's `clientConfig.service`, which may be absent.
#[derive(Clone, Copy, Debug)]
pub struct ServiceReference<'a>(pub &'a Value);

impl<'a> ServiceReference<'a> {
    pub fn is_present(self) -> bool {
        self.0.is_object()
    }

    pub fn namespace(self) -> Option<&'a str> {
        self.0["namespace"].as_str()
    }

    pub fn name(self) -> Option<&'a str> {
        self.0["name"].as_str()
    }

    pub fn object(self) -> Option<ObjectRef> {
        ObjectRef::deserialize(self.0).ok()
    }

    /// Says whether it has both a namespace and a name, and neither is empty.
    pub fn is_complete(self) -> bool {
        [self.namespace(), self.name()].iter().all(|part| part.is_some_and(|part| !part.is_empty()))
    }

    /// Returns the port, or its default.
    pub fn port(self) -> i64 {
        self.0["port"].as_i64().unwrap_or(443)
    }

    pub fn has_valid_port(self) -> bool {
        (1..=65535).contains(&self.port())
    }

    pub fn path(self) -> &'a str {
        text(&self.0["path"])
    }
}
