//! A policy that can deny what a cluster needs is held, and an ordinary one is not.

use super::*;

fn covering(name: &str, rules: Value, expression: &str) -> Value {
    let spec = json!({"matchConstraints": {"resourceRules": rules}, "validations": [{"expression": expression}]});
    object("ValidatingAdmissionPolicy", name, spec)
}

#[tokio::test]
async fn the_lint_judges_a_policy_by_what_it_makes_of_sample_requests() {
    const RECOVERY: &str = "policy-blocks-recovery";
    const DELIVERY: &str = "policy-blocks-delivery";
    let pods = |expression| covering("p", on("", "pods"), expression);
    let hooks = |expression| covering("p", on("admissionregistration.k8s.io", "*"), expression);
    let with = |mut policy: Value, change: Value| {
        json_patch::merge(&mut policy["spec"], &change);
        policy
    };
    let with_kind = |expression| {
        let kind = json!({"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}});
        with(covering("p", on("apps", "deployments"), expression), kind)
    };
    let elsewhere = json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]}]});
    let team = "object.metadata.labels.team != ''";
    let unprivileged = "object.spec.containers.all(it, !it.?securityContext.?privileged.orValue(false))";
    let cases = [
        (pods("object.spec.containers.all(it, !it.image.endsWith(':latest'))"), json!({}), vec![]),
        (pods("!has(object.metadata.annotations) || !('debug' in object.metadata.annotations)"), json!({}), vec![]),
        (pods("request.namespace.startsWith('kube-') || object.metadata.labels.team != ''"), json!({}), vec![]),
        (covering("p", on("apps", "deployments"), "object.spec.replicas <= params.most"), json!({}), vec![]),
        (pods(team), json!({}), vec![RECOVERY]),
        (pods("size(object.spec.containers) <= '5'"), json!({}), vec![RECOVERY]),
        (with(pods("size(object.spec.containers) <= '5'"), json!({"failurePolicy": "Ignore"})), json!({}), vec![]),
        (with_kind("params.data.most == '1'"), json!({}), vec!["policy-lacks-param-ref"]),
        (with_kind("params == null || params.data.most == '1'"), json!({}), vec![]),
        (with_kind("params.data.most == '1'"), json!({"validationActions": ["Audit"]}), vec![]),
        (pods(unprivileged), json!({}), vec![RECOVERY]),
        (pods(team), json!({"matchResources": {"namespaceSelector": elsewhere}}), vec![]),
        (pods(team), json!({"matchResources": {"excludeResourceRules": on("", "pods")}}), vec![]),
        (pods(team), json!({"matchResources": {"objectSelector": {"matchLabels": {"opt": "in"}}}}), vec![]),
        (pods(team), json!({"validationActions": ["Warn", "Audit"]}), vec![]),
        (with(pods(team), json!({"failurePolicy": "Ignore"})), json!({}), vec![]),
        (with(pods("false"), json!({"failurePolicy": "Ignore"})), json!({}), vec![RECOVERY]),
        (
            with(
                pods(team),
                json!({"matchConditions": [{"name": "c", "expression": "request.namespace != 'kube-system'"}]}),
            ),
            json!({}),
            vec![],
        ),
        (
            with(
                pods("true"),
                json!({"matchConditions": [{"name": "c", "expression": "object.metadata.annotations.a == 'b'"}]}),
            ),
            json!({}),
            vec![RECOVERY],
        ),
        (pods("object.spec.containers.all(it, it.image in params.data)"), json!({}), vec!["policy-covers-system-pods"]),
        (covering("p", on("coordination.k8s.io", "leases"), "params.data.open == 'yes'"), json!({}), vec![RECOVERY]),
        (
            covering("p", on("", "nodes/status"), "!request.userInfo.username.startsWith('system:node:')"),
            json!({}),
            vec![RECOVERY],
        ),
        (hooks("object == null || object.webhooks.all(it, it.failurePolicy == 'Fail')"), json!({}), vec![DELIVERY]),
        (hooks("object == null || object.webhooks.all(it, it.timeoutSeconds <= 15)"), json!({}), vec![]),
        (hooks("request.operation != 'DELETE'"), json!({}), vec![DELIVERY]),
        (
            hooks("false"),
            json!({"matchResources": {"objectSelector": {"matchExpressions": [{"key": "hookherd.dev/owner", "operator": "DoesNotExist"}]}}}),
            vec![],
        ),
        (covering("p", on("*", "*"), team), json!({}), vec![DELIVERY, RECOVERY]),
        (pods("true"), json!({"policyName": "typo"}), vec!["unpaired-policy", "unpaired-policy"]),
    ];
    let dir = hookherd_testbed::Scratch::new().unwrap();
    for (policy, change, expected) in cases {
        let set = fixtures::webhook_set("s", json!({}), vec![policy.clone(), with(binding_of(&policy), change)]);
        let mut rules: Vec<_> = crate::patches::lint(&dir, &set).await.into_iter().map(|(rule, ..)| rule).collect();
        rules.sort();
        assert_eq!(rules, expected, "{set}");
    }
}

