//! Why credentials cannot be used. No error here quotes them.

/// The words follow the name of the Secret or the kubeconfig.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Invalid {
    #[error("it has no key {0}: correct secretRef.key")]
    NoKey(String),
    #[error("it has none of the keys {0}, nor token, nor Argo CD's server and config: set secretRef.key")]
    NoLayout(String),
    #[error("it is not valid YAML{}", .0.map(|line| format!(" (line {line})")).unwrap_or_default())]
    Syntax(Option<u64>),
    #[error("it is not a kubeconfig with {0}")]
    Lacks(String),
    #[error("it has no current-context: name a context")]
    NoCurrentContext,
    #[error("its {0}")]
    Malformed(String),
    #[error("{0} cannot be read: {1}")]
    Unreadable(String, std::io::ErrorKind),
    #[error(
        "{0} names a file, and files are never read: put the content inline, as `kubectl config view --flatten` does"
    )]
    File(&'static str),
    #[error("{0} turns off TLS verification, which is not allowed: give the cluster's CA instead")]
    Insecure(&'static str),
    #[error("{0} is not supported: use a token, a client certificate or an exec plugin")]
    Unsupported(&'static str),
    #[error(
        "awsAuthConfig needs Argo CD's own helper: use execProviderConfig instead, mount the plugin with the chart's \
         initContainers, and name its command line in --allow-exec"
    )]
    AwsAuthConfig,
    #[error("its exec plugin is not run, because its command line matches no --allow-exec: add one that does")]
    ExecNotAllowed,
    #[error("the exec plugin {0} {1}")]
    ExecFailed(String, String),
    #[error("it names no server")]
    NoServer,
    #[error("its server is not a URL without user info: write it as https://HOST:PORT")]
    Server,
    #[error("it names no server: set spec.server on the TenantCluster")]
    NoTenantServer,
    #[error("its server is not an https URL without user info: correct it, or set spec.server on the TenantCluster")]
    TenantServer,
    #[error("it has no token, client certificate or exec plugin: add one")]
    NoIdentity,
    #[error("{0}")]
    NoProvider(String),
}

pub(crate) fn malformed(what: impl ToString) -> Invalid {
    Invalid::Malformed(what.to_string())
}
