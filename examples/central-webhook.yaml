# One webhook server, outside the tenants, checks the Deployments of every production cluster.
apiVersion: hookherd.dev/v1alpha1
kind: WebhookSet
metadata:
  name: images
spec:
  tenants:
    namespaceSelector:
      matchLabels: {env: prod}
  # The key ca.crt of this Secret on the hub becomes the caBundle in every tenant.
  ca:
    secretRef: {namespace: image-policy, name: webhook-tls}
  configurations:
    - apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingWebhookConfiguration
      metadata: {name: image-policy}
      webhooks:
        - name: images.example.com
          clientConfig:
            # The path tells the server which cluster is calling.
            url: https://hooks.example.com/images/${tenant.namespace}/${tenant.name}
          rules:
            - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments]}
          namespaceSelector:
            matchLabels: {example.com/check-images: "true"}
          failurePolicy: Fail
          timeoutSeconds: 5
          sideEffects: None
          admissionReviewVersions: [v1]
  # Clusters that are far from the server get more time.
  patches:
    - clusterSelector:
        matchLabels: {tier: edge}
      webhook: images.example.com
      merge: {timeoutSeconds: 10}
  # A change goes to a tenth of the tenants first, and is rolled back if it fails there.
  rollout:
    waves: [{percent: 10}]
    soak: 5m
