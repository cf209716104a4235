"""What the `pytorch` backend adds to an exported folder."""

import re
import sys
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any, cast

from runner.backends.pytorch.options import PyTorch
from runner.contracts.context import Context
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Signature
from runner.core.records import Artifact
from runner.core.user_code import imported_names
from runner.models.prepared import CODE, marker_of

_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_NOT_APPLIED = ("cuda_graph", "static_cache", "channels_last", "hub_kernels")


def shipped(context: Context, artifact: Artifact, signature: Signature) -> Shipped:
    options, model, marker = cast(PyTorch, context.job.experiment), context.model, marker_of(artifact.path)
    load_with: dict[str, Any] = {
        "dtype": _DTYPES[options.dtype],
        "device_map": "auto" if options.gpus > 1 else context.device,
    }
    settings = {
        "threads": context.threads,
        "tf32": options.tf32,
        "compile": bool(options.compile),
        "load_with": load_with,
    }
    settings["outputs"] = [tensor.name for tensor in signature.outputs]
    if signature.auto_class:
        load_with |= {"trust_remote_code": model.trust_remote_code}
        load_with |= {} if options.hub_kernels else {"attn_implementation": options.attention}
        settings |= {"auto_class": signature.auto_class, "generate_with": {}}
        if signature.decoding:
            from runner.backends.pytorch.encoder_decoder import generation_settings

            settings["generate_with"] = generation_settings(signature.decoding)
        needed = ["transformers", "accelerate", *(["peft"] if marker else [])]
        needed += [options.quantization.library] if options.quantization else []
    else:
        settings |= marker | {"by_position": model.config["by_position"]}
        needed = _imported_by(Path(artifact.path, CODE))
    left_out = " and ".join(f"`{key}`" for key in _NOT_APPLIED if getattr(options, key))
    return Shipped(
        {"runtime.py": Path(__file__).with_name("shipped.py" if signature.auto_class else "shipped_module.py")},
        settings=settings,
        requirements=("torch", *needed),
        usage=f"The script does not apply {left_out}, so it is slower than what was measured." if left_out else "",
    )


def _imported_by(code: Path) -> list[str]:
    """The distributions that a module's own code imports. A pickled object names its modules as plain words."""
    known = packages_distributions()
    names = {name for file in code.rglob("*.py") for name in imported_names(file)}
    for pickled in code.glob("*.pkl"):
        words = set(re.findall(rb"\x8c.([a-z_]\w{2,40})[.\x94]", pickled.read_bytes(), re.DOTALL))
        names |= {name for name in map(bytes.decode, words) if name in sys.modules}
    return sorted(
        {each for name in names - set(sys.stdlib_module_names) for each in known.get(name, ())} - {"evenbench"}
    )
