# Prometheus rules for the figures that exporter.lua gives to redis_exporter.
groups:
  - name: redis-ns
    rules:
      # Such as redis_ns_tenant{tenant="acme", field="memory"}.
      - record: redis_ns_tenant
        expr: >-
          max without (key, filename) (label_replace(label_replace(
            redis_script_values{key=~"ns_tenant_.+:.+"},
            "field", "$1", "key", "ns_tenant_(.+):.+"), "tenant", "$1", "key", ".+:(.+)"))

      # Such as redis_ns_run{run="checkout", field="memory"}.
      - record: redis_ns_run
        expr: >-
          max without (key, filename) (label_replace(label_replace(
            redis_script_values{key=~"ns_run_.+:.+"},
            "field", "$1", "key", "ns_run_(.+):.+"), "run", "$1", "key", ".+:(.+)"))

      # Production alone can fill a cache past the watermark, which is no news unless a test tries to write.
      - alert: RedisShadowWatermark
        expr: >-
          redis_script_values{key="ns_shadow_at_watermark"} == 1 and ignoring (key) (
            increase(redis_script_values{key="ns_shadow_refused"}[5m]) > 0 or
            increase(redis_script_values{key="ns_shadow_writes"}[5m]) > 0)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses shadow writes: pause the load test, or purge"

      - alert: RedisShadowDataDropped
        expr: increase(redis_script_values{key="ns_shadow_dropped"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} dropped test data to make room: the test's results are in doubt"

      - alert: RedisRunBudgetSpent
        expr: redis_ns_run{field="memory"} / ignoring (field) (redis_ns_run{field="maxmemory"} > 0) > 0.95
        labels: { severity: warning }
        annotations:
          summary: "Run {{ $labels.run }} uses {{ $value | humanizePercentage }} of its MAXMEMORY on {{ $labels.instance }}"

      - alert: RedisTenantNearMemoryQuota
        expr: redis_ns_tenant{field="memory"} / ignoring (field) (redis_ns_tenant{field="maxmemory"} > 0) > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Tenant {{ $labels.tenant }} uses {{ $value | humanizePercentage }} of its MAXMEMORY on {{ $labels.instance }}"

      - alert: RedisTenantNearKeyQuota
        expr: redis_ns_tenant{field="keys"} / ignoring (field) (redis_ns_tenant{field="maxkeys"} > 0) > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Tenant {{ $labels.tenant }} uses {{ $value | humanizePercentage }} of its MAXKEYS on {{ $labels.instance }}"

      - alert: RedisNamespacesOff
        expr: redis_script_values{key="ns_layout_ok"} == 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has other fixed ns.* settings than its registry or primary"

      # Add a label matcher to redis_up if some of your servers are meant to run without the module.
      - alert: RedisNamespacesModuleMissing
        expr: redis_up == 1 unless on (job, instance) redis_script_values{key="ns_layout_ok"}
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} runs without the ns module, or its exporter without exporter.lua"

      - alert: RedisRegistryMissing
        expr: redis_script_values{key="ns_registry_missing"} == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has lost its registry file; its log says what to do"

      # One job is taken to be one primary with its replicas, or one cluster.
      - alert: RedisRegistryDiffers
        expr: count by (job) (count_values by (job) ("digest", redis_script_values{key="ns_registry_digest"})) > 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The nodes of {{ $labels.job }} hold {{ $value }} different registries"
