"""The rules that span several keys of a spec."""

from collections.abc import Callable, Iterable, Iterator
from unicodedata import normalize

from runner.spec.dataset import WRITING_KEYS
from runner.spec.experiment import Options
from runner.spec.features import BACKENDS, SCENARIOS, TASKS
from runner.spec.fields import is_local
from runner.spec.model import Job, Spec
from runner.spec.sources import CUSTOM_TASK

MAX_SHAPES = 1000


def faults(spec: Spec) -> Iterator[str]:
    yield from clashes((experiment.label for experiment in spec.experiment), "experiments")
    yield from _scenario_faults(spec)
    yield from _timing_faults(spec)
    if spec.no_weights and spec.dataset:
        yield "no_weights cannot be combined with [dataset], as random weights have no quality to score; remove one"
    if spec.weights and all(spec.job(experiment).source != "function" for experiment in spec.experiment):
        yield '`weights` is for model = "file.py:function"; remove it'
    for experiment in spec.experiment:
        yield from (f"experiment `{experiment.label}`: {fault}" for fault in _job_faults(spec.job(experiment)))


def idle_limits(specs: Iterable[Spec]) -> list[str]:
    """Warnings of limits that can never fail. Such a spec is valid."""
    jobs = ((spec.name, spec.job(experiment)) for spec in specs for experiment in spec.experiment)
    return list(dict.fromkeys(f"{name}: {warning}" for name, job in jobs for warning in _idle_limits(job)))


def _idle_limits(job: Job) -> Iterator[str]:
    limits = job.gate.limits() if job.gate else {}
    if (drop := limits.get("max_score_drop", 0)) >= 1:
        effect = f"allows a loss of {100 * drop:g} points, so on a share it can never fail"
        if job.task and TASKS[job.task].scorings and job.dataset and job.dataset.scoring in (None, "perplexity"):
            effect = f"lets the perplexity grow by {100 * drop:g}%"
        yield f'gate.max_score_drop = {drop:g} {effect}; if you mean {drop:g} in 100, write "{drop:g}%"'
    for key, example in (("min_agreement", '"99%"'), ("min_speedup", "1.5")):
        if limits.get(key) == 0:
            yield f"gate.{key} = 0 can never fail; remove it, or give a limit such as {example}"


def clashes(names: Iterable[str], kind: str) -> Iterator[str]:
    """Faults for names that repeat or cannot be printed. Case is ignored, as people and file systems confuse it."""
    seen: dict[str, str] = {}
    for name in names:
        if (folded := normalize("NFC", name).casefold()) in seen:
            both = f"`{name}`" if seen[folded] == name else f"`{seen[folded]}` and `{name}`, alike but for case"
            yield f"two {kind} are named {both}; give each a `name` of its own"
        if not name.replace("\u200d", "").isprintable():  # That one joins emoji, and letters in some scripts.
            yield f"the name {name!r} holds a control character; remove it"
        seen[folded] = name


def _scenario_faults(spec: Spec) -> Iterator[str]:
    yield from spec.traits.spec_faults(spec)
    for name, traits in SCENARIOS.ours().items():
        if name != spec.scenario and traits.own_table and getattr(spec, traits.own_table):
            yield f'[{traits.own_table}] needs scenario = "{name}" at the top of the file'
    if spec.dataset and not (spec.traits.needs_model and spec.traits.takes_dataset):
        yield f'scenario = "{spec.scenario}" scores no data; remove [dataset]'


def _timing_faults(spec: Spec) -> Iterator[str]:
    timing = spec.timing
    if len(timing.batch_size) * len(timing.sequence_length) * len(timing.new_tokens or [1]) > MAX_SHAPES:
        yield f"[timing] gives more shapes than the limit of {MAX_SHAPES:,}; shorten its lists"
    if "dataset" in timing.sequence_length and not spec.dataset:
        yield 'sequence_length = "dataset" needs a [dataset]; add one, or give a number'
    if timing.seconds == 0 and not (spec.dataset or spec.traits.scores_itself):
        yield "timing.seconds = 0 and no [dataset] leave nothing to measure; add a dataset, or raise seconds"
    if timing.max_seconds is not None and not timing.precision:
        yield "timing.max_seconds only limits the search for timing.precision; add precision = 0.02, or remove it"
    if refusal := timing.refusal(spec.task):
        yield refusal
    if timing.new_tokens and not timing.generate:
        yield "timing.new_tokens has no effect with generate = false; remove one"


def _gate_faults(job: Job) -> Iterator[str]:
    """Refuses a limit on what is not measured, which could only fail, and only after the whole run."""
    for key in job.gate.limits() if job.gate and not job.traits.scores_itself else ():
        if key in ("max_score_drop", "min_agreement"):
            if not job.dataset:
                yield f"gate.{key} needs a [dataset] to score on; add one, or remove the limit"
        elif job.timing.seconds == 0:
            yield f"gate.{key} needs timings; raise timing.seconds, or remove the limit"


