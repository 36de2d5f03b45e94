apiVersion: v1
kind: Service
{{ include "hookherd.metadata" (dict "root" . "suffix" "-metrics" "annotations" .Values.metrics.serviceAnnotations) }}
spec:
  # A pod that has lost the hub is the one whose metrics matter most.
  publishNotReadyAddresses: true
  selector:
    {{- include "hookherd.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.metrics.port }}
      targetPort: metrics
