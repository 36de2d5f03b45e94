//! A Secret that hookherd writes, and never one that is somebody else's.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hookherd_api::{ObjectRef, marks};
use hookherd_manifest::Owner;
use hookherd_metrics::Metrics;
use hookherd_plan::ca::{self, Data};
use kube::ResourceExt;
use kube::api::{DynamicObject, TypeMeta};
use serde_json::{Value, json};
use tracing::info;

use super::follow::{Followed, Kind};
use crate::client::{CallError, call, post_params};
use crate::hub::{only_at, outcome};

pub(super) const TLS: &str = "kubernetes.io/tls";

pub(super) enum Failure {
    /// It takes a person to mend this, and the words say how.
    Lasting(String),
    /// Nothing is known just now.
    Passing(CallError),
}

impl Failure {
    /// `doing` completes "cannot ...".
    pub(super) fn of(error: CallError, doing: &str) -> Self {
        match error {
            CallError::Api { code: 403, .. } => Self::Lasting(format!("cannot {doing}: grant hookherd that right")),
            CallError::Api { code: 404, .. } => {
                Self::Lasting(format!("cannot {doing}: its namespace or its kind does not exist"))
            }
            CallError::Api { code: 400 | 413 | 422, .. } => {
                Self::Lasting(format!("cannot {doing}: it is refused; is it immutable?"))
            }
            error => Self::Passing(error),
        }
    }
}

impl From<ca::Error> for Failure {
    fn from(error: ca::Error) -> Self {
        Self::Lasting(format!("cannot issue a certificate: {error}"))
    }
}

/// The decoded entries of a Secret's `data`, or a ConfigMap's `binaryData`.
pub(super) fn decode(entries: &Value) -> Data {
    let entry = |(key, value): (&String, &Value)| {
        Some((key.clone(), BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).ok()?))
    };
    entries.as_object().into_iter().flatten().filter_map(entry).collect()
}

pub(super) struct OwnSecret<'a> {
    pub(super) place: &'a ObjectRef,
    pub(super) type_: &'static str,
    pub(super) owner: &'a Owner,
    pub(super) set: &'a str,
    /// The hub or the tenant, for the log.
    pub(super) site: &'a str,
    pub(super) metrics: &'a Metrics,
}

impl OwnSecret<'_> {
    /// Empty if it does not exist.
    pub(super) async fn read(&self, followed: &mut Followed) -> Result<Data, Failure> {
        Ok(self.find(followed).await?.map(|secret| decode(&secret.data["data"])).unwrap_or_default())
    }

    async fn find(&self, followed: &mut Followed) -> Result<Option<Arc<DynamicObject>>, Failure> {
        let place = self.place;
        let found = followed
            .get(Kind::Secret, place)
            .await
            .map_err(|error| Failure::of(error, &format!("list and watch Secret {place}")))?;
        let is_ours = |secret: &DynamicObject| match secret.labels().get(marks::OWNER) {
            Some(owner) => {
                owner == self.owner.as_str() && secret.annotations().get(marks::SET).is_some_and(|set| set == self.set)
            }
            None => secret.labels().contains_key(marks::SERVING_SECRET),
        };
        if found.as_ref().is_some_and(|secret| !is_ours(secret) || secret.data["type"] != self.type_) {
            return Err(Failure::Lasting(format!(
                "Secret {place} exists and is not this set's: name another, or delete it"
            )));
        }
        Ok(found)
    }

    /// Replaces the data that [`Self::read`] gave. The caller reads again afterwards, since the write may have lost a race.
    pub(super) async fn write(
        &self,
        followed: &mut Followed,
        old: &Data,
        data: &Data,
        why: &str,
    ) -> Result<(), Failure> {
        let found = self.find(followed).await?;
        if found.as_ref().map(|secret| decode(&secret.data["data"])).unwrap_or_default() != *old {
            return Ok(());
        }
        let mut secret = DynamicObject {
            types: Some(TypeMeta { api_version: "v1".to_owned(), kind: "Secret".to_owned() }),
            metadata: found.as_ref().map(|secret| secret.metadata.clone()).unwrap_or_default(),
            data: json!({"type": self.type_, "data": Value::from_iter(data.iter().map(|(key, value)| (key, BASE64_STANDARD.encode(value))))}),
        };
        secret.metadata.name = Some(self.place.name.clone());
        secret.labels_mut().insert(marks::OWNER.to_owned(), self.owner.as_str().to_owned());
        secret.annotations_mut().insert(marks::SET.to_owned(), self.set.to_owned());
        let api = followed.api(Kind::Secret, self.place);
        let (verb, result) = match &found {
            Some(_) => ("update", call(api.replace(&self.place.name, &post_params(), &secret)).await.map(drop)),
            None => ("create", call(api.create(&post_params(), &secret)).await.map(drop)),
        };
        self.conclude(followed, found.as_deref(), verb, result, why).await
    }

    /// One that a person made for us stays theirs to delete.
    pub(super) async fn delete(&self, followed: &mut Followed) -> Result<(), Failure> {
        let found = self.find(followed).await?;
        let is_due = |secret: &Arc<DynamicObject>| {
            !secret.labels().contains_key(marks::SERVING_SECRET) && secret.metadata.deletion_timestamp.is_none()
        };
        let Some(secret) = found.filter(is_due) else { return Ok(()) };
        let result =
            call(followed.api(Kind::Secret, self.place).delete(&self.place.name, &only_at(secret.resource_version())))
                .await;
        self.conclude(followed, Some(&secret), "delete", result.map(drop), "its webhooks are gone").await
    }

    async fn conclude(
        &self,
        followed: &mut Followed,
        old: Option<&DynamicObject>,
        verb: &'static str,
        result: Result<(), CallError>,
        why: &str,
    ) -> Result<(), Failure> {
        let object = format!("Secret {}", self.place);
        self.metrics.wrote("Secret", verb, outcome(&result));
        match result {
            Ok(()) => info!(site = self.site, set = self.set, object, verb, "wrote a Secret: {why}"),
            Err(error) if error.code() == Some(409) || (error.is_stale() && old.is_some()) => {}
            Err(error) => return Err(Failure::of(error, &format!("{verb} {object}"))),
        }
        followed.past(Kind::Secret, self.place, old).await.map(drop).map_err(Failure::Passing)
    }
}
