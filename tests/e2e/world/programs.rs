//! Running other programs without blocking the test's relays and backend.

use std::path::{Path, PathBuf};
use std::process::Command;

use hookherd_testbed::Scratch;
use hookherd_testbed::tools::Tool;
use serde_json::Value;

/// `HOOKHERD_BINARY` names an installed binary to test in place of the one just built.
pub fn binary() -> PathBuf {
    std::env::var_os("HOOKHERD_BINARY").map_or_else(|| env!("CARGO_BIN_EXE_hookherd").into(), PathBuf::from)
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Checks a file of the repository that is made from the code, or with `HOOKHERD_BLESS` set writes it anew.
#[track_caller]
pub fn assert_generated(file: &str, expected: &str) {
    let path = repository().join(file);
    if std::env::var_os("HOOKHERD_BLESS").is_some() {
        std::fs::write(&path, expected).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == expected, "{file} is stale: run this with HOOKHERD_BLESS=1");
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self
    }

    pub fn objects(&self) -> Vec<Value> {
        serde_saphyr::from_multiple(&self.stdout).unwrap()
    }
}

pub async fn run(command: Command) -> Ran {
    let output = tokio::process::Command::from(command).kill_on_drop(true).output().await.unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// The same command on a machine where `names` are loopback, and no other name is looked up. It takes user namespaces.
pub fn with_hosts(command: &Command, names: &str, dir: &Scratch) -> Command {
    let hosts = dir.write("hosts", format!("127.0.0.1 localhost {names}\n")).unwrap();
    let switch = dir.write("nsswitch.conf", "hosts: files\n").unwrap();
    let script = r#"mount --bind "$1" /etc/hosts && mount --bind "$2" /etc/nsswitch.conf && shift 2 && exec "$@""#;
    let mut wrapped = Command::new("unshare");
    wrapped
        .args(["-rm", "sh", "-c", script, "sh"])
        .args([hosts, switch])
        .arg(command.get_program())
        .args(command.get_args());
    wrapped.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    wrapped.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    wrapped.current_dir(command.get_current_dir().unwrap_or(dir.path()));
    wrapped
}

pub struct Helm {
    tool: Tool,
    home: Scratch,
    pub kubeconfig: PathBuf,
}

impl Helm {
    /// With no cluster, until `kubeconfig` is set.
    pub fn new(tool: Tool) -> Self {
        let home = Scratch::new().unwrap();
        Self { tool, kubeconfig: home.path().join("none"), home }
    }

    /// `HOOKHERD_CHART` names a packaged chart to use in place of the checkout's.
    pub fn chart() -> PathBuf {
        std::env::var_os("HOOKHERD_CHART").map_or_else(|| repository().join("charts/hookherd"), PathBuf::from)
    }

    pub async fn run(&self, arguments: &[&str]) -> Ran {
        let tool = self.tool;
        let mut helm = tokio::task::spawn_blocking(move || tool.command().unwrap()).await.unwrap();
        helm.args(arguments).env("HOME", self.home.path()).env("KUBECONFIG", &self.kubeconfig);
        run(helm).await
    }

    /// `helm VERB RELEASE` of the chart with `values`, in a namespace of the release's name.
    pub async fn release(&self, verb: &str, release: &str, values: &Value) -> Ran {
        let (chart, values) = (Self::chart(), self.home.write("values.json", values.to_string()).unwrap());
        self.run(&[
            verb,
            release,
            chart.to_str().unwrap(),
            "--namespace",
            release,
            "--values",
            values.to_str().unwrap(),
        ])
        .await
    }

    /// The one rendered object of a kind.
    pub async fn rendered(&self, kind: &str, values: &Value) -> Value {
        let objects = self.release("template", "hookherd", values).await.ok().objects();
        let [object] = &objects.into_iter().filter(|object| object["kind"] == kind).collect::<Vec<_>>()[..] else {
            panic!("{kind}")
        };
        object.clone()
    }
}
