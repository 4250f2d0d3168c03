route:
  receiver: team
  group_by: [job, alertname]
  group_wait: 10s
  group_interval: 5m
  repeat_interval: 4h

receivers:
  # Alerts show at http://localhost:9093. Add slack_configs, email_configs or webhook_configs here.
  - name: team

inhibit_rules:
  - source_matchers: [alertname="KafkaUnreachable"]
    target_matchers: [alertname=~"ConsumerStalled|ConsumerLagGrowing"]
    equal: [job]
