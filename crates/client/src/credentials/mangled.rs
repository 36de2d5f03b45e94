//! Secrets, damaged at random. Nothing is dialled, and no command is allowed.

use hookherd_testbed::faults::mangle;
use hookherd_testbed::{Authority, fixtures};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::http;

const CANARY: &str = "s3cr3t";

const WORDS: &[&str] = &[
    CANARY,
    "https://",
    "http://",
    "socks5://",
    "[::1]",
    ":99999",
    "exec",
    "command",
    "args",
    "token",
    "tokenFile",
    "client-key",
    "client-key-data",
    "client-certificate-data",
    "insecure-skip-tls-verify",
    "insecure",
    "certData",
    "keyData",
    "execProviderConfig",
];

fn kubeconfig() -> Value {
    let cluster = json!({
        "server": "https://a.invalid:6443/b",
        "certificate-authority-data": Authority::new("a").unwrap().base64(),
        "tls-server-name": "a.invalid",
        "proxy-url": format!("http://u:{CANARY}@p.invalid:1"),
    });
    fixtures::kubeconfig(cluster, json!({"token": CANARY.repeat(4)}))
}

fn argo() -> Value {
    let tls = json!({"caData": Authority::new("a").unwrap().base64(), "serverName": "a.invalid", "insecure": false});
    json!({"bearerToken": CANARY.repeat(4), "proxyUrl": "socks5://p.invalid:1", "tlsClientConfig": tls})
}

/// Whether it is accepted. A refusal quotes nothing, and a client verifies TLS and has nothing to run or read.
#[tokio::main(flavor = "current_thread")]
async fn judge(entries: &[(&str, &[u8])]) -> bool {
    let data = entries.iter().map(|(key, value)| (key.to_string(), ByteString(value.to_vec()))).collect();
    let checked = async {
        let config = from_secret(&data, None, None, &[])?;
        let (cluster, user) = (config.cluster(), config.user());
        assert!(config.is_https() && !cluster.is_insecure && user.plugin.is_none());
        let contents = [&cluster.ca, &user.token, &user.certificate, &user.key];
        assert!(!contents.iter().any(|content| matches!(content, Some(Content::File(_)))));
        http::check(&config).await
    };
    checked.await.inspect_err(|why| assert!(!format!("{why} {why:?}").contains(CANARY), "{why}")).is_ok()
}

#[test]
fn the_undamaged_input_is_accepted() {
    assert!(judge(&[("value", serde_saphyr::to_string(&kubeconfig()).unwrap().as_bytes())]));
    assert!(judge(&[("server", b"https://a.invalid"), ("config", argo().to_string().as_bytes())]));
}

proptest! {
    #![proptest_config(mangle::config())]

    #[test]
    fn a_kubeconfig_of_any_shape(kubeconfig in mangle::value(kubeconfig(), WORDS)) {
        judge(&[("value", kubeconfig.to_string().as_bytes())]);
    }

    #[test]
    fn a_kubeconfig_of_any_bytes(yaml in mangle::bytes(serde_saphyr::to_string(&kubeconfig()).unwrap(), WORDS)) {
        judge(&[("value", &yaml)]);
    }

    #[test]
    fn argo_cd_s_config_of_any_shape(config in mangle::value(argo(), WORDS)) {
        judge(&[("server", b"https://a.invalid"), ("config", config.to_string().as_bytes())]);
    }

    #[test]
    fn any_server_and_token(
        server in mangle::bytes("https://a.invalid:6443/b".to_owned(), WORDS),
        token in mangle::bytes(CANARY.repeat(4), WORDS),
    ) {
        let ca = Authority::new("a").unwrap().pem();
        judge(&[("server", &server), ("token", &token), ("ca.crt", ca.as_bytes())]);
    }
}
