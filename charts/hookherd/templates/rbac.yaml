{{- if .Values.rbac.create }}
{{- $cluster := dict "root" . "kind" "ClusterRole" "namespace" false }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "hookherd.metadata" $cluster }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # patch is for the finalizer.
  - apiGroups: [hookherd.dev]
    resources: [tenantclusters, webhooksets]
    verbs: [list, watch, patch]
  - apiGroups: [hookherd.dev]
    resources: [webhookoverrides]
    verbs: [list, watch]
  - apiGroups: [hookherd.dev]
    resources: [tenantclusters/status, webhooksets/status, webhookoverrides/status]
    verbs: [patch]
  {{- if .Values.discover }}
  - apiGroups: [hookherd.dev]
    resources: [tenantclusters]
    verbs: [create, delete]
  {{- end }}
  {{- if include "hookherd.gardener" . }}
  - apiGroups: [resources.gardener.cloud]
    resources: [managedresources]
    verbs: [list, watch]
  - apiGroups: [extensions.gardener.cloud]
    resources: [clusters]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.clusterProfileProviders }}
  - apiGroups: [multicluster.x-k8s.io]
    resources: [clusterprofiles]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.interpreters }}
  - apiGroups: [config.karmada.io]
    resources: [resourceinterpreterwebhookconfigurations]
    verbs: [list, watch]
  # To find the hooks that name a Service.
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
  {{- end }}
  # A deletion orphans instead while these are being deleted.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [tenantclusters.hookherd.dev, webhooksets.hookherd.dev]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  {{- if not .Values.secretNamespaces }}
  {{- include "hookherd.secretRules" $ | nindent 2 }}
  {{- end }}
---
{{ include "hookherd.binding" $cluster }}
---
{{- $own := dict "root" . "kind" "Role" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "hookherd.metadata" $own }}
rules:
  # The sets' revisions, and the keys of managed CAs.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [hookherd, hookherd-heartbeat{{ if gt (int .Values.shards) 1 }}{{ range until (int .Values.shards) }}, hookherd-shard-{{ . }}{{ end }}{{ end }}]
    verbs: [get, update]
---
{{ include "hookherd.binding" $own }}
{{- range .Values.secretNamespaces }}
{{- $secrets := dict "root" $ "kind" "Role" "suffix" "-secrets" "namespace" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "hookherd.metadata" $secrets }}
rules:
  {{- include "hookherd.secretRules" $ | nindent 2 }}
---
{{ include "hookherd.binding" $secrets }}
{{- end }}
{{- end }}
