"""How vLLM differs from OpenAI's protocol, and what its log says that it runs."""

import re

import numpy as np

from runner.backends.servers.client import Json
from runner.backends.servers.profile import Profile, ReadBack
from runner.contracts.served import Likelihoods, Tokens

_DTYPES = {"torch.float32": "fp32", "torch.float16": "fp16", "torch.bfloat16": "bf16"}


class VllmProfile(Profile):
    owner = "vllm"

    def request(self, new_tokens: int) -> Json:
        """It would take a penalty from the model's generation config."""
        counted = {"include_usage": True, "continuous_usage_stats": True}
        return super().request(new_tokens) | {"stream_options": counted, "repetition_penalty": 1}

    async def version(self) -> str | None:
        return (await self.client.call("/version")).get("version")

    async def read_back(self, log: str) -> ReadBack:
        found = await super().read_back(log)
        if line := re.search(r"LLM engine .* with config: (.*)", log):
            # Reversed, so that the first of a name counts: inner configs repeat some.
            config = dict(reversed(re.findall(r"\b(\w+)=([\w.]+)", line[1])))
            found.device, found.dtype = config.get("device_config"), _DTYPES.get(config.get("dtype", ""))
            kept = ("quantization", "kv_cache_dtype", "enforce_eager", "tensor_parallel_size", "enable_prefix_caching")
            found.details |= {key: config[key] for key in kept if config.get(key, "None") != "None"}
        return found

    async def text_of(self, tokens: Tokens) -> str | None:
        return str((await self.client.call("/detokenize", {"model": self.listing["id"], "tokens": tokens}))["prompt"])

    async def likelihoods(self, tokens: Tokens, count: int) -> Likelihoods:
        log_p, rivals = await self.echoed(tokens, count, {"return_tokens_as_token_ids": True})
        likeliest = np.array([int(max(each, key=each.__getitem__).removeprefix("token_id:")) for each in rivals])
        return Likelihoods(log_p, likeliest == tokens[-count:], likeliest)
