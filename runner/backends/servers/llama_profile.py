"""How llama-server differs from OpenAI's protocol, and what its log says that it runs."""

import re

import numpy as np

from runner.backends.servers.client import Json
from runner.backends.servers.profile import Profile, ReadBack
from runner.contracts.served import Likelihoods, RequestError, Tokens
from runner.contracts.signature import Array
from runner.core.errors import UserError
from runner.core.records import Notice
from runner.machine.cpus import cpu_flags

# It answers an output that is no valid UTF-8 with HTTP 500. This grammar allows every other output.
_ANY_TEXT = r"root ::= [\x00-\uD7FF\uE000-\U0010FFFF]*"
_FORCING_BIAS = 1e4
_DTYPES = {"all F32": "fp32", "F16": "fp16", "BF16": "bf16"}
_VECTOR_FLAGS = {"avx2": "AVX2", "avx512f": "AVX512", "asimddp": "DOTPROD"}  # The kernel's names, and llama.cpp's.
_LOWEST = -600.0  # It writes a probability of zero as the lowest float.


class LlamaProfile(Profile):
    owner = "llamacpp"

    def request(self, new_tokens: int) -> Json:
        own = {"cache_prompt": self.prompt_cache, "timings_per_token": True, "repeat_penalty": 1, "grammar": _ANY_TEXT}
        return super().request(new_tokens) | own

    def count_in(self, chunk: Json) -> int | None:
        return timings.get("predicted_n") if (timings := chunk.get("timings")) else None

    async def version(self) -> str | None:
        return (await self.client.call("/props")).get("build_info")

    async def read_back(self, log: str) -> ReadBack:
        settings = await self.client.call("/props")
        found = ReadBack(details={"slots": settings.get("total_slots")})
        found.details["context_size"] = settings.get("default_generation_settings", {}).get("n_ctx")
        if kind := re.search(r"file type += (.+?)( \(guessed\))?$", log, re.MULTILINE):
            found.dtype = _DTYPES.get(kind[1])
            # As in "Q4_K - Medium", which its own tools call Q4_K_M.
            found.details["quantization"] = None if found.dtype else re.sub(r" - ([SML])[a-z]+$", r"_\1", kind[1])
            found.details["tensors"] = {name: int(n) for name, n in re.findall(r"- type +(\w+): +(\d+) tensors", log)}
        if buffers := re.findall(r"(\S+) model buffer size", log):
            found.device = "cuda" if any(re.fullmatch(r"CUDA\d+(_Split)?", name) for name in buffers) else "cpu"
            offloaded = re.search(r"offloaded (\d+/\d+) layers", log)
            found.details["gpu_layers"] = offloaded[1] if offloaded else "0"
        if system := re.search(r"system_info: n_threads = (\d+).*", log):
            found.threads, found.details["instructions"] = int(system[1]), re.findall(r"(\w+) = 1 \|", system[0])
            on_gpu, _, layers = found.details.get("gpu_layers", "0").partition("/")
            found.notices += [] if on_gpu == layers else _slow_build(found.details["instructions"])
        return found

    async def text_of(self, tokens: Tokens) -> str | None:
        if max(tokens) >= self._vocabulary:
            return ""
        return str((await self.client.call("/detokenize", {"tokens": tokens}))["content"])

    async def likelihoods(self, tokens: Tokens, count: int) -> Likelihoods:
        """It ignores `echo`. So each token is forced in a request of its own, which reports it without the bias."""
        log_p, likeliest = np.empty(count), np.empty(count, np.int64)
        for place, end in enumerate(range(len(tokens) - count, len(tokens))):
            log_p[place], likeliest[place] = await self._likelihood(tokens[:end], tokens[end])
        return Likelihoods(np.maximum(log_p, _LOWEST), likeliest == tokens[-count:], likeliest)

    async def distribution(self, tokens: Tokens) -> Array:
        if not (found := await self._forced(tokens, "a", self._vocabulary)):
            raise UserError("llama-server gave no log-probabilities; remove the `options` that change its sampling")
        log_p, rivals = np.full(self._vocabulary, _LOWEST), found["top_logprobs"]
        log_p[[each["id"] for each in rivals]] = [max(_number(each["logprob"]), _LOWEST) for each in rivals]
        return log_p

    async def _likelihood(self, before: Tokens, token: int) -> tuple[float, int]:
        try:
            found = await self._forced(before, token, 1)
        except RequestError as error:
            if error.status != 500:
                raise
            found = None
        if found and found["id"] == token:
            return _number(found["logprob"]), found["top_logprobs"][0]["id"]
        # A token that is only part of a character gives an error or nothing, and is found among all the others.
        log_p = await self.distribution(before)
        return float(log_p[token]), int(log_p.argmax())

    async def _forced(self, before: Tokens, token: int | str, rivals: int) -> Json | None:
        """The cache spares it the earlier tokens. Nothing here is timed."""
        body = {"model": self.listing["id"], "prompt": before, "n_predict": 1, "temperature": 0, "cache_prompt": True}
        body |= {"logit_bias": [[token, _FORCING_BIAS]], "n_probs": rivals, "post_sampling_probs": False}
        reply = await self.client.call("/completion", body | {"response_fields": ["completion_probabilities"]})
        return next(iter(reply.get("completion_probabilities") or ()), None)

    @property
    def _vocabulary(self) -> int:
        return int(self.listing["meta"]["n_vocab"])


def _number(log_p: float | None) -> float:
    """JSON has null for NaN."""
    return float("nan") if log_p is None else log_p


def _slow_build(instructions: list[str]) -> list[Notice]:
    flags = cpu_flags()
    if not (lacking := [name for flag, name in _VECTOR_FLAGS.items() if flag in flags and name not in instructions]):
        return []
    message = f"this build of llama.cpp does not use the CPU's {' or '.join(lacking)}, so it is slower than it could be"
    return [Notice(code="slow_build", message=message, remedy="Use its makers' image, or build it on this machine.")]
