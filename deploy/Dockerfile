# From the top of the source tree:
#   docker build -f deploy/Dockerfile -t weir .
#   docker build -f deploy/Dockerfile -t weir --build-arg MODULES="hdf5 kafka" .

FROM debian:12-slim AS build
WORKDIR /source
COPY deploy/install-packages.sh deploy/
RUN deploy/install-packages.sh build dpdk hdf5 kafka package
COPY . .
RUN deploy/package.sh --output /packages

FROM debian:12-slim
ARG MODULES=""
RUN --mount=from=build,source=/packages,target=/packages \
    set -e; \
    files=$(ls /packages/weir_*.deb); \
    for module in $MODULES; do files="$files $(ls /packages/weir-${module}_*.deb)"; done; \
    apt-get update; \
    apt-get install -y --no-install-recommends systemd-standalone-sysusers $files; \
    rm -rf /var/lib/apt/lists/*; \
    install -d -o weir -g weir /var/lib/weir
USER weir
WORKDIR /var/lib/weir
VOLUME /var/lib/weir
EXPOSE 9410
ENTRYPOINT ["weir"]
CMD ["run", "/etc/weir/node.yaml"]
