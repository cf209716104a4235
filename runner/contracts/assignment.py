"""What a worker is told of its experiment. It keeps no state, so each stage is told again."""

from typing import Any, Literal

from runner.core.records import Artifact, Record
from runner.spec.model import Job


class HubKernels(Record):
    """The kernels that were fetched from the Hub for a model."""

    commits: dict[str, str] = {}  # By repository.
    layers: dict[str, tuple[str, str]] = {}  # From a kind of layer to the repository that has it, and its name there.
    attention: str | None = None  # The repository of FlashAttention.


class Model(Record):
    """A fetched model. With `no_weights`, its folder may hold only the config."""

    name: str
    folder: str  # Empty where it has no config. For a module, `Describe` then makes one.
    revision: str | None  # The Hub commit.
    digest: str  # Changes whenever the content does.
    stamp: str = ""  # The sizes and dates of its local files when that digest was taken.
    weights: str | None = None  # The experiment's own file of weights, which takes the place of the folder's.
    adapter: str | None = None  # The folder of a PEFT adapter. Until `Describe`, `folder` is that of its base.
    no_weights: bool = False
    trust_remote_code: bool = False
    seed: int = 0
    kernels: HubKernels = HubKernels()
    # The `Describe` stage adds the rest, so that later stages need not import transformers.
    task: str = ""
    config: dict[str, Any] = {}  # With the library's defaults filled in.
    input_names: list[str] = []
    vocab_size: int = 0
    pad_id: int = 0
    max_length: int | None = None
    image_shape: list[int] = []  # Channels, height and width.
    is_fixed: bool = False  # Whether no input has a length, though those of its task may.
    built_digest: str | None = None  # Where the user's code builds it: of what came out, which no file tells.


class Assignment(Record):
    """All that a stage knows. The engine adds the result of each stage for the next."""

    job: Job
    device: Literal["cpu", "cuda"]
    gpus: list[str] = []  # UUIDs.
    machine: str = ""  # A hash of the CPU's instructions, the GPU, its driver and the image, for cache keys.
    cache: str
    scratch: str  # This experiment's own folder, for the length of the run.
    refresh: bool = True  # Whether a worker that is online asks the Hub for newer commits of what is cached.
    baseline_scratch: str | None = None  # Set for a candidate, once the baseline is scored.
    model: Model | None = None
    data_digest: str | None = None  # Of the scored data and the calibration data.
    encoded: str | None = None  # The folder of the encoded dataset.
    calibration: str | None = None  # The folder of the encoded calibration rows; its name is a hash of them.
    artifact: Artifact | None = None
    is_profiled: bool = False  # Some libraries must know that as they load a model. Nothing is timed then.
