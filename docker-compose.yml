# docker compose up                  the stream, with the demo's model
# docker compose --profile feed up   the same, fed with the demo's images
# docs/deployment.md shows how to use your own model and images.
name: sptnet

x-sptnet: &sptnet
  build: {context: ., dockerfile: ops/Dockerfile, target: serve}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: &logging
    driver: local
  # Never a worker or the discoverer: `docker compose run` resets its dependencies to what its own
  # command line describes, which would undo --scale and drop the GPU file's settings.
  depends_on:
    kafka: {condition: service_healthy}
    model: {condition: service_completed_successfully}

x-stream: &stream
  <<: *sptnet
  restart: unless-stopped
  stop_grace_period: 60s
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/readyz')"]
    interval: 15s
    timeout: 10s
    start_period: 60s

x-stream-environment: &stream-environment
  SPTNET_KAFKA: kafka:19092
  SPTNET_HOST: 0.0.0.0
  SPTNET_PORT: "8000"

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    logging: *logging
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LISTENERS: CONTAINERS://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      # With no replica, only an fsync before each acknowledgement survives a power cut.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      # These suit a topic that your producer asks for before sptnet has created it.
      KAFKA_MESSAGE_MAX_BYTES: "33554432"
      KAFKA_NUM_PARTITIONS: "12"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 15s
      timeout: 30s
      retries: 10
      start_period: 30s

  # It never sees a model of yours, so it cannot write over one.
  model:
    build: {context: ., dockerfile: ops/Dockerfile, target: demo}
    command: [/model, /images]
    init: true
    environment:
      SPTNET_MODEL_DIR: ${SPTNET_MODEL_DIR:-}
    volumes: ["demo-model:/model", "demo-images:/images"]

  worker:
    <<: *stream
    command: [stream, /model, --role, worker]
    environment:
      <<: *stream-environment
      # Without a value, each is passed on only if it is set.
      SPTNET_ALLOW_LINKS:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_REGION:
      AWS_ENDPOINT_URL:
    deploy:
      replicas: ${SPTNET_WORKERS:-1}
    volumes: ["${SPTNET_MODEL_DIR:-demo-model}:/model:ro"]

  discoverer:
    <<: *stream
    command: [stream, /model, --role, discoverer]
    environment:
      <<: *stream-environment
      SPTNET_STATE: /data/state
      SPTNET_TOKEN: ${SPTNET_TOKEN:-}
      SPTNET_TAKE_OVER: ${SPTNET_TAKE_OVER:-false}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["${SPTNET_MODEL_DIR:-demo-model}:/model:ro", "state:/data"]

  feed:
    <<: *sptnet
    profiles: [feed]
    command: [send, /images, --rate, "${SPTNET_FEED_RATE:-2}"]
    environment:
      SPTNET_KAFKA: kafka:19092
    volumes: ["${SPTNET_IMAGES_DIR:-demo-images}:/images:ro"]

  prometheus:
    image: prom/prometheus:v3.16.0
    restart: unless-stopped
    logging: *logging
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./ops/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    # Started sooner, it would report the stream as down while the demo's model trains.
    depends_on:
      model: {condition: service_completed_successfully}

  alertmanager:
    image: prom/alertmanager:v0.34.1
    restart: unless-stopped
    logging: *logging
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./ops/alertmanager:/etc/alertmanager:ro", "alertmanager:/alertmanager"]

  grafana:
    image: grafana/grafana:13.3.1
    restart: unless-stopped
    logging: *logging
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./ops/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./ops/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./ops/grafana/dashboards:/etc/grafana/dashboards:ro
    environment:
      # Anybody on this machine may look. There is no account, and so no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/sptnet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"

volumes:
  alertmanager:
  demo-images:
  demo-model:
  kafka:
  prometheus:
  state:
