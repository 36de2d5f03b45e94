{{- if .Values.clusterProfileProviders }}
apiVersion: v1
kind: ConfigMap
{{ include "hookherd.metadata" (dict "root" . "suffix" "-providers") }}
data:
  providers.json: {{ dict "providers" .Values.clusterProfileProviders | toJson | quote }}
{{- else if has "cluster-profile" .Values.discover }}
{{- fail "discovering cluster-profile needs clusterProfileProviders: see examples/cluster-profile.yaml" }}
{{- end }}
