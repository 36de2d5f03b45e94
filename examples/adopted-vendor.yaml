# A vendor's chart runs a webhook server in each tenant. hookherd takes over the webhook configuration, and the chart keeps the server.
apiVersion: hookherd.dev/v1alpha1
kind: WebhookSet
metadata:
  name: scanner
spec:
  tenants:
    namespaceSelector:
      matchLabels: {env: prod}
  # Takes over the existing object of the same name without recreating it. Remove this once every tenant is Ready.
  adopt: true
  # Deleting the set leaves the webhook in force, so that you can hand it back to the chart.
  deletionPolicy: Orphan
  # The vendor's server injects its own CA in each tenant, and hookherd leaves that bundle alone.
  tenantOwned:
    - webhook: scanner.vendor.example.com
      fields: [clientConfig.caBundle]
  configurations:
    - apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingWebhookConfiguration
      metadata: {name: vendor-scanner}
      webhooks:
        - name: scanner.vendor.example.com
          clientConfig:
            service: {namespace: scanner-system, name: scanner, port: 443, path: /validate}
          rules:
            - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments]}
          namespaceSelector:
            matchLabels: {vendor.example.com/scan: "true"}
          failurePolicy: Fail
          timeoutSeconds: 5
          sideEffects: None
          admissionReviewVersions: [v1]
