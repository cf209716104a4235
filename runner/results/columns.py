"""The columns of the leaderboard. Every export and docs/reference/columns.md are made from this list."""

from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

from runner.core.errors import UserError

Kind = Literal["text", "integer", "number", "flag", "length"]  # A length is an integer or "dataset".
Direction = Literal["lower", "higher", "metric"]  # Which is better; `metric`: that depends on the row's metric.


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    meaning: str
    unit: str | None = None
    better: Direction | None = None


# Scripts read these by name and by position: add new ones at the end.
_ALL = (
    Column("spec", "text", "The spec's name."),
    Column("run", "text", "The run's id, which sorts by time."),
    Column("started_at", "text", "When the experiment started, in UTC (ISO 8601)."),
    Column("experiment", "text", "The experiment's name."),
    Column("baseline", "text", "The name of the experiment that it was compared with."),
    Column("status", "text", "`ok`, `failed`, `timeout`, `out_of_memory`, `interrupted` or `skipped`."),
    Column("model", "text", "The model's Hub id or folder."),
    Column("model_revision", "text", "The commit of a Hub model."),
    Column("task", "text", "The task."),
    Column("dataset", "text", "The dataset's name."),
    Column("backend", "text", "The library that ran the model."),
    Column("dtype", "text", "The floating-point type, as read back from the backend."),
    Column("quantization", "text", "Such as `dynamic int8`."),
    Column("threads", "integer", "CPU threads, as read back from the backend."),
    Column("device", "text", "`cpu`, `cuda`, or for an endpoint, `remote`."),
    Column(
        "hardware", "text", "The GPU's name, with their number if several, or the CPU's with the CPUs and quota used."
    ),
    Column("launcher", "text", "Where the worker ran."),
    Column("phase", "text", "`forward`, `prefill`, `decode`, `generate`, `train_step`, `operators` or `serve`."),
    Column("batch_size", "integer", "Rows per call."),
    Column("sequence_length", "length", "Tokens per row, or `dataset` for the real rows."),
    Column("new_tokens", "integer", "Tokens generated per row."),
    Column("latency_mean_ms", "number", "The mean time of the phase.", "ms", "lower"),
    Column("latency_p50_ms", "number", "The median; for `prefill`, the time to the first token.", "ms", "lower"),
    Column("latency_p90_ms", "number", "The 90th percentile; empty below 64 samples.", "ms", "lower"),
    Column("latency_p99_ms", "number", "The 99th percentile; empty below 662 samples.", "ms", "lower"),
    Column("throughput", "number", "Work per second, in `throughput_unit`.", better="higher"),
    Column("throughput_unit", "text", "Such as `samples/s` or `tokens/s`."),
    Column("speedup", "number", "The baseline's time over this one's.", "x", "higher"),
    Column("speedup_low", "number", "The lower end of its 95% interval.", "x"),
    Column("speedup_high", "number", "The upper end.", "x"),
    Column("verdict", "text", "`faster`, `slower`, `same`, `unclear`, or with no speedup, `disturbed`."),
    Column("metric", "text", "The task's main metric."),
    Column("score", "number", "Its value. Shares run from 0 to 1.", better="metric"),
    Column("examples", "integer", "How many examples were scored."),
    Column("score_delta", "number", "This score less the baseline's.", better="metric"),
    Column("score_delta_low", "number", "The lower end of its paired 95% interval."),
    Column("score_delta_high", "number", "The upper end."),
    Column("agreement", "number", "The share of answers equal to the baseline's.", better="higher"),
    Column("peak_ram_mb", "number", "Peak RAM, while loading or in the phase. A MB is 10^6 bytes.", "MB", "lower"),
    Column("peak_vram_mb", "number", "Peak memory over all its GPUs, while loading or in the phase.", "MB", "lower"),
    Column("energy_j", "number", "Energy per sample, over all its GPUs and the CPU where that is read.", "J", "lower"),
    Column("size_mb", "number", "The artifact's size.", "MB", "lower"),
    Column("load_s", "number", "The time to load the model in a new process, imports included.", "s", "lower"),
    Column("warnings", "text", "The codes of the report's warnings, separated by spaces."),
    Column("latency_p50_low_ms", "number", "The lower end of the median's 95% interval over launches.", "ms"),
    Column("latency_p50_high_ms", "number", "The upper end.", "ms"),
    Column("agreement_low", "number", "The lower end of the agreement's 95% interval."),
    Column("agreement_high", "number", "The upper end."),
    Column("provider", "text", "ONNX Runtime's execution provider, as read back."),
    Column("data_id", "text", "Equal where the data's content, selection and reading are."),
    Column("artifact", "text", "The file or folder that was measured."),
    Column("reason", "text", "Why the status is not `ok`."),
    Column("latest", "flag", "Whether this is the experiment's latest run on its hardware."),
    Column(
        "rank",
        "integer",
        "The place among comparable latest rows with no objection: by median, or if untimed, by score.",
        better="lower",
    ),
    Column("pareto", "flag", "Whether none of those rows beats it without being worse in speed, score or memory."),
    Column("hardware_id", "text", "Equal where the hardware is, and for a CPU its instructions too."),
    Column("decision", "text", "Whether it is good enough: `good`, `undecided` or `not good`."),
    Column("objection", "text", "Why it is neither recommended nor ranked."),
    Column("coverage", "number", "The share of the selected operators that it has a kernel for.", better="higher"),
    Column("perf_at_p", "number", "The share of checked operators that are correct and beat `p`.", better="higher"),
    Column("p", "number", "The speedup that `perf_at_p` asks for.", "x"),
    Column("gb_per_s", "number", "Bytes read and written, over the operators where that is known.", "GB/s", "higher"),
    Column("gflop_per_s", "number", "Arithmetic, over the operators where that is known.", "GFLOP/s", "higher"),
    Column("timer", "text", "How operators were timed: `device` or `wall_clock`. The two are never compared."),
    Column("wall_speedup", "number", "Beside a speedup on the device: that with launch overhead.", "x", "higher"),
    Column("commit", "text", "The git commit that was measured, with `-dirty` if the working tree differed from it."),
    Column("tags", "text", "What `--tag` gave, as `KEY=VALUE`. They are separated and quoted as a shell's words are."),
    Column("rate", "number", "Under load: the requests a second that were offered.", "1/s"),
    Column("concurrency", "integer", "Under load: the users who each send a request in turn."),
    Column("requests", "integer", "How many were counted."),
    Column("errors", "integer", "How many of those failed.", better="lower"),
    Column("ttft_p50_ms", "number", "The median time from when a request was due to its first token.", "ms", "lower"),
    Column("ttft_p90_ms", "number", "Its 90th percentile; empty below 64 requests.", "ms", "lower"),
    Column("ttft_p99_ms", "number", "Its 99th percentile; empty below 662 requests.", "ms", "lower"),
    Column("tpot_p50_ms", "number", "The median of a request's mean time for each later token.", "ms", "lower"),
    Column("tpot_p99_ms", "number", "Its 99th percentile; empty below 662 requests.", "ms", "lower"),
    Column("output_tokens_per_s", "number", "Tokens written for requests that succeeded.", "tokens/s", "higher"),
    Column("goodput", "number", "Requests a second that succeeded within every limit.", "1/s", "higher"),
    Column("capacity", "number", "The highest rate at which the limits hold and no queue grows.", "1/s", "higher"),
    Column("cost_per_million", "number", "Of tokens written within the limits, or else of requests.", better="lower"),
    Column("real_time_factor", "number", "For speech: the time taken, over the length of the audio.", better="lower"),
)
AUDIO_UNIT = "audio s/s"  # A throughput in it is the inverse of the real-time factor.
COLUMNS = {column.name: column for column in _ALL}
# The columns that hold the ends of a figure's 95% interval.
INTERVALS = {
    "latency_p50_ms": ("latency_p50_low_ms", "latency_p50_high_ms"),
    "speedup": ("speedup_low", "speedup_high"),
    "score_delta": ("score_delta_low", "score_delta_high"),
    "agreement": ("agreement_low", "agreement_high"),
}
# What other work on the machine distorts.
TIMES = {
    *(name for name in COLUMNS if name.startswith(("latency_", "speedup"))),
    *("throughput", "energy_j", "load_s", "perf_at_p", "gb_per_s", "gflop_per_s", "wall_speedup"),
    *(name for name in COLUMNS if name.startswith(("ttft_", "tpot_"))),
    *("output_tokens_per_s", "goodput", "capacity", "cost_per_million", "real_time_factor"),
}


def column_named(name: str) -> Column:
    """The column that a user asked for."""
    key = name.strip().lower().replace("-", "_")
    if key not in COLUMNS:
        starts = [known for known in COLUMNS if key and known.startswith(key)]
        nearest = (starts or get_close_matches(key, COLUMNS, n=1, cutoff=0))[0]
        raise UserError(
            f"there is no column `{name}`; did you mean `{nearest}`? `runner leaderboard --columns` lists them"
        )
    return COLUMNS[key]
