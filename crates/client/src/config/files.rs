//! Where kubectl looks for its settings.

use std::env;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{Cluster, Config, Content, Context, Invalid, Kubeconfig, Proxy, User};

impl Kubeconfig {
    /// Reads the file that is given, or else all of those in `$KUBECONFIG` that exist, or else `~/.kube/config`.
    pub fn load(given: Option<&Path>) -> Result<Self, Invalid> {
        let listed = env::var_os("KUBECONFIG").unwrap_or_default();
        let mut paths: Vec<_> = env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect();
        if let Some(path) = given {
            paths = vec![path.to_owned()];
        } else if paths.is_empty() {
            paths.push(env::home_dir().unwrap_or_default().join(".kube/config"));
        }
        let unreadable = |path: &PathBuf, kind| Invalid::Unreadable(path.display().to_string(), kind);
        let mut merged = Self::default();
        let mut missing = Vec::new();
        for path in &paths {
            let is_stdin = path.as_os_str() == "-";
            match std::fs::read(if is_stdin { Path::new("/dev/stdin") } else { path }) {
                Ok(bytes) => merged.add(&bytes, Some(path.parent().unwrap_or(Path::new(""))))?,
                Err(error) if error.kind() == ErrorKind::NotFound => missing.push(path),
                Err(error) => return Err(unreadable(path, error.kind())),
            }
        }
        match missing.first() {
            Some(path) if missing.len() == paths.len() => Err(unreadable(path, ErrorKind::NotFound)),
            _ => Ok(merged),
        }
    }
}

/// The cluster of the pod that this runs in, as its ServiceAccount.
pub fn in_cluster() -> Option<Config> {
    let pod = kube::Config::incluster().ok()?;
    let cluster = Cluster {
        server: Some(pod.cluster_url.to_string()),
        ca: pod.root_cert_file.map(Content::file),
        proxy: Proxy::None,
        ..Cluster::default()
    };
    let user = User { token: pod.auth_info.token_file.map(|path| Content::file(path.into())), ..User::default() };
    Config::new(Context { cluster, user, namespace: Some(pod.default_namespace) }).ok()
}
