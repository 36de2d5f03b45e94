//! A tenant's hub namespace, as ManagedResource delivery sees it.

use hookherd_api::{Reason, Verdict};
use hookherd_client::http::CallError;
use hookherd_manifest::Labels;
use hookherd_plan::model::{Seed, Shoot};

use super::foreign::{ManagedResources, Shoots};
use super::kinds::WatchedKind;
use super::{State, Store, within};
use crate::key::Key;

/// Whether a kind is served. None until the hub has answered.
fn is_served<S: WatchedKind>(state: &State) -> Option<Result<bool, Verdict>> {
    Some(match state.optional.get(S::PLURAL)? {
        Ok(()) => Ok(true),
        Err(CallError::Api { code: 404, .. }) => Ok(false),
        Err(_) => Err(Verdict::new(
            Reason::Forbidden,
            format!(
                "the controller may not watch the hub's {}: set the chart's rbac.managedResources to true",
                S::PLURAL
            ),
        )),
    })
}

impl Store {
    pub(super) fn seed(&self, state: &State, namespace: &str, labels: &Labels) -> Option<Result<Seed, Verdict>> {
        let (resources, clusters) = is_served::<ManagedResources>(state).zip(is_served::<Shoots>(state))?;
        let seed = || -> Result<Seed, Verdict> {
            if !self.settings.reads_secrets_in(namespace) {
                let message = format!("a ManagedResource needs its Secret: add {namespace} to --secret-namespaces");
                return Err(Verdict::new(Reason::Forbidden, message));
            }
            // Only a shoot needs the right to see Clusters.
            let are_served = Shoot::is_expected(labels) && clusters?;
            let shoot = state.shoots.get(&Key::global(namespace)).copied();
            Ok(Seed {
                is_served: resources?,
                shoot: shoot.unwrap_or(Shoot::without_cluster(labels, are_served)),
                resources: within(&state.managed_resources, namespace)
                    .map(|(key, it)| (key.name.clone(), it.clone()))
                    .collect(),
                secrets: within(&state.secrets, namespace).map(|(key, it)| (key.name.clone(), it.clone())).collect(),
            })
        };
        Some(seed())
    }
}
