//! The served certificate, which follows its files.
//!
//! The files are compared by content each time, so it does not matter how they change: in place, by a rename, or by the
//! symlink swap with which Kubernetes updates a volume.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hookherd_metrics::ProxyMetrics;
use hookherd_pki::Certificate;
use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

const POLL: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// No variant quotes a file's content, which may be a key.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum CertificateError {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, std::io::ErrorKind),
    #[error("{} holds no whole PEM certificate", .0.display())]
    Certificate(PathBuf),
    #[error("{} holds no unencrypted PEM private key", .0.display())]
    Key(PathBuf),
    #[error("the certificate in {} has expired", .0.display())]
    Expired(PathBuf),
    #[error("the key is not the certificate's, or is of a kind that is not supported ({0})")]
    Pair(#[from] rustls::Error),
}

type Contents = Result<(Vec<u8>, Vec<u8>), CertificateError>;

pub(crate) fn provider() -> CryptoProvider {
    rustls::crypto::aws_lc_rs::default_provider()
}

impl Files {
    fn read(&self) -> Contents {
        let read =
            |path: &PathBuf| std::fs::read(path).map_err(|error| CertificateError::Read(path.clone(), error.kind()));
        Ok((read(&self.certificate)?, read(&self.key)?))
    }

    /// Parses the files' contents. With `strict`, an expired certificate is an error.
    fn load(
        &self,
        contents: Contents,
        strict: bool,
        metrics: &ProxyMetrics,
    ) -> Result<Arc<CertifiedKey>, CertificateError> {
        let (chain, key) = contents?;
        let no_certificate = || CertificateError::Certificate(self.certificate.clone());
        let chain: Vec<CertificateDer<'static>> =
            CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>().map_err(|_| no_certificate())?;
        let leaf = chain.first().and_then(|der| Certificate::from_der(der.to_vec()).ok()).ok_or_else(no_certificate)?;
        let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| CertificateError::Key(self.key.clone()))?;
        let pair = CertifiedKey::from_der(chain, key, &provider())?;
        if strict && SystemTime::from(leaf.not_after) < SystemTime::now() {
            return Err(CertificateError::Expired(self.certificate.clone()));
        }
        metrics.serves_until(leaf.not_after.as_second());
        info!(names = ?leaf.names(), until = %leaf.not_after, "serving a certificate");
        Ok(Arc::new(pair))
    }
}

pub(crate) struct ReloadingCertificate {
    files: Files,
    first: Contents,
    served: RwLock<Arc<CertifiedKey>>,
}

impl std::fmt::Debug for ReloadingCertificate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.files.fmt(f)
    }
}

impl ReloadingCertificate {
    pub(crate) fn open(files: Files, metrics: &ProxyMetrics) -> Result<Arc<Self>, CertificateError> {
        let first = files.read();
        Ok(Arc::new(Self { served: RwLock::new(files.load(first.clone(), false, metrics)?), files, first }))
    }

    pub(crate) fn acceptor(self: &Arc<Self>) -> Result<TlsAcceptor, CertificateError> {
        let builder = ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }

    /// Polls the files for ever. Only new handshakes see a new certificate, so no connection is dropped.
    pub(crate) async fn follow(&self, metrics: &ProxyMetrics) {
        let mut last = self.first.clone();
        loop {
            tokio::time::sleep(POLL).await;
            let contents = self.files.read();
            if contents == last {
                continue;
            }
            last = contents.clone();
            match self.files.load(contents, true, metrics) {
                Ok(pair) => *self.served.write() = pair,
                Err(error) => {
                    warn!(%error, "the files changed and are not usable; still serving the certificate from before");
                    metrics.reload_failed();
                }
            }
        }
    }
}

impl ResolvesServerCert for ReloadingCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.served.read().clone())
    }
}
