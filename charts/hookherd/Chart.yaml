apiVersion: v2
name: hookherd
description: Keeps Kubernetes webhook configurations right across many clusters
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [admission, webhook, multicluster]
