"""The one launch that is not forked: load time, first call, memory and energy, while nothing else is loaded."""

from runner.engine.trial import Trial
from runner.engine.worker import StageError
from runner.records import Cost, Runtime
from runner.results.report import Phase, ShapeResult
from runner.spec.timing import Shape


def shapes_of(trial: Trial) -> list[Shape]:
    job, task = trial.job, trial.report.task
    return job.timing.shapes(generates=task == "text-generation" and job.scenario == "inference", task=task)


def probe(trial: Trial) -> None:
    shapes = shapes_of(trial)
    trial.report.shapes = [ShapeResult(**shape.model_dump()) for shape in shapes]
    for shape, result in zip(shapes, trial.report.shapes, strict=True):
        trial.show("measuring load time and memory")
        if not trial.worker.loaded:
            _load_cold(trial)
        try:
            found = trial.worker.ask("probe", case=shape.model_dump())
        except StageError as error:
            fail_shape(trial, shape, result, error)
            continue
        result.first_call_ms = found["first_call_ms"]
        result.phases = {phase: Phase(cost=Cost.model_validate(cost)) for phase, cost in found["costs"].items()}
    trial.worker.unload()
    for result in trial.report.shapes:
        if result.sequence_length == "dataset" and result.phases:
            timed = trial.worker.call("tokenization", trial.assignment, batch_size=result.batch_size)
            result.tokenization_ms = timed["ms"]
    trial.save()


def fail_shape(trial: Trial, shape: Shape, result: ShapeResult, error: StageError) -> None:
    """The other shapes stand, in a new process. But after a hang, each might wait out the deadline again."""
    if error.status == "timeout":
        raise error
    result.status, result.reason = error.status, f"at {shape}: {error}"
    trial.site.progress.note(f"{trial.name}: {result.status} {result.reason}")
    trial.worker.unload()


def _load_cold(trial: Trial) -> None:
    loaded = trial.worker.call("launch", trial.assignment, fresh=True, track=True)
    trial.report.environment.runtime = Runtime.model_validate(loaded["runtime"])
    if trial.report.load_s is None:
        trial.report.load_s, trial.report.load_cost = loaded["load_s"], Cost.model_validate(loaded["cost"])
