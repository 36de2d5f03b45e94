//! The ways in which objects reach a tenant. Each implements the planner's `Delivery` trait, so that rendering,
//! ownership, fallbacks and status exist once.

mod direct;
pub(crate) mod managed_resource;

use hookherd_api::{Delivery, TenantCluster};
use hookherd_manifest::Owner;
use kube::ResourceExt;

use self::direct::Direct;
use self::managed_resource::ManagedResources;
use crate::tenant::Planner;

/// The planner for a tenant, which picks up from its stored status.
pub fn planner(instance: &str, cluster: &TenantCluster) -> Planner {
    let owner = Owner::new(instance, &cluster.namespace().unwrap_or_default(), &cluster.name_any());
    let status = cluster.status.clone().unwrap_or_default();
    match cluster.spec.delivery {
        Delivery::ManagedResource => {
            Planner::with_delivery(owner.clone(), status, Box::new(ManagedResources::new(owner)))
        }
        _ => Planner::with_delivery(owner, status, Box::new(Direct)),
    }
}
