# Unit tests of the alerts: promtool test rules tests/alerts.yaml
rule_files: [../charts/hookherd/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a takeover is silent, and standbys alone or no process at all are not
    interval: 1m
    input_series:
      - {series: 'hookherd_leader{pod="a"}', values: 1x10 0x20 stale}
      - {series: 'hookherd_leader{pod="b"}', values: 0x12 1x7 0x10 stale}
      - {series: 'hookherd_leader{pod="c"}', values: _x61 1x39}
      - {series: 'hookherd_ready{pod="c"}', values: _x61 1x19 0x19}
    alert_rule_test:
      - {eval_time: 17m, alertname: HookherdNoLeader, exp_alerts: []}
      - &no-leader
        eval_time: 27m
        alertname: HookherdNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No hookherd process is leading
              description: Changes are not delivered and drift is not repaired. Webhooks in tenants stay as they are.
              runbook_url: docs/runbook.md#hookherdnoleader
      - {<<: *no-leader, eval_time: 60m}
      - {eval_time: 75m, alertname: HookherdNoLeader, exp_alerts: []}
      # A leader that cannot see the hub leads nothing.
      - {<<: *no-leader, eval_time: 95m}

  - name: each tenant fires the one alert that fits it
    interval: 1m
    input_series:
      - {series: 'hookherd_tenant_ready{tenant="n/fine"}', values: 1x30}
      - {series: 'hookherd_tenant_reason{tenant="n/fine",reason="Synced"}', values: 1x30}
      - {series: 'hookherd_tenant_ready{tenant="n/away"}', values: 0x30}
      - {series: 'hookherd_tenant_reason{tenant="n/away",reason="Unreachable"}', values: 1x30}
      - {series: 'hookherd_tenant_ready{tenant="n/paused"}', values: 0x30}
      - {series: 'hookherd_tenant_reason{tenant="n/paused",reason="Suspended"}', values: 1x30}
      - {series: 'hookherd_tenant_ready{tenant="n/fought"}', values: 0x30}
      - {series: 'hookherd_tenant_reason{tenant="n/fought",reason="Contested"}', values: 1x30}
      # A change of reason does not start the wait again.
      - {series: 'hookherd_tenant_ready{tenant="n/broken"}', values: 0x30}
      - {series: 'hookherd_tenant_reason{tenant="n/broken",reason="Unauthorized"}', values: 1x9 stale}
      - {series: 'hookherd_tenant_reason{tenant="n/broken",reason="Forbidden"}', values: _x10 1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: HookherdTenantUnreachable, exp_alerts: []}
      - eval_time: 5m
        alertname: HookherdTenantUnreachable
        exp_alerts:
          - exp_labels: {severity: warning, tenant: n/away}
            exp_annotations:
              summary: A tenant cluster cannot be reached
              description: The state of the webhooks in n/away is unknown.
              runbook_url: docs/runbook.md#hookherdtenantunreachable
      - {eval_time: 14m, alertname: HookherdTenantNotReady, exp_alerts: []}
      - eval_time: 15m
        alertname: HookherdTenantNotReady
        exp_alerts:
          - exp_labels: {severity: warning, tenant: n/broken}
            exp_annotations:
              summary: A tenant cluster is not ready
              description: The webhooks in n/broken are not what its sets ask for.
              runbook_url: docs/runbook.md#hookherdtenantnotready

  - name: a stalled set and a contested one fire until they are mended
    interval: 1m
    input_series:
      - {series: 'hookherd_set_stalled{set="bad"}', values: 1x10 0x10}
      - {series: 'hookherd_set_stalled{set="fought"}', values: 0x20}
      - {series: 'hookherd_set_contested_tenants{set="bad"}', values: 0x20}
      - {series: 'hookherd_set_contested_tenants{set="fought"}', values: 3x10 0x10}
    alert_rule_test:
      - eval_time: 5m
        alertname: HookherdSetStalled
        exp_alerts:
          - exp_labels: {severity: warning, set: bad}
            exp_annotations:
              summary: A WebhookSet cannot be delivered
              description: WebhookSet bad needs a fix. Its status says what its tenants have meanwhile.
              runbook_url: docs/runbook.md#hookherdsetstalled
      - eval_time: 5m
        alertname: HookherdObjectContested
        exp_alerts:
          - exp_labels: {severity: warning, set: fought}
            exp_annotations:
              summary: Another writer keeps changing a delivered object
              description: An object of WebhookSet fought is contested in 3 tenants.
              runbook_url: docs/runbook.md#hookherdobjectcontested
      - {eval_time: 12m, alertname: HookherdSetStalled, exp_alerts: []}
      - {eval_time: 12m, alertname: HookherdObjectContested, exp_alerts: []}

  - name: a backend that is down, a missing parameter, a failing probe and a held change fire until they end
    interval: 1m
    input_series:
      - {series: 'hookherd_set_backend_down_tenants{set="bad"}', values: 2x20 0x10}
      - {series: 'hookherd_set_backend_down_tenants{set="fine"}', values: 0x30}
      - {series: 'hookherd_set_param_missing_tenants{set="bad"}', values: 2x20 0x10}
      - {series: 'hookherd_set_param_missing_tenants{set="fine"}', values: 0x30}
      - {series: 'hookherd_set_probe_failed_tenants{set="bad"}', values: 2x20 0x10}
      - {series: 'hookherd_set_probe_failed_tenants{set="fine"}', values: 0x30}
      - {series: 'hookherd_set_backend_not_ready_tenants{set="bad"}', values: 2x20 0x10}
      - {series: 'hookherd_set_backend_not_ready_tenants{set="fine"}', values: 0x30}
    alert_rule_test:
      - eval_time: 1m
        alertname: HookherdBackendDown
        exp_alerts:
          - exp_labels: {severity: critical, set: bad}
            exp_annotations:
              summary: Requests are failing because a webhook does not answer
              description: A webhook of WebhookSet bad does not answer in 2 tenants. The requests that it matches are failing, or pass unchecked if it fails open.
              runbook_url: docs/runbook.md#hookherdbackenddown
      - {eval_time: 22m, alertname: HookherdBackendDown, exp_alerts: []}
      - eval_time: 1m
        alertname: HookherdParamMissing
        exp_alerts:
          - exp_labels: {severity: critical, set: bad}
            exp_annotations:
              summary: A policy lacks its parameter, so requests may be failing
              description: A policy of WebhookSet bad lacks its current parameter in 2 tenants. Where it is in force, it may deny every request that it matches.
              runbook_url: docs/runbook.md#hookherdparammissing
      - {eval_time: 22m, alertname: HookherdParamMissing, exp_alerts: []}
      - eval_time: 1m
        alertname: HookherdProbeFailing
        exp_alerts:
          - exp_labels: {severity: critical, set: bad}
            exp_annotations:
              summary: Requests are failing, or pass a webhook that should stop them
              description: The probe of WebhookSet bad fails in 2 tenants, and real requests like its objects fare the same.
              runbook_url: docs/runbook.md#hookherdprobefailing
      - {eval_time: 22m, alertname: HookherdProbeFailing, exp_alerts: []}
      - eval_time: 15m
        alertname: HookherdChangeHeld
        exp_alerts:
          - exp_labels: {severity: warning, set: bad}
            exp_annotations:
              summary: A change or the removal of an old CA waits for a backend
              description: The endpoint check holds a write of WebhookSet bad in 2 tenants, because calls would fail after it.
              runbook_url: docs/runbook.md#hookherdchangeheld
      - {eval_time: 22m, alertname: HookherdChangeHeld, exp_alerts: []}

  - name: a pause in a tenant fires while it lasts
    interval: 1m
    input_series:
      - {series: 'hookherd_set_paused_tenants{set="rescued"}', values: 0x2 3x5 0x5}
      - {series: 'hookherd_set_paused_tenants{set="fine"}', values: 0x15}
    alert_rule_test:
      - eval_time: 5m
        alertname: HookherdPausedInTenant
        exp_alerts:
          - exp_labels: {severity: warning, set: rescued}
            exp_annotations:
              summary: Somebody in a tenant has paused the repair of a webhook
              description: An object of WebhookSet rescued is paused in 3 tenants, and its policy may be off there.
              runbook_url: docs/runbook.md#hookherdpausedintenant
      - {eval_time: 11m, alertname: HookherdPausedInTenant, exp_alerts: []}

  - name: a CA with less than a week left fires, and so does a rotation that lasts
    interval: 1m
    input_series:
      - {series: 'hookherd_ca_expiry_timestamp_seconds{set="soon"}', values: 518400x30}
      - {series: 'hookherd_ca_expiry_timestamp_seconds{set="later"}', values: 691200x30}
      - {series: 'hookherd_ca_rotation_pending{set="held"}', values: 1x30}
      - {series: 'hookherd_ca_rotation_pending{set="quick"}', values: 0x10 1 0x19}
    alert_rule_test:
      - eval_time: 20m
        alertname: HookherdCAExpiring
        exp_alerts:
          - exp_labels: {severity: critical, set: soon}
            exp_annotations:
              summary: A webhook's CA expires within a week
              description: A webhook of WebhookSet soon fails every call once its CA has expired.
              runbook_url: docs/runbook.md#hookherdcaexpiring
      - eval_time: 20m
        alertname: HookherdCARotationHeld
        exp_alerts:
          - exp_labels: {severity: warning, set: held}
            exp_annotations:
              summary: A CA rotation waits for a tenant
              description: Some tenant of WebhookSet held has not confirmed the new CA.
              runbook_url: docs/runbook.md#hookherdcarotationheld

  - name: an override fires while it is active, and again shortly before it ends
    interval: 1m
    input_series:
      - {series: 'hookherd_overrides_active{set="open",action="FailOpen"}', values: 1x30 0x10}
      - {series: 'hookherd_overrides_active{set="plain",action="FailOpen"}', values: 0x40}
      - {series: 'hookherd_override_expiry_timestamp_seconds{set="open"}', values: 1800x30 0x10}
      - {series: 'hookherd_override_expiry_timestamp_seconds{set="plain"}', values: 0x40}
    alert_rule_test:
      - eval_time: 5m
        alertname: HookherdOverrideActive
        exp_alerts:
          - exp_labels: {severity: warning, set: open, action: FailOpen}
            exp_annotations:
              summary: A policy is overridden
              description: WebhookSet open has a FailOpen override.
              runbook_url: docs/runbook.md#hookherdoverrideactive
      - {eval_time: 15m, alertname: HookherdOverrideExpiring, exp_alerts: []}
      - eval_time: 25m
        alertname: HookherdOverrideExpiring
        exp_alerts:
          - exp_labels: {severity: critical, set: open}
            exp_annotations:
              summary: An override ends within ten minutes
              description: The webhooks of WebhookSet open are about to be in full force again.
              runbook_url: docs/runbook.md#hookherdoverrideexpiring
      - {eval_time: 35m, alertname: HookherdOverrideActive, exp_alerts: []}
      - {eval_time: 35m, alertname: HookherdOverrideExpiring, exp_alerts: []}
