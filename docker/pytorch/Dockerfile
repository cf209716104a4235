# PyTorch, and the libraries that read models and data. Every other backend is built on this image.
# For the CPU variant: --build-arg VARIANT=cpu --build-arg BASE=ubuntu:24.04
# A `base` image, as the CUDA libraries come from wheels: a system cuDNN would clash with torch's.
ARG BASE=nvidia/cuda:13.0.3-base-ubuntu24.04@sha256:7c7413a56200486f71f181cad9310f6fd31b6bb21816ade15fc9c1e1e927a5c1
FROM ${BASE}
LABEL evenbench.image=true
USER root
COPY system.sh /evenbench/
RUN sh /evenbench/system.sh

ENV PATH=/evenbench/venv/bin:${PATH} VIRTUAL_ENV=/evenbench/venv \
    ORT_DISABLE_TELEMETRY=1 OPENVINO_TELEMETRY_OPTOUT=1 HF_HUB_DISABLE_TELEMETRY=1
ARG VARIANT=cuda
ARG PIP_INDEX_URL
COPY . /evenbench/pytorch/
RUN sh /evenbench/pytorch/install.sh /evenbench/pytorch "${VARIANT}"
