# docs/alerts.md explains each alert, and what to do about it.
groups:
  # Windows for once-a-day and slow streams. They read days of samples, so they run less often.
  # Half a day holds today's batch and not yesterday's. All fit in Prometheus's default 15 days.
  - name: sptnet-days
    interval: 2m
    rules:
      - record: sptnet:images:recent
        labels: {window: batch}
        expr: |
          sum by (job) (increase(sptnet_images_total{status!~"rejected|empty"}[12h]))
          or sum by (job, camera) (increase(sptnet_camera_images_total[12h]))
      - record: sptnet:novel_class_images:recent
        labels: {window: batch}
        expr: |
          sum by (job) (increase(sptnet_novel_class_images_total[12h]))
          or sum by (job, camera) (increase(sptnet_camera_novel_class_images_total[12h]))
      - record: sptnet:images:baseline
        labels: {window: batch}
        expr: |
          sum by (job) (increase(sptnet_images_total{status!~"rejected|empty"}[7d] offset 12h))
          or sum by (job, camera) (increase(sptnet_camera_images_total[7d] offset 12h))
      - record: sptnet:novel_class_images:baseline
        labels: {window: batch}
        expr: |
          sum by (job) (increase(sptnet_novel_class_images_total[7d] offset 12h))
          or sum by (job, camera) (increase(sptnet_camera_novel_class_images_total[7d] offset 12h))
      - record: sptnet:images:recent
        labels: {window: slow}
        expr: |
          sum by (job) (increase(sptnet_images_total{status!~"rejected|empty"}[3d]))
          or sum by (job, camera) (increase(sptnet_camera_images_total[3d]))
      - record: sptnet:novel_class_images:recent
        labels: {window: slow}
        expr: |
          sum by (job) (increase(sptnet_novel_class_images_total[3d]))
          or sum by (job, camera) (increase(sptnet_camera_novel_class_images_total[3d]))
      - record: sptnet:images:baseline
        labels: {window: slow}
        expr: |
          sum by (job) (increase(sptnet_images_total{status!~"rejected|empty"}[11d] offset 3d))
          or sum by (job, camera) (increase(sptnet_camera_images_total[11d] offset 3d))
      - record: sptnet:novel_class_images:baseline
        labels: {window: slow}
        expr: |
          sum by (job) (increase(sptnet_novel_class_images_total[11d] offset 3d))
          or sum by (job, camera) (increase(sptnet_camera_novel_class_images_total[11d] offset 3d))

  - name: sptnet-classes
    rules:
      # The short window sees a sharp burst at once. The long one gathers enough of a smaller one.
      # Each is compared with the hour before it, or with as much of that hour as there is.
      # Every series exists for the whole stream, and with a `camera` label for each camera.
      - record: sptnet:images:recent
        labels: {window: short}
        expr: |
          sum by (job) (increase(sptnet_images_total{status!~"rejected|empty"}[1m]))
          or sum by (job, camera) (increase(sptnet_camera_images_total[1m]))
      - record: sptnet:novel_class_images:recent
        labels: {window: short}
        expr: |
          sum by (job) (increase(sptnet_novel_class_images_total[1m]))
          or sum by (job, camera) (increase(sptnet_camera_novel_class_images_total[1m]))
      - record: sptnet:images:baseline
        labels: {window: short}
        expr: |
          sum by (job) (increase(sptnet_images_total{status!~"rejected|empty"}[1h] offset 1m))
          or sum by (job, camera) (increase(sptnet_camera_images_total[1h] offset 1m))
      - record: sptnet:novel_class_images:baseline
        labels: {window: short}
        expr: |
          sum by (job) (increase(sptnet_novel_class_images_total[1h] offset 1m))
          or sum by (job, camera) (increase(sptnet_camera_novel_class_images_total[1h] offset 1m))
      - record: sptnet:images:recent
        labels: {window: long}
        expr: |
          sum by (job) (increase(sptnet_images_total{status!~"rejected|empty"}[10m]))
          or sum by (job, camera) (increase(sptnet_camera_images_total[10m]))
      - record: sptnet:novel_class_images:recent
        labels: {window: long}
        expr: |
          sum by (job) (increase(sptnet_novel_class_images_total[10m]))
          or sum by (job, camera) (increase(sptnet_camera_novel_class_images_total[10m]))
      - record: sptnet:images:baseline
        labels: {window: long}
        expr: |
          sum by (job) (increase(sptnet_images_total{status!~"rejected|empty"}[1h] offset 10m))
          or sum by (job, camera) (increase(sptnet_camera_images_total[1h] offset 10m))
      - record: sptnet:novel_class_images:baseline
        labels: {window: long}
        expr: |
          sum by (job) (increase(sptnet_novel_class_images_total[1h] offset 10m))
          or sum by (job, camera) (increase(sptnet_camera_novel_class_images_total[1h] offset 10m))

      - record: sptnet:novel_share:recent
        expr: clamp_max(sptnet:novel_class_images:recent / (sptnet:images:recent > 0), 1)
      - record: sptnet:novel_share:baseline
        expr: clamp_max(sptnet:novel_class_images:baseline / (sptnet:images:baseline > 0), 1)
      - record: sptnet:novel_share:pooled
        expr: |
          (sptnet:novel_class_images:recent + sptnet:novel_class_images:baseline)
          / (sptnet:images:recent + sptnet:images:baseline > 0)

      # A longer window counts only where the shorter one has too few images. Elsewhere, it would
      # keep the alert up for days after a burst.
      - record: sptnet:novel_class_images:enough
        expr: |
          sptnet:novel_class_images:recent{window=~"short|long"} >= 20
          or (
            sptnet:novel_class_images:recent{window="batch"} >= 10
            and ignoring (window) min_over_time(sptnet:images:recent{window="long"}[12h]) < 50
          )
          or (
            sptnet:novel_class_images:recent{window="slow"} >= 10
            and ignoring (window) max_over_time(sptnet:images:recent{window="batch"}[1d]) < 50
          )

      # Enough images on both sides, 5 points more, twice the odds, and 4 standard errors.
      - alert: NovelClassRateSpike
        expr: |
          max by (job, camera) (
            sptnet:novel_share:recent
            and sptnet:novel_class_images:enough
            and sptnet:images:baseline >= 50
            and sptnet:novel_share:recent - sptnet:novel_share:baseline >= 0.05
            and sptnet:novel_share:recent * (1 - sptnet:novel_share:baseline)
              >= 2 * sptnet:novel_share:baseline * (1 - sptnet:novel_share:recent)
            and sptnet:novel_share:recent - sptnet:novel_share:baseline
              >= 4 * sqrt(
                sptnet:novel_share:pooled * (1 - sptnet:novel_share:pooled)
                * (1 / sptnet:images:recent + 1 / sptnet:images:baseline)
              )
          )
        for: 20s
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of recent images{{ with $labels.camera }} from {{ . }}{{ end }}
            are novel or of a class found lately, far more than before.
          runbook: docs/alerts.md#novelclassratespike

      # increase() misses what a counter gained before its first scrape, so a process that is
      # younger than the window counts with its whole total.
      - record: sptnet:young_process
        expr: time() - sptnet_start_timestamp_seconds < 600

      - alert: NewClassFound
        expr: |
          sum by (job) (
            sptnet_class_events_total{kind=~"created|split"} > 0 and on (job, instance) sptnet:young_process
            or increase(sptnet_class_events_total{kind=~"created|split"}[10m])
          ) > 0
        labels: {severity: info}
        annotations:
          summary: 'New classes in the last 10 minutes: {{ $value | printf "%.0f" }}.'
          runbook: docs/alerts.md#newclassfound

      - alert: ClassMixShifted
        expr: |
          max by (job) (sptnet_class_mix_shift_ratio) > 0.25
          and sum by (job) (increase(sptnet_images_total[30m])) > 0
        for: 1m
        labels: {severity: info}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the latest images have moved to other classes.'
          runbook: docs/alerts.md#classmixshifted

  - name: sptnet-quality
    rules:
      - alert: PicturesChanged
        expr: max by (job, camera) (sptnet_drift_ratio) > 0.1
        for: 1m
        # A fast stream's memory soon holds only changed pictures, and the figure falls again.
        keep_firing_for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            The latest pictures{{ with $labels.camera }} from {{ . }}{{ end }} differ from earlier ones
            in a way that their classes do not explain.
          runbook: docs/alerts.md#pictureschanged

      # These compare the bounds of 95% intervals, so a few replies raise none of them.
      - alert: AccuracyLow
        expr: |
          max by (job, camera) (sptnet_audit_accuracy_ratio{period="recent", bound="high"}) < 0.7
        labels: {severity: warning}
        annotations:
          summary: >-
            At most {{ $value | humanizePercentage }} of the audited
            images{{ with $labels.camera }} from {{ . }}{{ end }} were labelled right on arrival.
          runbook: docs/alerts.md#accuracylow

      - alert: AccuracyDropped
        expr: |
          max by (job) (sptnet_audit_accuracy_ratio{period="recent", bound="high", camera=""})
          < max by (job) (sptnet_audit_accuracy_ratio{period="earlier", bound="low"})
        labels: {severity: warning}
        annotations:
          summary: 'Accuracy on arrival has fallen to at most {{ $value | humanizePercentage }}.'
          runbook: docs/alerts.md#accuracydropped

      - alert: NewThingsPassAsKnown
        expr: max by (job) (sptnet_audit_new_passed_as_known_ratio{bound="low"}) > 0.5
        labels: {severity: warning}
        annotations:
          summary: 'At least {{ $value | humanizePercentage }} of new things got the name of another class.'
          runbook: docs/alerts.md#newthingspassasknown

  - name: sptnet-service
    rules:
      # A stopped container leaves DNS, and its job then has no targets at all.
      - alert: ConsumerDown
        expr: |
          count by (job) (up{job=~"sptnet.*"})
          unless count by (job) (sptnet_last_progress_timestamp_seconds{role=~"worker|all"})
          or on () absent(up{job=~"sptnet.*"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is running, so images get no answer.
          runbook: docs/alerts.md#consumerdown

      - alert: DiscovererDown
        expr: |
          count by (job) (up{job=~"sptnet.*"})
          unless count by (job) (sptnet_last_progress_timestamp_seconds{role=~"discoverer|all"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The discoverer is not running, so no new class is found.
          runbook: docs/alerts.md#discovererdown

      - alert: ProcessDown
        expr: up{job=~"sptnet.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} does not answer Prometheus.'
          runbook: docs/alerts.md#processdown

      - alert: ConsumerStalled
        expr: time() - sptnet_last_progress_timestamp_seconds > 180
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} has finished nothing for {{ $value | humanizeDuration }}.'
          runbook: docs/alerts.md#consumerstalled

      - alert: ConsumerRestarting
        expr: changes(sptnet_start_timestamp_seconds[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has restarted {{ $value }} times in 15 minutes.'
          runbook: docs/alerts.md#consumerrestarting

      - alert: KafkaUnreachable
        expr: min by (job) (sptnet_broker_reachable) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Kafka does not answer at least one process.
          runbook: docs/alerts.md#kafkaunreachable

      - record: sptnet:consumer_lag:sum
        expr: sum by (job, role) (sptnet_consumer_lag_messages)

      - alert: ConsumerLagGrowing
        expr: sptnet:consumer_lag:sum > 1000 and deriv(sptnet:consumer_lag:sum[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanize }} messages wait for the {{ $labels.role }}, and more keep coming.'
          runbook: docs/alerts.md#consumerlaggrowing

      - alert: DeadLetters
        expr: |
          sum by (job) (
            sptnet_dead_letters_total > 0 and on (job, instance) sptnet:young_process
            or increase(sptnet_dead_letters_total[10m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: 'Dead letters in the last 10 minutes: {{ $value | printf "%.0f" }}.'
          runbook: docs/alerts.md#deadletters

      - alert: MessagesLost
        expr: |
          sum by (job, role) (
            sptnet_lost_messages_total > 0 and on (job, instance) sptnet:young_process
            or increase(sptnet_lost_messages_total[10m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: 'Kafka deleted {{ $value | printf "%.0f" }} messages before the {{ $labels.role }} read them.'
          runbook: docs/alerts.md#messageslost

      - alert: RediscoveryFailing
        expr: |
          sum by (job) (increase(sptnet_rediscoveries_total{outcome="failure"}[10m])) > 1.5
          unless sum by (job) (increase(sptnet_rediscoveries_total{outcome="success"}[5m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Re-discovery keeps failing, so no new class is found.
          runbook: docs/alerts.md#rediscoveryfailing
