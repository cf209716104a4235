"""Scores a dataset in the test's own process."""

from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from runner.contracts.context import Context
from runner.contracts.requests import Build, Encode, Predict, Score
from runner.contracts.task import EXAMPLES
from runner.core.records import Quality
from runner.results.quality import pair_scores
from runner.tasks.common.features import read_lines
from runner.tasks.common.scored import PREDICTIONS
from runner.worker.implementations import task_for
from tests.support.contexts import context_for


@dataclass
class Scoring:
    context: Context
    events: list
    quality: Quality | None = None

    @property
    def examples(self):
        return list(read_lines(Path(self.context.assignment.encoded, EXAMPLES)))

    @property
    def answers(self):
        return [prediction["answer"] for prediction in read_lines(self.context.scratch / PREDICTIONS)]

    @property
    def warnings(self):
        return {event.notice.code: event.notice.message for event in self.events if event.kind == "notice"}


def encoded(scratch, model, path, experiment=None, **dataset):
    events = []
    keys = {"model": str(model), "dataset": {"path": str(path), **dataset}, "timing": {"seconds": 0}}
    context = context_for(scratch, experiment, events=events, **keys)
    folders = Encode().answer(context)
    context.assignment.encoded, context.assignment.calibration = folders.scored, folders.calibration
    return Scoring(context, events)


def scored(scratch, model, path, experiment=None, *, run=None, baseline=None, **dataset):
    """`run` stands in for the backend where a test has to choose the model's outputs."""
    scoring = encoded(scratch, model, path, experiment, **dataset)
    context = scoring.context
    context.assignment.baseline_scratch = baseline and baseline.context.assignment.scratch
    if run:
        task_for(context).predict(Path(context.assignment.encoded), SimpleNamespace(run=run))
    else:
        context.assignment.artifact = Build().answer(context)
        Predict().answer(context)
    scoring.quality = Score().answer(context)
    if baseline:
        scoring.quality = pair_scores(scoring.quality, scratch, baseline.context.scratch, seed=0)
    return scoring
