"""The `llama.cpp` backend: it converts and quantizes with llama.cpp's own tools, and starts `llama-server`."""

import re
from pathlib import Path
from typing import Any, cast

from runner.backends.servers import programs
from runner.backends.servers.backend import StartedBackend
from runner.backends.servers.flags import flags
from runner.backends.servers.options import LlamaCpp
from runner.backends.servers.process import HOST
from runner.backends.servers.prompting import api_of
from runner.core.cache import Entry
from runner.core.files import digest_of_file
from runner.core.records import Artifact
from runner.spec.input_files import shards_of

_FILE = "model.gguf"
_INSTALL = "install llama.cpp, or use --launcher docker"
_OUT_TYPES = {"fp32": "f32", "fp16": "f16", "bf16": "bf16", None: "auto"}
_ALL_LAYERS = 999
_LOADING_LOG = 4  # The verbosity at which it says what it has loaded, and where.


class LlamaCppBackend(StartedBackend):
    @property
    def options(self) -> LlamaCpp:
        return cast(LlamaCpp, self.context.job.experiment)

    def versions(self) -> dict[str, str]:
        said = programs.run([self._program("llama-server", _INSTALL), "--version"], self.variables, _INSTALL)
        version = re.search(r"^version: (.+)", said, re.MULTILINE)
        return {"llama.cpp": version[1] if version else "unknown"}

    def weights(self) -> Artifact:
        entry = None if self.context.model.weights else self._converted()
        path = entry.folder / _FILE if entry else Path(str(self.context.model.weights))
        if self.options.quantization:
            entry = self._quantized(path, self.options.quantization)
            path = entry.folder / _FILE
        shards = [path.with_name(name) for name in shards_of(path.name)]
        size_mb, details = sum(file.stat().st_size for file in shards) / 1e6, dict(entry.details if entry else {})
        details |= {"external_data": [file.name for file in shards[1:]]} if shards[1:] else {}
        return Artifact(path=str(path), size_mb=size_mb, cached=entry.cached if entry else None, details=details)

    def command(self, artifact: Artifact, port: int) -> list[str]:
        options, on_gpu = self.options, self.context.device == "cuda"
        slots = options.slots or artifact.details["rows"]
        ours: dict[str, Any] = {
            "model": artifact.path,
            "host": HOST,
            "port": port,
            "threads": self.context.threads,
            "parallel": slots,
            "ctx_size": slots * (options.context_size or artifact.details["context_size"]),
            "gpu_layers": (options.gpu_layers or _ALL_LAYERS) if on_gpu else 0,
            "device": None if on_gpu else "none",
            "fit": "off",  # Else it moves layers off a full GPU, and says nothing.
            "cache_prompt": options.prompt_cache,
            "cache_ram": None if options.prompt_cache else 0,
            "verbosity": _LOADING_LOG,
        }
        if api_of(self.context) == "embed":  # An encoder reads a whole text in one batch.
            ours |= {"embeddings": True, **dict.fromkeys(("batch_size", "ubatch_size"), ours["ctx_size"])}
        return [self._program("llama-server", _INSTALL), *flags(ours), *flags(options.options)]

    def _program(self, name: str, fix: str) -> str:
        return programs.find(name, self.variables, fix)

    def _converted(self) -> Entry:
        model, kind = self.context.model, _OUT_TYPES[self.options.dtype]
        fix = "name a GGUF file in `file`, or put llama.cpp's source folder on PATH, or use --launcher docker"
        converter = self._program("convert_hf_to_gguf.py", fix)

        def make(folder: Path) -> dict[str, Any]:
            self.context.progress("converting to GGUF")
            command = [converter, model.folder, "--outfile", str(folder / _FILE), "--outtype", kind]
            programs.run(command, self.variables, "install its requirements, or name a GGUF file in `file`")
            return {}

        key = {"model": model.digest, "type": kind, "converter": digest_of_file(Path(converter)), **self.versions()}
        return self.context.cache.get("converted", key, make)

    def _quantized(self, source: Path, kind: str) -> Entry:
        def make(folder: Path) -> dict[str, Any]:
            self.context.progress(f"quantizing to {kind}")
            command = [self._program("llama-quantize", _INSTALL), str(source), str(folder / _FILE), kind]
            fix = "give it a file of 16 or 32 bits, and a `quantization` that `llama-quantize --help` lists"
            said = programs.run([*command, str(self.context.threads)], self.variables, fix)
            # Most types need rows that are a multiple of 256 wide. Others get a type of more bits.
            fallbacks = re.search(r"(\d+) of \d+ tensor\(s\) required fallback", said)
            return {"tensors_of_a_wider_type": int(fallbacks[1]) if fallbacks else 0}

        key = {"model": self.context.model.digest, "source": str(source), "type": kind, **self.versions()}
        return self.context.cache.get("quantized", key, make)
