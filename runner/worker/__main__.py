import faulthandler
import os

# Stages are forked from this process, so it must start no thread pool and not touch CUDA.
os.environ.update(OPENBLAS_NUM_THREADS="1", PYTORCH_NVML_BASED_CUDA_CHECK="1", PYTHONFAULTHANDLER="1")
faulthandler.enable()

import numpy  # noqa: E402, F401 - nearly every stage needs it, and would import it again

from runner.worker.supervisor import supervise  # noqa: E402

supervise()
