# The last layer of every image: our source, on a backend's libraries.
ARG BASE
FROM ${BASE}
ENV PYTHONPATH=/evenbench/source${PYTHONPATH:+:$PYTHONPATH}
CMD ["python3", "-m", "runner.worker"]
COPY runner /evenbench/source/runner
