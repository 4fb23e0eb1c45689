# docker compose -f config/compose.yaml up -d
# The API key is then in the container, as /data/api-key. See docs/image.md.
name: quantd

services:
  quantd:
    build: ..
    image: quantd
    pull_policy: build
    restart: unless-stopped
    ports:
      - 127.0.0.1:8080:8080
    environment:
      # Any setting of quantd.ini. Flags would be hidden from the health check.
      QUANTD_DRAIN_TIME: 20s
    stop_grace_period: 30s # longer than the drain
    volumes:
      - data:/data
    read_only: true
    tmpfs:
      - /tmp:size=64m
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    logging:
      driver: local # which rotates: there is a line for every request

volumes:
  data:
