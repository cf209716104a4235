"""What differs between servers, once they run. This base is plain OpenAI, and holds for any that we do not know."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from runner.backends.servers.client import Client, Json
from runner.contracts.served import Likelihoods, RequestError, Tokens
from runner.contracts.signature import Array
from runner.core.errors import UserError
from runner.core.records import Notice

NO_LIKELIHOODS = (
    "this server gives no log-probabilities of a prompt's tokens, so it can be scored neither by perplexity nor on "
    'choices; set dataset.scoring = "answers"'
)


@dataclass
class ReadBack:
    """What a server says that it runs. What it does not say stays None."""

    device: str | None = None
    dtype: str | None = None
    threads: int | None = None
    details: Json = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)


class Profile:
    owner: ClassVar[str] = ""  # What its list of models has as `owned_by`.

    def __init__(self, client: Client, listing: Json, *, prompt_cache: bool) -> None:
        """`listing` is the model's entry in that list."""
        self.client, self.listing, self.prompt_cache = client, listing, prompt_cache

    def request(self, new_tokens: int) -> Json:
        """The body of a greedy stream, but for its prompt."""
        streaming = {"stream": True, "stream_options": {"include_usage": True}}
        return {"model": self.listing["id"], "max_tokens": new_tokens, "temperature": 0, **streaming}

    def count_in(self, chunk: Json) -> int | None:
        """How many tokens a stream has had, up to this chunk."""
        return usage.get("completion_tokens") if (usage := chunk.get("usage")) else None

    async def version(self) -> str | None:
        return None

    async def read_back(self, log: str) -> ReadBack:
        """`log` is empty for a server that we did not start."""
        return ReadBack(details={"context_size": self.listing.get("max_model_len")})

    async def text_of(self, tokens: Tokens) -> str | None:
        """What these ids mean to the server. None if it cannot be asked."""
        return None

    async def likelihoods(self, tokens: Tokens, count: int) -> Likelihoods:
        log_p, rivals = await self.echoed(tokens, count, {})
        return Likelihoods(log_p, log_p >= [max(each.values()) for each in rivals], None)

    async def distribution(self, tokens: Tokens) -> Array | None:
        return None

    async def echoed(self, tokens: Tokens, count: int, more: Json) -> tuple[Array, list[dict[str, float]]]:
        """The log-probabilities of the last tokens, and of their likeliest rivals. Many servers ignore `echo`."""
        body = {"model": self.listing["id"], "prompt": tokens, "max_tokens": 1, "temperature": 0}
        try:
            reply = await self.client.call("completions", body | {"echo": True, "logprobs": 1} | more)
        except RequestError as error:
            if error.status in (400, 422):
                raise UserError(f"{NO_LIKELIHOODS}. It {error}") from None
            raise
        found = reply["choices"][0].get("logprobs") or {}
        log_p, rivals = (found.get(key) or [] for key in ("token_logprobs", "top_logprobs"))
        made = (reply.get("usage") or {}).get("completion_tokens", 1)
        wanted = slice(len(tokens) - count, len(tokens))
        if not len(log_p) == len(rivals) == len(tokens) + made or None in (*log_p[wanted], *rivals[wanted]):
            raise UserError(NO_LIKELIHOODS)
        return np.array(log_p[wanted], np.float64), rivals[wanted]
