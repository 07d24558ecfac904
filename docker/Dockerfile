# From the repository's root:
#   docker build -f docker/Dockerfile --target cpu  -t untrimmed:cpu  .
#   docker build -f docker/Dockerfile --target cuda -t untrimmed:cuda .

FROM python:3.11-slim-bookworm AS base
ENV PATH=/opt/venv/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    # Under /tmp and /weights, so that any --user can write to them.
    NUMBA_CACHE_DIR=/tmp/numba \
    TRITON_CACHE_DIR=/tmp/triton \
    MPLCONFIGDIR=/tmp/matplotlib \
    HF_HOME=/weights/hub \
    UNTRIMMED_WEIGHTS=/weights
RUN useradd --create-home --uid 1000 untrimmed \
    && install -d -m 1777 /weights /data
COPY pyproject.toml README.md LICENSE /src/
COPY docker/install.sh /src/docker/
COPY extractors /src/extractors
COPY models /src/models
COPY pipeline /src/pipeline
VOLUME /weights
WORKDIR /data
ENTRYPOINT ["pipeline"]
CMD ["--help"]

FROM base AS cpu
RUN TORCH_INDEX=https://download.pytorch.org/whl/cpu sh /src/docker/install.sh /opt/venv
USER 1000

# PyTorch's wheels bring CUDA along, and the NVIDIA container toolkit the driver.
FROM base AS cuda
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
# Triton compiles its launcher on first use.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && sh /src/docker/install.sh /opt/venv
USER 1000
