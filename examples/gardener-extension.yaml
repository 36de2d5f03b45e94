# An extension's webhook server runs on a seed, and mutates objects in all of that seed's shoots.
# Install hookherd on the seed with `--set 'discover={gardener}'`, so that each shoot gets this set as a ManagedResource.
apiVersion: hookherd.dev/v1alpha1
kind: WebhookSet
metadata:
  name: provider
spec:
  tenants:
    namespaceSelector:
      matchLabels: {gardener.cloud/role: shoot}
  # A shoot's API server runs on the seed, so it calls https://webhook.extension-provider:443/shoot.
  endpoint: {mode: ServiceURL}
  # hookherd issues and rotates the CA, and writes this Secret for the server to mount.
  ca:
    managed:
      servingSecret: {namespace: extension-provider, name: webhook-tls}
  gardener:
    managedResourceName: extension-provider-shoot-webhooks
  configurations:
    - apiVersion: admissionregistration.k8s.io/v1
      kind: MutatingWebhookConfiguration
      metadata: {name: extension-provider}
      webhooks:
        - name: shoot.provider.example.com
          clientConfig:
            service: {namespace: extension-provider, name: webhook, port: 443, path: /shoot}
          rules:
            - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}
          objectSelector:
            matchLabels: {provider.example.com/mutate: "true"}
          failurePolicy: Fail
          timeoutSeconds: 5
          sideEffects: None
          admissionReviewVersions: [v1]
