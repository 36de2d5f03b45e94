use futures::FutureExt;
use serde_json::{Value, json};

use super::*;

const CANARY: &str = "s3cr3t-canary";

fn read(entries: &[(&str, &str)], server: Option<&str>) -> Result<Config, Invalid> {
    let data = entries.iter().map(|(key, value)| (key.to_string(), ByteString(value.as_bytes().to_vec()))).collect();
    let config = from_secret(&data, None, server, &[])?;
    crate::http::check(&config).now_or_never().unwrap().map(|()| config)
}

fn kubeconfig(cluster: Value, user: Value) -> String {
    let mut full = json!({"server": "https://a.invalid"});
    full.as_object_mut().unwrap().extend(cluster.as_object().unwrap().clone());
    json!({
        "current-context": "b",
        "contexts": [
            {"name": "a", "context": {"cluster": "other", "user": "other"}},
            {"name": "b", "context": {"cluster": "c", "user": "u"}},
        ],
        "clusters": [{"name": "other", "cluster": {"certificate-authority": "/x"}}, {"name": "c", "cluster": full}],
        "users": [{"name": "other", "user": {"exec": {"command": "x"}}}, {"name": "u", "user": user}],
    })
    .to_string()
}

#[test]
fn only_the_current_context_counts_and_spec_server_wins() {
    let content = kubeconfig(json!({"insecure-skip-tls-verify": false}), json!({"token": "t\n", "tokenFile": ""}));
    let credentials = read(&[("value", &content)], None).unwrap();
    assert_eq!(credentials.address(), "https://a.invalid");
    assert_eq!(credentials.user().token.as_ref().unwrap().read().unwrap(), "t");
    assert_eq!(read(&[("value", &content)], Some("https://b.invalid")).unwrap().address(), "https://b.invalid");
}

#[test]
fn each_refusal_names_its_cause_and_quotes_nothing() {
    let token = || json!({"token": CANARY});
    let cluster = |cluster| vec![("value", kubeconfig(cluster, token()))];
    let user = |user| vec![("value", kubeconfig(json!({}), user))];
    let argo = |config: Value| vec![("server", "https://a.invalid".to_owned()), ("config", config.to_string())];
    let cases = [
        (cluster(json!({"certificate-authority": CANARY})), "certificate-authority names a file"),
        (cluster(json!({"insecure-skip-tls-verify": true})), "insecure-skip-tls-verify"),
        (cluster(json!({"server": "http://a.invalid"})), "not an https URL"),
        (cluster(json!({"server": format!("https://u:{CANARY}@a.invalid")})), "without user info"),
        (user(json!({"tokenFile": CANARY})), "tokenFile names a file"),
        (user(json!({"client-key": CANARY})), "client-key names a file"),
        (user(json!({"client-certificate": CANARY})), "client-certificate names a file"),
        (user(json!({"auth-provider": {"config": {"cmd-path": CANARY}}})), "auth-provider"),
        (user(json!({"token": "t", "as": CANARY})), "as is not supported"),
        (user(json!({"exec": {"command": CANARY, "args": [CANARY]}})), "--allow-exec"),
        (user(json!({"token": format!("{CANARY}\nx")})), "token is empty, or has"),
        (user(json!({"client-key-data": "YQ=="})), "only as a pair"),
        (user(json!({"client-key-data": CANARY})), "client-key-data is not base64"),
        (user(json!({})), "no token"),
        (vec![("value", format!("a: b\ntoken: [{CANARY}\n"))], "not valid YAML (line"),
        (vec![("value", CANARY.to_owned())], "not a kubeconfig"),
        (vec![("other", CANARY.to_owned())], "set secretRef.key"),
        (vec![("token", CANARY.to_owned())], "set spec.server"),
        (argo(json!({"bearerToken": CANARY, "tlsClientConfig": {"insecure": true}})), "insecure turns off"),
        (argo(json!({"awsAuthConfig": {"clusterName": CANARY}})), "awsAuthConfig"),
        (argo(json!({"execProviderConfig": {"command": CANARY}})), "--allow-exec"),
    ];
    for (entries, cause) in cases {
        let entries: Vec<_> = entries.iter().map(|(key, value)| (*key, value.as_str())).collect();
        let message = read(&entries, None).err().unwrap_or_else(|| panic!("accepted: {cause}")).to_string();
        assert!(message.contains(cause) && !message.contains(CANARY), "{message}");
    }
}

#[test]
fn a_ca_that_is_not_pem_does_not_fall_back_to_the_system_roots() {
    let refusal = read(&[("token", "t"), ("ca.crt", "garbage")], Some("https://a.invalid")).err();
    assert_eq!(refusal, Some(malformed("CA is not a PEM certificate")));
}
