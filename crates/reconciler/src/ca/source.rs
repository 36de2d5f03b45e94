//! Reads a CA that somebody else keeps on the hub.

use std::sync::Arc;

use hookherd_api::{KeyRef, ObjectRef};
use hookherd_manifest::CaSource;
use hookherd_plan::ca::{Settings, Trust, source};
use kube::api::DynamicObject;
use kube::{Client, ResourceExt};

use super::follow::{Followed, Kind};
use super::secret::{Failure, decode};
use crate::client::CallError;
use crate::clock;

/// What a record would say of a source that it has not seen before.
pub async fn read_source(hub: Client, source: &CaSource, settings: &Settings) -> Result<Trust, CallError> {
    let mut trust = Trust::default();
    let mut reader = Reader { followed: &mut Followed::new(hub), check_readable: &|_| Ok(()) };
    match reader.follow(&mut trust, source, settings).await {
        Ok(()) => {}
        Err(Failure::Lasting(problem)) => trust.problem = Some(problem),
        Err(Failure::Passing(error)) => return Err(error),
    }
    Ok(trust)
}

pub(super) struct Reader<'a> {
    pub(super) followed: &'a mut Followed,
    /// Asked before each Secret.
    pub(super) check_readable: &'a (dyn Fn(&ObjectRef) -> Result<(), Failure> + Sync),
}

impl Reader<'_> {
    pub(super) async fn follow(
        &mut self,
        trust: &mut Trust,
        source: &CaSource,
        settings: &Settings,
    ) -> Result<(), Failure> {
        let (kind, reference) = match source {
            CaSource::Secret(reference) => (Kind::Secret, reference.clone()),
            CaSource::ConfigMap(reference) => (Kind::ConfigMap, reference.clone()),
            CaSource::Certificate(certificate) => (Kind::Secret, self.secret_of(certificate).await?),
            CaSource::Managed { .. } => return Ok(()),
        };
        let object = self.read(kind, &reference.object).await?;
        let KeyRef { object: place, key } = &reference;
        let content = match kind {
            Kind::Secret => decode(&object.data["data"]).remove(key),
            _ => object.data["data"][key]
                .as_str()
                .map(Vec::from)
                .or_else(|| decode(&object.data["binaryData"]).remove(key)),
        };
        let content = content.ok_or_else(|| format!("{kind:?} {place} has no key {key}: add it, or name another"));
        source::follow(trust, &format!("key {key} of {kind:?} {place}"), content, settings, clock::now().wall);
        Ok(())
    }

    async fn read(&mut self, kind: Kind, place: &ObjectRef) -> Result<Arc<DynamicObject>, Failure> {
        if kind == Kind::Secret {
            (self.check_readable)(place)?;
        }
        let found = self
            .followed
            .get(kind, place)
            .await
            .map_err(|error| Failure::of(error, &format!("list and watch {kind:?} {place}")))?;
        found.ok_or_else(|| {
            Failure::Lasting(format!("{kind:?} {place} does not exist on the hub: create it, or correct spec.ca"))
        })
    }

    /// As cert-manager's injector does, this takes only a Secret that names the Certificate back.
    async fn secret_of(&mut self, certificate: &ObjectRef) -> Result<KeyRef, Failure> {
        const NAMED_BACK: &str = "cert-manager.io/certificate-name";
        let name =
            self.read(Kind::Certificate, certificate).await?.data["spec"]["secretName"].as_str().map(str::to_owned);
        let name =
            name.ok_or_else(|| Failure::Lasting(format!("Certificate {certificate} has no spec.secretName: set it")))?;
        let object = ObjectRef { namespace: certificate.namespace.clone(), name };
        if self.read(Kind::Secret, &object).await?.annotations().get(NAMED_BACK) != Some(&certificate.name) {
            return Err(Failure::Lasting(format!(
                "Secret {object} lacks the annotation {NAMED_BACK}: {}: let cert-manager issue it",
                certificate.name
            )));
        }
        Ok(KeyRef { object, key: "ca.crt".to_owned() })
    }
}
