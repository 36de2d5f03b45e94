# No image is published. Build one and push it to a registry that the hub can pull from: see docs/guides/install.md.
image:
  repository: localhost/hookherd
  # Empty is the chart's appVersion.
  tag: ""
  # Wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Of each shard. One leads, and the others stand by.
replicaCount: 2
# Splits the tenants among this many Deployments: see docs/guides/operate.md#shards.
shards: 1

nameOverride: ""
fullnameOverride: ""

crds:
  # The CRDs are upgraded with the release, and kept when it is uninstalled.
  install: true

# The hub namespaces whose TenantClusters are managed, as for `kubectl -l`. Empty is all.
namespaceSelector: ""
# The only namespaces in which Secrets and CA sources may be read, each through a Role. They must exist. Empty is all, through the
# ClusterRole.
secretNamespaces: []
# Make TenantClusters for these tools' clusters: cluster-api, argocd, gardener, cluster-profile.
discover: []
# The exec plugins with which clusters are reached through their ClusterProfiles: the `providers` of SIG Multicluster's provider
# file. Discovering cluster-profile needs at least one. See examples/cluster-profile.yaml.
clusterProfileProviders: []
# Consult the hub's Karmada interpreter webhooks about delivered objects.
interpreters: false
# Apply Redirect overrides, with which `hookherd debug` sends a tenant's requests, Secrets included, elsewhere.
allowRedirect: false
# Stop repairing an object while a tenant has paused it, for up to 24 hours. `hookherd rescue` relies on this.
allowTenantPause: true
# Whole command lines that a Secret may name as its exec plugin. {} stands for one plain value.
allowExec: []
# Tells this hub's objects from another hub's in a shared tenant. Changing it disowns all that was delivered.
instance: default
concurrency: 256
cleanupTimeout: 5m
# text or json.
logFormat: json
extraArgs: []

serviceAccount:
  create: true
  # Empty is the release's full name.
  name: ""
  annotations: {}
rbac:
  create: true
  # Lets managed CAs write their serving Secrets wherever Secrets may be read. Without it, only in the release's namespace.
  servingSecrets: true
  # For TenantClusters with delivery: ManagedResource. Discovering gardener implies it. On a seed it amounts to cluster-admin.
  managedResources: false

# The limit fits 1,000 ordinary tenants twice over. See docs/performance.md for other sizes.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 768Mi

# Both meet the restricted Pod Security Standard. On OpenShift, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
# Init containers that have none of their own get this one too.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# One without a labelSelector gets the pods' own.
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
  - maxSkew: 1
    topologyKey: topology.kubernetes.io/zone
    whenUnsatisfiable: ScheduleAnyway

# For bringing an exec plugin: see examples/.
initContainers: []
extraVolumes: []
extraVolumeMounts: []
extraEnv: []

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

metrics:
  port: 8080
  serviceAnnotations: {}

networkPolicy:
  enabled: false
  # The peers that may reach the metrics port. Empty is all. No other port is open.
  metricsFrom: []
  # Egress rules, which must allow DNS, the hub's API server and every tenant's. Empty leaves egress open.
  egress: []

# These two need the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
  # Where your copy of docs/runbook.md is served. Each alert links to its own heading there.
  runbookUrl: docs/runbook.md
  # By alert name: `for`, `labels` to add or replace, or `enabled: false`.
  alerts: {}

# A ConfigMap for Grafana's dashboard sidecar.
grafanaDashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}
