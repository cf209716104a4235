# OpenVINO, for the CPU only. BASE is the image of ../pytorch, which exports the model.
ARG BASE
FROM ${BASE}
ARG VARIANT=cpu
ARG PIP_INDEX_URL
COPY . /evenbench/backend/
RUN sh /evenbench/pytorch/install.sh /evenbench/backend "${VARIANT}"
