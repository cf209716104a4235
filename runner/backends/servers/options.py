"""The options of the engines: `llama.cpp`, `vllm`, any `server`, and a running `endpoint`."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, ValidationInfo, model_validator

from runner.backends.servers.flags import flag_name
from runner.spec.experiment import Options, TuningRecipe, is_sif
from runner.spec.features import TASKS
from runner.spec.fields import (
    Count,
    Dtype,
    LocalPath,
    Lower,
    Several,
    Text,
    WeightsFile,
    Whole,
    beside_spec,
    is_local,
)
from runner.spec.service import Service

if TYPE_CHECKING:
    from runner.spec.model import Job

THIS_MACHINE = ("localhost", "127.0.0.1", "::1")

_LLAMA_IMAGES = "ghcr.io/ggml-org/llama.cpp"
_GGUF_TYPES = ("Q8_0", "Q5_K_M", "Q4_K_M", "Q4_0")  # Those that `tune` tries.
_IS_QUANTIZED = re.compile(r"(?<![a-z])(i?q|tq|mxfp)\d", re.IGNORECASE)
_SECRET_WORDS = re.compile(r"(^|[-_])(api[-_]?key|hf[-_]token|password|secret)($|[-_=])", re.IGNORECASE)


def _as_word(value: Any) -> Any:
    return str(value) if isinstance(value, int | float | Path) and not isinstance(value, bool) else value


def _mounting(given: Mapping[str, Any], words: Iterable[str]) -> dict[str, Any]:
    """The table, with those of `words` that are files here among its `mounts`."""
    mounts = given.get("mounts", [])
    mounts = list(mounts) if isinstance(mounts, list | tuple) else [mounts]
    return {**given, "mounts": mounts + [w for w in words if is_local(w) and os.path.exists(w) and w not in mounts]}  # noqa: PTH110


Word = Annotated[str, BeforeValidator(_as_word)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]


class Engine(Options):
    """What all engines share."""

    has_image = True
    extra = "pytorch"
    reads_onnx = False

    dtype: Dtype | None = Field(None, description="Default: the engine's own choice, which is read back.")  # type: ignore[assignment]
    prompt_cache: bool = Field(
        False, description="Let the engine reuse what it computed for an earlier prompt. A timed prompt then repeats."
    )

    def service(self) -> Service:
        return Service(reads_weights=not self.weights_file())

    def job_refusal(self, job: "Job", task: str | None) -> str | None:
        if job.serving and task == "feature-extraction" and job.dataset:
            return "an engine's embeddings are timed, but not scored; remove [dataset]"
        if job.serving and job.serving.chat and job.dataset:
            return "serving.chat would put the dataset's prompts through a second template; set dataset.chat instead"
        if task and not (TASKS[task].generates or (job.serving and task == "feature-extraction")):
            return f'backend = "{self.backend}" only generates text, and this is {task}; use another backend'
        if not job.timing.generate:
            return "an engine runs no single forward pass; remove timing.generate, and set new_tokens = 1"
        if job.no_weights:
            return "an engine needs real weights; remove no_weights"
        if job.dataset and job.dataset.own_data and self.image and not is_sif(self.image):
            return f"the worker that we add to an engine's `image` lacks {job.dataset.scoring}; run it without `image`"
        if (job.model or "").lower().endswith(".gguf"):
            return "the spec's `model` is a Hub id or a folder; name a GGUF file as the `file` of an [[experiment]]"
        return None

    def _refuse(self, *keys: str, fix: str) -> None:
        for key in keys:
            if getattr(self, key) is not None:
                raise ValueError(f"`{key}` does not reach this server; {fix}")


class StartedEngine(Engine):
    """An engine that the worker starts."""

    uses_several_gpus = True

    env: dict[Variable, Word] = Field({}, description="Environment variables for the server. Reports hold them.")
    mounts: Several[LocalPath] = Field((), description="Further files and folders that the server reads.")

    def local_paths(self) -> list[str]:
        return [*super().local_paths(), *self.mounts]

    @model_validator(mode="after")
    def _holds_no_secret(self) -> Self:
        names = [*self.env, *getattr(self, "options", ()), *(w for w in getattr(self, "command", ()) if w[:1] == "-")]
        if secret := next(filter(_SECRET_WORDS.search, names), None):
            name = secret.partition("=")[0]
            raise ValueError(f"`{name}` would put a secret into reports; remove it, as the server is on loopback")
        return self


class KnownEngine(StartedEngine):
    """An engine whose command we write."""

    # The flags that we set, each with the key that changes it, if one does.
    our_flags: ClassVar[Mapping[str, str]]

    context_size: Count | None = Field(
        None, description="Tokens for each request. Default: the most that the run times or scores."
    )
    options: dict[Text, JsonValue] = Field(
        {}, description='Further flags of the server, as in `{ flash_attn = "on" }`. `false` gives `--no-FLAG`.'
    )

    @model_validator(mode="before")
    @classmethod
    def _locate_files(cls, given: Any, info: ValidationInfo) -> Any:
        """A value that names a file, such as an adapter, becomes its path, and is mounted."""
        if not (isinstance(given, Mapping) and isinstance(options := given.get("options"), Mapping)):
            return given
        paths = {key: beside_spec(value, info) for key, value in options.items() if isinstance(value, str) and value}
        return _mounting(given, paths.values()) | {"options": {**options, **paths}}

    @model_validator(mode="after")
    def _leaves_our_flags(self) -> Self:
        for name in self.options:
            if (key := self.our_flags.get(flag_name(name).lstrip("-").removeprefix("no-"))) is not None:
                raise ValueError(f"options.{name} is ours to set; " + (f"use `{key}`" if key else "remove it"))
        return self


class LlamaCpp(KnownEngine):
    """Runs `llama-server` on a GGUF file."""

    implementation = "runner.backends.servers.llama_cpp:LlamaCppBackend"
    makers_images = {"cpu": f"{_LLAMA_IMAGES}:full-b9265", "cuda": f"{_LLAMA_IMAGES}:full-cuda-b9265"}
    our_flags = {
        **dict.fromkeys(("host", "port", "alias", "a", "fit", "verbosity", "lv", "log-disable", "log-file"), ""),
        **dict.fromkeys(("model", "m", "hf-repo", "hf", "hf-file", "model-url"), "file"),
        **dict.fromkeys(("threads", "t"), "threads"),
        **dict.fromkeys(("ctx-size", "c"), "context_size"),
        **dict.fromkeys(("parallel", "np"), "slots"),
        **dict.fromkeys(("gpu-layers", "n-gpu-layers", "ngl"), "gpu_layers"),
        **dict.fromkeys(("device", "dev"), "device"),
        "cache-prompt": "prompt_cache",
    }

    backend: Annotated[Literal["llama.cpp"], Lower] = Field("llama.cpp", description="Selects this backend.")
    file: WeightsFile | None = Field(
        None,
        description="A GGUF file: a path, or a name in the repository or folder of `model`. Default: the model, "
        "converted by llama.cpp's `convert_hf_to_gguf.py`.",
    )
    quantization: Annotated[str, Field(pattern=r"^[A-Za-z]\w*$"), AfterValidator(str.upper)] | None = Field(
        None, description="A type of `llama-quantize`, such as `Q4_K_M`, to make from a file of 16 or 32 bits."
    )
    gpu_layers: Whole | None = Field(None, description="On CUDA, how many layers the GPU holds. Default: all.")
    slots: Count | None = Field(None, description="Requests that it works on at once. Default: the most that we send.")

    @model_validator(mode="before")
    @classmethod
    def _model_may_be_the_file(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and str(given.get("model", "")).lower().endswith(".gguf"):
            if given.get("file"):
                raise ValueError("`model` and `file` both name a GGUF file; remove one")
            return {**given, "model": None, "file": given["model"]}
        return given

    @model_validator(mode="after")
    def _file_is_gguf(self) -> Self:
        if self.file and not self.file.lower().endswith(".gguf"):
            raise ValueError(f"`file` must be a GGUF file, and {self.file} does not end in .gguf; correct it")
        if self.dtype and (self.file or self.quantization):
            raise ValueError('`dtype` is for converting a model; remove it, or set quantization = "F16" or the like')
        return self

    def weights_file(self) -> str | None:
        return self.file

    def refusal(self, device: str) -> str | None:
        if self.gpu_layers is not None and (device == "cpu" or not self.gpu_layers):
            return 'gpu_layers needs a GPU and at least one layer; remove it, and set only_on or device = "cpu"'
        return None

    def describe_quantization(self) -> str | None:
        return self.quantization

    def variations(self) -> list[TuningRecipe]:
        if not self.quantization and _IS_QUANTIZED.search(Path(self.file or "").name):
            return []
        return [TuningRecipe(0, kind.lower(), {"quantization": kind, "dtype": None}) for kind in _GGUF_TYPES]


class Vllm(KnownEngine):
    """Runs `vllm serve` on the model."""

    implementation = "runner.backends.servers.vllm:VllmBackend"
    makers_images = {"cpu": "vllm/vllm-openai-cpu:v0.32.0", "cuda": "vllm/vllm-openai:v0.32.0"}
    our_flags = {
        **dict.fromkeys(("host", "port", "uds", "served-model-name", "config", "tokenizer"), ""),
        **{key.replace("_", "-"): key for key in ("model", "revision", "dtype", "quantization", "trust_remote_code")},
        **dict.fromkeys(("tensor-parallel-size", "tp"), "gpus"),
        "max-model-len": "context_size",
        "enable-prefix-caching": "prompt_cache",
    }

    backend: Annotated[Literal["vllm"], Lower] = Field("vllm", description="Selects this backend.")
    quantization: Annotated[Text, Lower] | None = Field(
        None, description="A method of vLLM's, such as `fp8`. A model that is quantized already needs none."
    )

    def refusal(self, device: str) -> str | None:
        return "`threads` does not reach vLLM on a GPU; remove it" if self.threads and device == "cuda" else None

    def describe_quantization(self) -> str | None:
        return self.quantization


class Server(StartedEngine):
    """Runs any server that speaks OpenAI's protocol."""

    implementation = "runner.backends.servers.command:CommandBackend"
    has_image = False

    backend: Annotated[Literal["server"], Lower] = Field("server", description="Selects this backend.")
    command: tuple[Word, ...] = Field(
        min_length=1,
        description="The program and its arguments. `{port}`, `{model}`, `{context_size}`, `{threads}` and `{gpus}` "
        "are filled in.",
    )
    file: WeightsFile | None = Field(
        None, description="A file of weights for `{model}`: a path, or a name in the repository or folder of `model`."
    )

    @model_validator(mode="before")
    @classmethod
    def _locate_files(cls, given: Any, info: ValidationInfo) -> Any:
        """A word that names a file beside the spec becomes its path, and is mounted."""
        if not (isinstance(given, Mapping) and "command" in given):
            return given
        if isinstance(words := given["command"], str):
            raise ValueError('`command` is a list, as in ["my-server", "--port", "{port}"]; no shell reads it')
        if not isinstance(words, list | tuple):
            return given
        paths = {word: beside_spec(word, info) for word in words if isinstance(word, str) and not is_local(word)}
        return _mounting(given, paths.values()) | {"command": [paths.get(str(word), word) for word in words]}

    @model_validator(mode="after")
    def _says_what_it_needs(self) -> Self:
        if not self.takes("port"):
            raise ValueError("`command` must listen on 127.0.0.1, at a port that we choose; put {port} in it")
        if self.file and not self.takes("model"):
            raise ValueError("`file` does not reach this server; put {model} in `command`")
        self._refuse("dtype", fix="pass it in `command`")
        if not self.takes("threads"):
            self._refuse("threads", fix="put {threads} in `command`")
        return self

    def takes(self, name: str) -> bool:
        return any(f"{{{name}}}" in word for word in (*self.command, *self.env.values()))

    def service(self) -> Service:
        return Service(reads_weights=self.takes("model") and not self.file)

    def weights_file(self) -> str | None:
        return self.file


