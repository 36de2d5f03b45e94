apiVersion: v2
name: hookherd
description: Keeps Kubernetes webhook configurations right across many clusters
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [admission, webhook, multicluster]
