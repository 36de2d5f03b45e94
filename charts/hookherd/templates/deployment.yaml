{{- $shards := int .Values.shards }}
{{- range $shard := until $shards }}
{{- with $ }}
{{- $own := ternary (dict "hookherd.dev/shard" (toString $shard)) dict (gt $shards 1) }}
{{- $selector := merge (include "hookherd.selectorLabels" . | fromYaml) $own }}
{{- $annotations := deepCopy .Values.podAnnotations }}
{{- $volumes := .Values.extraVolumes }}
{{- $mounts := .Values.extraVolumeMounts }}
{{- if .Values.clusterProfileProviders }}
{{- /* The file is read at the start, so a change to it restarts the pods. */}}
{{- $_ := set $annotations "checksum/providers" (toJson .Values.clusterProfileProviders | sha256sum) }}
{{- $volumes = append $volumes (dict "name" "providers" "configMap" (dict "name" (printf "%s-providers" (include "hookherd.fullname" .)))) }}
{{- $mounts = append $mounts (dict "name" "providers" "mountPath" "/etc/hookherd" "readOnly" true) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "hookherd.metadata" (dict "root" . "labels" $own "suffix" (ternary (printf "-%d" $shard) "" (gt $shards 1))) }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "hookherd.labels" . | fromYaml) $own .Values.podLabels (include "hookherd.seedLabels" . | fromYaml) | toYaml | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "hookherd.serviceAccountName" . | quote }}
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.initContainers }}
      initContainers:
        {{- range . }}
        - {{- set (deepCopy .) "securityContext" (.securityContext | default $.Values.securityContext) | toYaml | nindent 10 }}
        {{- end }}
      {{- end }}
      containers:
        - name: hookherd
          {{- with .Values.image }}
          image: {{ ternary (printf "%s@%s" .repository .digest) (printf "%s:%s" .repository (ternary (int64 .tag | toString) .tag (not (kindIs "string" .tag)) | default $.Chart.AppVersion)) (not (empty .digest)) | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - run
            - --namespace={{ .Release.Namespace }}
            - --listen=:{{ .Values.metrics.port }}
            - --leader-elect=true
            {{- if gt $shards 1 }}
            - --shard={{ $shard }}/{{ $shards }}
            {{- end }}
            - --instance={{ .Values.instance }}
            - --concurrency={{ int .Values.concurrency }}
            - --cleanup-timeout={{ .Values.cleanupTimeout }}
            - --log-format={{ .Values.logFormat }}
            {{- with .Values.namespaceSelector }}
            - {{ printf "--namespace-selector=%s" . | quote }}
            {{- end }}
            {{- with .Values.secretNamespaces }}
            - --secret-namespaces={{ join "," . }}
            {{- end }}
            {{- with .Values.discover }}
            - --discover={{ join "," . }}
            {{- end }}
            {{- if .Values.clusterProfileProviders }}
            - --clusterprofile-provider-file=/etc/hookherd/providers.json
            {{- end }}
            {{- if .Values.interpreters }}
            - --interpreters
            {{- end }}
            {{- if eq (toString .Values.allowTenantPause) "false" }}
            - --allow-tenant-pause=false
            {{- end }}
            {{- if .Values.allowRedirect }}
            - --allow-redirect
            {{- end }}
            {{- range .Values.allowExec }}
            - {{ printf "--allow-exec=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with $mounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        - {{- set (deepCopy .) "labelSelector" (.labelSelector | default (dict "matchLabels" $selector)) | toYaml | nindent 10 }}
        {{- end }}
      {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with index $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
{{- end }}