#[tokio::test]
async fn the_lint_refuses_exactly_the_policies_that_an_api_server_does() {
    let (api, dir) = (servers::tenant(0).await.admin().unwrap(), hookherd_testbed::Scratch::new().unwrap());
    let policy = covering("refusals", on("", "configmaps"), "true");
    let binding = binding_of(&policy);
    let reference = |fields: Value| json!({"paramRef": fields});
    let cases = [
        (&policy, json!({})),
        (&policy, json!({"validations": null})),
        (&policy, json!({"validations": null, "auditAnnotations": [{"key": "k", "valueExpression": "'v'"}]})),
        (&policy, json!({"validations": [{"expression": "1 +"}]})),
        (&policy, json!({"validations": [{"message": "m"}]})),
        (&policy, json!({"validation": []})),
        (&policy, json!({"failurePolicy": "fail"})),
        (&policy, json!({"matchConstraints": null})),
        (&policy, json!({"matchConstraints": {"resourceRules": [{"apiGroups": [""], "resources": ["pods"]}]}})),
        (&policy, json!({"matchConstraints": {"objectSelector": {"matchLabel": {"a": "b"}}}})),
        (&policy, json!({"matchConditions": [{"name": "", "expression": "true"}]})),
        (&policy, json!({"paramKind": {"kind": "ConfigMap"}})),
        (&binding, json!({})),
        (&binding, json!({"policyName": null})),
        (&binding, json!({"validationActions": null})),
        (&binding, json!({"validationActions": ["Deny", "Warn"]})),
        (&binding, json!({"validationActions": ["Deny", "Audit"]})),
        (&binding, reference(json!({"name": "n"}))),
        (&binding, reference(json!({"selector": {}, "parameterNotFoundAction": "Allow"}))),
        (&binding, reference(json!({"name": "n", "selector": {}, "parameterNotFoundAction": "Allow"}))),
    ];
    for (base, change) in cases {
        let mut object = base.clone();
        json_patch::merge(&mut object["spec"], &change);
        let found = crate::patches::lint(&dir, &object).await;
        let is_refused = found.iter().any(|(rule, ..)| rule == "invalid" || rule == "unknown-field");
        let reply = api.try_create(&object).await;
        assert_eq!(is_refused, reply.is_err(), "{change}: {found:?} {reply:?}");
    }
}

#[tokio::test]
#[ignore = "needs Kubernetes 1.30 or later"]
async fn the_controller_holds_a_policy_that_would_block_it_even_across_sets() {
    let world = World::new().await;
    let tenant = hub_as_tenant(&world).await;
    let name = &world.id;
    let guard = covering(name, on("admissionregistration.k8s.io", "*"), "request.operation != 'UPDATE'");
    let policies = world.set("policies", &[&guard], json!({})).await;
    world.ready(&policies, 1).await;
    let bindings = world.set("bindings", &[&binding_of(&guard)], json!({})).await;
    let message = world.verdict(&bindings, "False", "Unsafe").await;
    assert_says(&message, &["policy-blocks-delivery", "lets a webhook fail open", &format!("webhook: {name}")]);
    assert_eq!(world.hub.find(&path(&binding_of(&guard))).await.unwrap(), None);
    let accepted = json!({"acknowledge": [{"webhook": name, "rule": "policy-blocks-delivery", "reason": "test"}]});
    world.patch_spec(&bindings, accepted).await;
    world.ready(&bindings, 1).await;

    world.set("policies", &[&covering(name, on("hookherd.dev", "webhookoverrides"), "false")], json!({})).await;
    world.verdict_saying(&tenant, "False", "Unsafe", "blocks-hookherd").await;
    assert_eq!(world.hub.get(&path(&guard)).await.unwrap()["spec"]["validations"], guard["spec"]["validations"]);
    for set in [bindings, policies] {
        remove(&world, &set).await;
    }
}
