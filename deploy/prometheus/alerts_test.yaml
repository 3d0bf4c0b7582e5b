rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'gracebridge_containers{instance="bad",protected="false"}', values: 2x30}
      - {series: 'gracebridge_containers{instance="good",protected="false"}', values: 0x30}
      - {series: 'gracebridge_drain_unit_active{instance="bad"}', values: 0x30}
      - {series: 'gracebridge_drain_unit_active{instance="good"}', values: 1x30}
      - {series: 'gracebridge_cordon_left{instance="bad"}', values: 1x30}
      - {series: 'gracebridge_cordon_left{instance="good"}', values: 0x30}
      - {series: 'gracebridge_notice_service_failing{instance="bad"}', values: 1x30}
      - {series: 'gracebridge_notice_service_failing{instance="good"}', values: 0x30}
      - {series: 'gracebridge_planned_pods_cut_short{instance="bad"}', values: 2x30}
      - {series: 'gracebridge_planned_pods_cut_short{instance="good"}', values: 0x30}
      - {series: 'gracebridge_planned_drain_duration_seconds{instance="bad"}', values: 1400x30}
      - {series: 'gracebridge_planned_drain_duration_seconds{instance="good"}', values: 600x30}
      - {series: 'gracebridge_drain_budget_seconds{instance="bad"}', values: 1500x30}
      - {series: 'gracebridge_drain_budget_seconds{instance="good"}', values: 1500x30}
      - {series: 'gracebridge_notices{instance="bad"}', values: 1x30}
      - {series: 'gracebridge_notices{instance="good"}', values: 0x30}
      - {series: 'gracebridge_config_valid{instance="bad"}', values: 0x30}
      - {series: 'gracebridge_config_valid{instance="good"}', values: 1x30}
      - {series: 'gracebridge_proxy_calls_total{instance="bad",method="Version",code="Unavailable"}', values: 0+5x30}
      - {series: 'gracebridge_proxy_calls_total{instance="good",method="Version",code="Unavailable"}', values: 5x30}
      - {series: 'gracebridge_last_drain_containers{instance="bad",outcome="Killed"}', values: 1x30}
      - {series: 'gracebridge_last_drain_containers{instance="good",outcome="Finished"}', values: 1x30}
      - {series: 'gracebridge_last_drain_start_time_seconds{instance="bad"}', values: 0x30}
      - {series: 'gracebridge_last_drain_start_time_seconds{instance="good"}', values: 0x30}
      - {series: 'kube_job_status_start_time{instance="bad",namespace="bad",job_name="gb-auto-reboot-1"}', values: 1x30}
      - {series: 'kube_job_status_start_time{instance="bad",namespace="bad",job_name="gb-auto-reboot-2"}', values: 2x30}
      - {series: 'kube_job_failed{namespace="bad",job_name="gb-auto-reboot-2",condition="true"}', values: 1x30}
      - {series: 'kube_job_status_start_time{instance="good",namespace="good",job_name="gb-auto-reboot-1"}', values: 1x30}
      - {series: 'kube_job_status_start_time{instance="good",namespace="good",job_name="gb-auto-reboot-2"}', values: 2x30}
      - {series: 'kube_job_failed{namespace="good",job_name="gb-auto-reboot-1",condition="true"}', values: 1x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{instance="bad"}', value: 11}
