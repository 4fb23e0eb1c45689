FROM debian:12-slim AS build
WORKDIR /src
COPY scripts/install-packages scripts/
RUN scripts/install-packages build
COPY Makefile openapi.yaml ./
COPY mk mk
COPY lib lib
COPY server server
RUN make && strip build/quantd

FROM debian:12-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends libmicrohttpd12 libjansson4 libsqlite3-0 libinih1 \
      libgnutls30 libcurl3-gnutls libgomp1 libzip4 libarchive13 libexpat1 ca-certificates \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --system --uid 10001 quantd \
 && install -d -o quantd /data
COPY --from=build /src/build/quantd /usr/local/bin/
USER 10001
ENV QUANTD_LISTEN=0.0.0.0:8080 QUANTD_DATA_DIR=/data
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["quantd"]
