"""What the engines' backends share: the sizes that a server must hold, and a session on its connection."""

import shlex
from abc import abstractmethod
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, cast

from runner.backends.servers import programs
from runner.backends.servers.connection import Connection
from runner.backends.servers.options import StartedEngine
from runner.backends.servers.process import HOST, ServerProcess, free_port
from runner.backends.servers.session import EngineSession
from runner.contracts.backend import Backend, Examples, Session
from runner.contracts.context import versions
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Signature
from runner.contracts.task import TOKENIZER
from runner.core.errors import UserError
from runner.core.files import visible_files
from runner.core.records import Artifact
from runner.models.artifact_files import artifact_files
from runner.models.tokenizer import SAVE_TOKENIZER, load_tokenizer
from runner.spec.fields import is_local

# Scoring asks for a token after its longest row, and llama.cpp stops one short of a full context.
_SPARE_TOKENS = 2
_SHIPPED_PORT = 8000
_SCRIPT = """#!/bin/sh
# The command that was measured. Further arguments are passed on.
cd "$(dirname "$0")" || exit
exec {command} "$@"
"""


class EngineBackend(Backend):
    controls_prompt_cache: ClassVar[bool] = True  # Whether our flags turn it off.

    @abstractmethod
    def weights(self) -> Artifact:
        """What the server loads."""

    @abstractmethod
    def connect(self, artifact: Artifact) -> Connection: ...

    def preload(self) -> None:
        import_module("tokenizers")

    def build(self, signature: Signature, examples: Examples) -> Artifact:
        if signature.decoding:
            raise UserError(
                f"an engine cannot run {self.context.model.name}, which is no plain decoder; choose another"
            )
        sizes, limit = examples.rows_by_length(), self.context.model.max_length
        if limit and max(sizes) + _SPARE_TOKENS > limit:
            raise UserError(
                f"a server needs {_SPARE_TOKENS} of the model's {limit} tokens to spare; "
                f"set dataset.max_length to {limit - _SPARE_TOKENS} or less, and time no longer texts than that"
            )
        artifact = self.weights()
        artifact.details["context_size"] = max(sizes) + _SPARE_TOKENS
        artifact.details["rows"] = max(sizes.values())
        artifact.details["tokenizer"] = str(self._tokenizer())
        return artifact

    def load(self, artifact: Artifact, signature: Signature) -> Session:
        return EngineSession(self.context, self.connect(artifact), artifact, varies=not self.controls_prompt_cache)

    def _tokenizer(self) -> Path:
        """The file by which a session tells that the server reads our token ids as we do."""
        model = self.context.model
        if (own := Path(model.folder, TOKENIZER)).is_file():
            return own

        def make(folder: Path) -> dict[str, Any]:
            tokenizer = getattr(load_tokenizer(model), "backend_tokenizer", None)
            if not tokenizer or tokenizer.get_vocab_size(with_added_tokens=False) < model.vocab_size / 2:
                raise UserError(f"an engine needs the tokenizer of {model.name}; {SAVE_TOKENIZER}")
            tokenizer.save(str(folder / TOKENIZER))
            return {}

        key = {"tokenizer": model.digest, **versions("transformers")}
        return self.context.cache.get("described", key, make).folder / TOKENIZER


class StartedBackend(EngineBackend):
    """Starts its server in the worker, on loopback."""

    @abstractmethod
    def command(self, artifact: Artifact, port: int) -> list[str]: ...

    @cached_property
    def variables(self) -> dict[str, str]:
        return programs.environment(cast(StartedEngine, self.context.job.experiment).env)

    def variables_for(self, artifact: Artifact, port: int) -> dict[str, str]:
        return self.variables

    def weights(self) -> Artifact:
        model = self.context.model
        artifact = Artifact(path=model.weights or model.folder)
        files = filter(Path.is_file, artifact_files(artifact, Path(model.folder)))
        artifact.size_mb = sum(file.stat().st_size for file in files) / 1e6 or None
        return artifact

    def connect(self, artifact: Artifact) -> Connection:
        port, options = free_port(), cast(StartedEngine, self.context.job.experiment)
        process = ServerProcess(self.command(artifact, port), self.variables_for(artifact, port), self.context.scratch)
        return Connection(options, f"http://{HOST}:{port}/v1", process=process)

    def shipped(self, artifact: Artifact, signature: Signature) -> Shipped:
        """The command that was measured, on the copies of its files."""
        options = cast(StartedEngine, self.context.job.experiment)
        places = {mount: f"./{Path(mount).name}" for mount in options.mounts}
        places[artifact.path] = "." if Path(artifact.path).is_dir() else f"./{Path(artifact.path).name}"

        def moved(word: str) -> str:
            for path in sorted(filter(is_local, places), key=len, reverse=True):
                word = word.replace(path, places[path])
            return word

        program, *arguments = map(moved, self.command(artifact, _SHIPPED_PORT))
        variables = self.variables_for(artifact, _SHIPPED_PORT)
        settings = [f"{name}={moved(variables[name])}" for name in options.env]
        command = shlex.join(
            ["env", *settings] * bool(settings) + [Path(program).name if is_local(program) else program, *arguments]
        )
        files = {
            str(file.relative_to(Path(mount).parent)): file
            for mount in options.mounts
            for file in visible_files(Path(mount))
        }
        script = _SCRIPT.format(command=command)
        usage = (
            f"`sh serve.sh` serves OpenAI's protocol on port {_SHIPPED_PORT}, with the context size that was measured."
        )
        return Shipped(files, texts={"serve.sh": script}, usage=usage)
