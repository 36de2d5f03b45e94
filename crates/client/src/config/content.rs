//! A certificate, a key or a token, which a kubeconfig holds inline or names by its path.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::Invalid;
use crate::clock;

/// A pod's token and CA are replaced while it runs.
const REREAD_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub enum Content {
    Inline(Bytes),
    File(Arc<CachedFile>),
}

pub struct CachedFile {
    path: PathBuf,
    /// What it last held, and when that was read.
    last: Mutex<Option<(Bytes, Duration)>>,
}

impl Content {
    pub fn inline(bytes: impl Into<Vec<u8>>) -> Self {
        Self::Inline(bytes.into().into())
    }

    pub(super) fn file(path: PathBuf) -> Self {
        Self::File(Arc::new(CachedFile { path, last: Mutex::default() }))
    }

    /// A file that can no longer be read keeps its last content.
    pub fn read(&self) -> Result<Bytes, Invalid> {
        let CachedFile { path, last } = match self {
            Self::Inline(bytes) => return Ok(bytes.clone()),
            Self::File(file) => &**file,
        };
        let mut last = last.lock();
        if let Some((bytes, _)) = last.as_ref().filter(|(_, at)| clock::tick() < *at + REREAD_AFTER) {
            return Ok(bytes.clone());
        }
        let bytes = match (std::fs::read(path), last.take()) {
            (Ok(bytes), _) => bytes.into(),
            (Err(_), Some((bytes, _))) => bytes,
            (Err(error), None) => return Err(Invalid::Unreadable(path.display().to_string(), error.kind())),
        };
        Ok(last.insert((bytes, clock::tick())).0.clone())
    }
}
