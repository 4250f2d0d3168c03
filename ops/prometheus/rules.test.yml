# promtool test rules ops/prometheus/rules.test.yml
# Each case asks whether its alert had fired at all by some time, so none can fire unnoticed.
rule_files: [rules.yml]
evaluation_interval: 20s
group_eval_order: [sptnet-days, sptnet-classes, sptnet-quality, sptnet-service]

tests:
  - name: a burst after a long calm, too small on either worker alone
    interval: 30s
    input_series:
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="known"}'
        values: 0+20x200
      - series: 'sptnet_novel_class_images_total{job="sptnet", instance="a"}'
        values: 0+1x180 186+6x19
      - series: 'sptnet_images_total{job="sptnet", instance="b", status="known"}'
        values: 0+20x200
      - series: 'sptnet_novel_class_images_total{job="sptnet", instance="b"}'
        values: 0+1x180 186+6x19
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 90m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 92m
        exp_samples: [{value: 1}]

  - name: a burst at one camera, which the others drown in the whole stream
    interval: 30s
    input_series:
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="known"}'
        values: 0+2000x60
      - series: 'sptnet_novel_class_images_total{job="sptnet", instance="a"}'
        values: 0+100x40 4120+120x19
      - series: 'sptnet_camera_images_total{job="sptnet", instance="a", camera="gate"}'
        values: 0+40x60
      - series: 'sptnet_camera_novel_class_images_total{job="sptnet", instance="a", camera="gate"}'
        values: 0+2x40 102+22x19
      - series: 'sptnet_camera_images_total{job="sptnet", instance="a", camera="yard"}'
        values: 0+1960x60
      - series: 'sptnet_camera_novel_class_images_total{job="sptnet", instance="a", camera="yard"}'
        values: 0+98x60
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 20m
        exp_samples: []
      - expr: group by (camera) (max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 29m
        exp_samples: [{labels: '{camera="gate"}', value: 1}]
    alert_rule_test:
      - alertname: NovelClassRateSpike
        eval_time: 23m
        exp_alerts:
          - exp_labels: {job: sptnet, camera: gate, severity: warning}
            exp_annotations:
              summary: 55% of recent images from gate are novel or of a class found lately, far more than before.
              runbook: docs/alerts.md#novelclassratespike

  - name: empty frames stop, and the subjects are as novel as before
    interval: 30s
    input_series:
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="known"}'
        values: 0+100x60
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="empty"}'
        values: 0+900x40 36000+0x19
      - series: 'sptnet_novel_class_images_total{job="sptnet", instance="a"}'
        values: 0+30x60
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 30m
        exp_samples: []

  - name: a burst three minutes into a deployment
    interval: 30s
    input_series:
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="known"}'
        values: 0+60x20
      - series: 'sptnet_novel_class_images_total{job="sptnet", instance="a"}'
        values: 0+3x6 48+30x13
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 3m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 4m30s
        exp_samples: [{value: 1}]

  - name: a burst of one minute
    interval: 30s
    input_series:
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="known"}'
        values: 0+60x60
      - series: 'sptnet_novel_class_images_total{job="sptnet", instance="a"}'
        values: 0+3x40 160 200 203+3x17
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 20m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 22m
        exp_samples: [{value: 1}]

  - name: a burst on top of a high rate
    interval: 30s
    input_series:
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="known"}'
        values: 0+100x60
      - series: 'sptnet_novel_class_images_total{job="sptnet", instance="a"}'
        values: 0+55x40 2295+95x19
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 20m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 22m
        exp_samples: [{value: 1}]

  - name: a burst in a stream of six images a minute
    interval: 1m
    input_series:
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="known"}'
        values: 0+6x80
      - series: 'sptnet_novel_class_images_total{job="sptnet", instance="a"}'
        values: 0+0x59 4+4x20
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 59m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 67m
        exp_samples: [{value: 1}]

  - name: a steady high rate from the start
    interval: 30s
    input_series:
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="known"}'
        values: 0+100x200
      - series: 'sptnet_novel_class_images_total{job="sptnet", instance="a"}'
        values: 0+60x200
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 100m
        exp_samples: []

  - name: a few images, all of them novel
    interval: 1m
    input_series:
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="known"}'
        values: 0+1x120
      - series: 'sptnet_novel_class_images_total{job="sptnet", instance="a"}'
        values: 0+0x99 1+1x20
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 120m
        exp_samples: []

  - name: a small rise in heavy traffic
    interval: 30s
    input_series:
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="known"}'
        values: 0+9000x60
      - series: 'sptnet_novel_class_images_total{job="sptnet", instance="a"}'
        values: 0+450x40 18720+720x19
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 30m
        exp_samples: []

  - name: a high rate that drifts up in heavy traffic
    interval: 30s
    input_series:
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="known"}'
        values: 0+9000x60
      - series: 'sptnet_novel_class_images_total{job="sptnet", instance="a"}'
        values: 0+3600x40 148500+4500x19
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 30m
        exp_samples: []

  - name: ten times the traffic, in the same mix
    interval: 30s
    input_series:
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="known"}'
        values: 0+50x40 2500+500x19
      - series: 'sptnet_novel_class_images_total{job="sptnet", instance="a"}'
        values: 0+10x40 500+100x19
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 30m
        exp_samples: []

  - name: a restart with a backlog, and a worker that is replaced
    interval: 30s
    input_series:
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="known"}'
        values: 0+100x40 stale _x5 700+100x30
      - series: 'sptnet_novel_class_images_total{job="sptnet", instance="a"}'
        values: 0+30x40 stale _x5 210+30x30
      - series: 'sptnet_images_total{job="sptnet", instance="b", status="known"}'
        values: 0+100x20 stale
      - series: 'sptnet_novel_class_images_total{job="sptnet", instance="b"}'
        values: 0+30x20 stale
      - series: 'sptnet_images_total{job="sptnet", instance="c", status="known"}'
        values: _x22 80+100x50
      - series: 'sptnet_novel_class_images_total{job="sptnet", instance="c"}'
        values: _x22 24+30x50
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 40m
        exp_samples: []

  - name: a flood of rejected messages, and its end
    interval: 30s
    input_series:
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="known"}'
        values: 0+50x60
      - series: 'sptnet_novel_class_images_total{job="sptnet", instance="a"}'
        values: 0+15x60
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="rejected"}'
        values: 0+500x40 20000+0x19
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NovelClassRateSpike", alertstate="firing"}[1d]))
        eval_time: 30m
        exp_samples: []

  - name: a class is created
    interval: 30s
    input_series:
      - series: 'sptnet_start_timestamp_seconds{job="sptnet", instance="a"}'
        values: -9000+0x80
      - series: 'sptnet_class_events_total{job="sptnet", instance="a", kind="created"}'
        values: 4+0x20 5+0x10
      - series: 'sptnet_class_events_total{job="sptnet", instance="a", kind="merged"}'
        values: 0+1x30
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NewClassFound", alertstate="firing"}[1d]))
        eval_time: 10m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="NewClassFound", alertstate="firing"}[1d]))
        eval_time: 11m
        exp_samples: [{value: 1}]

  - name: a class is created before the first scrape
    interval: 30s
    input_series:
      - series: 'sptnet_start_timestamp_seconds{job="sptnet", instance="a"}'
        values: 0+0x80
      - series: 'sptnet_class_events_total{job="sptnet", instance="a", kind="created"}'
        values: 1+0x10
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NewClassFound", alertstate="firing"}[1d]))
        eval_time: 1m
        exp_samples: [{value: 1}]

  - name: the mix shifts
    interval: 30s
    input_series:
      - series: 'sptnet_class_mix_shift_ratio{job="sptnet", instance="a"}'
        values: 0.1+0x20 0.4+0x10
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="known"}'
        values: 0+9x30
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="ClassMixShifted", alertstate="firing"}[1d]))
        eval_time: 10m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="ClassMixShifted", alertstate="firing"}[1d]))
        eval_time: 12m
        exp_samples: [{value: 1}]

  - name: the last mix of a stream that has ended
    interval: 30s
    input_series:
      - series: 'sptnet_class_mix_shift_ratio{job="sptnet", instance="a"}'
        values: 0.4+0x30
      - series: 'sptnet_images_total{job="sptnet", instance="a", status="known"}'
        values: 900+0x30
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="ClassMixShifted", alertstate="firing"}[1d]))
        eval_time: 15m
        exp_samples: []

  - name: the workers leave DNS
    interval: 30s
    input_series:
      - series: 'up{job="sptnet", instance="a"}'
        values: 1+0x20 stale
      - series: 'sptnet_last_progress_timestamp_seconds{job="sptnet", instance="a", role="worker"}'
        values: 0+30x20 stale
      - series: 'up{job="sptnet", instance="d"}'
        values: 1+0x40
      - series: 'sptnet_last_progress_timestamp_seconds{job="sptnet", instance="d", role="discoverer"}'
        values: 0+30x40
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="ConsumerDown", alertstate="firing"}[1d]))
        eval_time: 12m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="ConsumerDown", alertstate="firing"}[1d]))
        eval_time: 13m
        exp_samples: [{value: 1}]

  - name: nothing ever started
    interval: 30s
    input_series:
      - series: 'up{job="other", instance="a"}'
        values: 1+0x10
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="ConsumerDown", alertstate="firing"}[1d]))
        eval_time: 3m
        exp_samples: [{value: 1}]

  - name: a folder stream restarts
    interval: 30s
    input_series:
      - series: 'up{job="sptnet", instance="a"}'
        values: 1+0x9 0 0 1+0x20
      - series: 'sptnet_last_progress_timestamp_seconds{job="sptnet", instance="a", role="all"}'
        values: 0+30x9 stale _ 360+30x20
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="ConsumerDown", alertstate="firing"}[1d]))
        eval_time: 15m
        exp_samples: []

  - name: the discoverer stops
    interval: 30s
    input_series:
      - series: 'up{job="sptnet", instance="a"}'
        values: 1+0x40
      - series: 'sptnet_last_progress_timestamp_seconds{job="sptnet", instance="a", role="worker"}'
        values: 0+30x40
      - series: 'sptnet_last_progress_timestamp_seconds{job="sptnet", instance="d", role="discoverer"}'
        values: 0+30x20 stale
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="DiscovererDown", alertstate="firing"}[1d]))
        eval_time: 15m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="DiscovererDown", alertstate="firing"}[1d]))
        eval_time: 16m
        exp_samples: [{value: 1}]

  - name: one process stops answering
    interval: 30s
    input_series:
      - series: 'up{job="sptnet", instance="a"}'
        values: 1+0x20 0+0x20
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="ProcessDown", alertstate="firing"}[1d]))
        eval_time: 15m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="ProcessDown", alertstate="firing"}[1d]))
        eval_time: 16m
        exp_samples: [{value: 1}]

  - name: a loop stops turning
    interval: 30s
    input_series:
      - series: 'sptnet_last_progress_timestamp_seconds{job="sptnet", instance="a", role="worker"}'
        values: 0+30x20 600+0x20
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="ConsumerStalled", alertstate="firing"}[1d]))
        eval_time: 13m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="ConsumerStalled", alertstate="firing"}[1d]))
        eval_time: 15m
        exp_samples: [{value: 1}]

  - name: a crash loop
    interval: 30s
    input_series:
      - series: 'sptnet_start_timestamp_seconds{job="sptnet", instance="a"}'
        values: 0+0x9 300+0x9 600 630 660
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="ConsumerRestarting", alertstate="firing"}[1d]))
        eval_time: 10m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="ConsumerRestarting", alertstate="firing"}[1d]))
        eval_time: 11m
        exp_samples: [{value: 1}]

  - name: a blip, then an outage
    interval: 30s
    input_series:
      - series: 'sptnet_broker_reachable{job="sptnet", instance="a", role="worker"}'
        values: 1+0x9 0 1+0x9 0+0x9
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="KafkaUnreachable", alertstate="firing"}[1d]))
        eval_time: 11m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="KafkaUnreachable", alertstate="firing"}[1d]))
        eval_time: 12m
        exp_samples: [{value: 1}]

  - name: the workers fall behind
    interval: 30s
    input_series:
      - series: 'sptnet_consumer_lag_messages{job="sptnet", instance="a", role="worker"}'
        values: 0+25x80
      - series: 'sptnet_consumer_lag_messages{job="sptnet", instance="b", role="worker"}'
        values: 0+25x80
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="ConsumerLagGrowing", alertstate="firing"}[1d]))
        eval_time: 19m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="ConsumerLagGrowing", alertstate="firing"}[1d]))
        eval_time: 21m
        exp_samples: [{value: 1}]

  - name: a large backlog drains
    interval: 30s
    input_series:
      - series: 'sptnet_consumer_lag_messages{job="sptnet", instance="a", role="worker"}'
        values: 0+0x9 90000-1000x80
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="ConsumerLagGrowing", alertstate="firing"}[1d]))
        eval_time: 45m
        exp_samples: []

  - name: a dead letter
    interval: 30s
    input_series:
      - series: 'sptnet_start_timestamp_seconds{job="sptnet", instance="a"}'
        values: -9000+0x80
      - series: 'sptnet_dead_letters_total{job="sptnet", instance="a"}'
        values: 7+0x20 8+0x10
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="DeadLetters", alertstate="firing"}[1d]))
        eval_time: 10m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="DeadLetters", alertstate="firing"}[1d]))
        eval_time: 11m
        exp_samples: [{value: 1}]

  - name: a loss is found at a restart, before the first scrape
    interval: 30s
    input_series:
      - series: 'sptnet_start_timestamp_seconds{job="sptnet", instance="a"}'
        values: -9000+0x20 620+0x10
      - series: 'sptnet_lost_messages_total{job="sptnet", instance="a", role="worker"}'
        values: 40+0x30
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="MessagesLost", alertstate="firing"}[1d]))
        eval_time: 10m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="MessagesLost", alertstate="firing"}[1d]))
        eval_time: 11m
        exp_samples: [{value: 1}]

  - name: every run fails
    interval: 30s
    input_series:
      - series: 'sptnet_rediscoveries_total{job="sptnet", instance="a", outcome="success"}'
        values: 0+1x20 20+0x20
      - series: 'sptnet_rediscoveries_total{job="sptnet", instance="a", outcome="failure"}'
        values: 0+0x20 1+1x19
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="RediscoveryFailing", alertstate="firing"}[1d]))
        eval_time: 14m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="RediscoveryFailing", alertstate="firing"}[1d]))
        eval_time: 17m
        exp_samples: [{value: 1}]

  - name: some runs fail
    interval: 30s
    input_series:
      - series: 'sptnet_rediscoveries_total{job="sptnet", instance="a", outcome="success"}'
        values: 0+1x40
      - series: 'sptnet_rediscoveries_total{job="sptnet", instance="a", outcome="failure"}'
        values: 0+1x40
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="RediscoveryFailing", alertstate="firing"}[1d]))
        eval_time: 20m
        exp_samples: []

  - name: one camera's pictures change, and another's only for a moment
    interval: 30s
    input_series:
      - series: 'sptnet_drift_ratio{job="sptnet", camera="gate"}'
        values: 0.02x10 0.3x10
      - series: 'sptnet_drift_ratio{job="sptnet", camera="yard"}'
        values: 0.02x4 0.3 0.02x15
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="PicturesChanged", alertstate="firing"}[1d]))
        eval_time: 5m
        exp_samples: []
      - expr: group by (camera) (max_over_time(ALERTS{alertname="PicturesChanged", alertstate="firing"}[1d]))
        eval_time: 8m
        exp_samples: [{labels: '{camera="gate"}', value: 1}]

  - name: a few wrong replies, and then enough of them at one camera
    interval: 1m
    input_series:
      - series: 'sptnet_audit_accuracy_ratio{job="sptnet", period="recent", bound="high"}'
        values: 1 0.9x5
      - series: 'sptnet_audit_accuracy_ratio{job="sptnet", period="recent", bound="estimate"}'
        values: 0 0.5x5
      - series: 'sptnet_audit_accuracy_ratio{job="sptnet", period="recent", bound="high", camera="gate"}'
        values: 1 0.9 0.8 0.6x3
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="AccuracyLow", alertstate="firing"}[1d]))
        eval_time: 2m
        exp_samples: []
      - expr: group by (camera) (max_over_time(ALERTS{alertname="AccuracyLow", alertstate="firing"}[1d]))
        eval_time: 4m
        exp_samples: [{labels: '{camera="gate"}', value: 1}]

  - name: accuracy falls by more than chance
    interval: 1m
    input_series:
      - series: 'sptnet_audit_accuracy_ratio{job="sptnet", period="earlier", bound="low"}'
        values: 0.88x5
      - series: 'sptnet_audit_accuracy_ratio{job="sptnet", period="recent", bound="high"}'
        values: 0.95 0.9 0.9 0.8x3
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="AccuracyDropped", alertstate="firing"}[1d]))
        eval_time: 2m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="AccuracyDropped", alertstate="firing"}[1d]))
        eval_time: 4m
        exp_samples: [{value: 1}]
      - expr: group(max_over_time(ALERTS{alertname="AccuracyLow", alertstate="firing"}[1d]))
        eval_time: 4m
        exp_samples: []

  - name: most new things pass as known
    interval: 1m
    input_series:
      - series: 'sptnet_audit_new_passed_as_known_ratio{job="sptnet", bound="low"}'
        values: 0 0.2 0.4 0.6x3
      - series: 'sptnet_audit_new_passed_as_known_ratio{job="sptnet", bound="high"}'
        values: 1x5
    promql_expr_test:
      - expr: group(max_over_time(ALERTS{alertname="NewThingsPassAsKnown", alertstate="firing"}[1d]))
        eval_time: 2m
        exp_samples: []
      - expr: group(max_over_time(ALERTS{alertname="NewThingsPassAsKnown", alertstate="firing"}[1d]))
        eval_time: 4m
        exp_samples: [{value: 1}]
