"""The light half of a scenario: what the host must know of it. `runner.contracts.scenario` has the heavy half."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

from runner.spec.experiment import Capability

if TYPE_CHECKING:
    from runner.spec.model import Common, Job, Spec


class ScenarioTraits:
    """A scenario is a subclass that sets `implementation`, and whatever else differs from timing a model's shapes.

    The host imports it, so its module imports no ML library.
    """

    implementation: ClassVar[str] = ""  # `module:Class` of its Scenario, which only a worker imports.
    # `module:Class` of its Measurement, which chooses its cases, has them timed and summarises their samples.
    measurement: ClassVar[str] = "runner.engine.shapes:ShapeMeasurement"
    presentation: ClassVar[str] = ""  # `module:Class` of its Presentation, if results need more than the usual.

    capability: ClassVar[Capability] = "forward"  # What it needs of a backend.
    needs_model: ClassVar[bool] = True  # Whether a model is fetched, and an artifact of the spec's `dtype` is built.
    needs_trained_head: ClassVar[bool] = True  # Whether a model whose head is for another task is refused.
    generates: ClassVar[bool] = False  # Whether its shapes have `new_tokens`, where the task generates.
    takes_dataset: ClassVar[bool] = True  # Whether its model may be scored on a [dataset].
    scores_itself: ClassVar[bool] = False  # Whether it has a quality to report and to gate on without a [dataset].
    shards_model: ClassVar[bool] = False  # Whether a backend may spread its model over several GPUs.
    # Or else, for several GPUs: `module:Class` of a Scenario that starts a process, a rank, for each.
    implementation_with_ranks: ClassVar[str] = ""
    own_table: ClassVar[str | None] = None  # The table of a spec that no other scenario reads.
    own_keys: ClassVar[tuple[str, ...]] = ()  # The keys of an experiment that no other scenario reads.
    own_limits: ClassVar[tuple[str, ...]] = ()  # The keys of [gate] that no other scenario measures.
    is_client: ClassVar[bool] = False  # Whether its launch only sends requests, to a model in processes of its own.
    default_seconds: ClassVar[float | None] = None  # For `timing.seconds`, where the usual is too short.

    @classmethod
    def spec_faults(cls, spec: "Spec") -> Iterable[str]:
        """Its own rules on a spec: each fault, with the fix."""
        return ()

    @classmethod
    def job_faults(cls, job: "Job") -> Iterable[str]:
        """Its own rules on one experiment: each fault, with the fix."""
        return ()

    @classmethod
    def task_refusal(cls, job: "Job", task: str) -> str | None:
        """Why its settings do not suit the model's task, with the fix."""
        return None

    @classmethod
    def local_paths(cls, job: "Job") -> list[str]:
        """Its own files that a worker reads."""
        return []

    @classmethod
    def spare_cores(cls, job: "Job", cores: int) -> int:
        """How many of the worker's cores the model does not get."""
        return 0

    @classmethod
    def rows_at_once(cls, job: "Job") -> int | None:
        """How many rows the model gets at once, where no shape says so. The dataset is scored in such batches too."""
        return None

    @classmethod
    def longest_text(cls, job: "Job", timed: int, limit: int | None) -> int:
        """The most tokens that it gives the model, where a shape has `timed` and the model takes `limit`."""
        return timed

    @classmethod
    def preflight(cls, spec: "Common", *, refresh: bool) -> None:
        """Read its own inputs on the host, before any worker starts. Raises UserError."""

    @classmethod
    def data_source(cls, spec: "Common") -> str | None:
        """What reports give as their `dataset`."""
        return spec.dataset.path if spec.dataset else None

    @classmethod
    def data_digest(cls, spec: "Common") -> str | None:
        """Without a model: the digest of what `preflight` read, by which a resume tells that it has changed."""
        return None

    @classmethod
    def facts(cls, spec: "Spec") -> dict[str, str]:
        """What `runner check` says will be measured. It may use no network."""
        return {
            "model": spec.model or "each experiment's own",
            "data": cls.data_source(spec) or "none (speed only)",
            "shapes": ", ".join(map(str, spec.shapes(spec.task))) or "none (quality only)",
        }
