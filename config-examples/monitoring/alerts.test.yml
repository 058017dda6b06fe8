# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a lost source alerts, and a stopped one does not
    interval: 1m
    input_series:
      - {series: 'debezium_metrics_Connected{pipeline="shop",name="lost",context="streaming"}', values: 0x5}
      - {series: 'rdi_collector_active{pipeline="shop",name="lost"}', values: 1x5}
      - {series: 'debezium_metrics_Connected{pipeline="shop",name="stopped",context="streaming"}', values: 0x5}
      - {series: 'rdi_collector_active{pipeline="shop",name="stopped"}', values: 0x5}
    alert_rule_test:
      - alertname: RdiSourceDisconnected
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: shop, name: lost, context: streaming}
            exp_annotations: {summary: Source lost of shop is disconnected}

  - name: a stuck backlog alerts, and a burst does not
    interval: 1m
    input_series:
      - {series: 'rdi_end_to_end_lag_seconds{pipeline="stuck"}', values: 0+60x10}
      - {series: 'rdi_end_to_end_lag_seconds{pipeline="burst"}', values: 0x6 200 200 200 200}
    alert_rule_test:
      - alertname: RdiCacheStale
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: stuck}
            exp_annotations: {summary: stuck is 10m 0s behind its source}

  - name: a stalled snapshot alerts, and a long one does not
    interval: 1m
    input_series:
      - {series: 'rdi_end_to_end_lag_seconds{pipeline="stalled"}', values: 0+60x10}
      - {series: 'rdi_engine_state{pipeline="stalled",state="ERROR",sync_mode="SNAPSHOT"}', values: 1x10}
      - {series: 'rdi_end_to_end_lag_seconds{pipeline="long"}', values: 0+60x10}
      - {series: 'rdi_engine_state{pipeline="long",state="RUNNING",sync_mode="SNAPSHOT"}', values: 1x10}
    alert_rule_test:
      - alertname: RdiCacheStale
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: stalled}
            exp_annotations: {summary: stalled is 10m 0s behind its source}

  - name: a table that stays out of date alerts, and one that is being copied does not
    interval: 1m
    input_series:
      - {series: 'rdi_table_state{data_source="pg.public.item",state="out_of_date"}', values: 1x10}
      - {series: 'rdi_table_state{data_source="pg.public.tag",state="out_of_date"}', values: 1 1 stale}
      - {series: 'rdi_table_state{data_source="pg.public.tag",state="copying"}', values: _ _ 1x8}
    alert_rule_test:
      - alertname: RdiTableOutOfDate
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, data_source: pg.public.item, state: out_of_date}
            exp_annotations: {summary: pg.public.item is out of date; redis-di describe has the remedy}

  - name: differences alert for an hour, and a verification that stays away alerts
    interval: 10m
    input_series:
      - {series: 'rdi_verify_differences{pipeline="shop",data_source="pg.public.item"}', values: 2x30}
      - {series: 'rdi_verify_age_seconds{pipeline="shop",data_source="pg.public.item"}', values: 0+600x30}
      - {series: 'rdi_verify_interval_seconds{pipeline="shop"}', values: 3600x30}
    alert_rule_test:
      - alertname: RdiVerifyFoundDifferences
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: shop, data_source: pg.public.item}
            exp_annotations: {summary: pg.public.item differed; redis-di verify --last shows how}
      - {alertname: RdiVerifyFoundDifferences, eval_time: 70m, exp_alerts: []}
      - {alertname: RdiVerifyOverdue, eval_time: 170m, exp_alerts: []}
      - alertname: RdiVerifyOverdue
        eval_time: 200m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: shop, data_source: pg.public.item}
            exp_annotations: {summary: pg.public.item was last verified 3h 20m 0s ago}

  - name: a standby alone is no leader
    interval: 1m
    input_series:
      - {series: 'rdi_operator_is_leader{instance_id="first"}', values: 1 1 stale}
      - {series: 'rdi_operator_is_leader{instance_id="second"}', values: 0x6}
    alert_rule_test:
      - {alertname: RdiNoLeader, eval_time: 1m, exp_alerts: []}
      - alertname: RdiNoLeader
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No service is running the pipelines}
