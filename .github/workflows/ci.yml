name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - name: Install the programs that tests drive
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends prometheus prometheus-alertmanager
          # The runner has Chromium, and Compose as a plugin.
          plugin=$(docker info --format '{{range .ClientInfo.Plugins}}{{if eq .Name "compose"}}{{.Path}}{{end}}{{end}}')
          sudo ln --symbolic "$plugin" /usr/local/bin/docker-compose
      - name: Install rclone, whose `serve s3` is newer than Ubuntu's package
        run: |
          "$CONDA/bin/conda" create --quiet --yes --prefix "$RUNNER_TEMP/rclone" \
            --override-channels --channel conda-forge rclone
          sudo ln --symbolic "$RUNNER_TEMP/rclone/bin/rclone" /usr/local/bin/rclone
      - run: make lint
      - run: make wheel-check
      - run: make test

  apache-kafka:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: pip install ".[cpu,dev]" onnx
      - run: docker compose up --detach --wait kafka
      - run: pytest tests/pipeline/test_kafka_stream.py tests/pipeline/test_kafka_context.py tests/ops/test_stream_faults.py
        env:
          SPTNET_TEST_KAFKA: 127.0.0.1:9092
      - name: The fault run
        run: >-
          python tests/fault_run.py --kafka 127.0.0.1:9092
          --stop-broker "docker compose kill kafka" --start-broker "docker compose start kafka"

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - run: docker compose up --detach --wait --scale worker=2
      # check-stack.sh fails unless both workers outlive this.
      - run: docker compose run --rm feed
      - run: ops/check-stack.sh
      - if: failure()
        run: docker compose logs --tail 200
