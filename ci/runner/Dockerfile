# GitHub's runner, with what a GPU job needs to install gpukiln. The driver comes from the host, and CUDA from the
# packages under test: an image with a toolkit of its own would hide a wheel that cannot find its libraries.
FROM ghcr.io/actions/actions-runner:latest

USER root
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*
USER runner
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
