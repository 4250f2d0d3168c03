#!/usr/bin/env bash
# Checks a Compose stack with two workers, just after the demo's images were fed to it.
set -euo pipefail

# Waits for a Prometheus query to find something, asking through Grafana's data source.
expect() {
    for _ in $(seq 30); do
        curl --fail --silent --get --data-urlencode "query=$1" \
            http://127.0.0.1:3000/api/datasources/proxy/uid/prometheus/api/v1/query |
            jq --exit-status '.data.result | length > 0' >/dev/null && return
        sleep 5
    done
    echo "Never true: $1" >&2
    exit 1
}

expect 'sum(up{job="sptnet"}) == 3'
expect 'count(sum by (instance) (sptnet_images_total) > 0) == 2'
expect 'sum(sptnet_consumer_lag_messages) == 0'
expect 'sptnet_classes{status="discovered"} > 0'

curl --fail --silent --show-error http://127.0.0.1:9093/api/v2/alerts |
    jq --exit-status 'any(.labels.alertname == "NewClassFound")'
curl --fail --silent --show-error --output /dev/null http://127.0.0.1:3000/api/dashboards/uid/sptnet
docker compose exec -T discoverer python -c '
import importlib.util, os
assert os.getuid() and not importlib.util.find_spec("torch")'
docker compose exec -T discoverer sptnet-cli backup --out /data/checked-backup
echo "The stack works."
