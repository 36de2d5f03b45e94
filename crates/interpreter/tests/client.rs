//! The client, against a webhook over real TLS.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hookherd_interpreter::{Cache, Client, Error, Hook, MAX_REPLY_BYTES, Operation, Reply, Request};
use hookherd_testbed::karmada::{Answer, Interpreter, configuration};
use hookherd_testbed::{Authority, Issued, check, free_port, wait};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

const NEVER: Duration = Duration::from_secs(3600);

/// The hook of `server`, with `changes` merged in.
fn hook(name: &str, server: &Interpreter, changes: Value) -> Arc<Hook> {
    let (mut cache, mut configuration) = (Cache::default(), configuration(name, server, &["*"], "", "Pod"));
    json_patch::merge(&mut configuration["webhooks"][0], &changes);
    cache.listed([configuration]);
    cache.select(Operation::Retain, "v1", "Pod").unwrap().unwrap().winner
}

fn retain() -> Request {
    let object = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}});
    Request::Retain { observed: object.clone(), object }
}

/// A client, and the outcomes that it has reported.
fn client() -> (Client, Arc<Mutex<Vec<&'static str>>>) {
    let outcomes = Arc::new(Mutex::new(Vec::new()));
    let shared = outcomes.clone();
    let client = Client::new(None, move |operation, outcome, _| {
        assert_eq!(operation, Operation::Retain);
        shared.lock().push(outcome);
    });
    (client, outcomes)
}

/// Calls twice, because the words must not vary.
async fn failure(hook: &Hook, words: &str, outcome: &str) -> String {
    let (client, outcomes) = client();
    let said = client.call(hook, &retain()).await.unwrap_err().to_string();
    assert!(said.contains(words) && said.len() < 400 && !said.contains('\n'), "no {words:?} in: {said}");
    assert_eq!(client.call(hook, &retain()).await.unwrap_err().to_string(), said);
    assert_eq!(*outcomes.lock(), [outcome; 2]);
    said
}

#[tokio::test]
async fn each_bad_reply_has_its_own_steady_error() {
    let server = Interpreter::start().await.unwrap();
    let (hook, mut said) = (hook("a", &server, json!({})), BTreeSet::new());
    let unread = json!({"uid": "", "successful": false, "status": {"code": 400, "message": "unreadable"}});
    for (answer, words, outcome) in [
        (Answer::with(json!({"uid": "other"})), "wrong uid", "bad_reply"),
        (Answer::with(json!({"patch": "W10="})), "missing response.patchType", "bad_reply"),
        (Answer::raw(200, "{}"), "missing response", "bad_reply"),
        (Answer::raw(200, "<html>"), "not JSON", "bad_reply"),
        (Answer::raw(200, " ".repeat(MAX_REPLY_BYTES + 1)), "too large", "bad_reply"),
        (Answer::with(json!({"patch": "!", "patchType": "JSONPatch"})), "not base64", "bad_patch"),
        (Answer::patch(json!({"spec": {}})), "not a list of JSON Patch", "bad_patch"),
        (Answer::patch(json!([{"op": "remove", "path": "/spec/a"}])), "operation 0 at /spec/a", "bad_patch"),
        (Answer::patch(json!([{"op": "remove", "path": "/metadata/name"}])), "changes metadata.name", "bad_patch"),
        (Answer::with(unread), "failure (code 400): unreadable", "refused"),
        (Answer::failure(&"é\n".repeat(9000)), "é é", "refused"),
        (Answer::raw(503, ""), "HTTP 503", "http"),
        (Answer::raw(307, ""), "redirects are not followed", "http"),
    ] {
        let before = server.requests().len();
        server.answer(move |_| answer.clone());
        assert!(said.insert(failure(&hook, words, outcome).await));
        assert_eq!(server.requests().len(), before + 2, "nothing is sent again");
    }
    server.answer(|request| Answer::failure(&format!("lost {}", request["uid"].as_str().unwrap())));
    failure(&hook, "lost <uid>", "refused").await;
}

#[tokio::test]
async fn a_hook_that_cannot_be_called_says_why() {
    let server = Interpreter::start().await.unwrap();
    let with = |client_config: Value| hook("a", &server, json!({"clientConfig": client_config}));
    let at = |port: u16| with(json!({"url": format!("https://127.0.0.1:{port}")}));
    failure(&at(free_port().unwrap()), "connection refused", "unreachable").await;
    failure(&with(json!({"caBundle": "Cg=="})), "caBundle must be PEM", "invalid").await;
    failure(&with(json!({"url": server.url().replace("https", "http")})), "must be an https URL", "invalid").await;
    let service = json!({"url": null, "service": {"namespace": "n", "name": "s"}});
    failure(&with(service), "Service n/s cannot be looked up without a cluster", "unreachable").await;
    for (reply, words, outcome) in
        [("HTTP/1.1 400 Bad Request\r\n\r\n", "does not speak TLS", "tls"), ("", "connection ended", "unreachable")]
    {
        let plain = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let hook = at(plain.local_addr().unwrap().port());
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = plain.accept().await {
                _ = stream.read(&mut [0; 4096]).await;
                _ = stream.write_all(reply.as_bytes()).await;
            }
        });
        failure(&hook, words, outcome).await;
    }
    assert_eq!(server.connections(), 0);
}

