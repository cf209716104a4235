"""The light half of the serving scenario."""

from collections.abc import Iterator

from runner.scenarios.serving.loads import loads_of, table_of, window_s
from runner.scenarios.serving.trace import read_trace
from runner.spec.features import TASKS
from runner.spec.model import Common, Job, Spec
from runner.spec.scenario import ScenarioTraits
from runner.spec.timing import DEFAULT_LENGTHS

# With fewer cores, one for the client would take too much from the model.
_CORES_TO_SPARE_ONE = 4
# The requests that an engine is sized for, where no concurrency says how many there will be; and the most.
_USUAL_IN_FLIGHT, _MOST_SLOTS = 8, 64
# A text is cut into more tokens than it was made from, and a chat template adds its own.
_CHAT_GROWTH, _CHAT_TEMPLATE_TOKENS = 2, 128
_MOST_REQUESTS = 200_000  # In one window. Each takes a line in memory and in a message.


class ServingTraits(ScenarioTraits):
    implementation = "runner.scenarios.serving.worker:Service"
    measurement = "runner.scenarios.serving.measure:LoadMeasurement"
    presentation = "runner.scenarios.serving.presentation:ServingPresentation"
    generates = True
    shards_model = True
    is_client = True
    default_seconds = 60
    own_table = "serving"
    own_keys = ("quantization", "hub_kernels", "instances", "max_batch", "price_per_hour")
    own_limits = ("min_capacity", "min_goodput", "max_error_rate", "max_cost_per_million")

    @classmethod
    def spec_faults(cls, spec: Spec) -> Iterator[str]:
        serving, timing = spec.serving, spec.timing
        if not serving:
            yield 'scenario = "serving" needs a [serving] table, as in rate = [2, 4]'
            return
        if timing.batch_size != (1,):
            yield "a request is one row, so timing.batch_size has no effect; set `max_batch` on an experiment"
        if timing.precision or not timing.seconds or not timing.generate:
            yield "under load, [timing] takes only sequence_length, new_tokens, launches, and seconds above 0"
        is_trace_alone = not (serving.rate or serving.concurrency)
        if is_trace_alone and (timing.sequence_length != DEFAULT_LENGTHS or timing.new_tokens):
            yield "the trace gives each request's lengths; remove timing.sequence_length and new_tokens"
        lengths = () if is_trace_alone else timing.sequence_length
        if serving.shared_prefix and any(each == "dataset" or each <= serving.shared_prefix for each in lengths):
            yield "serving.shared_prefix is a part of a synthetic prompt; set timing.sequence_length above it"
        if max((rate for rate in serving.rate if rate != "max"), default=0) * window_s(spec) > _MOST_REQUESTS:
            yield f"a launch would have over {_MOST_REQUESTS:,} requests; lower timing.seconds, or raise launches"

    @classmethod
    def job_faults(cls, job: Job) -> Iterator[str]:
        experiment, limits = job.experiment, job.gate.limits() if job.gate else {}
        if not job.serving:
            return
        if experiment.service() and (experiment.instances, experiment.max_batch) != (1, 1):
            yield "an engine batches by itself; remove `instances` and `max_batch`, and set its own options"
        if job.serving.chat and not experiment.service():
            yield "serving.chat is for engines; remove it"
        if "min_capacity" in limits and "max" not in job.serving.rate:
            yield 'gate.min_capacity needs the search for it; add "max" to serving.rate'
        if "max_cost_per_million" in limits and not job.price_per_hour:
            yield "gate.max_cost_per_million needs a price; set price_per_hour"

    @classmethod
    def task_refusal(cls, job: Job, task: str) -> str | None:
        if not (serving := job.serving):
            return None
        if not TASKS[task].can_be_served:
            return f'{task} cannot be put under load; use scenario = "inference"'
        if not TASKS[task].generates and (serving.limits.ttft_ms or serving.limits.tpot_ms or serving.chat):
            return f"ttft_ms, tpot_ms and chat are for generating text, and this is {task}; use limits.latency_ms"
        if serving.limits.tpot_ms and 1 in (job.timing.new_tokens or ()):
            return "limits.tpot_ms needs two new tokens or more; raise timing.new_tokens"
        if not TASKS[task].reads_text and serving.shared_prefix:
            return f"serving.shared_prefix is for texts, and this is {task}; remove it"
        return None

    @classmethod
    def preflight(cls, spec: Common, *, refresh: bool) -> None:
        if trace := table_of(spec).trace:
            read_trace(trace).require_span(spec.timing.seconds * table_of(spec).trace_speed)

    @classmethod
    def local_paths(cls, job: Job) -> list[str]:
        return [job.serving.trace] if job.serving and job.serving.trace else []

    @classmethod
    def spare_cores(cls, job: Job, cores: int) -> int:
        return int(cores >= _CORES_TO_SPARE_ONE and not job.remote)

    @classmethod
    def rows_at_once(cls, job: Job) -> int:
        serving = table_of(job)
        if not job.experiment.service():
            return job.experiment.max_batch
        open_loop = [_USUAL_IN_FLIGHT] if serving.rate or serving.trace else []
        return min(_MOST_SLOTS, max([*serving.concurrency, *open_loop]))

    @classmethod
    def longest_text(cls, job: Job, timed: int, limit: int | None) -> int:
        serving = table_of(job)
        if serving.trace:
            seconds = 3 * job.timing.seconds * serving.trace_speed  # The windows, with what leads in and out.
            timed = max(timed, read_trace(serving.trace).longest(seconds, limit))
        if serving.chat:
            timed = max(timed, min(_CHAT_GROWTH * timed + _CHAT_TEMPLATE_TOKENS, (limit or 2**31) - 2))
        return timed

    @classmethod
    def facts(cls, spec: Spec) -> dict[str, str]:
        cls.preflight(spec, refresh=False)
        facts = {key: value for key, value in super().facts(spec).items() if key != "shapes"}
        return facts | {"loads": "; ".join(map(str, loads_of(spec, spec.task)))}
