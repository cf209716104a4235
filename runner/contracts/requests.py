"""What the engine asks of a worker, in the order of a run, and what the worker replies."""

from dataclasses import dataclass
from typing import Any

from runner.contracts.assignment import Model
from runner.contracts.protocol import HOUR, LaunchRequest, Stage
from runner.core.records import Artifact, Cost, Quality, Runtime

# What one step times, such as a shape or an operator call. The scenario makes and reads it; the engine passes it on.
Case = dict[str, Any]
# For each phase or series, the milliseconds of each counted call.
Samples = dict[str, list[float]]
# For each phase: how much one call gets done, and the unit of that per second, such as (8, "samples/s").
Work = dict[str, tuple[float, str]]


@dataclass
class Versions(Stage[dict[str, str]]):
    """The versions of the libraries that affect results. It fails if the backend is not installed."""

    doing, deadline_s, module = "starting", 120, "runner.worker.stages.backend"


@dataclass
class Fetched:
    model: Model | None
    data_digest: str | None = None
    calibration_digest: str | None = None


@dataclass
class Fetch(Stage[Fetched]):
    """Bring the model and the data onto this machine. Offline, it fails with `needs_network` if any is missing."""

    doing, deadline_s, module = "fetching", 4 * HOUR, "runner.worker.stages.fetch"
    online: bool


@dataclass
class Describe(Stage[Model]):
    """Add the task and the limits to the fetched model. It loads no weights."""

    doing, deadline_s, module = "reading the model", 600, "runner.worker.stages.describe"


@dataclass
class Encoded:
    """Folders in the cache."""

    scored: str | None
    calibration: str | None


@dataclass
class Encode(Stage[Encoded]):
    """Read and tokenize the rows to score and to calibrate on."""

    doing, deadline_s, module = "encoding the data", 2 * HOUR, "runner.worker.stages.encode"


@dataclass
class Preload(Stage[None]):
    """Import the backend's libraries in the worker's own process, so that the stages forked from it need not."""

    doing, deadline_s, module = "importing its libraries", 600, "runner.worker.stages.backend"


@dataclass
class Build(Stage[Artifact]):
    """Make the file that is measured and shipped."""

    doing, deadline_s, module = "building", 2 * HOUR, "runner.worker.stages.backend"


@dataclass
class Predict(Stage[Runtime]):
    """Pass the encoded rows through the artifact. The predictions stay in the scratch folder."""

    doing, deadline_s, module = "predicting", 12 * HOUR, "runner.worker.stages.backend"


@dataclass
class Score(Stage[Quality]):
    """Score the predictions, and compare them with the baseline's."""

    doing, module = "scoring", "runner.worker.stages.backend"


@dataclass
class TimeTokenizer(Stage[float | None]):
    """The milliseconds that tokenizing one batch of the real rows takes; None where there is no tokenizer to time."""

    doing, deadline_s, module = "timing the tokenizer", 600, "runner.worker.stages.time_tokenizer"
    batch_size: int


@dataclass
class EncodedRows:
    count: int
    split: str | None


@dataclass
class Surveyed:
    scored: EncodedRows | None
    calibration: EncodedRows | None


@dataclass
class Survey(Stage[Surveyed]):
    """How many rows were encoded, and from which splits."""

    doing, deadline_s, module = "counting the rows", 600, "runner.worker.stages.encode"


@dataclass
class Loaded:
    runtime: Runtime
    load_s: float | None  # None for a model that runs elsewhere.
    cost: Cost | None = None  # Only for a cold start.


@dataclass
class Load(Stage[Loaded]):
    """Start a launch: a process that loads the model, and then answers the requests below until `Unload`."""

    doing, deadline_s, module = "loading the model", HOUR / 2, "runner.worker.launch"
    cold: bool = False  # Import the libraries afresh, and measure what loading takes.
    keep_imports: bool = False  # With `cold`: the worker itself does the timed imports, in place of a `Preload`.


@dataclass
class Costs:
    first_call_ms: float
    by_phase: dict[str, Cost]
    disk_mb: float  # What the launch has read from the disk, or its equal in compiling bytecode. A second need not.


@dataclass
class MeasureCosts(LaunchRequest[Costs]):
    """After a cold start: the first call's time, and each phase's memory and energy."""

    doing = "measuring memory"
    case: Case


@dataclass
class Warmed:
    work: Work
    call_ms: float
    settled: bool
    calls_per_slice: int | None = None  # Set where calls differ, so that all experiments time the same ones.
    first_phase_ms: float | None = None  # Of a call that has several phases.


@dataclass
class Warm(LaunchRequest[Warmed]):
    """Make `case` the one that slices time, pin its threads, and run it until its timings settle."""

    doing = "warming up"
    case: Case


@dataclass
class Sliced:
    samples: Samples
    timed_ms: float
    cpu_s: float
    waited_s: float | None = 0  # The longest that one of its threads waited for a CPU, if the kernel tells.


@dataclass
class Slice(LaunchRequest[Sliced]):
    """Time `calls` calls, numbered from `first`. With `rewarm`, an uncounted call comes before them."""

    doing, deadline_s = "timing", HOUR / 2
    calls: int
    first: int
    rewarm: bool


@dataclass
class CpuEnergy(LaunchRequest[None]):
    """The host's answer to `EnergyWanted`. It gets no reply."""

    doing = "measuring energy"
    joules: dict[str, float]


@dataclass
class Unload(LaunchRequest[None]):
    """End the launch. `Exited` is its only answer."""

    doing, deadline_s = "unloading the model", 60
