//! `hookherd proxy`, and managed certificates with servers that are not ours.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::serve::ListenerExt;
use hookherd_testbed::fixtures::MUTATING;
use hookherd_testbed::tools::Tool;
use hookherd_testbed::{Authority, Issued, Process, Scratch, Signal, check, free_port, http, webhook_routes};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::world::*;

/// A plain-HTTP webhook, with two more routes for these tests.
struct Function {
    port: u16,
    connections: Arc<AtomicUsize>,
    /// `/slow` has been called, and may answer.
    slow: Arc<[Notify; 2]>,
}

impl Function {
    async fn start() -> Self {
        let (connections, slow) = (Arc::new(AtomicUsize::new(0)), Arc::new([Notify::new(), Notify::new()]));
        let (count, gates, listener) =
            (connections.clone(), slow.clone(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let port = listener.local_addr().unwrap().port();
        let wait = move || async move {
            gates[0].notify_one();
            gates[1].notified().await;
            "late"
        };
        let echo = |uri: hyper::Uri, body: String| async move { format!("{uri} {body}") };
        let routes = webhook_routes().route("/slow", axum::routing::post(wait)).fallback(echo);
        let listener = listener.tap_io(move |_| _ = count.fetch_add(1, Ordering::Relaxed));
        tokio::spawn(async move { axum::serve(listener, routes).await });
        Self { port, connections, slow }
    }
}

struct Proxy {
    process: Process,
    port: u16,
    metrics: u16,
    dir: Scratch,
}

impl Proxy {
    async fn start(port: u16, pair: &Issued, to: &str, arguments: &[&str]) -> Self {
        let (dir, metrics) = (Scratch::new().unwrap(), free_port().unwrap());
        mount(&dir, "first", pair);
        let mut command = Command::new(binary());
        command.args(["proxy", "--to", to]).args(arguments).arg(format!("--listen=127.0.0.1:{port}"));
        command.arg(format!("--metrics-listen=127.0.0.1:{metrics}"));
        for (flag, name) in [("--cert", "tls.crt"), ("--key", "tls.key")] {
            std::os::unix::fs::symlink(format!("..data/{name}"), dir.path().join(name)).unwrap();
            command.arg(flag).arg(dir.path().join(name));
        }
        let process = Process::spawn(&mut command, dir.path().join("log")).unwrap();
        eventually("the proxy", async || check!(http::get(metrics, "/healthz").await?.0 == 200)).await;
        Self { process, port, metrics, dir }
    }

    async fn connect(&self, ca: &Authority, protocol: &str) -> anyhow::Result<Connection> {
        let mut config = ca.client_config()?;
        config.alpn_protocols = vec![protocol.into()];
        let tcp = TcpStream::connect(("127.0.0.1", self.port)).await?;
        let io = TokioIo::new(
            tokio_rustls::TlsConnector::from(Arc::new(config)).connect("localhost".try_into()?, tcp).await?,
        );
        Ok(if protocol == "h2" {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
            tokio::spawn(connection);
            Connection::Two(sender)
        } else {
            let (sender, connection) = http1::handshake(io).await?;
            tokio::spawn(connection);
            Connection::One(sender)
        })
    }

    async fn shows(&self, line: &str) {
        eventually(line, async || check!(http::get(self.metrics, "/metrics").await?.1.lines().any(|it| it == line)))
            .await;
    }
}

/// As the kubelet updates a Secret's volume: a new folder, and one symlink swapped.
fn mount(dir: &Scratch, version: &str, pair: &Issued) {
    std::fs::create_dir(dir.path().join(version)).unwrap();
    dir.write(&format!("{version}/tls.crt"), &pair.certificate).unwrap();
    dir.write(&format!("{version}/tls.key"), &pair.key).unwrap();
    std::os::unix::fs::symlink(version, dir.path().join("..data_tmp")).unwrap();
    std::fs::rename(dir.path().join("..data_tmp"), dir.path().join("..data")).unwrap();
}

enum Connection {
    One(http1::SendRequest<Full<Bytes>>),
    Two(http2::SendRequest<Full<Bytes>>),
}

impl Connection {
    async fn post(&mut self, path: &str, body: &str) -> (u16, String) {
        let request =
            hyper::Request::post(format!("https://localhost{path}")).body(Full::from(body.to_owned())).unwrap();
        let response = match self {
            Self::One(sender) => {
                sender.ready().await.unwrap();
                sender.send_request(request).await
            }
            Self::Two(sender) => sender.send_request(request).await,
        };
        let (head, body) = response.unwrap().into_parts();
        (head.status.as_u16(), String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap())
    }
}

async fn local(path: &str, arguments: &[&str]) -> (Function, Authority, Proxy) {
    let (function, ca) = (Function::start().await, Authority::new("first").unwrap());
    let (pair, to) = (ca.issue("proxy", &["localhost"]).unwrap(), format!("http://127.0.0.1:{}{path}", function.port));
    (function, ca, Proxy::start(free_port().unwrap(), &pair, &to, arguments).await)
}

#[tokio::test]
async fn both_protocols_are_forwarded_over_pooled_connections() {
    let (function, ca, proxy) = local("/base/", &[]).await;
    for protocol in ["h2", "http/1.1"] {
        let mut connection = proxy.connect(&ca, protocol).await.unwrap();
        for _ in 0..25 {
            assert_eq!(
                connection.post("/a/b?timeout=1s", "hello").await,
                (200, "/base/a/b?timeout=1s hello".to_owned())
            );
        }
        assert_eq!(connection.post("/?timeout=1s", "").await.1, "/base?timeout=1s ");
    }
    assert!(function.connections.load(Ordering::Relaxed) <= 10);
    proxy.shows(r#"hookherd_proxy_requests_total{result="answered"} 52"#).await;
    assert_eq!(http::get(proxy.metrics, "/readyz").await.unwrap().0, 200);
}

#[tokio::test]
async fn a_new_certificate_is_served_without_dropping_a_connection_and_a_broken_one_is_not() {
    let (_function, first, proxy) = local("", &[]).await;
    let mut open = [proxy.connect(&first, "h2").await.unwrap(), proxy.connect(&first, "http/1.1").await.unwrap()];
    let second = Authority::new("second").unwrap();
    let (good, other) =
        (second.issue("proxy", &["localhost"]).unwrap(), second.issue("other", &["localhost"]).unwrap());
    let expired =
        hookherd_pki::Pair::authority(jiff::Timestamp::UNIX_EPOCH, jiff::SignedDuration::from_hours(1)).unwrap();
    let broken = [
        Issued { certificate: expired.certificate.pem(), key: expired.key_pem().to_owned() },
        Issued { key: other.key, ..good.clone() },
        Issued { certificate: good.certificate[..200].to_owned(), ..good.clone() },
    ];
    for (index, pair) in broken.iter().enumerate() {
        mount(&proxy.dir, &format!("broken{index}"), pair);
        proxy.shows(&format!("hookherd_proxy_reload_failures_total {}", index + 1)).await;
        proxy.connect(&first, "h2").await.unwrap();
    }
    mount(&proxy.dir, "second", &good);
    eventually("the new certificate", async || proxy.connect(&second, "h2").await).await;
    assert!(proxy.connect(&first, "h2").await.is_err() && !proxy.process.log().contains("PRIVATE"));
    for connection in &mut open {
        assert_eq!(connection.post("/echo", "").await.0, 200);
    }
}

#[tokio::test]
async fn limits_and_a_dead_upstream_give_errors() {
    let (_function, ca, proxy) = local("", &["--timeout=1s", "--max-body=100"]).await;
    let mut connection = proxy.connect(&ca, "h2").await.unwrap();
    assert_eq!(connection.post("/echo", &"x".repeat(101)).await.0, 413);
    assert_eq!(connection.post("/echo", &"x".repeat(100)).await.0, 502, "the answer is longer still");
    assert_eq!(connection.post("/slow", "").await.0, 504);

    let (pair, nobody) =
        (ca.issue("proxy", &["localhost"]).unwrap(), format!("http://127.0.0.1:{}", free_port().unwrap()));
    let proxy = Proxy::start(free_port().unwrap(), &pair, &nobody, &[]).await;
    let (code, body) = proxy.connect(&ca, "http/1.1").await.unwrap().post("/deny", "{}").await;
    assert!(code == 502 && body.contains("refused") && !body.contains("allowed"), "{body}");
    assert_eq!(http::get(proxy.metrics, "/readyz").await.unwrap().0, 503);

    for (to, words) in [
        ("https://localhost", "plain-HTTP URL"),
        ("http://localhost:99999", "plain-HTTP URL"),
        ("http://me@localhost", "plain-HTTP URL"),
        ("http://localhost", "cannot read /absent"),
    ] {
        let mut command = Command::new(binary());
        command.args(["proxy", "--listen=127.0.0.1:0", "--cert=/absent", "--key=/absent", "--to", to]);
        let ran = run(command).await;
        assert!(ran.code == Some(2) && ran.stderr.contains(words), "{ran:?}");
    }
}

#[tokio::test]
async fn sigterm_lets_requests_under_way_finish() {
    for protocol in ["h2", "http/1.1"] {
        let (function, ca, mut proxy) = local("", &[]).await;
        let (mut busy, _idle) =
            (proxy.connect(&ca, protocol).await.unwrap(), proxy.connect(&ca, protocol).await.unwrap());
        let stop = async {
            function.slow[0].notified().await;
            proxy.process.signal(Signal::TERM).unwrap();
            eventually("the port to close", async || check!(proxy.connect(&ca, protocol).await.is_err())).await;
            function.slow[1].notify_one();
        };
        assert_eq!(tokio::join!(busy.post("/slow", ""), stop).0, (200, "late".to_owned()));
        let ended = async || check!(proxy.process.exited()?.is_some_and(|status| status.success()));
        hookherd_testbed::wait::within(Duration::from_secs(20), "an end before the drain's own deadline", ended)
            .await
            .unwrap();
    }
}

/// A mutating webhook on a free port, whose managed certificate is issued.
async fn mutating() -> (World, Tenant, u16) {
    let (world, port) = (World::new().await, free_port().unwrap());
    let tenant = world.tenant("a", 0).await;
    let spec = json!({"endpoint": {"mode": "URL", "url": format!("https://localhost:{port}")}, "ca": world.managed(json!({}), "1h")});
    let set = world.set("policy", &[&world.configuration(MUTATING, "hooks")], spec).await;
    world.verdict(&set, "False", "BackendNotReady").await;
    (world, tenant, port)
}

#[tokio::test]
async fn a_plain_http_function_behind_the_proxy_mutates_objects_in_a_tenant() {
    let ((world, tenant, port), function) = (mutating().await, Function::start().await);
    let _proxy =
        Proxy::start(port, &world.served().await.pair, &format!("http://127.0.0.1:{}", function.port), &[]).await;
    tenant.mutates(&world.id).await;
    world.ready(&format!("{SETS}/policy"), 1).await;
}

#[tokio::test]
async fn a_kopf_server_with_our_certificate_mutates_objects_in_a_tenant() {
    const OPERATOR: &str = r#"
import os
import kopf

@kopf.on.startup()
def configure(settings, **_):
    settings.admission.managed = None
    settings.admission.server = kopf.WebhookServer(
        addr="127.0.0.1", port=int(os.environ["PORT"]), certfile="tls.crt", pkeyfile="tls.key")

@kopf.on.mutate("configmaps", id="mutate")
def mutate(patch, **_):
    patch.metadata.annotations["mutated"] = "yes"
"#;
    let mut kopf = tokio::task::spawn_blocking(|| Tool::Kopf.command().unwrap()).await.unwrap();
    let (world, tenant, port) = mutating().await;
    let Issued { certificate, key } = world.served().await.pair;
    for (name, content) in [("tls.crt", certificate.as_str()), ("tls.key", &key), ("hooks.py", OPERATOR)] {
        world.dir.write(name, content).unwrap();
    }
    kopf.args(["run", "--standalone", "-A", "hooks.py"]).current_dir(world.dir.path()).env("PORT", port.to_string());
    kopf.env("KUBECONFIG", tenant.cluster.admin_kubeconfig().unwrap());
    let _kopf = Process::spawn(&mut kopf, world.dir.path().join("kopf.log")).unwrap();
    tenant.mutates(&world.id).await;
}

#[tokio::test]
async fn unfinished_bodies_and_idle_connections_keep_no_real_call_out_and_stay_within_the_budgets() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let (_function, ca, proxy) = local("", &["--max-connections=100"]).await;
    let mut kept = proxy.connect(&ca, "h2").await.unwrap();
    assert_eq!(kept.post("/a", "first").await.0, 200);
    let before = proxy.process.peak_memory().unwrap();

    let (tls, body) = (tokio_rustls::TlsConnector::from(Arc::new(ca.client_config().unwrap())), vec![b'x'; 7 << 20]);
    let mut unfinished = Vec::new();
    for _ in 0..80 {
        let tcp = TcpStream::connect(("127.0.0.1", proxy.port)).await.unwrap();
        let mut stream = tls.connect("localhost".try_into().unwrap(), tcp).await.unwrap();
        stream.write_all(b"POST /a HTTP/1.1\r\nhost: a\r\ncontent-length: 8000000\r\n\r\n").await.unwrap();
        stream.write_all(&body).await.unwrap();
        unfinished.push(stream);
    }
    let mut answer = [0; 12];
    unfinished[0].read_exact(&mut answer).await.unwrap();
    assert_eq!(&answer, b"HTTP/1.1 503");
    let large = "y".repeat(1 << 20);
    assert_eq!(proxy.connect(&ca, "http/1.1").await.unwrap().post("/a", &large).await, (200, format!("/a {large}")));

    let mut idle = Vec::new();
    for _ in 0..500 {
        idle.push(TcpStream::connect(("127.0.0.1", proxy.port)).await.unwrap());
    }
    assert_eq!(proxy.connect(&ca, "http/1.1").await.unwrap().post("/a", "new").await.0, 200);
    assert_eq!(kept.post("/a", "the connection that was in use is still open").await.0, 200);
    assert!(std::fs::read_dir(format!("/proc/{}/fd", proxy.process.id())).unwrap().count() < 130);
    let growth = proxy.process.peak_memory().unwrap() - before;
    println!("{growth} MiB");
    assert!(growth < 192, "{growth} MiB");
}

#[tokio::test]
async fn answers_that_nobody_reads_keep_no_real_call_out() {
    let (_function, ca, proxy) = local("", &["--max-body=65536", "--max-buffered=2097152"]).await;
    let mut config = ca.client_config().unwrap();
    config.alpn_protocols = vec!["h2".into()];
    let tcp = TcpStream::connect(("127.0.0.1", proxy.port)).await.unwrap();
    let tls = tokio_rustls::TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), tcp).await;
    let mut builder = http2::Builder::new(TokioExecutor::new());
    let (mut sender, connection) =
        builder.initial_stream_window_size(1).handshake(TokioIo::new(tls.unwrap())).await.unwrap();
    let connection = tokio::spawn(connection);
    let mut unread = Vec::new();
    for _ in 0..100 {
        let request =
            hyper::Request::post("https://localhost/a").body(Full::<Bytes>::from("x".repeat(40_000))).unwrap();
        unread.extend(sender.send_request(request).await);
    }
    let mut real = proxy.connect(&ca, "h2").await.unwrap();
    eventually("a real call", async || check!(real.post("/a", &"y".repeat(40_000)).await.0 == 200)).await;
    eventually("the end of the connection", async || check!(connection.is_finished())).await;
}
