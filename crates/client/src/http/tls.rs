//! The TLS settings of a connection to an API server.

use std::sync::{Arc, LazyLock};

use hookherd_pki::Certificate;
use hookherd_pki::tls::{Verifier, certificates, client_pair};
use jiff::Timestamp;
use kube::client::ConfigExt;
use rustls::ClientConfig;
use rustls::client::Resumption;

use crate::config::{Config, Invalid, TlsMaterial, malformed};

static SYSTEM_ROOTS: LazyLock<Option<Arc<Verifier>>> =
    LazyLock::new(|| Verifier::new(rustls_native_certs::load_native_certs().certs));

pub(super) fn settings(config: &Config, material: &TlsMaterial) -> Result<ClientConfig, Invalid> {
    let mut settings = match &material.ca {
        _ if config.cluster().is_insecure => without_roots(config),
        Some(pem) => verifier(pem)?.client_config().ok(),
        // A machine may have no roots, and a server without TLS needs none.
        None if !config.is_https() && SYSTEM_ROOTS.is_none() => without_roots(config),
        None => SYSTEM_ROOTS.clone().and_then(|roots| roots.client_config().ok()),
    }
    .ok_or_else(|| {
        malformed("cluster has no CA, and this system has no root certificates: give it the cluster's CA")
    })?;
    if let Some((certificate, key)) = &material.pair {
        settings.client_auth_cert_resolver = client_pair(certificate, key).map_err(malformed)?;
    }
    // A client ends with its connection, so there is nothing to resume, and the cache for that is large.
    settings.resumption = Resumption::disabled();
    Ok(settings)
}

fn verifier(pem: &[u8]) -> Result<Arc<Verifier>, Invalid> {
    let mut trusted = certificates(pem);
    let count = trusted.len();
    // rustls does not look at a CA's dates, and Go does.
    trusted.retain(|der| Certificate::from_der(der.to_vec()).map_or(true, |it| it.not_after >= Timestamp::now()));
    let fault = if trusted.len() < count { "CA has expired" } else { "CA is not a PEM certificate" };
    Verifier::new(trusted).ok_or_else(|| malformed(fault))
}

/// Settings that trust no server, or any if a person's own kubeconfig has `insecure-skip-tls-verify`.
fn without_roots(config: &Config) -> Option<ClientConfig> {
    let mut bare = kube::Config::new(config.server().clone());
    bare.root_cert = Some(Vec::new());
    bare.accept_invalid_certs = config.cluster().is_insecure;
    bare.rustls_client_config().ok()
}
