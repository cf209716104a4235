"""What requests are sent to, and the target that is an engine."""

import random
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any, TypeVar

from runner.contracts.served import FRESH_TOKENS, Answered, ServedSession, Tokens
from runner.core.errors import UserError
from runner.core.records import Runtime
from runner.scenarios.serving.loads import Request
from runner.scenarios.serving.prompts import Prompts

T = TypeVar("T")


class Target(ABC):
    ahead_s = 0.0  # `send` is called so much early, and then awaits UNTIL_DUE.

    @abstractmethod
    def runtime(self) -> Runtime: ...

    @abstractmethod
    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run one window, or the like, in its event loop. Raises if the target has died meanwhile."""

    def prepare(self, request: Request) -> Any:
        """What `send` takes. It is made before the request is due."""
        return request

    @abstractmethod
    async def send(self, prepared: Any, *, is_repeat: bool = False) -> Answered:
        """Raises RequestError if this request fails."""

    @abstractmethod
    def rest(self) -> None:
        """Wait until it is idle."""

    @abstractmethod
    def close(self) -> None: ...


class EngineTarget(Target):
    ahead_s = 0.005

    def __init__(self, session: ServedSession, prompts: Prompts) -> None:
        self._session, self._prompts = session, prompts
        self._random = random.Random()  # Not seeded: a server that outlives a run would have its prompts.
        self._start: Tokens = []

    def runtime(self) -> Runtime:
        return self._session.runtime()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        self._start = self._fresh()
        return self._session.run_requests(work)

    def prepare(self, request: Request) -> tuple[Tokens, int | None]:
        """A cache that was asked for may serve only within a window. One that we cannot turn off may serve none."""
        tokens, cache = self._prompts.tokens(request), self._session.prompt_cache
        start = [] if cache == "off" else self._start if cache == "on" else self._fresh()
        return start[: len(tokens)] + tokens[len(start) :], request.new_tokens

    async def send(self, prepared: tuple[Tokens, int | None], *, is_repeat: bool = False) -> Answered:
        answered = await self._session.answer(*prepared)
        if answered.cached_tokens and self._session.prompt_cache != "on" and not is_repeat:
            raise UserError(
                f"the server took {answered.cached_tokens} of a prompt's tokens from its cache; "
                "turn its prompt cache off, or set prompt_cache = true"
            )
        return answered

    def rest(self) -> None:
        self._session.rest()

    def close(self) -> None:
        self._session.close()

    def _fresh(self) -> Tokens:
        return [self._random.randrange(*self._prompts.usual_tokens) for _ in range(FRESH_TOKENS)]
