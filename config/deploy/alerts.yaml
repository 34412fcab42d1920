# Prometheus rules for one deployment, whose replicas are all scraped as the job "warren".
groups:
  - name: warren
    rules:
      - alert: WarrenDown
        expr: absent(up{job="warren"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No warren server answers Prometheus.
      - alert: WarrenReplicaDown
        expr: up{job="warren"} == 0 and on (job) max by (job) (up{job="warren"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus."
      - alert: WarrenNoLeader
        expr: sum(warren_leader{job="warren"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica runs the controllers, so deletions do not finish. Check the database.
      - alert: WarrenStorageDown
        expr: warren_storage_up{job="warren"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gets no answer from its database."
      - alert: WarrenStorageNearlyFull
        expr: max(warren_storage_database_used_bytes{job="warren"} / warren_storage_database_quota_bytes{job="warren"}) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The database takes {{ $value | humanizePercentage }} of its quota. See "When the database is full" in docs/guides/backup.md.
      - alert: WarrenEtcdFull
        expr: increase(warren_storage_full_writes_total{job="warren"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The database has filled its quota, and writes are refused. See "When the database is full" in docs/guides/backup.md.
      - alert: WarrenDamagedValues
        expr: warren_damaged_values_total{job="warren"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has met stored values that it cannot read. Its log names each."
      - alert: WarrenFileUnusable
        expr: warren_file_unusable{job="warren"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its --{{ $labels.flag }}, and would not start again. Its log says why."
      - alert: WarrenErrors
        # Only a warning: tenants' broken webhooks, services and mounts count too.
        expr: >-
          sum by (instance) (rate(apiserver_request_total{job="warren", code=~"5.."}[5m]))
          / sum by (instance) (rate(apiserver_request_total{job="warren"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its requests."
      - alert: WarrenThrottling
        expr: sum by (instance) (rate(apiserver_request_total{job="warren", code="429"}[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Workspaces keep reaching their limits on {{ $labels.instance }}. warren top says which."
      - alert: WarrenSlow
        expr: >-
          histogram_quantile(0.99, sum by (instance, le) (rate(apiserver_request_duration_seconds_bucket{job="warren", verb!="LIST"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One request in a hundred takes {{ $value | humanizeDuration }} or more on {{ $labels.instance }}."
      - alert: WarrenFewFileDescriptors
        expr: process_open_fds{job="warren"} / process_max_fds{job="warren"} > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will soon be unable to accept connections."
