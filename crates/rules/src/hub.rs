//! A webhook that would keep hookherd itself from working, in a tenant that is also the hub.

use hookherd_api::Webhook;

use crate::checked_webhook::CheckedWebhook;
use crate::lock_out::WRITES;
use crate::{Finding, Level, Rule, Subject};

/// The controller makes the findings of this rule, since only it knows which tenant is the hub.
pub static BLOCKS_HOOKHERD: Rule = Rule::new(
    "blocks-hookherd",
    Level::Error,
    "In a tenant that is the hub, a webhook that fails closed, or waits 10 s or more, is asked about hookherd's own kinds, \
     Lease or records, or a policy denies those. Then no override can be created or delivered. Only the controller finds this.",
    "exclude the controller's namespace by name in `namespaceSelector`, and hookherd's kinds with `matchConditions: \
     [{name: not-hookherd, expression: \"request.resource.group != 'hookherd.dev'\"}]`",
);

/// hookherd gives up on a request to the hub after one more second than this.
const MAX_TIMEOUT: i64 = 9;

/// `controller` is the controller's namespace, and `tenants` one that has TenantClusters.
pub fn blocks_hookherd(subject: &Subject<'_>, controller: &str, tenants: &str) -> Vec<Finding> {
    const GROUP: &str = "hookherd.dev";
    let requests = [
        (&["CREATE", "UPDATE", "DELETE"][..], GROUP, "webhookoverrides", ""),
        (WRITES, GROUP, "webhooksets", ""),
        (&["UPDATE"], GROUP, "webhooksets/status", ""),
        (&["UPDATE"], GROUP, "tenantclusters", tenants),
        (&["UPDATE"], GROUP, "tenantclusters/status", tenants),
        (WRITES, "coordination.k8s.io", "leases", controller),
        (WRITES, "", "configmaps", controller),
    ];
    let finding = |(index, view): (usize, Webhook<'_>)| {
        let webhook = CheckedWebhook { kind: subject.kind, view, now: None };
        let how = webhook.blocks(MAX_TIMEOUT)?;
        let mut requests = requests.iter();
        let found = requests
            .find_map(|(operations, group, resource, at)| webhook.intercepts(operations, group, resource, at))?;
        let words = format!("{how} and intercepts {}, which hookherd needs in this cluster, its hub", found.what);
        Some(Finding::from_raw(found.finding(words), &BLOCKS_HOOKHERD, index, view))
    };
    subject.webhooks.iter().map(Webhook).enumerate().filter_map(finding).collect()
}
