"""Batching changes answers. The dataset was scored in batches as large as under load, and is here scored row by row."""

from runner.contracts.requests import Predict, Score
from runner.engine.trial import Trial
from runner.results.load import Alone
from runner.spec.features import TASKS


def score_alone(trial: Trial) -> None:
    job, quality = trial.job, trial.report.quality
    if not (job.dataset and quality and (together := quality.method.get("batch_size", 1)) > 1):
        return
    if TASKS[str(trial.report.task)].generates and job.dataset.scoring != "answers":  # Nothing else is generated.
        return
    (scratch := trial.scratch / "alone").mkdir(exist_ok=True)
    one_by_one = job.model_copy(update={"dataset": job.dataset.model_copy(update={"batch_size": 1})})
    changes = {"job": one_by_one, "scratch": str(scratch), "baseline_scratch": str(trial.scratch)}
    assignment = trial.assignment.model_copy(update=changes)
    trial.show("scoring row by row")
    trial.worker.call(Predict(), assignment)
    alone = trial.worker.call(Score(), assignment)
    if alone.changed is not None:
        trial.report.alone = Alone(together=together, changed=alone.changed, examples=alone.examples, score=alone.score)
