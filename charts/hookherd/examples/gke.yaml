# Reaching GKE tenants with Workload Identity. A tenant's Secret then needs no credential, only this user:
#
#   exec:
#     apiVersion: client.authentication.k8s.io/v1beta1
#     command: gke-gcloud-auth-plugin
#     args: [--use_application_default_credentials]
serviceAccount:
  annotations:
    iam.gke.io/gcp-service-account: hookherd@my-project.iam.gserviceaccount.com
allowExec:
  - gke-gcloud-auth-plugin --use_application_default_credentials
initContainers:
  - name: plugin
    # Your own image, with cp and the plugin. The plugin must be a static binary: hookherd's image has no libc or shell.
    image: localhost/exec-plugins
    command: [cp, /usr/local/bin/gke-gcloud-auth-plugin, /plugins/]
    volumeMounts:
      - {name: plugins, mountPath: /plugins}
extraVolumes:
  - {name: plugins, emptyDir: {}}
  - {name: home, emptyDir: {}}
extraVolumeMounts:
  - {name: plugins, mountPath: /plugins, readOnly: true}
  - {name: home, mountPath: /home/hookherd}
extraEnv:
  - {name: PATH, value: /plugins}
  - {name: HOME, value: /home/hookherd}
