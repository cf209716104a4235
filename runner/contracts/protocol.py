"""How the engine and a worker talk: one JSON object a line, on the worker's standard input and output.

The engine sends a `Request`. The worker sends any number of `Progressed` and `Warned` events, then `Replied` or
`Failed`. `runner.contracts.requests` has the requests that every run uses, and a feature may define its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar, get_args

from pydantic import Field, TypeAdapter

from runner.contracts.assignment import Assignment
from runner.core.records import Notice, Record

Reply = TypeVar("Reply")
Owner = TypeVar("Owner")

VERSION = 2
MAX_MESSAGE_BYTES = 64 * 10**6
HOUR = 3600
Lack = Literal["ram", "gpu", "shm"]  # The kind of memory that ran out.


class Request(Generic[Reply]):
    """Something that a worker can be asked. A subclass is a dataclass of its arguments, and names its reply's type."""

    doing: ClassVar[str]  # Completes "the worker was ...", in messages.
    deadline_s: ClassVar[float] = HOUR  # An experiment's `timeout` replaces it.
    module: ClassVar[str]  # Where its handler is. Only a worker imports that.
    _handler: ClassVar[Callable[[Any, Any], Any]]

    @classmethod
    def handler(cls, function: Callable[[Owner, Self], Reply]) -> Callable[[Owner, Self], Reply]:
        """Marks the function that answers this request, so that mypy holds it to the same types as the engine."""
        cls._handler = function
        return function

    def answer(self, owner: object) -> Reply:
        """In a worker: call the handler, with the context or the launch that it works on."""
        import_module(self.module)
        reply: Reply = type(self)._handler(owner, self)
        return reply

    def read_reply(self, event: "Replied") -> Reply:
        [reply_type] = get_args(type(self).__orig_bases__[0])  # type: ignore[attr-defined]
        reply: Reply = _adapter(reply_type).validate_python(event.reply)
        return reply


class Stage(Request[Reply]):
    """A request that comes with an assignment, and runs in a process of its own. `Exited` follows its reply."""


class LaunchRequest(Request[Reply]):
    """A request to a loaded model, between `Load` and `Unload`."""

    module = "runner.worker.launch"


class Ready(Record):
    kind: Literal["ready"] = "ready"
    version: int = 1  # The first version sent it elsewhere.


class Progressed(Record):
    kind: Literal["progress"] = "progress"
    label: str
    done: int | None = None
    total: int | None = None
    is_shared: bool = False  # It goes on from one experiment to the next, so it names none.


class Warned(Record):
    kind: Literal["notice"] = "notice"
    notice: Notice


class EnergyWanted(Record):
    """A launch asks for the CPU's energy counters, which containers hide. The host answers with `CpuEnergy`."""

    kind: Literal["energy"] = "energy"


class Replied(Record):
    kind: Literal["result"] = "result"
    reply: Any = None


class Failed(Record):
    kind: Literal["error"] = "error"
    status: Literal["failed", "timeout", "out_of_memory", "needs_network"]
    reason: str
    lacks: Lack | None = None


class Exited(Record):
    """A stage's process has ended."""

    kind: Literal["exit"] = "exit"
    code: int = 0
    out_of_memory: bool = False


Event = Ready | Progressed | Warned | EnergyWanted | Replied | Failed | Exited


class _Envelope(Record):
    request: str  # As `module:Class`.
    arguments: Any
    assignment: Assignment | None


@dataclass(frozen=True)
class Message:
    """A request as it is sent. Only a stage has an assignment."""

    request: Request[Any]
    assignment: Assignment | None = None

    def encode(self) -> bytes:
        name = f"{type(self.request).__module__}:{type(self.request).__name__}"
        return encode_event(_Envelope(request=name, arguments=self.request, assignment=self.assignment))

    @classmethod
    def decode(cls, line: bytes) -> Self:
        envelope = _Envelope.model_validate_json(line, context="resolved")
        return cls(_adapter(resolve_name(envelope.request)).validate_python(envelope.arguments), envelope.assignment)


def encode_event(event: Event | _Envelope) -> bytes:
    # The leading newline closes whatever a killed process left half written.
    return b"\n" + event.model_dump_json().encode() + b"\n"


def decode_event(line: bytes | bytearray) -> Event:
    event: Event = _adapter(_TAGGED_EVENT).validate_json(line)
    return event


_TAGGED_EVENT: Any = Annotated[Event, Field(discriminator="kind")]
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
