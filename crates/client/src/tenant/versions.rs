//! Finds the version in which a tenant serves a kind.

use hookherd_api::Kind;
use kube::Api;
use kube::api::DynamicObject;

use super::TenantClient;
use crate::http::{CallError, call};

impl TenantClient {
    /// This is in the version that the kind was last listed in.
    pub fn api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::all_with(self.client(), &kind.api_resource_at(self.version(kind)))
    }

    pub(super) fn version(&self, kind: Kind) -> &'static str {
        self.0.versions.lock().get(&kind).copied().unwrap_or(kind.newest_version())
    }

    /// The object with the `apiVersion` that [`Self::api`] takes. The versions of a kind have the same fields.
    pub fn as_served(&self, kind: Kind, mut object: DynamicObject) -> DynamicObject {
        if let Some(types) = &mut object.types {
            types.api_version = kind.api_version_at(self.version(kind));
        }
        object
    }

    /// Call this before a kind is listed. It fails with 404 if none of several versions is served.
    pub(super) async fn find_version(&self, kind: Kind) -> Result<(), CallError> {
        let versions @ [_, _, ..] = kind.info().versions else { return Ok(()) };
        for version in versions {
            if self.serves(kind, version).await? {
                self.0.versions.lock().insert(kind, version);
                return Ok(());
            }
        }
        Err(CallError::Api { code: 404, message: format!("it does not serve {kind}") })
    }

    pub(super) async fn serves(&self, kind: Kind, version: &str) -> Result<bool, CallError> {
        match call(self.0.client.list_api_group_resources(&kind.api_version_at(version))).await {
            Ok(served) => Ok(served.resources.iter().any(|resource| resource.name == kind.info().plural)),
            Err(error) if error.code() == Some(404) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
