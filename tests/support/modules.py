"""Modules of a user's own, with rows for them."""

import numpy as np

from runner.contracts.requests import Build, Encode, Predict, Score
from runner.results.quality import pair_scores
from tests.support.contexts import context_for
from tests.support.scoring import Scoring

SOURCE = """
import numpy as np
import torch
from torch import nn


def convolutional():
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3, stride=2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * 4 * 4, 4))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(6, 32, batch_first=True), nn.Linear(32, 3)

    def forward(self, steps, scale=None):
        states, (hidden, cell) = self.lstm(steps if scale is None else steps * scale[:, None, None])
        return {"logits": self.head(states[:, -1]), "state": (hidden, cell), "states": states}


def unseeded():
    layer = nn.Linear(5, 2)
    layer.weight.data = torch.tensor(np.random.default_rng().normal(size=(2, 5)), dtype=torch.float32)
    return layer, torch.zeros(1, 5)


def from_checkpoint():
    layer = nn.Linear(5, 2)
    layer.load_state_dict(torch.load("checkpoint.pt"))
    return layer, torch.zeros(1, 5)


def broken():
    return nn.Linear(5, undefined)


class Unexportable(nn.Module):
    def forward(self, x):
        return torch.linalg.eigvalsh(x @ x.mT)


def squared_error(output, label):
    return float(np.square(output - label).mean())
"""


def line_of(text):
    return next(number for number, line in enumerate(SOURCE.split("\n"), 1) if text in line)


def save_modules(folder):
    (file := folder / "own_models.py").write_text(SOURCE)
    return file


def save_images(path, rows=12, **more):
    random = np.random.default_rng(0)
    np.savez(path, images=random.standard_normal((rows, 3, 12, 12)), **more)
    return path


def save_steps(path, rows=12):
    """Sequences of several lengths."""
    import pyarrow
    from pyarrow import parquet

    random = np.random.default_rng(0)
    steps = [random.standard_normal((3 + row % 3, 6)).tolist() for row in range(rows)]
    parquet.write_table(pyarrow.table({"steps": steps, "label": [row % 3 for row in range(rows)]}), path)
    return path


def run_own(scratch, model, experiment=None, *, baseline=None, **keys):
    """Builds it, and scores it if `keys`, which are a spec's, have a dataset."""
    events = []
    context = context_for(scratch, experiment, events=events, model=model, **{"timing": {"seconds": 0}} | keys)
    folders, scoring = Encode().answer(context), Scoring(context, events)
    context.assignment.encoded, context.assignment.calibration = folders.scored, folders.calibration
    context.assignment.artifact = Build().answer(context)
    if "dataset" in keys:
        context.assignment.baseline_scratch = baseline and baseline.context.assignment.scratch
        Predict().answer(context)
        scoring.quality = Score().answer(context)
        if baseline:
            scoring.quality = pair_scores(scoring.quality, scratch, baseline.context.scratch, seed=0)
    return scoring
