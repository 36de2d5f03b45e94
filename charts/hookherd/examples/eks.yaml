# Reaching EKS tenants with IAM roles for service accounts. A tenant's Secret then needs no credential, only this user:
#
#   exec:
#     apiVersion: client.authentication.k8s.io/v1beta1
#     command: aws-iam-authenticator
#     args: [token, --cluster-id, acme]
#
# Argo CD's Secrets take the same under execProviderConfig, in place of awsAuthConfig.
serviceAccount:
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/hookherd
allowExec:
  - aws-iam-authenticator token --cluster-id {cluster}
initContainers:
  - name: plugin
    # Your own image, with cp and the plugin. The plugin must be a static binary: hookherd's image has no libc or shell.
    image: localhost/exec-plugins
    command: [cp, /usr/local/bin/aws-iam-authenticator, /plugins/]
    volumeMounts:
      - {name: plugins, mountPath: /plugins}
extraVolumes:
  - {name: plugins, emptyDir: {}}
extraVolumeMounts:
  - {name: plugins, mountPath: /plugins, readOnly: true}
extraEnv:
  - {name: PATH, value: /plugins}
