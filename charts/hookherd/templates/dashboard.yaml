{{- if .Values.grafanaDashboard.enabled }}
apiVersion: v1
kind: ConfigMap
{{ include "hookherd.metadata" (dict "root" . "suffix" "-dashboard" "labels" .Values.grafanaDashboard.labels "annotations" .Values.grafanaDashboard.annotations) }}
data:
  hookherd.json: |-
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
