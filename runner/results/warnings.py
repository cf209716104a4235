"""Warnings about a timing: each gives the figure, the likely cause and the remedy."""

import math
from collections.abc import Iterator
from statistics import correlation, linear_regression, median

from runner.core.records import Notice, Speedup
from runner.results import speed, wording
from runner.results.report import Phase, ShapeResult
from runner.spec.model import Job
from runner.spec.timing import Shape, Timing

# The host and a container engine take a few percent themselves, between slices.
BUSY_SHARE = 0.1
# The default budget gives as many, however slow a call is.
LEAST_CALLS = 15
# An interval is itself an estimate. Only one that is this many times as wide as was asked has missed the precision.
TOLERANCE = 1.25
# A change from the first launch to the last that is both this large and this steady is no accident.
DRIFT, DRIFT_CORRELATION = 1.1, 0.85
# Below this, the GPU idles for so much of a call that fewer launches would gain half again, or more.
LEAST_GPU_BUSY_SHARE = 0.65

DISTURBANCE_UNKNOWN = Notice(
    code="disturbance_unknown",
    message="This system hides the kernel's counters, so other work on the CPUs would spoil a speedup unnoticed.",
    remedy="Make sure that nothing else uses these CPUs, or run outside the sandbox.",
)
ALTERNATING = Notice(
    code="alternating",
    message="This experiment and the baseline do not fit in memory together, so whole launches alternated, "
    "which cancels less noise.",
    remedy="Raise timing.launches, or use a machine with more memory.",
)


def about_timing(
    result: ShapeResult, shape: Shape | str, timing: Timing, others_share: float, settled: bool
) -> Iterator[Notice]:
    yield from about_other_work(result, shape, others_share)
    if not settled:
        yield Notice(
            code="unsettled",
            message=f"At {shape}, timings still changed by over 5% from call to call when the warm-up gave up: "
            "the model may keep recompiling.",
            remedy="Look for recompilation in the log, and for other work on the machine.",
        )
    if result.pairing == "alternating":
        yield ALTERNATING
    if not result.is_disturbed:
        yield from _drift(_whole_step(result), shape)
        yield from _few_samples(_whole_step(result), shape, timing)
    for name, phase in result.phases.items():
        if phase.speedup:
            yield from _about_width(
                phase.speedup, f"{shape} ({name})" if len(result.phases) > 1 else str(shape), timing
            )


def waiting_for_cpu(result: ShapeResult, shape: Shape, job: Job) -> Iterator[Notice]:
    cost = _whole_step(result).cost
    if not cost or cost.gpu_busy_share is None or cost.gpu_busy_share >= LEAST_GPU_BUSY_SHARE:
        return
    remedy = job.experiment.remedy_for_idle_gpu(job.traits.capability, generates=bool(shape.new_tokens))
    yield Notice(
        code="waiting_for_cpu",
        figure=1 - cost.gpu_busy_share,
        message=f"At {shape}, the GPU was idle for {1 - cost.gpu_busy_share:.0%} of the time, waiting for the CPU "
        "to give it work, so these times depend on the CPU, and vary with it.",
        remedy=remedy or "Use larger batches, or a host with a faster CPU.",
    )


def unpaired(baseline: str) -> Notice:
    return Notice(
        code="unpaired",
        message=f"The baseline, {baseline}, failed, so some or all comparisons with it are missing.",
        remedy="Mend the baseline, and run again with --resume.",
    )


def isolation_unknown(cause: str) -> Notice:
    return Notice(
        code="isolation_unknown",
        message=f"Other processes on the GPU cannot be seen: {cause.rstrip('.')}.",
        remedy='Run on the GPU\'s own host, or make sure that the GPU is free and use launcher.isolation = "warn".',
    )


def _whole_step(result: ShapeResult) -> Phase:
    """Any other phase is a part of it, and so shorter."""
    return max(result.phases.values(), key=lambda phase: phase.latency.mean_ms if phase.latency else 0)


def _drift(phase: Phase, shape: Shape | str) -> Iterator[Notice]:
    levels = [math.log(median(map(median, launch))) for launch in phase.samples]
    if len(levels) < 4 or len(set(levels)) == 1:
        return
    launches = range(len(levels))
    change = math.exp(linear_regression(launches, levels).slope * launches[-1])
    if max(change, 1 / change) > DRIFT and abs(correlation(launches, levels)) > DRIFT_CORRELATION:
        yield Notice(
            code="drift",
            figure=change - 1,
            message=f"At {shape}, latency drifted by {change - 1:+.0%} from the first launch to the last, "
            "probably from heat, power saving or other work.",
            remedy="Speedups are paired and suffer little. For latencies, run again once the machine is steady.",
        )


def _few_samples(phase: Phase, shape: Shape | str, timing: Timing) -> Iterator[Notice]:
    if phase.latency and phase.latency.count < LEAST_CALLS:
        seconds = max(math.ceil(speed.SAMPLES_FOR_P90 * phase.latency.mean_ms / 1000), math.floor(timing.seconds) + 1)
        yield Notice(
            code="few_samples",
            figure=phase.latency.count,
            message=f"At {shape}, only {phase.latency.count} calls fit the budget, so their median is rough.",
            remedy=f"Set timing.seconds to {seconds}, which gives p90 too.",
        )


def about_other_work(result: ShapeResult, shape: Shape | str, others_share: float) -> Iterator[Notice]:
    found = result.disturbance
    remedy = "Stop the other work, or give this run CPUs of its own with taskset."
    if found and found.too_few_clean:
        yield Notice(
            code="disturbed",
            figure=found.set_aside / found.rounds,
            message=f"At {shape}, too few rounds were clean to judge the speed: {found.seen}.",
            remedy="Stop the other work, or give this run CPUs and a GPU of its own. Then run again with --resume.",
        )
    elif found and not found.set_aside:
        message = f"At {shape}, disturbed rounds were kept as asked, so a speedup may be far off: {found.seen}."
        yield Notice(code="busy_machine", figure=others_share, message=message, remedy=remedy)
    elif others_share > BUSY_SHARE:
        aside = f" {found.set_aside:,} of {found.rounds:,} rounds were set aside for that." if found else ""
        yield Notice(
            code="busy_machine",
            figure=others_share,
            message=f"At {shape}, other processes or virtual machines took {others_share:.0%} of the CPUs' time."
            f"{aside} Load times and latencies may be too high.",
            remedy=remedy,
        )


def _about_width(speedup: Speedup, where: str, timing: Timing) -> Iterator[Notice]:
    half = math.sqrt(speedup.high / speedup.low) - 1
    is_imprecise = timing.precision and half > TOLERANCE * timing.precision
    if speedup.verdict == "unclear":
        code, message = "unclear", f"{wording.where_speedup_lies(speedup.low, speedup.high)}: too wide to call it"
    elif is_imprecise:
        code, message = "imprecise", f"is known to within {half:.1%}, which misses timing.precision"
    else:
        return
    if is_imprecise:
        remedy = f"Raise timing.max_seconds, which is {timing.limit_s:g}, or timing.launches for a surer pilot."
    else:
        finer = max(0.001, timing.precision / 2) if timing.precision else 0.02
        remedy = f"--set timing.precision={min(finer, 0.02):g} will probably settle it."
    yield Notice(code=code, figure=half, message=f"At {where}, the speedup {message}.", remedy=remedy)