def _job_faults(job: Job) -> Iterator[str]:
    experiment = job.experiment
    yield from _gate_faults(job)
    if job.revision and job.model and is_local(job.model):
        yield f"`revision` is for Hub models, and {job.model} is on this machine; remove it"
    if not job.model and job.traits.needs_model:
        yield 'there is no model; add model = "..." (a Hub id or a folder) at the top of the file'
    backend, needed = BACKENDS[experiment.backend], job.traits.capability
    if needed not in backend.capabilities:
        able = _backends_that(lambda other: needed in other.capabilities)
        yield f'scenario = "{job.scenario}" runs only on backend = {" or ".join(able)}'
    yield from job.traits.job_faults(job)
    yield from _gpus_faults(job)
    yield from _source_faults(job)
    yield from filter(None, [job.task and key_of_another_task(job, job.task)])
    if job.onnx_file and not backend.reads_onnx:
        able = _backends_that(lambda other: other.reads_onnx)
        yield f"{backend.__name__} cannot run an .onnx file; use backend = {able[0]}"
    yield from _keys_of_other_scenarios(job)
    if (rows := experiment.calibration_rows()) and not (rows.path or job.dataset):
        yield "static quantization needs rows to calibrate on; add a [dataset], or a `path` to its calibration"
    kind = experiment.only_on or job.device.partition(":")[0]
    if kind != "auto" and (refusal := experiment.refusal(kind)):
        yield refusal
    if refusal := experiment.job_refusal(job, job.task) or (job.task and job.traits.task_refusal(job, job.task)):
        yield refusal


def key_of_another_task(job: Job, task: str) -> str | None:
    """The fault of a key in [dataset] that this task would ignore."""
    homes: dict[str, list[str]] = {}
    for name, traits in TASKS.ours().items():
        for key in traits.own_keys:
            homes.setdefault(key, []).append(name)
    for key, names in homes.items() if job.dataset else ():
        is_read = key in TASKS[task].own_keys or (key in WRITING_KEYS and job.dataset and job.dataset.scoring)
        if getattr(job.dataset, key) is not None and not is_read:
            fix = (
                'set scoring = "answers" or "choices", or remove it'
                if key in WRITING_KEYS and TASKS[task].scorings
                else "remove it"
            )
            return f"dataset.{key} is for {' and '.join(names)}, and this is {task}; {fix}"
    if job.experiment.prefixes and "prefixes" not in TASKS[task].own_keys:
        return f"`prefixes` is for embeddings, and this is {task}; remove it"
    return None


def _source_faults(job: Job) -> Iterator[str]:
    if job.source == "transformers":
        if job.inputs and job.task != CUSTOM_TASK:
            yield f'`inputs` is for task = "{CUSTOM_TASK}", and a transformers model tells its own; remove it'
        return
    if job.task != CUSTOM_TASK:
        yield f'{job.model} has no config.json, and so no task but "{CUSTOM_TASK}"; remove `task`'
    if job.experiment.service():
        yield f'backend = "{job.experiment.backend}" runs only language models; choose another'
    if job.no_weights:
        yield "no_weights is for transformers models, and yours brings its own weights; remove it"
    if job.source == "program" and not job.trust_remote_code:
        yield "a .pt2 file can hold code that runs as it loads; if you trust it, set trust_remote_code = true"
    if job.source == "program" and job.traits.capability == "backward":
        yield 'a .pt2 file is fixed in the mode that it was exported in; to train, name "file.py:function"'


def _gpus_faults(job: Job) -> Iterator[str]:
    experiment = job.experiment
    if experiment.gpus == 1:
        return
    if not (job.traits.shards_model or job.ranks > 1):
        yield f'scenario = "{job.scenario}" uses only one GPU; remove `gpus`'
    elif not BACKENDS[experiment.backend].uses_several_gpus:
        able = " or ".join(_backends_that(lambda other: other.uses_several_gpus))
        yield f'backend = "{experiment.backend}" uses only one GPU; remove `gpus`, or use backend = {able}'
    elif job.ranks == 1 and (experiment.only_on or job.device) == "cpu":
        yield f'gpus = {experiment.gpus} has no effect on the CPU; remove it, or set only_on = "cuda"'


def _backends_that(suit: Callable[[type[Options]], bool]) -> list[str]:
    return [f'"{name}"' for name, backend in BACKENDS.ours().items() if suit(backend)]


def _keys_of_other_scenarios(job: Job) -> Iterator[str]:
    given = job.experiment.model_dump(exclude_defaults=True) | (job.gate.limits() if job.gate else {})
    given |= job.model_dump(include={"price_per_hour"}, exclude_none=True)
    first_last = reversed(SCENARIOS.ours().items())  # The first that reads a key is named.
    homes = {key: name for name, traits in first_last for key in traits.own_keys + traits.own_limits}
    for key, name in homes.items():
        if key in given and key not in job.traits.own_keys + job.traits.own_limits:
            yield f'`{key}` has no effect without scenario = "{name}"; remove it'