#[tokio::test]
async fn the_deadline_covers_the_handshake_and_the_reply() {
    let (server, mute) = (Interpreter::start().await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    server.answer(|_| Answer::with(json!({})).after(NEVER));
    for url in [server.url(), format!("https://{}", mute.local_addr().unwrap())] {
        let hook = hook("a", &server, json!({"timeoutSeconds": 1, "clientConfig": {"url": url}}));
        failure(&hook, "no reply within 1 s", "timeout").await;
    }
    assert_eq!(server.targets(), ["/interpret?timeout=1s"; 2]);
}

#[tokio::test]
async fn only_a_current_certificate_of_the_bundle_for_the_host_is_trusted() {
    let server = Interpreter::start().await.unwrap();
    let usual = hook("a", &server, json!({}));
    server.serve(&Authority::new("other").unwrap().issue("x", &["127.0.0.1"]).unwrap()).unwrap();
    failure(&usual, "certificate is not signed by a CA in clientConfig.caBundle", "tls").await;
    server.serve(&server.ca.issue("x", &["localhost"]).unwrap()).unwrap();
    failure(&usual, "certificate is not for the name 127.0.0.1", "tls").await;

    let self_signed = |host: &str, from: i32, until: i32| {
        let (mut params, key) = (CertificateParams::new([host.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (params.not_before, params.not_after) = (date_time_ymd(from, 1, 1), date_time_ymd(until, 1, 1));
        let issued = Issued { certificate: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() };
        server.serve(&issued).unwrap();
        let bundle = BASE64_STANDARD.encode(server.ca.pem() + &issued.certificate);
        hook("a", &server, json!({"clientConfig": {"caBundle": bundle}}))
    };
    failure(&self_signed("127.0.0.1", 2000, 2001), "has expired", "tls").await;
    failure(&self_signed("127.0.0.1", 3000, 3001), "not valid yet", "tls").await;
    failure(&self_signed("localhost", 2000, 3000), "not for the name", "tls").await;
    let pinned = self_signed("127.0.0.1", 2000, 3000);
    failure(&usual, "not signed by a CA in clientConfig.caBundle", "tls").await;
    assert!(server.requests().is_empty());
    client().0.call(&pinned, &retain()).await.unwrap();
}

#[tokio::test]
async fn connections_are_reused_until_the_hook_changes() {
    let (server, (client, outcomes)) = (Interpreter::start().await.unwrap(), client());
    for _ in 0..20 {
        let reply = client.clone().call(&hook("a", &server, json!({})), &retain()).await;
        assert_eq!(reply, Ok(Reply::Object(retain().object().clone())));
    }
    assert!(server.connections() < 10, "{}", server.connections());
    assert_eq!(*outcomes.lock(), ["ok"; 20]);
    let rotated = hook("a", &server, json!({"clientConfig": {"caBundle": Authority::new("new").unwrap().base64()}}));
    assert!(matches!(client.call(&rotated, &retain()).await, Err(Error::Tls(_))));
}

#[tokio::test]
async fn a_stuck_hook_holds_a_bounded_number_of_connections_and_no_other_hook() {
    let (stuck, quick) = (Interpreter::start().await.unwrap(), Interpreter::start().await.unwrap());
    let ((client, outcomes), slow) = (client(), hook("a", &stuck, json!({"timeoutSeconds": 30})));
    stuck.answer(|_| Answer::with(json!({})).after(NEVER));
    let spawn = |_| {
        let (client, slow) = (client.clone(), slow.clone());
        tokio::spawn(async move { client.call(&slow, &retain()).await })
    };
    let calls: Vec<_> = (0..100).map(spawn).collect();
    wait::until("the calls to arrive", async || check!(stuck.requests().len() >= 64, "too few")).await.unwrap();
    client.call(&hook("b", &quick, json!({})), &retain()).await.unwrap();
    assert_eq!(stuck.connections(), 64);
    for call in &calls {
        call.abort();
    }
    futures::future::join_all(calls).await;
    assert_eq!(*outcomes.lock(), [&["ok"][..], &["cancelled"; 100]].concat());
}

#[tokio::test]
async fn a_reply_that_ends_by_hanging_up_counts_if_it_is_whole() {
    let server = Interpreter::start().await.unwrap();
    let tls = TlsAcceptor::from(server.ca.issue("x", &["127.0.0.1"]).unwrap().server_config().unwrap());
    let whole = r#"{"response": {"successful": false, "status": {"message": "understood"}}}"#;
    for (body, words, outcome) in [(whole, "understood", "refused"), (&whole[..30], "connection ended", "unreachable")]
    {
        let (listener, tls) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), tls.clone());
        let url = format!("https://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (mut stream, mut request) = (tls.accept(stream).await.unwrap(), Vec::new());
                let has_body = |bytes: &[u8]| {
                    let text = String::from_utf8_lossy(bytes);
                    text.split_once("\r\n\r\n").is_some_and(|(_, body)| body.parse::<Value>().is_ok())
                };
                while !has_body(&request) {
                    assert_ne!(stream.read_buf(&mut request).await.unwrap(), 0);
                }
                stream.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{body}").as_bytes()).await.unwrap();
            }
        });
        failure(&hook("a", &server, json!({"clientConfig": {"url": url}})), words, outcome).await;
    }
}
