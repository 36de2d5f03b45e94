//! A policy and a binding that make an API server say which version of a parameter it sees. They match only the check's dry run.
//!
//! An API server reads parameters from a cache, so it may miss one that exists. The cache takes time to load. For a built-in kind
//! it also stops for good once no binding uses that kind: <https://github.com/kubernetes/kubernetes/issues/130887>.

use hookherd_api::json::text;
use hookherd_api::{Binding, Kind, Policy, marks};
use serde_json::{Map, Value, json};

use crate::warn_copy::{BINDING, POLICY};
use crate::{Content, Labels, ObjectKey, Owner, hash, normalise};

/// The kind of the dry run. hookherd may always create it, and no webhook is called for it.
pub const SUBJECT: Kind = Kind::ValidatingWebhookConfiguration;

const MUTATING_POLICY: Kind = Kind::MutatingAdmissionPolicy;
const MUTATING_BINDING: Kind = Kind::MutatingAdmissionPolicyBinding;
const PREFIX: &str = "hookherd-param-check-";
const SEES: &str = "hookherd sees the parameter ";
const IS_DRY_RUN: &str = "has(request.dryRun) && request.dryRun";

#[derive(Clone, Debug, PartialEq)]
pub struct ParamCheck {
    /// All its objects have this name.
    pub name: String,
    kind: Value,
    reference: Option<Value>,
    /// The two admission plugins share a built-in kind's cache, and the one that has started it also stops it. So a mutating
    /// policy's check has a mutating policy and binding as well, which do nothing but use the kind.
    has_mutating_pair: bool,
}

/// What the API server's denial of the dry run says.
#[derive(Debug, PartialEq)]
pub enum Reply<'a> {
    Sees {
        name: &'a str,
        resource_version: &'a str,
    },
    /// It has loaded the kind, and the binding names no single place to look in.
    KindLoaded,
    KindNotLoaded,
    NotFound,
    /// Something else has denied the dry run.
    Other,
}

/// Whether the name is that of a check's policy or binding.
pub fn is_check(key: &ObjectKey) -> bool {
    let id = key.name.strip_prefix(PREFIX);
    key.kind.is_policy_or_binding()
        && id.is_some_and(|id| id.len() == 10 && id.bytes().all(|it| it.is_ascii_hexdigit()))
}

/// Whether the object is part of a check by its spec too, so that a name alone cannot hide a policy.
pub fn matches_only_dry_runs(key: &ObjectKey, spec: &Value) -> bool {
    let is_for_dry_runs = Policy(spec).match_conditions().iter().any(|it| it["expression"] == IS_DRY_RUN);
    is_check(key) && (is_for_dry_runs || Binding(spec).policy_name() == key.name)
}

/// A policy's `paramKind`, if it may be a built-in one. No custom resource has a group without a dot.
pub fn built_in_kind(policy: &Value) -> Option<(&str, &str)> {
    Policy(policy).param_kind().filter(|(api_version, _)| {
        api_version.split_once('/').is_none_or(|(group, _)| !group.contains('.') || group.ends_with(".k8s.io"))
    })
}

impl ParamCheck {
    /// `policy` is the spec of a policy of the kind `policy_kind`, and `reference` is its binding's `paramRef`.
    pub fn new(owner: &Owner, policy_kind: Kind, policy: &Value, reference: Option<&Value>) -> Self {
        let mut reference = reference.cloned();
        if let Some(reference) = &mut reference {
            json_patch::merge(reference, &json!({"parameterNotFoundAction": "Deny"}));
        }
        let kind = policy["paramKind"].clone();
        let has_mutating_pair = policy_kind == MUTATING_POLICY && built_in_kind(policy).is_some();
        let name = format!("{PREFIX}{}", hash(&(owner.as_str(), &kind, &reference, has_mutating_pair), 10));
        Self { name, kind, reference, has_mutating_pair }
    }

    /// The policies and their bindings.
    pub fn objects(&self, owner: &Owner) -> Vec<(ObjectKey, Content)> {
        let info = SUBJECT.info();
        let rule = json!({"apiGroups": [info.group], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [info.plural]});
        let constraints =
            json!({"resourceRules": [rule], "objectSelector": {"matchLabels": {marks::PARAM_CHECK: self.name}}});
        let conditions = json!([{"name": marks::PARAM_CHECK, "expression": IS_DRY_RUN}]);
        let field = |name| format!("string(dyn(params).metadata.{name})");
        let message = format!("'{SEES}' + {} + '/' + {}", field("name"), field("resourceVersion"));
        let policy = json!({
            "paramKind": self.kind,
            "failurePolicy": "Fail",
            "matchConstraints": constraints,
            "matchConditions": conditions,
            "validations": [{"expression": "false", "messageExpression": message}],
        });
        let binding = json!({"policyName": self.name, "paramRef": self.reference, "validationActions": ["Deny"]});
        let mut specs = vec![(POLICY, policy), (BINDING, binding)];
        if self.has_mutating_pair {
            let policy = json!({
                "paramKind": self.kind,
                "failurePolicy": "Ignore",
                "reinvocationPolicy": "Never",
                "matchConstraints": constraints,
                "matchConditions": [conditions[0], {"name": "never", "expression": "false"}],
                "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": "Object{}"}}],
            });
            specs.extend([(MUTATING_POLICY, policy), (MUTATING_BINDING, json!({"policyName": self.name}))]);
        }
        let object = |(kind, spec)| {
            let mut body = Map::from_iter([("spec".to_owned(), spec)]);
            normalise::body(kind, &mut body);
            let labels = [(marks::OWNER, owner.as_str()), (marks::PARAM_CHECK, "true")];
            let labels = Labels::from(labels.map(|(key, value)| (key.into(), value.into())));
            (
                ObjectKey { kind, name: self.name.clone() },
                Content { labels, annotations: Labels::new(), body: body.into() },
            )
        };
        specs.into_iter().map(object).collect()
    }

    /// The object of the dry run. It has a harmless webhook, since other policies may expect one.
    pub fn subject(&self) -> Value {
        let webhook = json!({
            "name": "param-check.hookherd.dev",
            "clientConfig": {"service": {"namespace": "default", "name": self.name}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
            "timeoutSeconds": 1,
        });
        json!({
            "apiVersion": format!("{}/v1", SUBJECT.info().group),
            "kind": SUBJECT.to_string(),
            "metadata": {"name": self.name, "labels": {marks::PARAM_CHECK: self.name}},
            "webhooks": [webhook],
        })
    }

    pub fn read<'a>(&self, denial: &'a str) -> Reply<'a> {
        if !denial.contains(&format!("Policy '{}'", self.name)) {
            Reply::Other
        } else if let Some((name, resource_version)) = denial.split_once(SEES).and_then(|it| it.1.split_once('/')) {
            Reply::Sees { name, resource_version }
        } else if denial.contains("no params found") {
            Reply::NotFound
        } else if denial.contains("not yet synced") || denial.contains("failed to configure policy") {
            Reply::KindNotLoaded
        } else {
            Reply::KindLoaded
        }
    }

    pub fn kind(&self) -> &str {
        text(&self.kind["kind"])
    }
}
