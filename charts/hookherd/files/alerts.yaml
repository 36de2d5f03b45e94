# Prometheus can load this file as it is. The chart makes a PrometheusRule of it.
groups:
  - name: hookherd
    rules:
      - alert: HookherdNoLeader
        expr: absent(hookherd_leader == 1 unless hookherd_ready == 0)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No hookherd process is leading
          description: Changes are not delivered and drift is not repaired. Webhooks in tenants stay as they are.
          runbook_url: docs/runbook.md#hookherdnoleader
      - alert: HookherdTenantUnreachable
        expr: max by (namespace, tenant) (hookherd_tenant_reason{reason="Unreachable"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A tenant cluster cannot be reached
          description: The state of the webhooks in {{ $labels.tenant }} is unknown.
          runbook_url: docs/runbook.md#hookherdtenantunreachable
      - alert: HookherdTenantNotReady
        expr: >-
          max by (namespace, tenant) (hookherd_tenant_ready) == 0
          unless on (namespace, tenant) hookherd_tenant_reason{reason=~"Unreachable|Contested|Suspended|Hibernated|ShootLeaving"}
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A tenant cluster is not ready
          description: The webhooks in {{ $labels.tenant }} are not what its sets ask for.
          runbook_url: docs/runbook.md#hookherdtenantnotready
      - alert: HookherdSetStalled
        expr: max by (namespace, set) (hookherd_set_stalled) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A WebhookSet cannot be delivered
          description: WebhookSet {{ $labels.set }} needs a fix. Its status says what its tenants have meanwhile.
          runbook_url: docs/runbook.md#hookherdsetstalled
      - alert: HookherdBackendDown
        expr: max by (namespace, set) (hookherd_set_backend_down_tenants) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Requests are failing because a webhook does not answer
          description: A webhook of WebhookSet {{ $labels.set }} does not answer in {{ $value }} tenants. The requests that it matches are failing, or pass unchecked if it fails open.
          runbook_url: docs/runbook.md#hookherdbackenddown
      - alert: HookherdParamMissing
        expr: max by (namespace, set) (hookherd_set_param_missing_tenants) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A policy lacks its parameter, so requests may be failing
          description: A policy of WebhookSet {{ $labels.set }} lacks its current parameter in {{ $value }} tenants. Where it is in force, it may deny every request that it matches.
          runbook_url: docs/runbook.md#hookherdparammissing
      - alert: HookherdProbeFailing
        expr: max by (namespace, set) (hookherd_set_probe_failed_tenants) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Requests are failing, or pass a webhook that should stop them
          description: The probe of WebhookSet {{ $labels.set }} fails in {{ $value }} tenants, and real requests like its objects fare the same.
          runbook_url: docs/runbook.md#hookherdprobefailing
      - alert: HookherdChangeHeld
        expr: max by (namespace, set) (hookherd_set_backend_not_ready_tenants) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A change or the removal of an old CA waits for a backend
          description: The endpoint check holds a write of WebhookSet {{ $labels.set }} in {{ $value }} tenants, because calls would fail after it.
          runbook_url: docs/runbook.md#hookherdchangeheld
      - alert: HookherdPausedInTenant
        expr: max by (namespace, set) (hookherd_set_paused_tenants) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Somebody in a tenant has paused the repair of a webhook
          description: An object of WebhookSet {{ $labels.set }} is paused in {{ $value }} tenants, and its policy may be off there.
          runbook_url: docs/runbook.md#hookherdpausedintenant
      - alert: HookherdObjectContested
        expr: max by (namespace, set) (hookherd_set_contested_tenants) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Another writer keeps changing a delivered object
          description: An object of WebhookSet {{ $labels.set }} is contested in {{ $value }} tenants.
          runbook_url: docs/runbook.md#hookherdobjectcontested
      - alert: HookherdCAExpiring
        expr: min by (namespace, set) (hookherd_ca_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: A webhook's CA expires within a week
          description: A webhook of WebhookSet {{ $labels.set }} fails every call once its CA has expired.
          runbook_url: docs/runbook.md#hookherdcaexpiring
      - alert: HookherdCARotationHeld
        expr: max by (namespace, set) (hookherd_ca_rotation_pending) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A CA rotation waits for a tenant
          description: Some tenant of WebhookSet {{ $labels.set }} has not confirmed the new CA.
          runbook_url: docs/runbook.md#hookherdcarotationheld
      - alert: HookherdOverrideActive
        expr: max by (namespace, set, action) (hookherd_overrides_active) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A policy is overridden
          description: WebhookSet {{ $labels.set }} has a {{ $labels.action }} override.
          runbook_url: docs/runbook.md#hookherdoverrideactive
      - alert: HookherdOverrideExpiring
        expr: min by (namespace, set) (hookherd_override_expiry_timestamp_seconds > 0) - time() < 600
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: An override ends within ten minutes
          description: The webhooks of WebhookSet {{ $labels.set }} are about to be in full force again.
          runbook_url: docs/runbook.md#hookherdoverrideexpiring