def _base_url(url: str) -> str:
    """No message repeats it, as it may hold a key."""
    parts = urlsplit(url)
    if "@" in url or parts.query or parts.fragment:
        raise ValueError("holds a password or a query, which reports would keep; put a key in `api_key_env`'s variable")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be the address of an API, such as http://localhost:8000/v1")
    url = re.sub(r"(/chat)?/(completions|embeddings|models)$", "", url.rstrip("/"))
    return url if urlsplit(url).path else f"{url}/v1"


def _variable_of_key(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("must be the name of a variable, in capitals, such as MY_API_KEY; put the key itself there")
    return name


class Endpoint(Engine):
    """Speaks to a server that is running already. `model` gives only the tokenizer and the limits."""

    implementation = "runner.backends.servers.endpoint:EndpointBackend"

    backend: Annotated[Literal["endpoint"], Lower] = Field("endpoint", description="Selects this backend.")
    url: Annotated[Text, AfterValidator(_base_url)] = Field(description="Its API, such as `http://localhost:8000/v1`.")
    served_model: Text | None = Field(None, description="The model's name there. Default: the only one that it lists.")
    api_key_env: Annotated[str, AfterValidator(_variable_of_key)] | None = Field(
        None, description="The variable that holds its key. Default: `OPENAI_API_KEY`, for HTTPS and for this machine."
    )

    @model_validator(mode="after")
    def _sets_nothing_of_the_server(self) -> Self:
        self._refuse("dtype", "threads", "device", fix="remove it")
        return self

    def service(self) -> Service:
        parts = urlsplit(self.url)
        is_private = parts.scheme == "https" or parts.hostname in THIS_MACHINE
        secret = self.api_key_env or ("OPENAI_API_KEY" if is_private else None)
        return Service(parts.netloc, secret, reads_weights=False)
