"""The keys that every `[[experiment]]` has, whatever its backend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, ValidationInfo

from runner.spec.addon import Addon
from runner.spec.dataset import Part, Prefixes
from runner.spec.fields import (
    Amount,
    Count,
    Device,
    Dtype,
    Integer,
    Location,
    Lower,
    ModelLocation,
    Table,
    Text,
    existing_path,
    is_local,
)
from runner.spec.gate import Gate
from runner.spec.service import Service

if TYPE_CHECKING:
    from runner.spec.model import Job

# What a scenario may need of a backend: to run the model, to train it, or to call single operators.
Capability = Literal["forward", "backward", "operators"]


def is_sif(image: str) -> bool:
    return image.lower().endswith(".sif")


def _locate_image(image: str, info: ValidationInfo) -> str:
    """A SIF file is a path like any other; the rest are names that Docker knows."""
    return existing_path(image, info) if is_sif(image) else image


class Experiment(Table):
    """One way of running the model. The first of a spec is the baseline."""

    backend: Annotated[str, Lower] = Field(description="The library that runs the model.")
    name: Text | None = Field(None, max_length=200, description="Its name in reports. Default: the backend's.")
    model: ModelLocation | None = Field(None, description="Another model than the spec's, of any kind that it takes.")
    revision: Text | None = Field(None, description="The revision of this experiment's model.")
    device: Device | None = Field(None, description="Another device than the spec's.")
    only_on: Annotated[Literal["cpu", "cuda"], Lower] | None = Field(
        None, description="Leave the experiment out on the other kind of device."
    )
    dtype: Dtype = Field("fp32", description="The type of weights and arithmetic.")
    gpus: Count = Field(1, description="How many GPUs, from `device` on: to shard the model over, or to train on each.")
    threads: Count | None = Field(
        None, description="CPU threads, of each rank or instance. Default: one per usable physical core."
    )
    instances: Integer = Field(1, ge=1, le=256, description="Under load: processes that each hold the model.")
    max_batch: Integer = Field(1, ge=1, le=256, description="Under load: the most waiting requests that run together.")
    price_per_hour: Amount | None = Field(None, gt=0, description="Under load: another price than the spec's.")
    timeout: Amount | None = Field(
        None, gt=0, le=10**6, description="Seconds that any one stage may take. Default: each stage's own limit."
    )
    image: Annotated[Text, AfterValidator(_locate_image)] | None = Field(
        None, description="A container image to use instead of ours: a name for Docker, or a `.sif` file for Apptainer."
    )
    prefixes: Prefixes | None = Field(None, description="For embeddings: other prefixes than the dataset's.")
    gate: Gate | None = Field(None, description="Overrides keys of the spec's `[gate]`.")

    @property
    def label(self) -> str:
        return self.name or self.backend

    def local_paths(self) -> list[str]:
        """What a container must be able to read."""
        return [self.model] if self.model and is_local(self.model) else []

    def refusal(self, device: str) -> str | None:
        """Why these options cannot run on `device` (`cpu` or `cuda`), with the fix; None if they can."""
        return None

    def job_refusal(self, job: "Job", task: str | None) -> str | None:
        """Why these options do not suit the job's scenario, timing or task, with the fix; None if they do.

        It is asked when the spec is read, where `task` may be None, and again once the model's task is known.
        """
        return None

    def describe_quantization(self) -> str | None:
        """A few words for the leaderboard, such as `dynamic int8`."""
        return None

    def calibration_rows(self) -> "CalibrationRows | None":
        """The rows that building needs, if it needs any."""
        return None

    def hub_kernels_for(self) -> frozenset[str]:
        """What to fetch kernels from the Hub for, beside the model: `layers`, `attention`, both or neither."""
        return frozenset()

    def addon(self) -> Addon | None:
        """The libraries that it needs besides its backend's."""
        return None

    def service(self) -> Service | None:
        """Set if its model runs outside the worker's own process."""
        return None

    def weights_file(self) -> str | None:
        """A file that holds its weights: a path, or a name in the repository or folder of its model."""
        return None

    def merges_adapter(self) -> bool:
        """Whether a PEFT adapter is merged into the weights of its base."""
        return True

    def variations(self) -> Sequence["TuningRecipe"]:
        """What `tune` tries besides, by changing these options."""
        return ()

    def remedy_for_idle_gpu(self, capability: Capability, *, generates: bool) -> str | None:
        """A sentence on the options that would spare the GPU its wait for the CPU; None if none is left to set."""
        return None


@dataclass(frozen=True)
class TuningRecipe:
    """Options of one backend that `tune` tries."""

    # Its place among the recipes of all backends. What is usually fast, and quick to build, comes first, as time may
    # run out. Tens leave room for another backend's.
    order: int
    name: str  # Follows the backend's, as in `BACKEND-fp16`.
    options: Mapping[str, Any]  # As in an `[[experiment]]`.
    only_task: str | None = None  # For other tasks it is tried only on request.
    last_resort: bool = False  # Takes minutes to build, and seldom beats another backend.
    except_tasks: tuple[str, ...] = ()  # For these it is tried only on request.


class Options(Experiment):
    """The light half of a backend: its `[[experiment]]` table. The host imports it, so it imports no ML library."""

    implementation: ClassVar[str] = ""  # `module:Class` of its Backend, which only a worker imports.
    capabilities: ClassVar[frozenset[Capability]] = frozenset({"forward"})
    has_image: ClassVar[bool] = False  # Whether `docker/` has its libraries. If not, `auto` runs it as a process.
    # For a service, by device: the image of its makers, to which we add the worker.
    makers_images: ClassVar[Mapping[str, str]] = {}
    extra: ClassVar[str] = ""  # The extra that has its libraries, if that has another name than the backend.
    reads_onnx: ClassVar[bool] = True  # Whether an experiment's `model` may be an .onnx file.
    uses_several_gpus: ClassVar[bool] = False  # Whether `gpus` may be above 1.
    tuning_recipes: ClassVar[Mapping[str, Sequence[TuningRecipe]]] = {}  # For `cpu` and for `cuda`.
    # Where `tune` can keep the most sensitive layers out of quantization: the `[[experiment]]` that ranks them.
    layers_ranked_by: ClassVar[Mapping[str, Any] | None] = None
    # Of that experiment's backend: `module:Class` of the stage that gives (layer, error) pairs, the worst first.
    ranking_request: ClassVar[str | None] = None


class CalibrationRows(Table):
    """Where calibration takes its rows."""

    path: Location | None = Field(None, description="A Hub id, folder or file. Default: the spec's dataset.")
    split: Text | None = Field(None, description="The split. Default: `train` where there is one.")
    part: Part | None = Field(None, description="Take them from this stretch only, as `dataset.part` does.")
    samples: Count = Field(128, description="How many rows, as a seeded sample.")
