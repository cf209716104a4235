"""What the serving scenario asks of a launch."""

from dataclasses import dataclass, field

from runner.contracts.protocol import HOUR, LaunchRequest
from runner.core.records import Cost
from runner.scenarios.serving.loads import Load, Window

_MODULE = "runner.scenarios.serving.worker"


@dataclass
class Primed:
    alone_s: float  # A request's latency with no other.
    cost: Cost | None = None


@dataclass
class Prime(LaunchRequest[Primed]):
    """Warm up at every size of batch, on prompts that no window has. With `measure`, find the peaks of memory."""

    doing, module = "warming up", _MODULE
    load: Load
    measure: bool = False


@dataclass
class Served:
    """A window. The lists have an entry for each counted request, and times count from when it was due."""

    due_ms: list[float] = field(default_factory=list)  # In the window.
    ttft_ms: list[float | None] = field(default_factory=list)
    latency_ms: list[float] = field(default_factory=list)  # For a failed one, until it failed.
    tokens: list[int] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # Empty for one that succeeded.
    per_s: float = 0  # Requests that succeeded.
    tokens_per_s: float = 0
    offered_per_s: float = 0
    kept_up: float = 1  # Its pace over that at which they came.
    # Sums over those that succeeded.
    asked_tokens: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    cut: int = 0  # Requests of a trace that were cut to the model's limit.
    queue_grows: bool = False
    behind: str | None = None  # How our client fell behind.
    first_errors: dict[str, str] = field(default_factory=dict)  # By kind.
    energy_j: float | None = None  # For each request that succeeded.
    energy_method: str | None = None
    replayed: int = 0
    changed: int = 0
    cpu_s: float = 0
    waited_s: float | None = 0
    elapsed_s: float = 0


@dataclass
class Serve(LaunchRequest[Served]):
    """Send a window's requests, and wait until all have ended. Then send `replays` of them again, one at a time."""

    doing, deadline_s, module = "serving", 24 * HOUR, _MODULE
    window: Window
    replays: int
    label: str  # Of the progress line,
    percent: tuple[float, float]  # and where it stands at the window's start and end.
