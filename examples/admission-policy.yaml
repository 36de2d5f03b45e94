# A CEL policy limits the replicas of Deployments. It needs no server and no certificate.
apiVersion: hookherd.dev/v1alpha1
kind: WebhookSet
metadata:
  name: replicas
spec:
  tenants:
    namespaceSelector:
      matchLabels: {env: prod}
  configurations:
    - apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingAdmissionPolicy
      metadata: {name: replica-limit}
      spec:
        matchConstraints:
          resourceRules:
            - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments]}
        validations:
          # A TenantCluster sets its own limit with `spec.values: {maxReplicas: "200"}`.
          - expression: object.spec.replicas <= int('${values.maxReplicas:-50}')
            message: A Deployment may have at most ${values.maxReplicas:-50} replicas
    - apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingAdmissionPolicyBinding
      metadata: {name: replica-limit}
      spec:
        policyName: replica-limit
        validationActions: [Deny]
        matchResources:
          namespaceSelector:
            matchLabels: {example.com/limit-replicas: "true"}
  # In each wave the policy first only warns. The rollout halts if it would have denied a real request.
  rollout:
    waves: [{percent: 10}]
    warnFor: 10m
    soak: 5m
