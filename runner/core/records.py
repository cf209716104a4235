"""What workers find out. These travel in messages and are stored in reports, so a field may only be added."""

import math
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, field_validator

Verdict = Literal["faster", "slower", "same", "unclear"]
# A share runs from 0 to 1 and a correlation from -1 to 1. An amount has a scale of its own.
Scale = Literal["share", "correlation", "amount"]
# How the examples' statistics add up to a score. `runner.core.metrics.FORMULAS` says what each needs.
Formula = Literal["mean", "mean_amount", "f1", "spearman", "perplexity", "resampled"]


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Notice(Record):
    """A warning: what was seen and its likely cause, the figure behind it, and what to do."""

    code: str
    message: str
    remedy: str
    figure: float | None = None


class Speedup(Record):
    """The baseline's time over this one's, with a 95% interval."""

    value: float
    low: float
    high: float
    verdict: Verdict
    freedom: int | None = None  # The degrees of freedom of its t-interval. Older reports have none.


class Artifact(Record):
    """What was measured, which is also what to ship."""

    path: str
    size_mb: float | None = None
    cached: bool | None = None  # None where nothing had to be built.
    details: dict[str, Any] = {}


class Runtime(Record):
    """What a loaded model really got, read back from its library."""

    device: str  # `cpu`, `cuda` or `remote`
    dtype: str | None  # None where an engine does not tell, and for its quantized files.
    threads: int | None
    provider: str | None = None
    details: dict[str, Any] = {}


class Cost(Record):
    """What loading, or one phase, takes. `methods` says how each figure was obtained."""

    peak_ram_mb: float | None = None
    vram_allocated_mb: float | None = None
    vram_reserved_mb: float | None = None
    vram_used_mb: float | None = None
    energy_j: float | None = None  # Per sample; for loading, in all.
    gpu_busy_share: float | None = None  # Of the time, that in which the GPU ran a kernel.
    throttled: list[str] = []
    methods: dict[str, str] = {}


class ChangedExample(Record):
    """An example on which a candidate and the baseline answer differently."""

    row: int
    text: str
    label: str | None = None
    baseline: str
    candidate: str


class Metric(Record):
    """What a score means: which way is better, on what scale it lies, and how its interval is found."""

    name: str
    higher_is_better: bool | None  # None where that is not known. Nothing may be judged by such a metric.
    scale: Scale
    formula: Formula | None = None  # The host resamples by it for the interval. None where there is no interval.

    @property
    def is_absolute(self) -> bool:
        """Whether a change is judged as a difference, as for shares and correlations, and not as a ratio."""
        return self.scale != "amount"


class Quality(Record):
    """Scores, and the comparison with the baseline's on the same examples."""

    metric: str | None = None  # None where the data has no labels.
    score: float | None = None  # None beside a metric where that is undefined, as is a correlation of constants.
    examples: int
    metrics: dict[str, float] = {}
    declared_metrics: list[Metric] = []  # What the task says of its metrics. Older reports have none.
    counts: dict[str, int] = {}  # Such as `truncated` and `unlabelled`.
    method: dict[str, Any] = {}  # Such as the batch size, the window and the stride.
    score_delta: float | None = None
    score_delta_low: float | None = None
    score_delta_high: float | None = None
    agreement: float | None = None
    agreement_low: float | None = None
    agreement_high: float | None = None
    against_baseline: dict[str, float] = {}  # Such as `kl_divergence`.
    baseline_score: float | None = None
    gained: int | None = None
    lost: int | None = None
    changed: int | None = None
    changed_examples: list[ChangedExample] = []  # The first few; `changed_file` has all.
    changed_file: str | None = None  # Beside the report.
    # For each class or kind of entity: how often it was answered rightly, answered at all, and expected.
    classes: dict[str, tuple[int, int, int]] = {}

    @field_validator("score")
    @classmethod
    def _defined_score(cls, score: float | None) -> float | None:
        return score if score is not None and math.isfinite(score) else None

    @field_validator("metrics", "against_baseline")
    @classmethod
    def _defined_figures(cls, figures: dict[str, float]) -> dict[str, float]:
        return {name: figure for name, figure in figures.items() if math.isfinite(figure)}
