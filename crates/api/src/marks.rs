//! The labels, annotations and finalizer that hookherd writes. They are stored formats: never change one.

/// Every mark starts with this, and a manifest cannot set one.
pub const PREFIX: &str = "hookherd.dev/";

/// Label on a delivered object: a hash of the controller's instance and the tenant's namespace and name.
pub const OWNER: &str = "hookherd.dev/owner";

/// Annotation on a delivered object, and on a set's record: the name of the set.
pub const SET: &str = "hookherd.dev/set";

/// Annotation on a delivered object: the label keys that came from the manifest, so that they can leave with it.
pub const MANAGED_LABELS: &str = "hookherd.dev/managed-labels";

/// Annotation on a delivered object: the annotation keys that came from the manifest.
pub const MANAGED_ANNOTATIONS: &str = "hookherd.dev/managed-annotations";

/// Annotation on a delivered object: what overrides have displaced, as JSON.
pub const DISPLACED: &str = "hookherd.dev/displaced";

/// Label on the configuration that the endpoint check goes through, and on the check's dry runs.
pub const CHECK: &str = "hookherd.dev/check";

/// The name of the matchCondition that keeps a new webhook from matching anything until its check has passed.
pub const DISARMED: &str = "hookherd.dev/disarmed";

/// Annotation on a delivered object: the time, in RFC 3339, until which it is not repaired.
pub const PAUSED_UNTIL: &str = "hookherd.dev/paused-until";

/// Annotation beside [`PAUSED_UNTIL`]: why.
pub const PAUSED_REASON: &str = "hookherd.dev/paused-reason";

/// The name of the matchCondition with which `hookherd rescue` disables a webhook.
pub const RESCUED: &str = "hookherd.dev/rescued";

/// The name of a matchCondition beside [`RESCUED`] in a policy, which says that its failurePolicy was `Fail`.
pub const RESCUED_FROM_FAIL: &str = "hookherd.dev/rescued-from-fail";

/// Label on the copy of a policy or a binding that only warns.
pub const WARN_COPY: &str = "hookherd.dev/warn-copy";

/// Label on the policy and the binding of a parameter check, and on the dry runs that they match.
pub const PARAM_CHECK: &str = "hookherd.dev/param-check";

/// Annotation on a delivered object: the tenant's own values that a revision has overwritten, as JSON.
pub const OVERWRITTEN: &str = "hookherd.dev/overwritten";

/// Annotation on a delivered object: its own name, which a copy under another one does not have. Old objects lack it.
pub const NAME: &str = "hookherd.dev/name";

/// Annotation on a delivered object that was there before a set with `adopt` took it over.
pub const ADOPTED: &str = "hookherd.dev/adopted";

/// Annotation on a delivered object that was overridden when it changed hands: the TenantCluster that held it.
pub const PREVIOUS_TENANT: &str = "hookherd.dev/previous-tenant";

/// Annotation on a WebhookSet: the last `hookherd rollback` or `hookherd rollout`, as JSON.
pub const COMMAND: &str = "hookherd.dev/command";

/// Annotation on a WebhookOverride: the user for whom a command made it.
pub const CREATED_BY: &str = "hookherd.dev/created-by";

/// Annotation on a WebhookOverride. Each new value has its tenants check whether it can end.
pub const END_CHECK: &str = "hookherd.dev/end-check";

/// Label on a WebhookOverride that `hookherd debug` made.
pub const DEBUG: &str = "hookherd.dev/debug";

/// Label on the ConfigMaps that hold the sets' records.
pub const RECORD: &str = "hookherd.dev/record";

/// Annotation on the fleet's Lease: the number of shards.
pub const SHARDS: &str = "hookherd.dev/shards";

/// Finalizer on both hub kinds.
pub const FINALIZER: &str = "hookherd.dev/cleanup";

/// The field manager of every write.
pub const MANAGER: &str = "hookherd";

/// Annotation on a TenantCluster that discovery made, as `<tool>/<namespace>/<name>`.
pub const DISCOVERED: &str = "hookherd.dev/discovered";

/// Label on a Secret. Discovery skips a Secret on which it is `false`.
pub const DISCOVER: &str = "hookherd.dev/discover";

/// Annotation on a WebhookSet. Each new value starts one rotation of its managed CA.
pub const ROTATE_CA: &str = "hookherd.dev/rotate-ca";

/// Label on a Secret that was made for a managed CA to write into.
pub const SERVING_SECRET: &str = "hookherd.dev/serving-secret";

/// Annotation on a ManagedResource that hookherd created or adopted, and so may delete.
pub const CREATED: &str = "hookherd.dev/created";

/// Annotation on a delivered object: the revision whose rollout created it while the set had no stable one.
pub const CREATED_IN: &str = "hookherd.dev/created-in";

/// Annotation beside [`CREATED_IN`]: the id of the set's record at that time. A record that is made anew has another
/// id, and so undoes nothing that an earlier one delivered.
pub const CREATED_UNDER: &str = "hookherd.dev/created-under";

/// Annotation on a WebhookSet: the id of the list of held removals that a person has approved.
pub const APPROVE: &str = "hookherd.dev/approve-removal";

/// Label on a Secret that a ManagedResource applies.
pub const PAYLOAD: &str = "hookherd.dev/payload";

/// Whether a label or annotation ties an object to the tool that made it, which could then prune or move a copy.
/// `is_live` says that the object comes from a cluster, where Argo CD may have tracked it by its instance label.
pub fn shows_ownership(key: &str, value: &str, is_live: bool) -> bool {
    const DOMAINS: [&str; 6] = [
        "hookherd.dev",
        "helm.sh",
        "argocd.argoproj.io",
        "fluxcd.io",
        "flux.weave.works",
        "clusterctl.cluster.x-k8s.io",
    ];
    const TOOLS: [&str; 6] = ["helm", "tiller", "argocd", "argo-cd", "flux", "fluxcd"];
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_under = |tool: &&str| domain.strip_suffix(tool).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    match key {
        "app.kubernetes.io/managed-by" | "heritage" => TOOLS.contains(&value.to_ascii_lowercase().as_str()),
        "app.kubernetes.io/instance" => is_live,
        "applyset.kubernetes.io/part-of" => true,
        _ => DOMAINS.iter().any(is_under),
    }
}
