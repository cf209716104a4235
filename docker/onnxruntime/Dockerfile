# ONNX Runtime. BASE is the image of ../pytorch in the same variant, which exports the model.
ARG BASE
FROM ${BASE}
ARG VARIANT=cuda
ARG PIP_INDEX_URL
COPY . /evenbench/backend/
RUN sh /evenbench/pytorch/install.sh /evenbench/backend "${VARIANT}"
