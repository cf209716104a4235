"""The report: all that is known of one experiment in one run, and how its file is read."""

import json
import os
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from runner.core.errors import UserError
from runner.core.files import write_atomically
from runner.core.records import Artifact, Cost, Notice, Quality, Record, Runtime, Speedup
from runner.results.flat import describe, flatten
from runner.results.load import Alone, LoadResult
from runner.results.operators import OperatorResults

FORMAT_VERSION = 1
MAX_REPORT_BYTES = 500 * 10**6
# This cannot match within a text, as a quote there has a backslash before it.
_SAMPLES = re.compile(rb'(samples":)\[[][\d.,e+-]*\]')

KEEP_VARIABLE = "RUNNER_KEEP_DISTURBED"
Status = Literal["ok", "failed", "timeout", "out_of_memory", "interrupted", "skipped"]
# Milliseconds, by launch, then by round, then by call.
RawSamples = list[list[list[float]]]


class Latency(Record):
    count: int
    mean_ms: float
    p50_ms: float
    p50_low_ms: float | None = None  # A 95% interval over launches.
    p50_high_ms: float | None = None
    p90_ms: float | None = None
    p99_ms: float | None = None


class Phase(Record):
    """`baseline_samples` has the same launches as `samples` and, where they were interleaved, the same rounds."""

    latency: Latency | None = None
    throughput: float | None = None
    throughput_unit: str | None = None
    speedup: Speedup | None = None
    cost: Cost | None = None
    token_latency: Latency | None = None  # The time from one token to the next.
    samples: RawSamples = []
    baseline_samples: RawSamples = []
    token_samples: RawSamples = []


def accepts_disturbed() -> bool:
    return os.environ.get(KEEP_VARIABLE) == "1"


class Disturbance(Record):
    """The rounds in which other work got in the way of any side, by the kernel's and the GPU's counters."""

    rounds: int  # All that were taken.
    set_aside: int  # None of them, if they were kept on request.
    seen: str  # Such as "the GPU lowered its clocks (temperature) in 9 of 40 rounds".
    # Then there is no speedup, and the samples and latencies come from disturbed rounds too.
    too_few_clean: bool = False


class Plan(Record):
    """What a pilot fixed for `timing.precision`."""

    precision: float
    pilot: int  # The first so many launches.
    launches: int  # In all.
    stretch: int  # A later launch has this many times the rounds of the pilot's.
    later_variance: float  # What that is expected to leave of a launch's variance, from 0 to 1.


class ShapeResult(Record):
    """The sizes are empty where one phase sums up many calls of different sizes."""

    batch_size: int | None = None
    sequence_length: int | Literal["dataset"] | None = None
    new_tokens: int | None = None
    status: Status = "interrupted"
    reason: str | None = None
    pairing: Literal["interleaved", "alternating"] | None = None
    first_call_ms: float | None = None
    tokenization_ms: float | None = None  # Per batch, where the dataset's rows are timed. Not part of the latency.
    phases: dict[str, Phase] = {}
    disturbance: Disturbance | None = None  # None where every round was clean, and in reports of 0.1.0.
    plan: Plan | None = None
    load: str | None = None  # Where requests come side by side: its name, which stands for the shape's.
    under_load: LoadResult | None = None

    @property
    def is_disturbed(self) -> bool:
        """Whether its times are not to be judged, ranked or compared. Kept rounds count only for who still asks so."""
        found = self.disturbance
        return bool(found and (found.too_few_clean or not (found.set_aside or accepts_disturbed())))


class Environment(Record):
    """What really ran."""

    runner_version: str
    launcher: str | None = None
    launcher_reason: str | None = None
    image_id: str | None = None
    base_image: str | None = None  # An engine's own image, with its digest as the container engine gave it.
    hardware: str | None = None  # The GPU's name, or the CPU's with the number of CPUs used.
    device: str | None = None
    cpu: str | None = None
    cpus: list[int] = []
    cpu_flags: list[str] = []
    gpus: list[dict[str, Any]] = []
    isolation: dict[str, Any] | None = None
    platform: str | None = None
    versions: dict[str, str] = {}
    model_revision: str | None = None
    model_digest: str | None = None
    data_digest: str | None = None
    calibration_digest: str | None = None
    files_digest: str | None = None  # Of kernels, metrics and a plugin's code.
    hub_kernels: dict[str, str] = {}  # The commit of each repository of kernels that was fetched.
    runtime: Runtime | None = None


