//! A table of kubeconfigs and certificates, each tried with the real kubectl, with a command and with the controller.

use base64::prelude::*;
use hookherd_testbed::tools::Tool;
use hookherd_testbed::{Gateway, Issued, Scratch, check, fixtures};
use serde_json::{Value, json};

use super::{both_clients, onboard, tool};
use crate::world::*;

#[derive(Clone, Copy)]
enum Outcome {
    Works,
    /// Nobody reaches the cluster, and hookherd says this.
    Fails(&'static str),
    /// kubectl and the commands reach it, and the controller's allow-list says this.
    NotAllowed(&'static str),
    /// kubectl reaches it, and hookherd says this.
    Unsupported(&'static str),
}
use Outcome::*;

async fn compare(world: &World, rows: Vec<(&str, Vec<u8>, Outcome)>) {
    let mut tenants = Vec::new();
    for (index, (name, kubeconfig, outcome)) in rows.iter().enumerate() {
        let file = world.dir.write(&format!("row-{index}"), kubeconfig).unwrap();
        let [mut kubectl, mut hookherd] = both_clients(&world.dir).await;
        kubectl.env("KUBECONFIG", &file);
        hookherd.env("KUBECONFIG", &file);
        let (kubectl, hookherd) = tokio::join!(run(kubectl), run(hookherd));
        assert_eq!(kubectl.code == Some(0), !matches!(outcome, Fails(_)), "{name}: {kubectl:?}");
        match outcome {
            Works | NotAllowed(_) => assert_eq!(hookherd.code, Some(0), "{name}: {hookherd:?}"),
            Fails(words) | Unsupported(words) => {
                assert!(hookherd.code == Some(2) && hookherd.stderr.contains(words), "{name}: {hookherd:?}")
            }
        }
        tenants.push(onboard(world, &format!("row-{index}"), kubeconfig).await);
    }
    for (tenant, (name, _, outcome)) in tenants.iter().zip(rows) {
        eventually(name, async || {
            let ready = condition(&world.hub.get(tenant).await?, "Ready").clone();
            let fits = match outcome {
                Works => ready["reason"] == "Synced",
                Fails(words) | NotAllowed(words) | Unsupported(words) => {
                    ready["status"] == "False" && ready["message"].as_str().is_some_and(|it| it.contains(words))
                }
            };
            check!(fits, "{ready}")
        })
        .await;
    }
}

/// A token of the hub, which serves as the cluster here, and rights for a certificate with the name `user`.
async fn login(world: &World) -> (String, String) {
    let user = format!("{}-user", world.id);
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    world.hub.grant(&format!("{user}-certificate"), &user, &everything).await.unwrap();
    (world.hub.account(&user, &everything).await.unwrap(), user)
}

fn with(mut object: Value, changes: Value) -> Value {
    object.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    object
}

fn encoded(text: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(text)
}

#[tokio::test]
async fn a_kubeconfig_means_what_it_means_to_kubectl() {
    let world = World::new().await;
    let ((token, user), hub) = (login(&world).await, world.hub_cluster());
    let cluster = json!({"server": hub.url(), "certificate-authority-data": hub.ca.base64()});
    let bearer = json!({"token": token});
    let yaml = |value: &Value| serde_saphyr::to_string(value).unwrap();
    let of = |changes: Value, user: &Value| yaml(&fixtures::kubeconfig(with(cluster.clone(), changes), user.clone()));
    let (plain, whole) = (of(json!({}), &bearer), fixtures::kubeconfig(cluster.clone(), bearer.clone()));
    let as_user = |user: Value| of(json!({}), &user);
    let pair = hub.ca.issue(&user, &[]).unwrap();
    for (name, content) in
        [("ca", hub.ca.pem()), ("crt", pair.certificate), ("key", pair.key), ("token", format!("{token}\n"))]
    {
        world.dir.write(name, content).unwrap();
    }
    world.script("plugin", r#"printf '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"%s"}}' "$TOKEN""#);
    let exec = |command: &str| {
        let env = json!([{"name": "TOKEN", "value": token}]);
        json!({"apiVersion": "client.authentication.k8s.io/v1", "command": command, "env": env, "interactiveMode": "Never"})
    };
    let wrapped: Vec<_> =
        hub.ca.base64().as_bytes().chunks(64).map(|line| String::from_utf8_lossy(line).into_owned()).collect();
    let broken = json!({"name": "other", "cluster": {"server": "::", "certificate-authority": "/absent"}});
    let twin = json!({"name": "it", "cluster": {"server": "https://127.0.0.1:1"}});
    let clusters = |other: Value| yaml(&with(whole.clone(), json!({"clusters": [other, whole["clusters"][0]]})));
    let empty =
        json!({"client-certificate-data": "", "client-key-data": "", "username": "", "as-groups": [], "exec": null});
    let no_ca = |changes: Value| with(json!({"certificate-authority-data": null}), changes);

    let rows = [
        ("plain", plain.clone(), Works),
        ("JSON with tabs", format!("{whole:#}").replace("  ", "\t"), Works),
        ("Windows", format!("\u{FEFF}{}", plain.replace('\n', "\r\n")), Works),
        ("a second document", format!("---\n{plain}---\nkind: Other\n"), Works),
        ("a broken second document", format!("{plain}---\nkind: [\n"), Works),
        ("a name like a huge number", plain.replace(": it\n", ": 12e3456\n"), Works),
        (
            "many merges",
            plain.replace(
                "clusters:\n",
                &format!(
                    "x: &x {{a: b}}\nclusters:\n{}",
                    (0..200).map(|it| format!("- {{<<: *x, name: n{it}}}\n")).collect::<String>()
                ),
            ),
            Works,
        ),
        ("a key beside a token", as_user(json!({"token": token, "client-key-data": encoded("left over")})), Works),
        (
            "half a certificate before the CA",
            of(
                json!({"certificate-authority-data": encoded(format!("{}\n{}", &hub.ca.pem()[..90], hub.ca.pem()))}),
                &bearer,
            ),
            Works,
        ),
        (
            "a comment without a space",
            format!("{plain}preferences: {{}}# none\n"),
            Unsupported("put one before the `#`"),
        ),
        ("a repeated key", format!("current-context: none\n{plain}"), Works),
        ("a wrapped CA", of(json!({"certificate-authority-data": wrapped.join("\n") + "\n"}), &bearer), Works),
        (
            "text around the CA",
            of(json!({"certificate-authority-data": encoded(format!("subject=x\n{}end\n", hub.ca.pem()))}), &bearer),
            Works,
        ),
        (
            "empty strings",
            of(
                json!({"proxy-url": "", "tls-server-name": "", "certificate-authority": ""}),
                &with(bearer.clone(), empty),
            ),
            Works,
        ),
        ("a trailing slash", of(json!({"server": hub.url() + "/"}), &bearer), Works),
        ("a token beside a plugin", as_user(with(bearer.clone(), json!({"exec": exec("/absent")}))), Works),
        ("a broken cluster that is not used", clusters(broken), Works),
        ("a relative CA file", of(no_ca(json!({"certificate-authority": "ca"})), &bearer), NotAllowed("names a file")),
        (
            "a relative pair",
            as_user(json!({"client-certificate": "crt", "client-key": "key"})),
            NotAllowed("names a file"),
        ),
        ("a token file with a line break", as_user(json!({"tokenFile": "token"})), NotAllowed("names a file")),
        ("a relative plugin with variables", as_user(json!({"exec": exec("./plugin")})), NotAllowed("--allow-exec")),
        ("no verification", of(no_ca(json!({"insecure-skip-tls-verify": true})), &bearer), NotAllowed("turns off TLS")),
        ("impersonation", as_user(with(bearer.clone(), json!({"as": user}))), NotAllowed("as is not supported")),
        ("no scheme", of(json!({"server": format!("127.0.0.1:{}", hub.port)}), &bearer), Fails("its server is not")),
        ("two clusters of one name", clusters(twin), Fails("two different entries")),
        (
            "a CA that is not encoded",
            of(json!({"certificate-authority-data": hub.ca.pem()}), &bearer),
            Fails("it is PEM, so encode it"),
        ),
        (
            "a CA that is none",
            of(json!({"certificate-authority-data": encoded("none")}), &bearer),
            Fails("CA is not a PEM"),
        ),
        (
            "a CA and no verification",
            of(json!({"insecure-skip-tls-verify": true}), &bearer),
            Fails("insecure-skip-tls-verify"),
        ),
        (
            "a missing cluster",
            yaml(&with(whole.clone(), json!({"contexts": [{"name": "it", "context": {"cluster": "x"}}]}))),
            Fails("its context's cluster"),
        ),
    ];
    let utf16 = format!("\u{FEFF}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let rows = rows.into_iter().map(|(name, text, outcome)| (name, text.into_bytes(), outcome));
    compare(&world, rows.chain([("PowerShell's UTF-16", utf16, Works)]).collect()).await;

    // Of several files, the first to have a name wins, and one that is missing is passed over.
    let first = json!({"current-context": "it", "users": whole["users"], "clusters": null});
    let second = with(whole, json!({"current-context": "none", "users": [{"name": "it", "user": {"token": "wrong"}}]}));
    let files = [
        world.dir.path().join("absent"),
        world.dir.write("first", yaml(&first)).unwrap(),
        world.dir.write("second", yaml(&second)).unwrap(),
    ];
    for mut client in both_clients(&world.dir).await {
        client.env("KUBECONFIG", std::env::join_paths(&files).unwrap());
        run(client).await.ok();
    }
}

/// Makes `name`.crt and `name`.key with openssl, signed by the pair `issuer` or else by itself.
async fn make(dir: &Scratch, name: &str, key: &str, issuer: Option<&str>, options: &str) -> Issued {
    let (algorithm, option) = match key {
        "ed25519" => ("ed25519", None),
        _ if key.starts_with("rsa") => (key, None),
        curve => ("ec", Some(format!("-pkeyopt=ec_paramgen_curve:{curve}"))),
    };
    let mut openssl = tool(Tool::Openssl).await;
    openssl
        .current_dir(dir.path())
        .args(["req", "-x509", "-noenc", "-config=/dev/null", "-newkey", algorithm])
        .args(option);
    openssl.args([format!("-subj=/CN={name}"), format!("-out={name}.crt"), format!("-keyout={name}.key")]);
    openssl.args(issuer.into_iter().flat_map(|it| [format!("-CA={it}.crt"), format!("-CAkey={it}.key")]));
    openssl.args(options.split_whitespace());
    run(openssl).await.ok();
    let read = |ending: &str| std::fs::read_to_string(dir.path().join(format!("{name}.{ending}"))).unwrap();
    Issued { certificate: read("crt"), key: read("key") }
}

#[tokio::test]
async fn a_certificate_that_kubectl_takes_is_taken_or_gets_its_true_cause() {
    const CA: &str = "-addext=basicConstraints=critical,CA:TRUE";
    const HOST: &str = "-addext=subjectAltName=IP:127.0.0.1";
    const PAST: &str = "-not_before=20200101000000Z -not_after=20210101000000Z";
    let world = World::new().await;
    let ((token, user), hub, dir) = (login(&world).await, world.hub_cluster(), &world.dir);
    dir.write("hub.crt", hub.ca.pem()).unwrap();
    dir.write("hub.key", hub.ca.key_pem()).unwrap();
    let mut rows = Vec::new();

    let client = |certificate: &str, key: &str| {
        let cluster = json!({"server": hub.url(), "certificate-authority-data": hub.ca.base64()});
        let pair = json!({"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)});
        fixtures::kubeconfig(cluster, pair).to_string().into_bytes()
    };
    for (name, key, options, outcome) in [
        ("a client of X.509 version 1", "rsa:2048", "-x509v1", Works),
        ("a client on P-384", "P-384", "", Works),
        ("a client on P-521", "P-521", "", Works),
        ("a client on Ed25519", "ed25519", "", Works),
        ("a client with a small RSA key", "rsa:1024", "", Unsupported("RSA of 2048")),
    ] {
        let Issued { certificate, key } = make(dir, &user, key, Some("hub"), options).await;
        rows.push((name, client(&certificate, &key), outcome));
    }
    for (name, key) in [("a key in PKCS #1", "rsa:2048"), ("a key in SEC 1", "P-256")] {
        let pair = make(dir, &user, key, Some("hub"), "").await;
        let mut convert = tool(Tool::Openssl).await;
        convert.current_dir(dir.path()).args(["pkey", "-traditional", &format!("-in={user}.key")]);
        let both = pair.certificate + &run(convert).await.ok().stdout;
        rows.push((name, client(&both, &both), Works));
    }
    let (one, another) = (hub.ca.issue(&user, &[]).unwrap(), hub.ca.issue(&user, &[]).unwrap());
    rows.push(("another certificate's key", client(&one.certificate, &another.key), Fails("does not belong")));

    let (own, only_client) = (format!("{CA} {HOST}"), format!("{HOST} -addext=extendedKeyUsage=clientAuth"));
    let (old_ca, old_leaf, sha1) = (format!("{CA} {PAST}"), format!("{HOST} {PAST}"), format!("{HOST} -sha1"));
    let mut gateways = Vec::new();
    // The CA's key and options, if there is a CA; the server's; and whether the kubeconfig trusts the server's own certificate.
    for (name, ca, (key, options), is_pinned, outcome) in [
        ("a server on P-521", Some(("P-521", CA)), ("P-521", HOST), false, Works),
        ("a server on Ed25519", Some(("ed25519", CA)), ("ed25519", HOST), false, Works),
        ("a CA of version 1", Some(("rsa:2048", "-x509v1")), ("P-256", HOST), false, Works),
        ("a self-signed server as its CA", None, ("P-256", own.as_str()), true, Works),
        ("a signed server as its own CA", Some(("P-256", CA)), ("P-256", HOST), true, Works),
        ("a server that is marked as a CA", Some(("P-256", CA)), ("P-256", &own), false, Unsupported("CA:TRUE")),
        ("a CA with a small RSA key", Some(("rsa:1024", CA)), ("P-256", HOST), false, Unsupported("under 2048 bits")),
        ("a self-signed stranger", None, ("P-256", &own), false, Fails("not signed by the CA")),
        (
            "a trusted certificate of another name",
            None,
            ("P-256", "-addext=subjectAltName=DNS:other"),
            true,
            Fails("another name"),
        ),
        ("a trusted certificate for clients", None, ("P-256", &only_client), true, Fails("not for serverAuth")),
        (
            "only a common name",
            Some(("P-256", CA)),
            ("P-256", "-addext=keyUsage=digitalSignature"),
            false,
            Fails("no subjectAltName"),
        ),
        ("an expired server", Some(("P-256", CA)), ("P-256", &old_leaf), false, Fails("certificate has expired")),
        ("an expired CA", Some(("P-256", old_ca.as_str())), ("P-256", HOST), false, Fails("CA has expired")),
        ("SHA-1", Some(("rsa:2048", CA)), ("P-256", &sha1), false, Fails("SHA-1")),
    ] {
        let mut trusted = hub.ca.pem();
        if let Some((key, options)) = ca {
            trusted = make(dir, "ca", key, None, options).await.certificate;
        }
        let served = make(dir, "server", key, ca.map(|_| "ca"), options).await;
        let gateway = Gateway::serving(&served, hub).await.unwrap();
        let trusted = encoded(if is_pinned { served.certificate } else { trusted });
        let cluster =
            json!({"server": format!("https://127.0.0.1:{}", gateway.port), "certificate-authority-data": trusted});
        rows.push((name, fixtures::kubeconfig(cluster, json!({"token": token})).to_string().into_bytes(), outcome));
        gateways.push(gateway);
    }
    compare(&world, rows).await;
}

#[tokio::test]
async fn a_plugin_is_told_what_kubectl_tells_it_and_runs_again_only_when_its_token_is_refused() {
    let world = World::idle().await;
    let (a, told) = (world.account("a", 0).await, world.dir.path().join("told"));
    let answer_with = |token: &str| {
        let answer = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}});
        std::fs::rename(world.dir.write("draft", answer.to_string()).unwrap(), world.dir.path().join("answer"))
            .unwrap();
    };
    let dir = world.dir.path().display().to_string();
    let plugin =
        world.script("plugin", &format!(r#"echo "$KUBERNETES_EXEC_INFO" | grep . >> {dir}/told; cat {dir}/answer"#));
    let runs = || -> Vec<Value> {
        std::fs::read_to_string(&told)
            .unwrap_or_default()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    };
    let mut kubeconfig = a.kubeconfig();
    kubeconfig["clusters"][0]["cluster"]["extensions"] =
        json!([{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]);
    kubeconfig["users"][0]["user"] = json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1", "command": plugin, "provideClusterInfo": true, "interactiveMode": "Never",
    }});
    answer_with("refused");
    let [mut kubectl, _] = both_clients(&world.dir).await;
    kubectl.env("KUBECONFIG", world.dir.write("kubeconfig", kubeconfig.to_string()).unwrap());
    run(kubectl).await;
    let of_kubectl = runs().remove(0);

    let mut command = world.command(&world.id, &world.hub_relay).await;
    let log = world.dir.path().join("log");
    let _controller =
        hookherd_testbed::Controller::spawn(command.args(["--leader-elect=false", "--allow-exec", &plugin]), log)
            .unwrap();
    world.onboard(&a, json!({"value": kubeconfig.to_string()}), json!({})).await;
    world.verdict(&a.path(), "False", "Unauthorized").await;
    answer_with(&a.token);
    world.verdict(&a.path(), "True", "Synced").await;
    let before = runs();
    assert_eq!(
        (before.last(), &of_kubectl["spec"]["cluster"]["config"]),
        (Some(&of_kubectl), &json!({"audience": "a"}))
    );

    a.relay.set(hookherd_testbed::Mode::Fail);
    world.verdict(&a.path(), "Unknown", "Unreachable").await;
    a.relay.set(hookherd_testbed::Mode::Pass);
    world.verdict(&a.path(), "True", "Synced").await;
    assert_eq!(runs(), before);
}

#[tokio::test]
async fn a_karmada_member_secret_is_read() {
    let world = World::new().await;
    let a = world.account("a", 0).await;
    world
        .onboard(&a, json!({"token": a.token, "caBundle": a.cluster.ca.pem()}), json!({"server": a.relay.url()}))
        .await;
    world.verdict(&a.path(), "True", "Synced").await;
}
