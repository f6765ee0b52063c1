rule_files: [../../monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'redis_script_values{instance="r1", key="ns_shadow_at_watermark"}', values: 0 0 1x10 }
      - { series: 'redis_script_values{instance="r1", key="ns_shadow_refused"}', values: 0 0 5 9x10 }
      - { series: 'redis_script_values{instance="r1", key="ns_shadow_writes"}', values: 70x13 }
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
      # Still at the watermark, but the test is over.
      - { eval_time: 11m, alertname: RedisShadowWatermark, exp_alerts: [] }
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

  - interval: 1m
    input_series:
      - { series: 'redis_script_values{instance="r1", key="ns_shadow_dropped"}', values: 0 0 0 40x20 }
      - { series: 'redis_script_values{instance="r1", key="ns_run_memory:full"}', values: 10 99x20 }
      - { series: 'redis_script_values{instance="r1", key="ns_run_maxmemory:full"}', values: 100x21 }
      - { series: 'redis_script_values{instance="r1", key="ns_run_memory:unlimited"}', values: 999x21 }
      - { series: 'redis_script_values{instance="r1", key="ns_run_maxmemory:unlimited"}', values: 0x21 }
    alert_rule_test:
      - { eval_time: 2m, alertname: RedisShadowDataDropped, exp_alerts: [] }
      - eval_time: 4m
        alertname: RedisShadowDataDropped
        exp_alerts:
          - exp_labels: { severity: warning, instance: r1, key: ns_shadow_dropped }
            exp_annotations: { summary: "r1 dropped test data to make room: the test's results are in doubt" }
      - { eval_time: 20m, alertname: RedisShadowDataDropped, exp_alerts: [] }
      - { eval_time: 0m, alertname: RedisRunBudgetSpent, exp_alerts: [] }
      - eval_time: 3m
        alertname: RedisRunBudgetSpent
        exp_alerts:
          - exp_labels: { severity: warning, instance: r1, run: full }
            exp_annotations: { summary: "Run full uses 99% of its MAXMEMORY on r1" }

  - interval: 1m
    input_series:
      - { series: 'redis_up{job="shop", instance="r1"}', values: 1x20 }
      - { series: 'redis_up{job="shop", instance="bare"}', values: 1x20 }
      - { series: 'redis_up{job="shop", instance="down"}', values: 0x20 }
      - { series: 'redis_script_values{job="shop", instance="r1", key="ns_layout_ok"}', values: 1x20 }
      - { series: 'redis_script_values{job="shop", instance="r1", key="ns_registry_missing"}', values: 0x5 1x14 }
      - { series: 'redis_script_values{job="shop", instance="r1", key="ns_registry_digest"}', values: 7 8x9 9x9 }
      - { series: 'redis_script_values{job="shop", instance="r2", key="ns_registry_digest"}', values: 7 7 8x18 }
      - { series: 'redis_script_values{job="blog", instance="r3", key="ns_registry_digest"}', values: 1x20 }
    alert_rule_test:
      - eval_time: 3m
        alertname: RedisNamespacesModuleMissing
        exp_alerts:
          - exp_labels: { severity: critical, job: shop, instance: bare }
            exp_annotations: { summary: "bare runs without the ns module, or its exporter without exporter.lua" }
      - { eval_time: 4m, alertname: RedisRegistryMissing, exp_alerts: [] }
      - eval_time: 7m
        alertname: RedisRegistryMissing
        exp_alerts:
          - exp_labels: { severity: critical, job: shop, instance: r1, key: ns_registry_missing }
            exp_annotations: { summary: "r1 has lost its registry file; its log says what to do" }
      # A change that reaches the other node a scrape later is no difference.
      - { eval_time: 1m, alertname: RedisRegistryDiffers, exp_alerts: [] }
      - { eval_time: 9m, alertname: RedisRegistryDiffers, exp_alerts: [] }
      - eval_time: 18m
        alertname: RedisRegistryDiffers
        exp_alerts:
          - exp_labels: { severity: critical, job: shop }
            exp_annotations: { summary: "The nodes of shop hold 2 different registries" }
