FROM docker.io/library/debian:12-slim AS build
WORKDIR /src
COPY scripts/install-packages scripts/
RUN scripts/install-packages build
COPY . .
RUN make CFLAGS='-O2 -fstack-protector-strong' CPPFLAGS=-D_FORTIFY_SOURCE=2 LDFLAGS='-s -Wl,-z,now'

FROM docker.io/library/debian:12-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends libmicrohttpd12 libjansson4 libsqlite3-0 libinih1 \
      libgnutls30 libcurl3-gnutls libgomp1 libzip4 libarchive13 libexpat1 libpq5 libpcre2-8-0 \
      libutf8proc2 libprotobuf-c1 libyaml-0-2 libcsv3 ca-certificates \
 && rm -rf /var/lib/apt/lists/* \
 && groupadd --gid 10001 quantd \
 && useradd --uid 10001 --gid quantd --home-dir /data --shell /usr/sbin/nologin quantd \
 && install -d -o quantd -g quantd -m 700 /data
COPY --from=build /src/build/quantd /usr/local/bin/
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENV QUANTD_LISTEN=0.0.0.0:8080 QUANTD_DATA_DIR=/data
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s CMD ["quantd", "--health"]
ENTRYPOINT ["quantd"]
