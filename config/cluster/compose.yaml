# A whole cluster on one machine. Put POSTGRES_PASSWORD and S3_SECRET in config/cluster/.env, then
#   docker compose -f config/cluster/compose.yaml up -d --scale worker=4
# The API key is then in the table quantd.secrets. See docs/cluster.md.
name: quantd-cluster

x-hardened: &hardened
  restart: unless-stopped
  read_only: true
  tmpfs:
    - /tmp:size=64m
  cap_drop:
    - ALL
  security_opt:
    - no-new-privileges:true
  logging:
    driver: local # which rotates: there is a line for every request

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: quantd
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?make one up and put it in config/cluster/.env}

# Any setting of quantd.ini. Flags would be hidden from the health check.
x-settings: &settings
  <<: *s3-keys
  AWS_ENDPOINT_URL_S3: http://seaweedfs:8333
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?make one up and put it in config/cluster/.env}
  QUANTD_DATABASE: postgres://quantd@postgres/quantd
  QUANTD_BLOB_STORE: s3://quantd
  QUANTD_DRAIN_TIME: 20s

x-replica: &replica
  <<: *hardened
  build: ../..
  pull_policy: build
  stop_grace_period: 30s # longer than the drain
  volumes:
    - /data # scratch, one for each container
  networks: [default, stores]
  depends_on:
    postgres:
      condition: service_healthy
    bucket:
      condition: service_completed_successfully

x-weed: &weed
  <<: *hardened
  image: docker.io/chrislusf/seaweedfs:4.18
  user: seaweed

services:
  api:
    <<: *replica
    environment:
      <<: *settings
      QUANTD_ROLE: api
    ports:
      - 127.0.0.1:8080:8080

  worker:
    <<: *replica
    environment:
      <<: *settings
      QUANTD_ROLE: worker
    scale: 2

  postgres:
    <<: *hardened
    image: docker.io/library/postgres:18
    user: postgres
    command: [postgres, -c, max_connections=500] # a replica takes up to five
    environment:
      POSTGRES_USER: quantd
      POSTGRES_DB: quantd
      POSTGRES_PASSWORD: *password # read only when the volume is new
    healthcheck:
      # Over TCP, because the server that sets up a new volume listens on its socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=quantd]
      interval: 5s
      start_period: 60s
    volumes:
      - database:/var/lib/postgresql
    tmpfs:
      - /tmp:size=64m
      - /var/run/postgresql:size=1m,mode=1777
    networks: [stores]

  seaweedfs:
    <<: *weed
    entrypoint: [weed, -logtostderr, server]
    command:
      - -dir=/data
      - -ip=127.0.0.1 # its master, volumes and filer ask for no key
      - -master.peers=none
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0 # as many as fit on the disk
      - -volume.preStopSeconds=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment: *s3-keys
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 60s
    volumes:
      - blobs:/data
    networks: [stores]

  bucket:
    <<: *weed
    restart: "no"
    entrypoint: [sh, -c]
    command: ["echo s3.bucket.create -name quantd | weed -logtostderr shell -master=127.0.0.1:9333"]
    network_mode: service:seaweedfs
    depends_on:
      seaweedfs:
        condition: service_healthy

networks:
  stores:
    internal: true

volumes:
  database:
  blobs:
