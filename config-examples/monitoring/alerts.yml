# For one installation, scraped as in prometheus.yml. Set the lag thresholds to what your users can bear.
groups:
  - name: openrdi
    rules:
      - alert: RdiNoLeader
        expr: absent(rdi_operator_is_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No service is running the pipelines"}
      - alert: RdiSeveralLeaders
        expr: sum(rdi_operator_is_leader) > 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "More than one service claims to run the pipelines"}
      - alert: RdiScrapeFailing
        expr: up{job=~"rdi-.+"} == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.job }} cannot be scraped, so its alerts cannot fire"}
      - alert: RdiPipelineError
        expr: rdi_operator_pipeline_phase{phase="Error"} == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Pipeline {{ $labels.name }} is in error; redis-di describe tells why"}
      - alert: RdiDatabaseDown
        expr: rdi_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The RDI database does not answer"}
      - alert: RdiTargetDown
        expr: rdi_target_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Target {{ $labels.target }} of {{ $labels.pipeline }} does not answer"}
      - alert: RdiSourceDisconnected
        expr: debezium_metrics_Connected == 0 and ignoring (context) rdi_collector_active == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Source {{ $labels.name }} of {{ $labels.pipeline }} is disconnected"}
      - alert: RdiRecordsRejected
        expr: increase(rejected_records_total[10m]) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.pipeline }} rejected records; redis-di list-dlqs shows where"}
      - alert: RdiTableOutOfDate
        expr: rdi_table_state{state="out_of_date"} == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.data_source }} is out of date; redis-di describe has the remedy"}
      - alert: RdiVerifyFoundDifferences
        # Also if it repaired them, as something writes behind the log's back. RdiTableOutOfDate tells of the rest.
        expr: rdi_verify_differences > 0 and rdi_verify_age_seconds < 3600
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.data_source }} differed; redis-di verify --last shows how"}
      - alert: RdiVerifyOverdue
        expr: rdi_verify_age_seconds > ignoring (data_source) group_left 2 * rdi_verify_interval_seconds + 3600
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.data_source }} was last verified {{ $value | humanizeDuration }} ago"}
      - alert: RdiCacheStale
        # A snapshot that stalls changes the state to ERROR.
        expr: >
          rdi_end_to_end_lag_seconds > 60
          unless ignoring (state, sync_mode) rdi_engine_state{state="RUNNING", sync_mode="SNAPSHOT"}
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.pipeline }} is {{ $value | humanizeDuration }} behind its source"}
      - alert: RdiPipelineWarning
        expr: rdi_pipeline_warnings > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.pipeline }} runs with a mistake; redis-di describe tells which"}
      - alert: RdiReplicationSlotGrowing
        expr: rdi_replication_slot_lag_bytes > 2^30
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The slot of {{ $labels.name }} holds {{ $value | humanize1024 }}B of WAL"}
