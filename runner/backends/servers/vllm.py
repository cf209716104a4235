"""The `vllm` backend: it starts `vllm serve` on the model's folder."""

from functools import cached_property
from typing import Any, cast

from runner.backends.servers import programs
from runner.backends.servers.backend import StartedBackend
from runner.backends.servers.flags import flags
from runner.backends.servers.options import Vllm
from runner.backends.servers.process import HOST
from runner.backends.servers.prompting import api_of
from runner.core.records import Artifact
from runner.machine import pinning

_INSTALL = "install vLLM in an environment of its own and put its bin folder on PATH, or use --launcher docker"
_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", None: None}


class VllmBackend(StartedBackend):
    @property
    def options(self) -> Vllm:
        return cast(Vllm, self.context.job.experiment)

    @cached_property
    def variables(self) -> dict[str, str]:
        # Without a network it finds no address for its own processes. It compiles for minutes, so that is kept.
        ours = {"VLLM_HOST_IP": HOST, "VLLM_CACHE_ROOT": str(self.context.cache.path("compiled", "vllm"))}
        if self.context.device == "cpu":
            cpus = list(dict.fromkeys([*pinning.usable_cores(), *pinning.allowed_cpus()]))
            ours["VLLM_CPU_OMP_THREADS_BIND"] = ",".join(map(str, cpus[: self.context.threads]))
        return programs.environment(ours | self.options.env)

    def versions(self) -> dict[str, str]:
        said = programs.run([programs.find("vllm", self.variables, _INSTALL), "--version"], self.variables, _INSTALL)
        return {"vllm": next((line for line in said.splitlines()[::-1] if line[:1].isdigit()), "unknown")}

    def weights(self) -> Artifact:
        """What it quantizes as it loads has no file, and so no size."""
        return Artifact(path=self.context.model.folder) if self.options.quantization else super().weights()

    def command(self, artifact: Artifact, port: int) -> list[str]:
        options = self.options
        ours: dict[str, Any] = {
            "host": HOST,
            "port": port,
            "served_model_name": "model",
            "dtype": _DTYPES[options.dtype],
            "quantization": options.quantization,
            "max_model_len": options.context_size or artifact.details["context_size"],
            "tensor_parallel_size": options.gpus,
            "enable_prefix_caching": options.prompt_cache,
            "enable_prompt_tokens_details": True,
            "runner": "pooling" if api_of(self.context) == "embed" else None,
            "trust_remote_code": self.context.job.trust_remote_code or None,
        }
        program = programs.find("vllm", self.variables, _INSTALL)
        return [program, "serve", artifact.path, *flags(ours), *flags(options.options)]
