"""A model behind a server, as the scenarios and the tasks use it."""

import asyncio
import random
from collections.abc import Coroutine, Sequence
from functools import cached_property
from typing import Any, TypeVar, cast

from runner.backends.servers.arrivals import arrivals_of, token_count
from runner.backends.servers.client import Reply
from runner.backends.servers.connection import Connection
from runner.backends.servers.options import Engine
from runner.backends.servers.profile import NO_LIKELIHOODS
from runner.backends.servers.prompting import Prompting, api_of, negotiate
from runner.contracts.context import Context
from runner.contracts.served import (
    FRESH_TOKENS,
    Answered,
    Arrivals,
    Likelihoods,
    RequestError,
    ServedSession,
    Streamed,
    Tokens,
    Written,
)
from runner.contracts.signature import Array
from runner.core.errors import UserError
from runner.core.records import Artifact, Notice, Runtime
from runner.worker.trackers import clock

T = TypeVar("T")

_TEMPLATE_TOKENS = 64  # What a chat template may write before a message, at the least.
_CACHE_IS_ON = Notice(
    code="prompt_cache",
    message="the prompt cache is on, so a prompt that repeats is not computed again",
    remedy="Remove prompt_cache to time new prompts.",
)
_UNCOUNTED_CHUNKS = Notice(
    code="uncounted_chunks",
    message="the server's chunks held unknown numbers of tokens, so the split into prefill and decode is estimated",
    remedy="Go by the whole generation, or have the server send each token by itself.",
)


