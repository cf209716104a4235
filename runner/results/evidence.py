"""The part of a report on which it is decided whether an experiment is good enough."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean

from runner.core.metrics import metric_of
from runner.core.records import Metric
from runner.results import wording
from runner.results.checks import Estimate
from runner.results.columns import INTERVALS
from runner.results.presentation import Presentation
from runner.results.report import Report, config_table
from runner.results.rows import Row, rows_of

_PEAKS = ("peak_ram_mb", "peak_vram_mb")


@dataclass(frozen=True)
class Evidence:
    """Small enough that the leaderboard can keep one for every report."""

    spec: str = ""
    experiment: str = ""
    is_baseline: bool = False
    status: str = "ok"
    task: str | None = None
    presentation: Presentation = field(default_factory=Presentation)
    limits: Mapping[str, float] = field(default_factory=dict)  # By key of `[gate]`.
    strict: bool = False
    rows: Sequence[Row] = ()  # One for each shape, of the whole step: that is what a caller waits for.
    peaks: Mapping[str, float] = field(default_factory=dict)  # By column.
    weights: tuple[str | None, ...] = ()  # Equal for the same model in the same type.
    random_weights: bool = False
    warnings: Sequence[str] = ()  # Their codes.
    speedup_gap: str | None = None  # What its speedup leaves out.
    metric: str | None = None
    metric_traits: Metric = field(default_factory=lambda: metric_of(None))
    score: float | None = None  # None beside a metric where that is undefined.
    drop: Estimate | None = None  # Towards worse, in the unit of `max_score_drop`.
    agreement: Estimate | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    declared_metrics: Sequence[Metric] = ()
    classes: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)

    @classmethod
    def of(cls, report: Report, rows: list[Row] | None = None) -> "Evidence":
        """`rows` are the report's, where the caller has them already."""
        rows, gate, quality = rows or rows_of(report), config_table(report, "gate"), report.quality
        first = rows[0]
        peaks = {column: [row[column] for row in rows if row[column] is not None] for column in _PEAKS}
        return cls(
            spec=report.spec,
            experiment=report.experiment,
            is_baseline=report.experiment == report.baseline,
            status=report.status,
            task=report.task,
            presentation=first["presentation"],
            limits={key: limit for key, limit in gate.items() if type(limit) in (int, float)},
            strict=bool(gate.get("strict")),
            rows=[row for row in rows if row["phase"] not in first["presentation"].sub_phases],
            peaks={column: max(figures) for column, figures in peaks.items() if figures},
            weights=(first["model"], first["model_revision"], first["quantization"], first["dtype"]),
            random_weights=bool(report.config.get("no_weights")),
            warnings=[notice.code for notice in report.warnings],
            speedup_gap=first["presentation"].speedup_gap(report),
            metric=first["metric"],
            metric_traits=first["metric_traits"],
            score=first["score"],
            drop=_score_drop(first),
            agreement=estimate_of(first, "agreement"),
            metrics=quality.metrics if quality else {},
            declared_metrics=quality.declared_metrics if quality else (),
            classes=quality.classes if quality else {},
        )

    @property
    def timed(self) -> list[Row]:
        """The shapes at which it was timed beside the baseline."""
        return [row for row in self.rows if row["speedup"] is not None and row["status"] == "ok"]

    @property
    def disturbed(self) -> list[Row]:
        """The shapes at which other work spoilt its timing."""
        return [row for row in self.rows if row["disturbance"]]

    @property
    def speed(self) -> float:
        """Its speedup over all those shapes."""
        return geometric_mean(row["speedup"] for row in self.timed) if self.timed else 0

    @property
    def too_large(self) -> list[str]:
        """The shapes at which it ran out of memory."""
        return [wording.size_name(row) for row in self.rows if row["status"] == "out_of_memory" and row["batch_size"]]

    @property
    def finished(self) -> bool:
        """Whether it ran to its end. A shape that did not fit takes nothing from those that did."""
        statuses = {row["status"] for row in self.rows}
        return (self.status == "ok" and statuses <= {"ok"}) or (
            self.status == "out_of_memory" and statuses == {"ok", "out_of_memory"}
        )

    @property
    def quality_phrase(self) -> str | None:
        return wording.quality_phrase(self.rows[0]) if self.rows else None


def _score_drop(row: Row) -> Estimate | None:
    """How much worse the score is than the baseline's: absolute for shares and correlations, else relative."""
    if not (change := wording.score_change(row)) or (higher := row["metric_traits"].higher_is_better) is None:
        return None
    return Estimate(*change).negated() if higher else Estimate(*change)


def estimate_of(row: Row, column: str) -> Estimate | None:
    """A row's figure with the interval that belongs to it."""
    if row.get(column) is None:
        return None
    # A scenario may give an interval that no column holds.
    interval = INTERVALS.get(column) or ((f"{column}_low", f"{column}_high") if f"{column}_low" in row else None)
    return Estimate(row[column], *(row[end] for end in interval)) if interval else Estimate.exactly(row[column])
