//! Warnings about how a webhook's backend is reached.

use std::net::IpAddr;

use hookherd_api::json::text;
use hookherd_pki::Certificate;
use serde_json::Value;

use crate::checked_webhook::{CheckedWebhook, MAX_SAFE_TIMEOUT};
use crate::raw_finding::RawFinding;
use crate::{Level, Rule};

const URL: &str = "/clientConfig/url";

pub(crate) static RULES: &[Rule] = &[
    Rule {
        id: "service-host-in-url",
        level: Level::Warning,
        reason: "The URL has a Service's `.svc` name as its host. Most API servers do not use the cluster's DNS, so \
                 they cannot resolve it.",
        fix: "refer to the Service: `clientConfig: {service: {namespace: NAMESPACE, name: NAME, path: /PATH}}`",
        sharpens: None,
        find: |webhook| {
            // Karmada calls its interpreters from ordinary pods.
            let host = webhook
                .url_host()
                .filter(|_| webhook.kind.is_admission_webhook() && webhook.backend_namespace().is_some());
            Vec::from_iter(
                host.map(|host| RawFinding::new(URL, format!("calls {host}, which only the cluster's DNS knows"))),
            )
        },
    },
    Rule {
        id: "loopback-url",
        level: Level::Warning,
        reason: "The URL's host is loopback, which is the caller's own machine. That works only if the backend runs \
                 beside every API server.",
        fix: "name a host that the cluster can reach, or let the set do so: `endpoint: {mode: URL, url: https://HOST}`",
        sharpens: None,
        find: |webhook| {
            let host = webhook.url_host().filter(|host| is_loopback(host));
            Vec::from_iter(
                host.map(|host| RawFinding::new(URL, format!("calls {host}, which is the caller's own machine"))),
            )
        },
    },
    Rule {
        id: "long-timeout",
        level: Level::Warning,
        reason: "The timeout is over 15 s. A backend that hangs holds each request that long, even under `Ignore`, and \
                 two such webhooks in a row outlast the request itself.",
        fix: "shorten it: `timeoutSeconds: 10`",
        sharpens: None,
        find: |webhook| {
            let timeout = webhook.view.timeout_seconds();
            let finding = || RawFinding::new("/timeoutSeconds", format!("waits up to {timeout} s for each call"));
            Vec::from_iter((timeout > MAX_SAFE_TIMEOUT).then(finding))
        },
    },
];

pub static NO_CA: Rule = Rule {
    id: "no-ca",
    level: Level::Warning,
    reason: "There is no certificate in the caBundle, no annotation for an injector, and no `ca` or tenant-owned \
             bundle in the set. Calls fail unless the backend writes the bundle itself, or has a publicly trusted \
             certificate. A configuration has one such finding, and one `acknowledge` entry accepts it.",
    fix: "give the set a CA: `ca: {secretRef: {namespace: NAMESPACE, name: SECRET}}`, or say that the tenant writes \
          it: `tenantOwned: [{webhook: NAME, fields: [clientConfig.caBundle]}]`",
    sharpens: None,
    find: |webhook| Vec::from_iter(no_ca(webhook)),
};

/// The endpoint check makes the findings of this rule, so the lint has none.
pub static UNPROVEN_PATH: Rule = Rule::new(
    "unproven-path",
    Level::Warning,
    "The endpoint check reaches the server, and gets an error that it takes for a failure. Only the controller finds this. \
     Acknowledge it if the backend works, and merely gives an error for the check's object.",
    "correct the webhook's path, or have the backend admit the objects that it does not know",
);

/// Each of these annotations asks cert-manager or OpenShift to write a configuration's bundles.
pub const INJECT_ANNOTATIONS: [&str; 8] = [
    "cert-manager.io/inject-ca-from",
    "cert-manager.io/inject-ca-from-secret",
    "cert-manager.io/inject-apiserver-ca",
    "certmanager.k8s.io/inject-ca-from",
    "certmanager.k8s.io/inject-ca-from-secret",
    "certmanager.k8s.io/inject-apiserver-ca",
    "service.alpha.openshift.io/inject-cabundle",
    "service.beta.openshift.io/inject-cabundle",
];

pub fn asks_for_ca(annotations: &Value) -> bool {
    let asks = |(key, value): (&String, &Value)| {
        INJECT_ANNOTATIONS.contains(&key.as_str()) && !matches!(text(value), "" | "false")
    };
    annotations.as_object().into_iter().flatten().any(asks)
}

fn no_ca(webhook: &CheckedWebhook<'_>) -> Option<RawFinding> {
    // A webhook without rules is not called, and the controller that fills those in writes its bundle too.
    let pem =
        webhook.ca_pem().filter(|_| webhook.view.client_config().0.is_object() && !webhook.view.rules().is_empty())?;
    let words = if pem.is_empty() { "has no CA" } else { "has a caBundle without a whole certificate in it" };
    Certificate::all_in(&pem).unwrap_or_default().is_empty().then(|| RawFinding::new("/clientConfig/caBundle", words))
}

fn is_loopback(host: &str) -> bool {
    let is_own = |address: IpAddr| address.to_canonical().is_loopback() || address.is_unspecified();
    host == "localhost" || host.ends_with(".localhost") || host.parse().is_ok_and(is_own)
}
