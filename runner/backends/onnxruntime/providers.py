"""Opens a graph on the execution provider that was asked for, or fails. ONNX Runtime would fall back to the CPU."""

import os
import re
from collections import Counter
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import onnxruntime as ort

from runner.backends.compilers import compiler_folder
from runner.backends.onnx.cpu_session import CPU, Providers, open_graph, session_settings
from runner.backends.onnxruntime.options import OnnxRuntime
from runner.contracts.context import Context, versions
from runner.core.errors import UserError
from runner.core.records import Artifact

CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
NO_GRAPH = -1  # The id under which a session with CUDA graphs launches its kernels one by one.
_HEAVY = re.compile("MatMul|Gemm|Conv|Attention|LSTM")
_CHECK_SETUP = "check `provider_options`, and run `runner doctor`"
_GET_TENSORRT = ". For TensorRT, remove `image` to use ours, or with the process launcher install the `tensorrt` extra"
# It says so of a graph with If or Loop, and of one that copies between the devices. Working out shapes is allowed.
_REFUSES_CUDA_GRAPH = "cannot use the graph capture feature"


def open_session(context: Context, artifact: Artifact) -> Any:
    options, providers = cast(OnnxRuntime, context.job.experiment), providers_for(context, artifact)
    settings = session_settings(context.threads, options.optimization)
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if context.assignment.is_profiled:  # A model in two parts has two sessions, and each needs a file.
        settings.enable_profiling = True
        settings.profile_file_prefix = str(context.scratch / Path(artifact.path).parent.name)
    if (wanted := providers[0][0]) == CPU:
        return open_graph(Path(artifact.path), settings, providers)
    _prepare_gpu(wanted, tf32=options.tf32)
    try:
        session = open_graph(Path(artifact.path), settings, providers, _CHECK_SETUP)
    except UserError as error:
        if _REFUSES_CUDA_GRAPH in str(error):
            raise UserError(_why_no_cuda_graph(options)) from error
        raise
    check_placement(session, wanted)
    if options.cuda_graph and not records_graphs(session):
        raise UserError(f"{wanted} did not turn its CUDA graphs on; upgrade onnxruntime-gpu, or remove `cuda_graph`")
    return session


def records_graphs(session: Any) -> bool:
    return bool(session.get_provider_options().get(CUDA, {}).get("enable_cuda_graph") == "1")


def run_options(graph_id: int) -> Any:
    """For a call that records or replays this CUDA graph. A session without `enable_cuda_graph` ignores the id."""
    options = ort.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(graph_id))
    return options


def _why_no_cuda_graph(options: OnnxRuntime) -> str:
    can_fuse = not (options.fuse or options.shared_cache or options.refusal_to_fuse())
    fix = "set fuse = true if the model is like BERT, or remove `cuda_graph`" if can_fuse else "remove `cuda_graph`"
    return f"a CUDA graph needs all work on the GPU, but this graph branches or takes values from the CPU; {fix}"


def check_placement(session: Any, wanted: str) -> None:
    """Small nodes that work out shapes belong on the CPU. Any other there would make this a CPU's figure."""
    if session.get_providers()[0] != wanted:
        needs, fix = ("TensorRT's libraries, ", _GET_TENSORRT) if wanted == TENSORRT else ("", "")
        raise UserError(
            f"{wanted} did not start, and ONNX Runtime fell back to {session.get_providers()[0]}: {needs}the GPU, "
            f"its driver or a CUDA library is missing; the log names which, and `runner doctor` shows the fix{fix}"
        )
    if not nodes_by_provider(session).get(wanted):
        raise UserError(f"{wanted} can run no node of this graph; choose another `provider` or `device`")
    parts = (part for part in session.get_provider_graph_assignment_info() if part.ep_name == CPU)
    if heavy := sorted({node.op_type for part in parts for node in part.get_nodes() if _HEAVY.search(node.op_type)}):
        raise UserError(f'{wanted} left {", ".join(heavy)} to the CPU; use a graph in fp16 or fp32, or device = "cpu"')


def providers_for(context: Context, artifact: Artifact) -> Providers:
    options = cast(OnnxRuntime, context.job.experiment)
    if context.device == "cpu":
        return [(CPU, {})]
    cuda = {"device_id": 0, "use_tf32": options.tf32}  # Its default is to use TF32, which is not fp32.
    if options.provider != "tensorrt":
        graphs = {"enable_cuda_graph": 1} if options.cuda_graph else {}
        return [(CUDA, _as_text(cuda | options.provider_options | graphs)), (CPU, {})]
    ours = _tensorrt_options(context, options, artifact)
    return [(TENSORRT, _as_text(ours | options.provider_options)), (CUDA, _as_text(cuda)), (CPU, {})]


def _tensorrt_options(context: Context, options: OnnxRuntime, artifact: Artifact) -> dict[str, Any]:
    """TensorRT's engines are cached by the graph's name, not its weights or these options, so each gets a folder."""
    key = {
        "graph": artifact.details["digest"],
        "options": options.model_dump(include={"provider_options", "optimization", "tf32"}),
        # An engine is tuned for the range of shapes that it has met.
        "timing": context.job.timing.model_dump(include={"batch_size", "sequence_length", "new_tokens"}),
        "data": context.assignment.data_digest,
        **versions("onnxruntime-gpu", "tensorrt", "tensorrt-cu13-libs"),
    }
    folder = str(compiler_folder(context, key))
    return {
        "device_id": 0,
        "trt_fp16_enable": options.dtype == "fp16",
        "trt_int8_enable": options.quantization is not None,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": folder,
        "trt_timing_cache_enable": True,
        "trt_timing_cache_path": folder,
    }


def nodes_by_provider(session: Any) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for part in session.get_provider_graph_assignment_info():
        counts[part.ep_name] += len(part.get_nodes())
    return dict(counts)


def _prepare_gpu(provider: str, *, tf32: bool) -> None:
    if provider not in ort.get_available_providers():
        raise UserError(
            f"this onnxruntime has no {provider}; uninstall it and install the `onnxruntime-gpu` extra, "
            'or set device = "cpu"'
        )
    if not tf32:
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # TensorRT's provider has no option for this.
    ort.preload_dlls()  # CUDA and cuDNN come from wheels, where the linker does not look.
    if provider == TENSORRT:
        with suppress(ImportError):  # Its wheel loads its libraries on import. Else they must be the system's.
            import_module("tensorrt_libs")


def _as_text(options: dict[str, Any]) -> dict[str, str]:
    """TensorRT's provider takes `True` and `False`, but not 1 and 0."""
    return {name: str(value) for name, value in options.items()}
