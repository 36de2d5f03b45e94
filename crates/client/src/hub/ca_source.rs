//! Reads a CA that somebody else keeps on the hub.

use std::sync::Arc;

use hookherd_api::{KeyRef, ObjectRef};
use hookherd_manifest::CaSource;
use hookherd_plan::ca::source;
use hookherd_plan::model::{CaSettings, Trust};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use kube::api::DynamicObject;
use kube::{Client, ResourceExt};
use serde::Deserialize;
use serde_json::Value;

use super::named_watches::{CaKind, NamedWatches};
use crate::http::CallError;
use crate::secrets::Failure;

/// What a record would say of a source that it has not seen before.
pub async fn read_source(hub: Client, source: &CaSource, settings: &CaSettings) -> Result<Trust, CallError> {
    let mut trust = Trust::default();
    let mut reader = SourceReader { watches: &mut NamedWatches::new(hub, || {}), check_readable: &|_| Ok(()) };
    match reader.follow(&mut trust, source, settings, Timestamp::now()).await {
        Ok(()) => {}
        Err(Failure::Permanent(problem)) => trust.problem = Some(problem),
        Err(Failure::Transient(error)) => return Err(error),
    }
    Ok(trust)
}

pub struct SourceReader<'a> {
    pub watches: &'a mut NamedWatches,
    /// Asked before each Secret.
    pub check_readable: &'a (dyn Fn(&ObjectRef) -> Result<(), Failure> + Sync),
}

impl SourceReader<'_> {
    pub async fn follow(
        &mut self,
        trust: &mut Trust,
        source: &CaSource,
        settings: &CaSettings,
        now: Timestamp,
    ) -> Result<(), Failure> {
        let (kind, reference) = match source {
            CaSource::Secret(reference) => (CaKind::Secret, reference.clone()),
            CaSource::ConfigMap(reference) => (CaKind::ConfigMap, reference.clone()),
            CaSource::Certificate(certificate) => (CaKind::Secret, self.secret_of(certificate).await?),
            CaSource::Managed { .. } => return Ok(()),
        };
        let object = self.read(kind, &reference.object).await?;
        let KeyRef { object: place, key } = &reference;
        let content = match kind {
            CaKind::Secret => decode(&object.data["data"][key]),
            _ => object.data["data"][key].as_str().map(Vec::from).or_else(|| decode(&object.data["binaryData"][key])),
        };
        let content = content.ok_or_else(|| format!("{kind:?} {place} has no key {key}: add it, or name another"));
        source::follow(trust, &format!("key {key} of {kind:?} {place}"), content, settings, now);
        Ok(())
    }

    async fn read(&mut self, kind: CaKind, place: &ObjectRef) -> Result<Arc<DynamicObject>, Failure> {
        if kind == CaKind::Secret {
            (self.check_readable)(place)?;
        }
        let found = self
            .watches
            .get(kind, place)
            .await
            .map_err(|error| Failure::of(error, &format!("list and watch {kind:?} {place}")))?;
        found.ok_or_else(|| {
            Failure::Permanent(format!("{kind:?} {place} does not exist on the hub: create it, or correct spec.ca"))
        })
    }

    /// As cert-manager's injector does, this takes only a Secret that names the Certificate back.
    async fn secret_of(&mut self, certificate: &ObjectRef) -> Result<KeyRef, Failure> {
        const NAMED_BACK: &str = "cert-manager.io/certificate-name";
        let name =
            self.read(CaKind::Certificate, certificate).await?.data["spec"]["secretName"].as_str().map(str::to_owned);
        let name = name
            .ok_or_else(|| Failure::Permanent(format!("Certificate {certificate} has no spec.secretName: set it")))?;
        let object = ObjectRef { namespace: certificate.namespace.clone(), name };
        if self.read(CaKind::Secret, &object).await?.annotations().get(NAMED_BACK) != Some(&certificate.name) {
            return Err(Failure::Permanent(format!(
                "Secret {object} lacks the annotation {NAMED_BACK}: {}: let cert-manager issue it",
                certificate.name
            )));
        }
        Ok(KeyRef { object, key: "ca.crt".to_owned() })
    }
}

fn decode(base64: &Value) -> Option<Vec<u8>> {
    ByteString::deserialize(base64).ok().map(|bytes| bytes.0)
}
