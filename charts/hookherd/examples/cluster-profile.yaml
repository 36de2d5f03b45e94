# Finding and reaching the clusters of an Open Cluster Management hub through their ClusterProfiles. Bind a ManagedClusterSet to
# hookherd's namespace, and OCM publishes a profile there for each of its clusters:
#
#   status:
#     accessProviders:
#       - name: open-cluster-management
#         cluster:
#           extensions:
#             - {name: client.authentication.k8s.io/exec, extension: {clusterName: acme}}
#
# The plugin reads the token of the ManagedServiceAccount `hookherd`, which needs the rights in docs/explanations/security.md in each cluster.
# For GKE Fleet or KubeFleet, name that fleet's provider and plugin in the same way.
discover: [cluster-profile]
clusterProfileProviders:
  - name: open-cluster-management
    execConfig:
      apiVersion: client.authentication.k8s.io/v1
      command: cp-creds
      args: [--managed-serviceaccount=hookherd]
      provideClusterInfo: true
initContainers:
  - name: plugin
    # Your own image, with cp and the plugin. The plugin must be a static binary: hookherd's image has no libc or shell.
    image: localhost/exec-plugins
    command: [cp, /usr/local/bin/cp-creds, /plugins/]
    volumeMounts:
      - {name: plugins, mountPath: /plugins}
extraVolumes:
  - {name: plugins, emptyDir: {}}
extraVolumeMounts:
  - {name: plugins, mountPath: /plugins, readOnly: true}
extraEnv:
  - {name: PATH, value: /plugins}
