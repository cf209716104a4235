"""A model behind a server. It gives texts, the times of its tokens and log-probabilities, but no tensors."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from runner.contracts.backend import Session
from runner.contracts.signature import Array, Batch
from runner.core.errors import UserError

T = TypeVar("T")
Tokens = list[int]
# When tokens came, in nanoseconds of the one clock, and how many had come by then.
Arrivals = list[tuple[int, float]]

# So many first tokens of a timed prompt are new each time, where we cannot turn a server's prompt cache off.
FRESH_TOKENS = 3


@dataclass(frozen=True)
class Streamed:
    """The replies to prompts that were sent at once."""

    sent: int
    arrivals: list[Arrivals]  # Of each prompt.


@dataclass(frozen=True)
class Written:
    text: str
    is_cut: bool  # It reached the limit of new tokens.


@dataclass(frozen=True)
class Likelihoods:
    """Of some tokens, each given all that precede it."""

    log_p: Array
    is_likeliest: Array
    likeliest: Array | None  # The model's own choice in each place. None where the server does not name it by id.


@dataclass(frozen=True)
class Answered:
    """One request. Times are nanoseconds of the one clock."""

    first: int | None  # When its first text came. None where nothing is generated.
    last: int
    tokens: int
    prompt_tokens: int
    cached_tokens: int = 0
    output: str = ""


class RequestError(UserError):
    """One request failed. Its message completes "the server ...", and `kind` is what failures are counted by."""

    def __init__(self, kind: str, what: str, status: int | None = None) -> None:
        super().__init__(what)
        self.kind, self.status = kind, status


class ServedSession(Session):
    prompt_cache: Literal["off", "on", "unknown"]

    @abstractmethod
    def run_requests(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work`, which calls `answer`, in the session's event loop. Raises if the server has died meanwhile."""

    @abstractmethod
    async def answer(self, prompt: Tokens, new_tokens: int | None) -> Answered:
        """Generate so many tokens, or with None, embed. Raises RequestError."""

    @abstractmethod
    def stream(self, prompts: Sequence[Tokens], new_tokens: int) -> Streamed:
        """Generate exactly `new_tokens` after each prompt, greedily."""

    @abstractmethod
    def write(self, prompts: Sequence[Tokens], new_tokens: int) -> list[Written]:
        """Generate greedily, up to the model's end token."""

    @abstractmethod
    def likelihoods(self, tokens: Tokens, count: int) -> Likelihoods:
        """Of the last `count` tokens. Raises UserError if the server cannot give them."""

    @abstractmethod
    def distribution(self, tokens: Tokens) -> Array | None:
        """The log-probability of every token that could come next. None if the server cannot give them."""

    @abstractmethod
    def rest(self) -> None:
        """Wait until its threads are idle."""

    @abstractmethod
    def close(self) -> None:
        """End the server, if it is ours, and wait until its memory is free."""

    def bind(self, batch: Batch) -> Callable[[], Any]:
        raise UserError("a server only generates text, and runs no single forward pass; use another backend")

    def to_numpy(self, returned: Any) -> Batch:
        raise NotImplementedError


def prompts_of(batch: Batch) -> list[Tokens]:
    """Its rows without their padding."""
    return [row[mask > 0].tolist() for row, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)]


def close_session(session: Session) -> None:
    """Any other session ends with its process."""
    if isinstance(session, ServedSession):
        session.close()


# A request may be begun early, so that setting up its connection is not timed. Its client then awaits this, and sends.
UNTIL_DUE: ContextVar[Callable[[], Awaitable[None]] | None] = ContextVar("until_due", default=None)
