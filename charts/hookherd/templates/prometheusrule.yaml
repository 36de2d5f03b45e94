{{- if .Values.prometheusRule.enabled }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $rules := list }}
{{- range $group.rules }}
{{- $changes := get $.Values.prometheusRule.alerts .alert | default dict }}
{{- if ne (toString $changes.enabled) "false" }}
{{- $link := dict "annotations" (dict "runbook_url" (printf "%s#%s" $.Values.prometheusRule.runbookUrl (lower .alert))) }}
{{- /* The other alerts take this label from their series, and absent() has none. */}}
{{- if hasPrefix "absent(" .expr }}{{ $_ := set .labels "namespace" $.Release.Namespace }}{{ end }}
{{- $rules = append $rules (mergeOverwrite . (omit $changes "enabled") $link) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "hookherd.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) }}
spec:
  groups:
    - {{- set $group "rules" $rules | toYaml | nindent 6 }}
{{- end }}