class Provenance(Record):
    """Where a run comes from. It has no part in what an experiment is."""

    commit: str | None = None  # Of the repository that holds the spec.
    dirty: bool | None = None  # Whether the spec or any tracked file differed from that commit.
    host_id: str | None = None  # A hash of the machine's name and id.
    tags: dict[str, str] = {}


class Report(Record):
    """A report says `interrupted` until its experiment ends, so that a killed run leaves the truth behind."""

    format_version: int = FORMAT_VERSION
    spec: str
    run: str
    experiment: str
    baseline: str
    position: int = 0  # In the spec.
    started_at: datetime
    finished_at: datetime | None = None
    status: Status = "interrupted"
    reason: str | None = None
    model: str | None = None
    task: str | None = None
    dataset: str | None = None
    backend: str
    quantization: str | None = None
    config: dict[str, Any]  # The resolved job, as plain data, so that it opens whatever becomes of spec keys.
    fingerprint: str | None = None  # See `runner.results.identity`.
    baseline_fingerprint: str | None = None  # That of the baseline, if this was paired with it throughout.
    environment: Environment
    provenance: Provenance = Provenance()
    artifact: Artifact | None = None
    load_s: float | None = None
    load_cost: Cost | None = None
    quality: Quality | None = None
    alone: Alone | None = None
    shapes: list[ShapeResult] = []
    operators: OperatorResults | None = None
    warnings: list[Notice] = []

    def flat(self) -> dict[str, float | str | None]:
        """Every figure, under keys such as `decode.throughput(tokens/s)`. What was not measured is None.

        With several shapes, each shape's keys start with it: `8x128.forward.latency_p50(ms)`.
        """
        return flatten(self)

    def save(self, path: str | Path) -> None:
        """Write it as JSON, in one step."""
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(Path(path), self.model_dump_json() + "\n")

    @staticmethod
    def load(path: str | Path) -> "Report":
        """Open a report of this or any earlier release. A damaged or newer one raises UserError."""
        return load_report(Path(path))

    def __str__(self) -> str:
        return describe(self)

    __repr__ = __str__  # A notebook shows this, and the raw samples would fill it.


def config_table(report: Report, name: str) -> dict[str, Any]:
    """A table of the job that the report came from; empty if it had none."""
    table = report.config.get(name)
    return table if isinstance(table, dict) else {}


def load_report(path: Path, *, samples: bool = True) -> Report:
    """As `Report.load`. Without `samples`, raw timings may be left empty: parsing them takes most of the time."""
    try:
        if path.stat().st_size > MAX_REPORT_BYTES:
            raise UserError(f"{path} is larger than the limit for a report, {MAX_REPORT_BYTES // 10**6} MB")
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}") from None
    with suppress(ValidationError):
        report = Report.model_validate_json(content if samples else _SAMPLES.sub(rb"\1[]", content))
        if "format_version" in report.model_fields_set and report.format_version == FORMAT_VERSION:
            return report
    try:  # The slow way reads a BOM and UTF-16 too, and tells what is wrong.
        return Report.model_validate(_of_this_format(json.loads(content), path))
    except ValidationError as error:
        first = error.errors()[0]
        fault = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        fault = str(error)
    raise UserError(f"{path} is damaged ({fault}); delete it, or run the experiment again")


def _of_this_format(data: object, path: Path) -> object:
    version = data.get("format_version") if isinstance(data, dict) else None
    if not isinstance(version, int) or version < 1:
        raise UserError(f"{path} is not a report: it has no valid format_version")
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, newer than this release's {FORMAT_VERSION}; upgrade evenbench")
    return data
