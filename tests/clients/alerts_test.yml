rule_files: [../../monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'redis_script_values{instance="r1", key="ns_shadow_at_watermark"}', values: 0 0 1x10 }
      - { series: 'redis_script_values{instance="r1", key="ns_layout_ok"}', values: 1x5 0x6 }
      - { series: 'redis_script_values{instance="r1", key="ns_tenant_memory:full"}', values: 95x12 }
      - { series: 'redis_script_values{instance="r1", key="ns_tenant_maxmemory:full"}', values: 100x12 }
      - { series: 'redis_script_values{instance="r1", key="ns_tenant_keys:full"}', values: 10x12 }
      - { series: 'redis_script_values{instance="r1", key="ns_tenant_maxkeys:full"}', values: 10x12 }
      - { series: 'redis_script_values{instance="r1", key="ns_tenant_memory:roomy"}', values: 50x12 }
      - { series: 'redis_script_values{instance="r1", key="ns_tenant_maxmemory:roomy"}', values: 100x12 }
      - { series: 'redis_script_values{instance="r1", key="ns_tenant_memory:unlimited"}', values: 999x12 }
      - { series: 'redis_script_values{instance="r1", key="ns_tenant_maxmemory:unlimited"}', values: 0x12 }
    alert_rule_test:
      - { eval_time: 1m, alertname: RedisShadowWatermark, exp_alerts: [] }
      - eval_time: 3m
        alertname: RedisShadowWatermark
        exp_alerts:
          - exp_labels: { severity: warning, instance: r1, key: ns_shadow_at_watermark }
            exp_annotations: { summary: "r1 refuses shadow writes: pause the load test, or purge" }
      - eval_time: 10m
        alertname: RedisTenantNearMemoryQuota
        exp_alerts:
          - exp_labels: { severity: warning, instance: r1, tenant: full }
            exp_annotations: { summary: "Tenant full uses 95% of its MAXMEMORY on r1" }
      - eval_time: 10m
        alertname: RedisTenantNearKeyQuota
        exp_alerts:
          - exp_labels: { severity: warning, instance: r1, tenant: full }
            exp_annotations: { summary: "Tenant full uses 100% of its MAXKEYS on r1" }
      - eval_time: 8m
        alertname: RedisNamespacesOff
        exp_alerts:
          - exp_labels: { severity: critical, instance: r1, key: ns_layout_ok }
            exp_annotations: { summary: "r1 has other fixed ns.* settings than its registry or primary" }
