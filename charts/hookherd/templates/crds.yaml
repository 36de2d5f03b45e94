{{- /* Generated from the Rust types: HOOKHERD_BLESS=1 cargo test --workspace --test e2e chart:: */}}
{{- if .Values.crds.install }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tenantclusters.hookherd.dev
spec:
  group: hookherd.dev
  names:
    categories:
    - hookherd
    kind: TenantCluster
    plural: tenantclusters
    shortNames:
    - tc
    singular: tenantcluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.kubernetesVersion
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A cluster that receives the WebhookSets that select it.
        properties:
          spec:
            description: How to reach one tenant cluster, and what is particular to it.
            properties:
              clusterProfileRef:
                description: The ClusterProfile, in this namespace, through which the cluster is reached in place of a Secret.
                properties:
                  name:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: has an unknown field, which `hookherd lint` names. Its fields are name
                  rule: "size(dyn(self)) == (has(self.name) ? 1 : 0)"
              deletionPolicy:
                default: Delete
                description: Whether objects that are no longer wanted are deleted, or only lose hookherd's marks.
                enum:
                - Delete
                - Orphan
                type: string
              delivery:
                default: Direct
                description: Direct writes to the cluster. ManagedResource leaves that to Gardener's resource manager, and needs no secretRef.
                enum:
                - Direct
                - ManagedResource
                type: string
              endpointMode:
                description: Replaces `endpoint.mode` in the sets that have an endpoint.
                enum:
                - Service
                - URL
                - ServiceURL
                - null
                type: string
              secretRef:
                description: The Secret, in this namespace, that holds the cluster's credentials.
                properties:
                  key:
                    description: The key that holds the kubeconfig. Without it, the well-known layouts are tried.
                    maxLength: 253
                    pattern: ^[-._a-zA-Z0-9]+$
                    type: string
                  name:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: has an unknown field, which `hookherd lint` names. Its fields are key, name
                  rule: "size(dyn(self)) == (has(self.key) ? 1 : 0) + (has(self.name) ? 1 : 0)"
              server:
                description: Replaces the server address of the Secret or the ClusterProfile.
                maxLength: 2048
                type: string
                x-kubernetes-validations:
                - message: server must be an https URL without user info, query or fragment
                  rule: self.matches('^https://[^/?#@ ]+(/[^?# ]*)?$')
              suspend:
                default: false
                description: Stops all writes to the cluster, except overrides, their undoing, adding a CA, and clean-up on deletion.
                type: boolean
              toleratedSelectorKeys:
                description: NotIn and DoesNotExist selector terms that the cluster's provider adds on these keys are left in place.
                items:
                  pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                  type: string
                maxItems: 64
                type: array
              values:
                additionalProperties:
                  type: string
                description: The values of `${values.KEY}` in this tenant.
                type: object
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: has an unknown field, which `hookherd lint` names. Its fields are clusterProfileRef, deletionPolicy, delivery, endpointMode, secretRef, server, suspend, toleratedSelectorKeys, values
              rule: "size(dyn(self)) == (has(self.clusterProfileRef) ? 1 : 0) + (has(self.deletionPolicy) ? 1 : 0) + (has(self.delivery) ? 1 : 0) + (has(self.endpointMode) ? 1 : 0) + (has(self.secretRef) ? 1 : 0) + (has(self.server) ? 1 : 0) + (has(self.suspend) ? 1 : 0) + (has(self.toleratedSelectorKeys) ? 1 : 0) + (has(self.values) ? 1 : 0)"
            - message: "Direct delivery needs secretRef: the Secret in this namespace that holds the cluster's credentials"
              rule: self.delivery != 'Direct' || has(self.secretRef) || has(self.clusterProfileRef)
            - message: clusterProfileRef takes the place of secretRef, and is for Direct delivery
              rule: "!has(self.clusterProfileRef) || (!has(self.secretRef) && self.delivery == 'Direct')"
            - message: "delivery cannot change: set deletionPolicy: Orphan, delete this TenantCluster, and create it anew"
              rule: self.delivery == oldSelf.delivery
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              clusterId:
                description: The UID of the cluster's `kubernetes` Service, by which it is told from other clusters.
                nullable: true
                type: string
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              kubernetesVersion:
                nullable: true
                type: string
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              sets:
                default: []
                description: Each set that selects this tenant or still has objects in it.
                items:
                  properties:
                    analysis:
                      description: What the tenant's real traffic showed while this revision was rolled out.
                      nullable: true
                      properties:
                        baselines:
                          description: The calls until the wave opened, so that a restart does not take later ones for them.
                          items:
                            properties:
                              answered:
                                description: The calls that were admitted or denied.
                                format: uint64
                                minimum: 0.0
                                type: integer
                              denied:
                                format: uint64
                                minimum: 0.0
                                type: integer
                              mutating:
                                type: boolean
                              slowPercent:
                                default: 0
                                description: The share of calls that are known to have taken over 2s.
                                format: uint8
                                maximum: 255.0
                                minimum: 0.0
                                type: integer
                              wasSlow:
                                description: Its 99th percentile was over 2s.
                                type: boolean
                              webhook:
                                type: string
                            required:
                            - answered
                            - denied
                            - mutating
                            - wasSlow
                            - webhook
                            type: object
                          type: array
                        message:
                          type: string
                        rollout:
                          description: Identifies the rollout.
                          type: string
                        state:
                          description: Passed, Failed, TooLittleTraffic, NoBaseline if denials could not be judged, or NotRead.
                          type: string
                      required:
                      - message
                      - rollout
                      - state
                      type: object
                    baselinesBeforeFailure:
                      description: |-
                        The calls from before a revision that failed here. Later rollouts compare with these until one has passed, since the
                        API server's counts include that revision's calls.
                      items:
                        properties:
                          answered:
                            description: The calls that were admitted or denied.
                            format: uint64
                            minimum: 0.0
                            type: integer
                          denied:
                            format: uint64
                            minimum: 0.0
                            type: integer
                          mutating:
                            type: boolean
                          slowPercent:
                            default: 0
                            description: The share of calls that are known to have taken over 2s.
                            format: uint8
                            maximum: 255.0
                            minimum: 0.0
                            type: integer
                          wasSlow:
                            description: Its 99th percentile was over 2s.
                            type: boolean
                          webhook:
                            type: string
                        required:
                        - answered
                        - denied
                        - mutating
                        - wasSlow
                        - webhook
                        type: object
                      type: array
                    caHash:
                      description: Identifies the current CA, while every webhook of the set is seen to have it.
                      nullable: true
                      type: string
                    causeHash:
                      description: Identifies the cause of a failed check, so that the message stays while only its wording would change.
                      nullable: true
                      type: string
                    certificates:
                      description: Identifies each certificate in the bundles of the set's webhooks.
                      items:
                        type: string
                      type: array
                    check:
                      description: What the endpoint check knows of the set's webhooks that are in force.
                      nullable: true
                      properties:
                        answered:
                          description: Identifies the paths that have answered the check, so that a later error there counts as an outage.
                          items:
                            type: string
                          type: array
                        backendDown:
                          description: A webhook does not answer. This holds even while the entry's reason is about something else.
                          type: boolean
                        failsRequests:
                          description: That webhook fails closed, and neither an override nor a rescue covers it.
                          type: boolean
                        state:
                          description: Checked, PathUnproven if a server was reached and gave an error that may be about the check's kind, or NotChecked.
                          type: string
                      required:
                      - state
                      type: object
                    endChecks:
                      description: The answers to `hookherd override end`.
                      items:
                        properties:
                          objection:
                            description: Why the override should not end yet.
                            nullable: true
                            type: string
                          request:
                            description: The value of the override's annotation that asked for the check.
                            type: string
                        required:
                        - request
                        type: object
                      type: array
                    firstStableRevision:
                      description: |-
                        The first stable revision that the tenant saw, if a first rollout created its objects. No rollback takes those away
                        after that, even if the set's record is restored from an earlier time.
                      nullable: true
                      type: string
                    message:
                      type: string
                    name:
                      type: string
                    objects:
                      description: The objects that the set holds in the tenant. Each stays listed until its removal is confirmed.
                      items:
                        properties:
                          adopted:
                            description: It was there before a set with `adopt` took it over.
                            type: boolean
                          hashes:
                            default: {}
                            properties:
                              altered:
                                description: Of the changes that the tenant made to it while storing it, if it made any.
                                nullable: true
                                type: string
                              desired:
                                description: Of what was last applied.
                                type: string
                              held:
                                description: Of what is only partly in force until a check passes, if anything is.
                                nullable: true
                                type: string
                              retained:
                                description: Of an interpreter's Retain hook and the changes that it made, if it made any.
                                nullable: true
                                type: string
                            type: object
                          inherited:
                            description: It comes from another set, and stays as it is until this set's revision reaches the tenant.
                            type: boolean
                          kind:
                            type: string
                          name:
                            type: string
                          stray:
                            description: It was delivered by a revision that the hub has lost, and stays until the set names it or leaves the tenant.
                            type: boolean
                          uid:
                            description: Tells this object, if it loses its marks, from another that takes its name.
                            nullable: true
                            type: string
                        required:
                        - kind
                        - name
                        type: object
                      type: array
                    overrideHashes:
                      description: Identifies what each of those said, since one may be edited or made anew under its name.
                      items:
                        type: string
                      type: array
                    overrides:
                      description: The WebhookOverrides that are in force.
                      items:
                        type: string
                      type: array
                    previousRevision:
                      description: The revision that the tenant had before a rollout brought this one. It returns to that if the rollout fails.
                      nullable: true
                      type: string
                    proof:
                      description: The rollout's request for a fresh probe that the tenant has passed.
                      nullable: true
                      type: string
                    readySince:
                      description: Since when the tenant has been ready at this revision.
                      format: date-time
                      nullable: true
                      type: string
                    reason:
                      type: string
                    replacedCertificates:
                      description: Those of them that have been replaced. A tenant that cannot be checked keeps each for `keepPrevious`.
                      items:
                        properties:
                          id:
                            type: string
                          since:
                            description: When the tenant first saw it replaced.
                            format: date-time
                            type: string
                        required:
                        - id
                        - since
                        type: object
                      type: array
                    revision:
                      description: The revision that the tenant is held at. After a bad edit it is the last good one.
                      nullable: true
                      type: string
                    saved:
                      description: "What a repair needs after a restart, as JSON: the tenant's own fields, and the values that are in force."
                      nullable: true
                      type: string
                    setGeneration:
                      description: The generation of the set that this entry answers.
                      format: int64
                      nullable: true
                      type: integer
                    typeWarnings:
                      description: The first few things that the tenant's type check has found in the set's policies.
                      items:
                        type: string
                      type: array
                    unappliedOverrides:
                      description: The WebhookOverrides that select this tenant and are not in force.
                      items:
                        properties:
                          message:
                            type: string
                          name:
                            type: string
                          reason:
                            type: string
                        required:
                        - message
                        - name
                        - reason
                        type: object
                      type: array
                    wantedRevision:
                      description: The revision that the tenant is to have, while that is another.
                      nullable: true
                      type: string
                    warnings:
                      description: What the wanted revision's policies have shown, while they only warn.
                      nullable: true
                      properties:
                        evaluationErrors:
                          default: 0
                          format: uint64
                          minimum: 0.0
                          type: integer
                        message:
                          type: string
                        rollout:
                          description: Identifies the rollout.
                          type: string
                        since:
                          description: When the copies came into force.
                          format: date-time
                          nullable: true
                          type: string
                        state:
                          description: Warning, Done once the time is over and the counts are read, Unchanged if no policy changes here, Rejected, or NotRead.
                          type: string
                        violations:
                          default: 0
                          format: uint64
                          minimum: 0.0
                          type: integer
                      required:
                      - message
                      - rollout
                      - state
                      type: object
                  required:
                  - name
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        title: TenantCluster
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: webhooksets.hookherd.dev
spec:
  group: hookherd.dev
  names:
    categories:
    - hookherd
    kind: WebhookSet
    plural: webhooksets
    shortNames:
    - whs
    singular: webhookset
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.tenants.matched
      name: Tenants
      type: integer
    - jsonPath: .status.tenants.ready
      name: Synced
      type: integer
    - jsonPath: .status.revision
      name: Revision
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Webhook configurations that are delivered to the selected tenant clusters and kept right there.
        properties:
          spec:
            description: Webhook configurations, and the tenants that receive them.
            properties:
              acknowledge:
                description: Lock-out findings that do not hold the set back.
                items:
                  properties:
                    configuration:
                      description: Narrows the entry to configurations of this name.
                      type: string
                    kind:
                      description: Narrows the entry to configurations of this kind.
                      enum:
                      - MutatingWebhookConfiguration
                      - ValidatingWebhookConfiguration
                      - ResourceInterpreterWebhookConfiguration
                      - MutatingAdmissionPolicy
                      - ValidatingAdmissionPolicy
                      - MutatingAdmissionPolicyBinding
                      - ValidatingAdmissionPolicyBinding
                      - null
                      type: string
                    reason:
                      description: Why the risk is accepted.
                      minLength: 1
                      type: string
                    rule:
                      description: The rule's id, as `hookherd lint` prints it.
                      pattern: ^[a-z]+(-[a-z0-9]+)*$
                      type: string
                    webhook:
                      description: The name of the webhook, or of the policy.
                      minLength: 1
                      type: string
                  required:
                  - reason
                  - rule
                  - webhook
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: has an unknown field, which `hookherd lint` names. Its fields are configuration, kind, reason, rule, webhook
                    rule: "size(dyn(self)) == (has(self.configuration) ? 1 : 0) + (has(self.kind) ? 1 : 0) + (has(self.reason) ? 1 : 0) + (has(self.rule) ? 1 : 0) + (has(self.webhook) ? 1 : 0)"
                type: array
              adopt:
                default: false
                description: Takes over, in place, an existing object of the same name that nobody owns.
                type: boolean
              ca:
                description: With this, hookherd owns every caBundle of the set.
                properties:
                  certificateRef:
                    description: The ca.crt of a cert-manager Certificate on the hub.
                    properties:
                      name:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      namespace:
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    - namespace
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: has an unknown field, which `hookherd lint` names. Its fields are name, namespace
                      rule: "size(dyn(self)) == (has(self.name) ? 1 : 0) + (has(self.__namespace__) ? 1 : 0)"
                  configMapRef:
                    description: PEM in a ConfigMap on the hub.
                    properties:
                      key:
                        default: ca.crt
                        type: string
                      name:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      namespace:
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    - namespace
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: has an unknown field, which `hookherd lint` names. Its fields are key, name, namespace
                      rule: "size(dyn(self)) == (has(self.key) ? 1 : 0) + (has(self.name) ? 1 : 0) + (has(self.__namespace__) ? 1 : 0)"
                  keepPrevious:
                    default: 24h
                    description: How long a certificate stays in the bundle after it is replaced.
                    maxLength: 24
                    minLength: 2
                    pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?$
                    type: string
                  managed:
                    description: hookherd issues and rotates the CA and the serving certificate.
                    properties:
                      location:
                        default: Hub
                        description: "Hub: one CA, and the Secret on the hub. Tenant: a CA and a Secret in each tenant."
                        enum:
                        - Hub
                        - Tenant
                        type: string
                      servingSecret:
                        description: The kubernetes.io/tls Secret to write, for the webhook's server to mount.
                        properties:
                          name:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          namespace:
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        - namespace
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: has an unknown field, which `hookherd lint` names. Its fields are name, namespace
                          rule: "size(dyn(self)) == (has(self.name) ? 1 : 0) + (has(self.__namespace__) ? 1 : 0)"
                      validity:
                        default: 2160h
                        description: Of the CA and its certificates alike. Rotation starts at two thirds of it.
                        maxLength: 24
                        minLength: 2
                        pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?$
                        type: string
                        x-kubernetes-validations:
                        - message: validity must be at least 10s
                          rule: duration(self) >= duration('10s')
                    required:
                    - servingSecret
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: has an unknown field, which `hookherd lint` names. Its fields are location, servingSecret, validity
                      rule: "size(dyn(self)) == (has(self.location) ? 1 : 0) + (has(self.servingSecret) ? 1 : 0) + (has(self.validity) ? 1 : 0)"
                  secretRef:
                    description: PEM in a Secret on the hub.
                    properties:
                      key:
                        default: ca.crt
                        type: string
                      name:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      namespace:
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    - namespace
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: has an unknown field, which `hookherd lint` names. Its fields are key, name, namespace
                      rule: "size(dyn(self)) == (has(self.key) ? 1 : 0) + (has(self.name) ? 1 : 0) + (has(self.__namespace__) ? 1 : 0)"
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: has an unknown field, which `hookherd lint` names. Its fields are certificateRef, configMapRef, keepPrevious, managed, secretRef
                  rule: "size(dyn(self)) == (has(self.certificateRef) ? 1 : 0) + (has(self.configMapRef) ? 1 : 0) + (has(self.keepPrevious) ? 1 : 0) + (has(self.managed) ? 1 : 0) + (has(self.secretRef) ? 1 : 0)"
                - message: ca takes exactly one of secretRef, configMapRef, certificateRef and managed
                  rule: "[has(self.secretRef), has(self.configMapRef), has(self.certificateRef), has(self.managed)].exists_one(x, x)"
              checkInterval:
                default: 60s
                description: How often each distinct server is called at rest. 0s turns these checks off.
                maxLength: 24
                minLength: 2
                pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?$
                type: string
              configurations:
                description: Whole webhook configurations, admission policies and their bindings. String values may hold variables.
                items:
                  properties:
                    apiVersion:
                      maxLength: 253
                      type: string
                    kind:
                      enum:
                      - MutatingWebhookConfiguration
                      - ValidatingWebhookConfiguration
                      - ResourceInterpreterWebhookConfiguration
                      - MutatingAdmissionPolicy
                      - ValidatingAdmissionPolicy
                      - MutatingAdmissionPolicyBinding
                      - ValidatingAdmissionPolicyBinding
                      type: string
                    metadata:
                      properties:
                        annotations:
                          additionalProperties:
                            type: string
                          type: object
                        labels:
                          additionalProperties:
                            type: string
                          type: object
                        name:
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    webhooks:
                      items:
                        properties:
                          name:
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                  required:
                  - apiVersion
                  - kind
                  - metadata
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: apiVersion must be admissionregistration.k8s.io/v1; `hookherd import` converts v1beta1
                    rule: "!(self.kind in ['MutatingWebhookConfiguration', 'ValidatingWebhookConfiguration']) || self.apiVersion == 'admissionregistration.k8s.io/v1'"
                  - message: apiVersion must be admissionregistration.k8s.io/v1 or v1beta1
                    rule: "!(self.kind in ['ValidatingAdmissionPolicy', 'ValidatingAdmissionPolicyBinding']) || self.apiVersion == 'admissionregistration.k8s.io/v1' || self.apiVersion == 'admissionregistration.k8s.io/v1beta1'"
                  - message: apiVersion must be admissionregistration.k8s.io/v1 or v1beta1 or v1alpha1
                    rule: "!(self.kind in ['MutatingAdmissionPolicy', 'MutatingAdmissionPolicyBinding']) || self.apiVersion == 'admissionregistration.k8s.io/v1' || self.apiVersion == 'admissionregistration.k8s.io/v1beta1' || self.apiVersion == 'admissionregistration.k8s.io/v1alpha1'"
                  - message: apiVersion must be config.karmada.io/v1alpha1
                    rule: "!(self.kind in ['ResourceInterpreterWebhookConfiguration']) || self.apiVersion == 'config.karmada.io/v1alpha1'"
                maxItems: 256
                minItems: 1
                type: array
              deletionPolicy:
                default: Delete
                description: Whether objects that are no longer wanted are deleted, or only lose hookherd's marks.
                enum:
                - Delete
                - Orphan
                type: string
              endpoint:
                description: Re-points every clientConfig. Each webhook keeps its path.
                properties:
                  mode:
                    enum:
                    - Service
                    - URL
                    - ServiceURL
                    type: string
                  service:
                    description: For modes Service and ServiceURL. Parts that are left out come from the manifest.
                    properties:
                      name:
                        minLength: 1
                        type: string
                      namespace:
                        minLength: 1
                        type: string
                      port:
                        format: int32
                        maximum: 65535.0
                        minimum: 1.0
                        type: integer
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: has an unknown field, which `hookherd lint` names. Its fields are name, namespace, port
                      rule: "size(dyn(self)) == (has(self.name) ? 1 : 0) + (has(self.__namespace__) ? 1 : 0) + (has(self.port) ? 1 : 0)"
                  url:
                    description: "For mode URL: the base that the webhook's path is appended to. It may hold variables."
                    maxLength: 2048
                    type: string
                    x-kubernetes-validations:
                    - message: url must start with https://; `hookherd proxy` puts TLS in front of a plain-HTTP webhook
                      rule: self.startsWith('https://')
                    - message: "an API server takes no user info, query or fragment in a url: put what they say into the path"
                      rule: self.matches('^[a-z]+://[^/?#@ ]+(/[^?# ]*)?$')
                required:
                - mode
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: has an unknown field, which `hookherd lint` names. Its fields are mode, service, url
                  rule: "size(dyn(self)) == (has(self.mode) ? 1 : 0) + (has(self.service) ? 1 : 0) + (has(self.url) ? 1 : 0)"
              gardener:
                properties:
                  compress:
                    default: true
                    description: Brotli, which resource managers from before mid-2024 cannot read.
                    type: boolean
                  createIfNotExists:
                    default: true
                    description: With false, only a ManagedResource that exists is updated, and it is never deleted.
                    type: boolean
                  managedResourceName:
                    description: The name of the ManagedResource in each tenant's namespace. Left out, it is hookherd-<set>.
                    maxLength: 244
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: has an unknown field, which `hookherd lint` names. Its fields are compress, createIfNotExists, managedResourceName
                  rule: "size(dyn(self)) == (has(self.compress) ? 1 : 0) + (has(self.createIfNotExists) ? 1 : 0) + (has(self.managedResourceName) ? 1 : 0)"
              patches:
                description: Changes to the configurations in some tenants. They apply in this order, after `endpoint`.
                items:
                  description: A change to the set's configurations in the tenants that both selectors match.
                  properties:
                    clusterSelector:
                      description: On the labels of TenantClusters.
                      properties:
                        matchExpressions:
                          items:
                            properties:
                              key:
                                maxLength: 317
                                pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                type: string
                              operator:
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                items:
                                  maxLength: 63
                                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-validations:
                            - message: has an unknown field, which `hookherd lint` names. Its fields are key, operator, values
                              rule: "size(dyn(self)) == (has(self.key) ? 1 : 0) + (has(self.operator) ? 1 : 0) + (has(self.values) ? 1 : 0)"
                            - message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                          maxItems: 64
                          type: array
                        matchLabels:
                          additionalProperties:
                            maxLength: 63
                            nullable: true
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          maxProperties: 64
                          type: object
                          x-kubernetes-validations:
                          - message: "a label has no value: give it one, or write \"\" for the empty value"
                            rule: self.all(key, type(self[key]) == string)
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: has an unknown field, which `hookherd lint` names. Its fields are matchExpressions, matchLabels
                        rule: "size(dyn(self)) == (has(self.matchExpressions) ? 1 : 0) + (has(self.matchLabels) ? 1 : 0)"
                    configuration:
                      description: Narrows the patch to objects of this name.
                      type: string
                    jsonPatch:
                      description: A JSON patch (RFC 6902). String values may hold variables.
                      items:
                        properties:
                          op:
                            enum:
                            - add
                            - remove
                            - replace
                            - move
                            - copy
                            - test
                            type: string
                          path:
                            type: string
                        required:
                        - op
                        - path
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      maxItems: 64
                      minItems: 1
                      type: array
                    kind:
                      description: Narrows the patch to objects of this kind.
                      enum:
                      - MutatingWebhookConfiguration
                      - ValidatingWebhookConfiguration
                      - ResourceInterpreterWebhookConfiguration
                      - MutatingAdmissionPolicy
                      - ValidatingAdmissionPolicy
                      - MutatingAdmissionPolicyBinding
                      - ValidatingAdmissionPolicyBinding
                      - null
                      type: string
                    merge:
                      description: A JSON merge patch (RFC 7386). String values may hold variables.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    namespaceSelector:
                      description: On the labels of hub namespaces.
                      properties:
                        matchExpressions:
                          items:
                            properties:
                              key:
                                maxLength: 317
                                pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                type: string
                              operator:
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                items:
                                  maxLength: 63
                                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-validations:
                            - message: has an unknown field, which `hookherd lint` names. Its fields are key, operator, values
                              rule: "size(dyn(self)) == (has(self.key) ? 1 : 0) + (has(self.operator) ? 1 : 0) + (has(self.values) ? 1 : 0)"
                            - message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                          maxItems: 64
                          type: array
                        matchLabels:
                          additionalProperties:
                            maxLength: 63
                            nullable: true
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          maxProperties: 64
                          type: object
                          x-kubernetes-validations:
                          - message: "a label has no value: give it one, or write \"\" for the empty value"
                            rule: self.all(key, type(self[key]) == string)
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: has an unknown field, which `hookherd lint` names. Its fields are matchExpressions, matchLabels
                        rule: "size(dyn(self)) == (has(self.matchExpressions) ? 1 : 0) + (has(self.matchLabels) ? 1 : 0)"
                    omit:
                      description: Leaves the webhook or the object out.
                      type: boolean
                    webhook:
                      description: The name of the webhook to patch. Left out, the patch is for whole objects.
                      minLength: 1
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: has an unknown field, which `hookherd lint` names. Its fields are clusterSelector, configuration, jsonPatch, kind, merge, namespaceSelector, omit, webhook
                    rule: "size(dyn(self)) == (has(self.clusterSelector) ? 1 : 0) + (has(self.configuration) ? 1 : 0) + (has(self.jsonPatch) ? 1 : 0) + (has(self.kind) ? 1 : 0) + (has(self.merge) ? 1 : 0) + (has(self.namespaceSelector) ? 1 : 0) + (has(self.omit) ? 1 : 0) + (has(self.webhook) ? 1 : 0)"
                  - message: "a patch takes exactly one of merge, jsonPatch and omit: true"
                    rule: "[has(self.merge), has(self.jsonPatch), has(self.omit) && self.omit].exists_one(x, x)"
                maxItems: 64
                type: array
              probe:
                description: Objects that are sent through each tenant's own API server as dry runs. Nothing is stored.
                properties:
                  allowed:
                    description: Objects that must be admitted. A new endpoint that denies one is never enforced. String values may hold variables.
                    items:
                      properties:
                        apiVersion:
                          pattern: ^([a-z0-9][-a-z0-9.]*/)?[a-z0-9]+$
                          type: string
                        kind:
                          minLength: 1
                          type: string
                      required:
                      - apiVersion
                      - kind
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 16
                    type: array
                  expect:
                    enum:
                    - Denied
                    - Mutated
                    - null
                    type: string
                  object:
                    description: An object that the set's webhooks must deny or mutate. String values may hold variables.
                    properties:
                      apiVersion:
                        pattern: ^([a-z0-9][-a-z0-9.]*/)?[a-z0-9]+$
                        type: string
                      kind:
                        minLength: 1
                        type: string
                    required:
                    - apiVersion
                    - kind
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  result:
                    description: "For Mutated: a fragment that the reply contains, and the object does not."
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: has an unknown field, which `hookherd lint` names. Its fields are allowed, expect, object, result
                  rule: "size(dyn(self)) == (has(self.allowed) ? 1 : 0) + (has(self.expect) ? 1 : 0) + (has(self.object) ? 1 : 0) + (has(self.result) ? 1 : 0)"
                - message: "expect: Mutated needs result, a fragment that only the reply contains; Denied takes none"
                  rule: (has(self.expect) && self.expect == 'Mutated') == has(self.result)
                - message: object and expect go together
                  rule: has(self.object) == has(self.expect)
                - message: a probe needs object and expect, or allowed
                  rule: has(self.object) || (has(self.allowed) && size(self.allowed) > 0)
              rollout:
                description: Without this, all tenants get a new revision at once.
                properties:
                  analysis:
                    default: {}
                    description: While a wave is open, each of its tenants' real calls to the set's webhooks must stay within these limits.
                    properties:
                      enabled:
                        default: true
                        description: If this is false, no tenant's metrics are read.
                        type: boolean
                      maxDenialIncrease:
                        default: 50
                        description: The percentage points by which the share of denials may exceed that from before the wave opened.
                        format: uint8
                        maximum: 100.0
                        minimum: 0.0
                        type: integer
                      maxErrorPercent:
                        default: 5
                        description: The share of calls that may fail.
                        format: uint8
                        maximum: 100.0
                        minimum: 0.0
                        type: integer
                      maxLatency:
                        description: The limit for the 99th percentile. Left out, it is 2s for each webhook that was not slower before.
                        maxLength: 24
                        minLength: 2
                        pattern: ^([0-9]{1,3}s)?([0-9]{1,6}ms)?$
                        type: string
                      minRequests:
                        default: 20
                        description: A webhook with fewer calls than this in a tenant is not judged there.
                        format: uint32
                        minimum: 1.0
                        type: integer
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: has an unknown field, which `hookherd lint` names. Its fields are enabled, maxDenialIncrease, maxErrorPercent, maxLatency, minRequests
                      rule: "size(dyn(self)) == (has(self.enabled) ? 1 : 0) + (has(self.maxDenialIncrease) ? 1 : 0) + (has(self.maxErrorPercent) ? 1 : 0) + (has(self.maxLatency) ? 1 : 0) + (has(self.minRequests) ? 1 : 0)"
                  deadline:
                    default: 10m
                    description: How long each wave has to become Ready.
                    maxLength: 24
                    minLength: 2
                    pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?$
                    type: string
                  maxFailures:
                    default: 0
                    description: The rollout fails when more tenants than this do.
                    format: uint16
                    maximum: 65535.0
                    minimum: 0.0
                    type: integer
                  maxWarnings:
                    default: 0
                    description: With more violations than this in a wave while it warns, or with any evaluation error, the rollout halts.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  onFailure:
                    default: Rollback
                    enum:
                    - Rollback
                    - Halt
                    type: string
                  soak:
                    default: 5m
                    description: How long a wave must be Ready before the next one opens.
                    maxLength: 24
                    minLength: 2
                    pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?$
                    type: string
                  warnFor:
                    description: In each wave, a new or changed validating policy first only warns for this long.
                    maxLength: 24
                    minLength: 2
                    pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?$
                    type: string
                  waves:
                    default: []
                    description: A last wave, for the rest, follows these.
                    items:
                      properties:
                        clusterSelector:
                          description: On the labels of TenantClusters.
                          properties:
                            matchExpressions:
                              items:
                                properties:
                                  key:
                                    maxLength: 317
                                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                    type: string
                                  operator:
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    items:
                                      maxLength: 63
                                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-validations:
                                - message: has an unknown field, which `hookherd lint` names. Its fields are key, operator, values
                                  rule: "size(dyn(self)) == (has(self.key) ? 1 : 0) + (has(self.operator) ? 1 : 0) + (has(self.values) ? 1 : 0)"
                                - message: In and NotIn need values; Exists and DoesNotExist take none
                                  rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                              maxItems: 64
                              type: array
                            matchLabels:
                              additionalProperties:
                                maxLength: 63
                                nullable: true
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                type: string
                              maxProperties: 64
                              type: object
                              x-kubernetes-validations:
                              - message: "a label has no value: give it one, or write \"\" for the empty value"
                                rule: self.all(key, type(self[key]) == string)
                          type: object
                          x-kubernetes-map-type: atomic
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                          - message: has an unknown field, which `hookherd lint` names. Its fields are matchExpressions, matchLabels
                            rule: "size(dyn(self)) == (has(self.matchExpressions) ? 1 : 0) + (has(self.matchLabels) ? 1 : 0)"
                        percent:
                          description: Of the set's tenants, counting those of earlier waves, rounded up.
                          format: uint8
                          maximum: 100.0
                          minimum: 1.0
                          type: integer
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: has an unknown field, which `hookherd lint` names. Its fields are clusterSelector, percent
                        rule: "size(dyn(self)) == (has(self.clusterSelector) ? 1 : 0) + (has(self.percent) ? 1 : 0)"
                      - message: a wave takes exactly one of clusterSelector and percent
                        rule: has(self.clusterSelector) != has(self.percent)
                    maxItems: 16
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: has an unknown field, which `hookherd lint` names. Its fields are analysis, deadline, maxFailures, maxWarnings, onFailure, soak, warnFor, waves
                  rule: "size(dyn(self)) == (has(self.analysis) ? 1 : 0) + (has(self.deadline) ? 1 : 0) + (has(self.maxFailures) ? 1 : 0) + (has(self.maxWarnings) ? 1 : 0) + (has(self.onFailure) ? 1 : 0) + (has(self.soak) ? 1 : 0) + (has(self.warnFor) ? 1 : 0) + (has(self.waves) ? 1 : 0)"
              suspend:
                default: false
                description: Stops all tenant writes for this set, except overrides, their undoing, adding a CA, and clean-up on deletion.
                type: boolean
              tenantOwned:
                description: Fields that are set on creation, and then left to a writer inside the tenant.
                items:
                  properties:
                    configuration:
                      description: Narrows the entry to configurations of this name.
                      type: string
                    fields:
                      items:
                        description: A field of a webhook, as a dotted path.
                        enum:
                        - admissionReviewVersions
                        - clientConfig
                        - clientConfig.caBundle
                        - clientConfig.service
                        - clientConfig.service.name
                        - clientConfig.service.namespace
                        - clientConfig.service.path
                        - clientConfig.service.port
                        - clientConfig.url
                        - failurePolicy
                        - matchConditions
                        - matchPolicy
                        - namespaceSelector
                        - objectSelector
                        - reinvocationPolicy
                        - rules
                        - sideEffects
                        - timeoutSeconds
                        type: string
                      minItems: 1
                      type: array
                    kind:
                      description: Narrows the entry to configurations of this kind.
                      enum:
                      - MutatingWebhookConfiguration
                      - ValidatingWebhookConfiguration
                      - ResourceInterpreterWebhookConfiguration
                      - MutatingAdmissionPolicy
                      - ValidatingAdmissionPolicy
                      - MutatingAdmissionPolicyBinding
                      - ValidatingAdmissionPolicyBinding
                      - null
                      type: string
                    webhook:
                      description: The name of the webhook.
                      minLength: 1
                      type: string
                  required:
                  - fields
                  - webhook
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: has an unknown field, which `hookherd lint` names. Its fields are configuration, fields, kind, webhook
                    rule: "size(dyn(self)) == (has(self.configuration) ? 1 : 0) + (has(self.fields) ? 1 : 0) + (has(self.kind) ? 1 : 0) + (has(self.webhook) ? 1 : 0)"
                type: array
              tenants:
                description: Which tenants receive the set. Both selectors must match.
                properties:
                  clusterSelector:
                    description: On the labels of TenantClusters. Left out, it selects all.
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              maxLength: 317
                              pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                          - message: has an unknown field, which `hookherd lint` names. Its fields are key, operator, values
                            rule: "size(dyn(self)) == (has(self.key) ? 1 : 0) + (has(self.operator) ? 1 : 0) + (has(self.values) ? 1 : 0)"
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          nullable: true
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: "a label has no value: give it one, or write \"\" for the empty value"
                          rule: self.all(key, type(self[key]) == string)
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: has an unknown field, which `hookherd lint` names. Its fields are matchExpressions, matchLabels
                      rule: "size(dyn(self)) == (has(self.matchExpressions) ? 1 : 0) + (has(self.matchLabels) ? 1 : 0)"
                  namespaceSelector:
                    description: On the labels of hub namespaces. `{}` selects all.
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              maxLength: 317
                              pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                          - message: has an unknown field, which `hookherd lint` names. Its fields are key, operator, values
                            rule: "size(dyn(self)) == (has(self.key) ? 1 : 0) + (has(self.operator) ? 1 : 0) + (has(self.values) ? 1 : 0)"
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          nullable: true
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: "a label has no value: give it one, or write \"\" for the empty value"
                          rule: self.all(key, type(self[key]) == string)
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: has an unknown field, which `hookherd lint` names. Its fields are matchExpressions, matchLabels
                      rule: "size(dyn(self)) == (has(self.matchExpressions) ? 1 : 0) + (has(self.matchLabels) ? 1 : 0)"
                required:
                - namespaceSelector
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: has an unknown field, which `hookherd lint` names. Its fields are clusterSelector, namespaceSelector
                  rule: "size(dyn(self)) == (has(self.clusterSelector) ? 1 : 0) + (has(self.namespaceSelector) ? 1 : 0)"
              waitForBackend:
                default: true
                description: |-
                  A write that could make calls fail waits until the tenant's API server has called the endpoint. If this is false,
                  hookherd writes at once, and status still says whether the webhooks answer.
                type: boolean
            required:
            - configurations
            - tenants
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: has an unknown field, which `hookherd lint` names. Its fields are acknowledge, adopt, ca, checkInterval, configurations, deletionPolicy, endpoint, gardener, patches, probe, rollout, suspend, tenantOwned, tenants, waitForBackend
              rule: "size(dyn(self)) == (has(self.acknowledge) ? 1 : 0) + (has(self.adopt) ? 1 : 0) + (has(self.ca) ? 1 : 0) + (has(self.checkInterval) ? 1 : 0) + (has(self.configurations) ? 1 : 0) + (has(self.deletionPolicy) ? 1 : 0) + (has(self.endpoint) ? 1 : 0) + (has(self.gardener) ? 1 : 0) + (has(self.patches) ? 1 : 0) + (has(self.probe) ? 1 : 0) + (has(self.rollout) ? 1 : 0) + (has(self.suspend) ? 1 : 0) + (has(self.tenantOwned) ? 1 : 0) + (has(self.tenants) ? 1 : 0) + (has(self.waitForBackend) ? 1 : 0)"
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              controller:
                description: The flags of the controller that keeps the set, for the commands that must see what it sees.
                nullable: true
                properties:
                  deadShards:
                    default: []
                    description: As I/N, the shards that no process leads. Their tenants' own status is stale.
                    items:
                      type: string
                    type: array
                  instance:
                    type: string
                  namespace:
                    type: string
                  refusesPauses:
                    description: This is true if it runs with --allow-tenant-pause=false.
                    nullable: true
                    type: boolean
                required:
                - instance
                - namespace
                type: object
              observedCommand:
                description: The number of the last `hookherd rollback` or `hookherd rollout` that the controller has seen.
                format: int64
                nullable: true
                type: integer
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              observedSelectors:
                description: "`spec.tenants` as the controller last saw it, as JSON, so that an edit is told from a change of labels."
                nullable: true
                type: string
              problems:
                default: []
                description: At most ten of the tenants that are not ready, failures first.
                items:
                  properties:
                    message:
                      type: string
                    reason:
                      type: string
                    tenant:
                      description: The TenantCluster, as `namespace/name`.
                      type: string
                  required:
                  - message
                  - reason
                  - tenant
                  type: object
                type: array
              removalHeld:
                description: While removals wait for `hookherd approve`.
                nullable: true
                properties:
                  count:
                    format: int32
                    type: integer
                  id:
                    description: Stands for exactly this list of tenants.
                    type: string
                required:
                - count
                - id
                type: object
              revision:
                description: The revision that is being delivered. While the spec is unusable, it is the last good one.
                nullable: true
                type: string
              rollback:
                description: While the spec's revision is rolled back.
                nullable: true
                properties:
                  attempt:
                    description: Identifies the spec.
                    type: string
                  cause:
                    type: string
                  from:
                    type: string
                  to:
                    description: The revision that a person has chosen for all tenants. After a failed rollout, each has what it had before.
                    nullable: true
                    type: string
                required:
                - attempt
                - cause
                - from
                type: object
              rollout:
                description: While one is under way, halted or rolled back.
                nullable: true
                properties:
                  evaluationErrors:
                    description: "While the newest wave only warns: the evaluation errors in all of its tenants."
                    format: uint64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  pausedBy:
                    description: Who has run `hookherd rollout pause`.
                    nullable: true
                    type: string
                  soakEndsAt:
                    description: Time is a wrapper around time.Time which supports correct marshaling to YAML and JSON.  Wrappers are provided for many of the factory methods that the time package offers.
                    format: date-time
                    nullable: true
                    type: string
                  stage:
                    description: Warning, Delivering, Soaking, Proving, Halted or RolledBack.
                    type: string
                  tenants:
                    description: How many tenants the open waves have.
                    format: int32
                    type: integer
                  violations:
                    description: "While the newest wave only warns: the violations in all of its tenants."
                    format: uint64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  wave:
                    description: The newest wave that is open, from 1.
                    format: int32
                    type: integer
                  waves:
                    description: With the last one.
                    format: int32
                    type: integer
                required:
                - stage
                - tenants
                - wave
                - waves
                type: object
              stableRevision:
                description: The revision that a rollback returns to.
                nullable: true
                type: string
              tenants:
                default:
                  failed: 0
                  matched: 0
                  ready: 0
                  unknown: 0
                description: "`ready`, `failed` and `unknown` add up to `matched`."
                properties:
                  failed:
                    default: 0
                    format: int32
                    type: integer
                  matched:
                    default: 0
                    format: int32
                    type: integer
                  ready:
                    default: 0
                    format: int32
                    type: integer
                  unknown:
                    default: 0
                    description: Unreachable, suspended, asleep, or not there yet.
                    format: int32
                    type: integer
                type: object
            type: object
        required:
        - spec
        title: WebhookSet
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: webhookoverrides.hookherd.dev
spec:
  group: hookherd.dev
  names:
    categories:
    - hookherd
    kind: WebhookOverride
    plural: webhookoverrides
    shortNames:
    - who
    singular: webhookoverride
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.set
      name: Set
      type: string
    - jsonPath: .spec.action
      name: Action
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.expiresAt
      name: Expires
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Opens, disables, narrows or redirects a WebhookSet's webhooks until it expires.
        properties:
          spec:
            description: What to change in which webhooks and tenants, why, and until when.
            properties:
              action:
                enum:
                - FailOpen
                - Disable
                - Exempt
                - Redirect
                type: string
              exempt:
                properties:
                  namespaces:
                    description: In the tenants. Requests in them are not sent to the webhooks.
                    items:
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                    minItems: 1
                    type: array
                required:
                - namespaces
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: has an unknown field, which `hookherd lint` names. Its fields are namespaces
                  rule: "size(dyn(self)) == (has(self.namespaces) ? 1 : 0)"
              expiresAt:
                description: When it ends by itself.
                format: date-time
                type: string
                x-kubernetes-validations:
                - message: expiresAt is too far away
                  rule: self <= timestamp('9999-12-30T22:00:00Z')
              reason:
                maxLength: 512
                minLength: 1
                pattern: \S
                type: string
              redirect:
                properties:
                  caBundle:
                    description: PEM, in base64. Left out, the API server's own roots apply.
                    format: byte
                    type: string
                  failClosed:
                    description: Refuses the redirected requests while the target does not answer. Otherwise they are admitted.
                    type: boolean
                  namespaces:
                    description: Only requests in these namespaces are redirected.
                    items:
                      type: string
                    type: array
                  url:
                    description: Where the calls go. Without a path of its own, each webhook's path is appended.
                    maxLength: 2048
                    pattern: ^https://[^/?#@ ]+(/[^?# ]*)?$
                    type: string
                  users:
                    description: Only these users' requests are redirected. Everyone else keeps the real webhook.
                    items:
                      type: string
                    type: array
                required:
                - url
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: has an unknown field, which `hookherd lint` names. Its fields are caBundle, failClosed, namespaces, url, users
                  rule: "size(dyn(self)) == (has(self.caBundle) ? 1 : 0) + (has(self.failClosed) ? 1 : 0) + (has(self.namespaces) ? 1 : 0) + (has(self.url) ? 1 : 0) + (has(self.users) ? 1 : 0)"
              set:
                description: The name of the WebhookSet.
                maxLength: 253
                minLength: 1
                type: string
              tenants:
                properties:
                  all:
                    type: boolean
                  clusterSelector:
                    description: On the labels of TenantClusters.
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              maxLength: 317
                              pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                          - message: has an unknown field, which `hookherd lint` names. Its fields are key, operator, values
                            rule: "size(dyn(self)) == (has(self.key) ? 1 : 0) + (has(self.operator) ? 1 : 0) + (has(self.values) ? 1 : 0)"
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          nullable: true
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: "a label has no value: give it one, or write \"\" for the empty value"
                          rule: self.all(key, type(self[key]) == string)
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: has an unknown field, which `hookherd lint` names. Its fields are matchExpressions, matchLabels
                      rule: "size(dyn(self)) == (has(self.matchExpressions) ? 1 : 0) + (has(self.matchLabels) ? 1 : 0)"
                  names:
                    description: TenantClusters, as namespace/name.
                    items:
                      pattern: ^[a-z0-9][-a-z0-9]*/[a-z0-9][-a-z0-9.]*$
                      type: string
                    type: array
                  namespaceSelector:
                    description: On the labels of hub namespaces.
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              maxLength: 317
                              pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                          - message: has an unknown field, which `hookherd lint` names. Its fields are key, operator, values
                            rule: "size(dyn(self)) == (has(self.key) ? 1 : 0) + (has(self.operator) ? 1 : 0) + (has(self.values) ? 1 : 0)"
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          nullable: true
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: "a label has no value: give it one, or write \"\" for the empty value"
                          rule: self.all(key, type(self[key]) == string)
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: has an unknown field, which `hookherd lint` names. Its fields are matchExpressions, matchLabels
                      rule: "size(dyn(self)) == (has(self.matchExpressions) ? 1 : 0) + (has(self.matchLabels) ? 1 : 0)"
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: has an unknown field, which `hookherd lint` names. Its fields are all, clusterSelector, names, namespaceSelector
                  rule: "size(dyn(self)) == (has(self.all) ? 1 : 0) + (has(self.clusterSelector) ? 1 : 0) + (has(self.names) ? 1 : 0) + (has(self.namespaceSelector) ? 1 : 0)"
                - message: "tenants takes exactly one of: names, selectors, and all: true"
                  rule: "[has(self.names) && size(self.names) > 0, has(self.namespaceSelector) || has(self.clusterSelector), has(self.all) && self.all].exists_one(x, x)"
              webhooks:
                description: Webhooks, policies and bindings by their names. Left out, it is all of the set's.
                items:
                  properties:
                    configuration:
                      description: Narrows the entry to configurations of this name.
                      type: string
                    kind:
                      description: Narrows the entry to configurations of this kind.
                      enum:
                      - MutatingWebhookConfiguration
                      - ValidatingWebhookConfiguration
                      - ResourceInterpreterWebhookConfiguration
                      - MutatingAdmissionPolicy
                      - ValidatingAdmissionPolicy
                      - MutatingAdmissionPolicyBinding
                      - ValidatingAdmissionPolicyBinding
                      - null
                      type: string
                    webhook:
                      description: The name of the webhook, or of a policy or a binding.
                      minLength: 1
                      type: string
                  required:
                  - webhook
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: has an unknown field, which `hookherd lint` names. Its fields are configuration, kind, webhook
                    rule: "size(dyn(self)) == (has(self.configuration) ? 1 : 0) + (has(self.kind) ? 1 : 0) + (has(self.webhook) ? 1 : 0)"
                minItems: 1
                type: array
            required:
            - action
            - expiresAt
            - reason
            - set
            - tenants
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: has an unknown field, which `hookherd lint` names. Its fields are action, exempt, expiresAt, reason, redirect, set, tenants, webhooks
              rule: "size(dyn(self)) == (has(self.action) ? 1 : 0) + (has(self.exempt) ? 1 : 0) + (has(self.expiresAt) ? 1 : 0) + (has(self.reason) ? 1 : 0) + (has(self.redirect) ? 1 : 0) + (has(self.set) ? 1 : 0) + (has(self.tenants) ? 1 : 0) + (has(self.webhooks) ? 1 : 0)"
            - message: "action: Exempt needs exempt.namespaces, and no other action takes it"
              rule: (self.action == 'Exempt') == has(self.exempt)
            - message: "action: Redirect needs redirect, and no other action takes it"
              rule: (self.action == 'Redirect') == has(self.redirect)
            - message: a Redirect is for exactly one tenant, given in tenants.names
              rule: self.action != 'Redirect' || (has(self.tenants.names) && size(self.tenants.names) == 1)
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              problems:
                default: []
                description: At most ten of the others.
                items:
                  properties:
                    message:
                      type: string
                    reason:
                      type: string
                    tenant:
                      description: The TenantCluster, as `namespace/name`.
                      type: string
                  required:
                  - message
                  - reason
                  - tenant
                  type: object
                type: array
              tenants:
                default:
                  failed: 0
                  matched: 0
                  ready: 0
                  unknown: 0
                description: "`ready` are those that it is in force in."
                properties:
                  failed:
                    default: 0
                    format: int32
                    type: integer
                  matched:
                    default: 0
                    format: int32
                    type: integer
                  ready:
                    default: 0
                    format: int32
                    type: integer
                  unknown:
                    default: 0
                    description: Unreachable, suspended, asleep, or not there yet.
                    format: int32
                    type: integer
                type: object
            type: object
        required:
        - spec
        title: WebhookOverride
        type: object
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
