groups:
  - name: gracebridge
    rules:
      - alert: GracebridgeContainersUnprotected
        expr: gracebridge_containers{protected="false"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Containers would not get their grace period at a shutdown. Run gracebridge status.
      - alert: GracebridgeDrainUnitInactive
        expr: gracebridge_drain_unit_active == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A shutdown would not drain the node. Run gracebridge doctor.
      - alert: GracebridgeConfigInvalid
        expr: gracebridge_config_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The configuration file is bad, and a fallback is in use. Run gracebridge doctor.
      - alert: GracebridgeCordonLeft
        expr: gracebridge_cordon_left == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The node is still cordoned after a drain. Run gracebridge resume.
      - alert: GracebridgePodsWouldBeCutShort
        expr: gracebridge_planned_pods_cut_short > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A shutdown would give pods less time than they ask for. Run kubectl gracebridge plan NODE.
      - alert: GracebridgeDrainNearItsBudget
        expr: gracebridge_planned_drain_duration_seconds > 0.9 * gracebridge_drain_budget_seconds
        for: 15m
        labels: {severity: info}
        annotations:
          summary: A shutdown could take more than nine tenths of its budget. Run kubectl gracebridge plan NODE.
      - alert: GracebridgeNoticeReceived
        expr: gracebridge_notices > 0
        labels: {severity: info}
        annotations:
          summary: The cloud has given notice that it will stop the machine. Run gracebridge doctor for the time.
      - alert: GracebridgeNoticeServiceFailing
        expr: gracebridge_notice_service_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The cloud's metadata service is failing, so a notice would be missed. Run gracebridge doctor.
      - alert: GracebridgeRuntimeUnavailable
        expr: sum without (method) (rate(gracebridge_proxy_calls_total{code="Unavailable"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Kubelet's calls do not reach the container runtime.
      - alert: GracebridgeKilledAtShutdown
        expr: >-
          sum without (outcome) (gracebridge_last_drain_containers{outcome!="Finished"}) > 0
          and time() - gracebridge_last_drain_start_time_seconds < 86400
        labels: {severity: info}
        annotations:
          summary: Containers did not finish at a shutdown in the last day. Run gracebridge report.
      # This one needs kube-state-metrics. A later Job that does not fail ends it.
      - alert: GracebridgeAutoRebootFailed
        expr: >-
          topk by (namespace) (1, kube_job_status_start_time{job_name=~".+-auto-reboot-.+"})
          and on (namespace, job_name) kube_job_failed{condition="true"} == 1
        labels: {severity: warning}
        annotations:
          summary: The latest unattended rollout has failed. Run kubectl gracebridge status.
