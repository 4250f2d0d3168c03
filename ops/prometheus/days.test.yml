# promtool test rules ops/prometheus/days.test.yml
# Cases that span days, evaluated seldom so that they run quickly.
rule_files: [rules.yml]
evaluation_interval: 30m
group_eval_order: [sptnet-days, sptnet-classes, sptnet-quality, sptnet-service]

tests:
  - name: a daily batch, steady on its second day and with a new class on its third
    interval: 5m
    input_series:
      - series: 'sptnet_images_total{job="sptnet", status="known"}'
        values: 0x10 300x287 620x287 920x40
      - series: 'sptnet_novel_class_images_total{job="sptnet"}'
        values: 0x10 12x287 29x287 89x40
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[9d]))
        eval_time: 2d
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[9d]))
        eval_time: 2d2h
        exp_samples: [{value: 1}]

  - name: a stream of six images an hour, of which half become novel
    interval: 5m
    input_series:
      - series: 'sptnet_images_total{job="sptnet", status="known"}'
        values: 0+0.5x600
      - series: 'sptnet_novel_class_images_total{job="sptnet"}'
        values: 0+0.02x432 9+0.25x167
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[9d]))
        eval_time: 36h
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[9d]))
        eval_time: 2d
        exp_samples: [{value: 1}]

  - name: a stream of 24 images a day, of which a third become novel
    interval: 1h
    input_series:
      - series: 'sptnet_images_total{job="sptnet", status="known"}'
        values: 0+1x216
      - series: 'sptnet_novel_class_images_total{job="sptnet"}'
        values: 0+0.02x144 3+0.34x71
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[9d]))
        eval_time: 6d
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[9d]))
        eval_time: 9d
        exp_samples: [{value: 1}]

  - name: a busy stream's burst does not keep the alert up
    interval: 5m
    input_series:
      - series: 'sptnet_images_total{job="sptnet", status="known"}'
        values: 0+500x320
      - series: 'sptnet_novel_class_images_total{job="sptnet"}'
        values: 0+10x288 3380+500x20 13390+10x10
    promql_expr_test:
      - expr: ALERTS{alertname="NovelClassRateSpike"}
        eval_time: 26h30m
        exp_samples: []
