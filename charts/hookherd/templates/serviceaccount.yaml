{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "hookherd.metadata" (dict "root" . "name" (include "hookherd.serviceAccountName" .) "annotations" .Values.serviceAccount.annotations) }}
{{- end }}