class EngineSession(ServedSession):
    def __init__(self, context: Context, connection: Connection, artifact: Artifact, *, varies: bool) -> None:
        self._context, self._connection, self._details = context, connection, artifact.details
        self._options = cast(Engine, context.job.experiment)
        self.prompt_cache = "on" if self._options.prompt_cache else "unknown" if varies else "off"
        # Not seeded: a server that outlives a launch would have the same prompts in its cache.
        self._random = random.Random() if self.prompt_cache == "unknown" else None
        self._has_estimated = False

    @cached_property
    def _prompting(self) -> Prompting:
        from tokenizers import Tokenizer

        tokenizer, room = Tokenizer.from_file(self._details["tokenizer"]), max(1, self._details["context_size"] - 2)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        model, api = self._context.model.name, api_of(self._context)
        return self._connection.ask(negotiate(self._connection.profile, tokenizer, room, model, api))

    def runtime(self) -> Runtime:
        connection, process = self._connection, self._connection.process
        print(log := process.log() if process else "")
        found = connection.ask(connection.profile.read_back(log))
        if (size := found.details.get("context_size")) and size < (needed := self._details["context_size"] - 2):
            raise UserError(f"the server holds {size} tokens for a request, and this run needs {needed}; raise that")
        for notice in (*found.notices, *self._prompting.notices(), *[_CACHE_IS_ON] * self._options.prompt_cache):
            self._context.warn(notice)
        details = {"version": connection.version(), **found.details, "token_ids": self._prompting.takes_ids}
        return Runtime(
            device=(found.device or self._context.device) if process else "remote",
            dtype=found.dtype,
            threads=found.threads,
            details={name: value for name, value in details.items() if value is not None},
        )

    def stream(self, prompts: Sequence[Tokens], new_tokens: int) -> Streamed:
        replies = self._complete(list(map(self._fresh, prompts)), new_tokens, exact=True)
        try:
            arrivals = [self._checked(*pair, new_tokens) for pair in zip(replies, prompts, strict=True)]
        except RequestError as error:
            raise self._connection.failure(error) from None
        return Streamed(min(reply.sent for reply in replies), arrivals)

    def run_requests(self, work: Coroutine[Any, Any, T]) -> T:
        self._prompting  # noqa: B018 - it asks the server, which cannot be done from within the loop
        done, process = self._connection.ask(work), self._connection.process
        if process and process.has_ended:
            raise process.failure("stopped answering")
        return done

    async def answer(self, prompt: Tokens, new_tokens: int | None) -> Answered:
        if new_tokens is None:
            usage = await self._prompting.embed(prompt)
            return Answered(None, clock.now(), 0, usage.get("prompt_tokens") or len(prompt))
        reply = await self._prompting.complete(prompt, new_tokens, exact=True)
        count = token_count(reply, new_tokens)
        if not 0 < count <= new_tokens:
            raise RequestError("other_length", f"sent {count} tokens in place of {new_tokens}")
        last = arrivals_of(reply, count)[0][-1][0]
        first = min(last, next((came for came, text, _ in reply.chunks if text), last))
        read = reply.usage.get("prompt_tokens") or len(prompt)
        return Answered(first, last, count, read, self._cached_tokens(reply, prompt), reply.text)

    def write(self, prompts: Sequence[Tokens], new_tokens: int) -> list[Written]:
        replies = self._complete(prompts, new_tokens, exact=False)
        for reply in replies:
            if (
                reply.finish_reason == "length"
                and (count := reply.usage.get("completion_tokens", new_tokens)) < new_tokens
            ):
                raise UserError(f"the server stopped at its own limit, after {count} of {new_tokens} tokens; raise it")
        return [Written(reply.text, reply.finish_reason == "length") for reply in replies]

    def likelihoods(self, tokens: Tokens, count: int) -> Likelihoods:
        if not self._prompting.takes_ids:
            raise UserError(NO_LIKELIHOODS)
        return self._connection.ask(self._connection.profile.likelihoods(tokens, count))

    def distribution(self, tokens: Tokens) -> Array | None:
        return self._connection.ask(self._connection.profile.distribution(tokens))

    def rest(self) -> None:
        if self._connection.process:
            self._connection.process.rest()

    def close(self) -> None:
        self._connection.close()

    def _complete(self, prompts: Sequence[Tokens], new_tokens: int, *, exact: bool) -> list[Reply]:
        prompting = self._prompting

        async def at_once() -> list[Reply]:
            return await asyncio.gather(*(prompting.complete(prompt, new_tokens, exact=exact) for prompt in prompts))

        return self._connection.ask(at_once())

    def _fresh(self, prompt: Tokens) -> Tokens:
        if not self._random:
            return prompt
        margin = self._context.model.vocab_size // 4  # Special tokens lie at either end.
        return [self._random.randrange(margin, 3 * margin) for _ in prompt[:FRESH_TOKENS]] + prompt[FRESH_TOKENS:]

    def _cached_tokens(self, reply: Reply, prompt: Tokens) -> int:
        """Before our fresh tokens, a cache may hold what the server puts there. One of them may recur by chance."""
        before = max(_TEMPLATE_TOKENS * self._prompting.chats, reply.usage.get("prompt_tokens", 0) - len(prompt))
        return (
            0
            if self.prompt_cache == "unknown" and reply.cached_tokens <= FRESH_TOKENS + before
            else reply.cached_tokens
        )

    def _checked(self, reply: Reply, prompt: Tokens, new_tokens: int) -> Arrivals:
        if (count := token_count(reply, new_tokens)) != new_tokens:
            fix = "it must honour `ignore_eos`, and hold the prompt and the new tokens"
            raise RequestError("other_length", f"sent {count} tokens in place of {new_tokens}; {fix}")
        if self._cached_tokens(reply, prompt) and self.prompt_cache != "on":
            fix = "turn its prompt cache off, or set prompt_cache = true"
            raise RequestError("cached", f"took {reply.cached_tokens} of a prompt's tokens from its cache; {fix}")
        arrivals, is_known = arrivals_of(reply, count)
        if not (is_known or self._has_estimated):
            self._has_estimated = True
            self._context.warn(_UNCOUNTED_CHUNKS)
        return arrivals
