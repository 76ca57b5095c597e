# docker-compose up                                       Warmrank on Kafka and Redis, at http://127.0.0.1:8080
# docker-compose --profile demo up                        with simulated shoppers
# docker-compose up --scale ingest=2 --scale serving=2    more of either, at the same address
# WARMRANK_CONFIG=./warmrank.toml docker-compose up       with your settings, under the variables below

name: warmrank

x-backends: &backends
  WARMRANK_HOME: /data
  WARMRANK_KAFKA__BOOTSTRAP_SERVERS: kafka:19092
  WARMRANK_REDIS__URL: redis://redis:6379

x-probe: &probe
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 60s

x-role: &role
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  environment: *backends
  volumes:
    - data:/data
    - type: bind
      source: ${WARMRANK_CONFIG:-./docker/warmrank.toml}
      target: /home/warmrank/warmrank.toml
      read_only: true
  depends_on:
    kafka: { condition: service_healthy }
    redis: { condition: service_healthy }

services:
  ingest:
    <<: *role
    command: [warmrank, ingest]
    healthcheck:
      <<: *probe
      test: [CMD, warmrank, health, ingest]

  trainer:
    <<: *role
    command: [warmrank, trainer]
    healthcheck:
      <<: *probe
      test: [CMD, warmrank, health, trainer]

  serving:
    <<: *role
    command: [warmrank, serve]
    environment:
      <<: *backends
      WARMRANK_SERVING__HOST: 0.0.0.0
      WARMRANK_SERVING__PORT: "8080"
      # Safe only while the gateway's port is published on loopback alone.
      WARMRANK_SERVING__ALLOW_NO_TOKEN: "true"
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/readyz')"]

  gateway:
    image: haproxy:3.0.11-alpine
    restart: unless-stopped
    ports:
      - 127.0.0.1:8080:8080
    # Give up on a silent link after about 6 s, not 15 minutes. HAProxy's tcp-ut did nothing in a server-template.
    sysctls:
      net.ipv4.tcp_retries2: 4
    volumes:
      - ./docker/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    depends_on:
      serving: { condition: service_healthy }
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/readyz"]

  shop:
    <<: *role
    profiles: [demo]
    command: [warmrank, shop]
    # The shoppers call the same address as a client on the host.
    network_mode: service:gateway
    environment:
      WARMRANK_URL: http://127.0.0.1:8080
    depends_on:
      gateway: { condition: service_healthy }

  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: DOCKER
      KAFKA_LISTENERS: DOCKER://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: DOCKER://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: DOCKER:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: 8
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      # A lone broker has no replica, so only the disk can make an accepted event durable.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      <<: *probe
      interval: 3s
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/19092"]

  redis:
    image: redis:7.4.6-alpine
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes"]
    volumes:
      - redis:/data
    healthcheck:
      <<: *probe
      interval: 3s
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]

volumes:
  data:
  kafka:
  redis:
