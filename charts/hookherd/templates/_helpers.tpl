{{- define "hookherd.name" -}}
{{- default .Chart.Name .Values.nameOverride | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{/* Short enough for the suffixes that the templates add. */}}
{{- define "hookherd.fullname" -}}
{{- $name := include "hookherd.name" . -}}
{{- $full := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) -}}
{{- /* A Service's name has no dots, and starts with a letter. A release's may differ. */}}
{{- $full = regexReplaceAll "^([0-9])" (replace "." "-" $full) "r${1}" -}}
{{- default $full .Values.fullnameOverride | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "hookherd.selectorLabels" -}}
app.kubernetes.io/name: {{ include "hookherd.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "hookherd.labels" -}}
{{ include "hookherd.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- end }}

{{/* Takes `root`, and optionally `name`, `suffix`, `namespace` (false for none), `labels` and `annotations`. */}}
{{- define "hookherd.metadata" -}}
metadata:
  name: {{ .name | default (printf "%s%s" (include "hookherd.fullname" .root) (.suffix | default "")) | quote }}
  {{- with ternary .namespace .root.Release.Namespace (hasKey . "namespace") }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- mergeOverwrite (include "hookherd.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- define "hookherd.serviceAccountName" -}}
{{- if .Values.serviceAccount.create -}}
{{- default (include "hookherd.fullname" .) .Values.serviceAccount.name -}}
{{- else -}}
{{- required "serviceAccount.name is needed when serviceAccount.create is false" .Values.serviceAccount.name -}}
{{- end -}}
{{- end }}

{{/* Binds the role that the same arguments name. Takes those of hookherd.metadata, and `kind`. */}}
{{- define "hookherd.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
{{ include "hookherd.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ (include "hookherd.metadata" . | fromYaml).metadata.name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "hookherd.serviceAccountName" .root | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{/* What the controller needs wherever it may read Secrets. */}}
{{- define "hookherd.secretRules" -}}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch{{ if .Values.rbac.servingSecrets }}, create, update, delete{{ end }}]
{{- if include "hookherd.gardener" . }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [create, patch, delete]
- apiGroups: [resources.gardener.cloud]
  resources: [managedresources]
  verbs: [create, patch, delete]
{{- end }}
# CA sources. Each is watched by its name.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch]
- apiGroups: [cert-manager.io]
  resources: [certificates]
  verbs: [list, watch]
{{- end }}

{{- define "hookherd.gardener" -}}
{{- if or .Values.rbac.managedResources (has "gardener" .Values.discover) }}true{{ end }}
{{- end }}

{{/* A seed's network policies let a pod reach DNS, the seed's API server and the shoots' only if it has these. */}}
{{- define "hookherd.seedLabels" -}}
{{- if include "hookherd.gardener" . -}}
networking.gardener.cloud/to-dns: allowed
networking.gardener.cloud/to-runtime-apiserver: allowed
networking.resources.gardener.cloud/to-all-shoots-kube-apiserver-tcp-443: allowed
{{- end }}
{{- end }}
