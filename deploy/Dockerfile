# From the repository's root: docker build -f deploy/Dockerfile -t spillway .
# BUILDER and BASE must be the same distribution.
ARG BUILDER=debian:12
ARG BASE=debian:12-slim

FROM ${BUILDER} AS builder
ARG PACKAGE_OPTION=""
WORKDIR /source
COPY . .
RUN ./dev package ${PACKAGE_OPTION:+"$PACKAGE_OPTION"} \
    && mkdir /opt/spillway \
    && tar -xf build/dist/*.tar.gz -C /opt/spillway --strip-components=1

FROM ${BASE}
# sshd is for Kubernetes workers, which each make host keys of their own. Versions are left to the
# distribution, which withdraws old ones.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates openmpi-bin openssh-server \
    && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_* \
    && mkdir -p /run/sshd \
    && ln -s /opt/spillway/bin/spillway /usr/local/bin/spillway
COPY --from=builder /opt/spillway /opt/spillway

# SageMaker runs containers as root, and may choose the port only if the label allows.
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
EXPOSE 8080
ENTRYPOINT ["/opt/spillway/share/spillway/deploy/entrypoint.sh"]
CMD ["--help"]
