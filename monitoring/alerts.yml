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

      - alert: RedisShadowWatermark
        expr: redis_script_values{key="ns_shadow_at_watermark"} == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses shadow writes: pause the load test, or purge"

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
