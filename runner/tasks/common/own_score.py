"""Scores by the user's own function."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from runner.core.errors import UserError
from runner.core.metrics import Floats
from runner.core.records import Metric
from runner.core.user_code import blaming, import_name, split_function
from runner.spec.dataset import OwnScore


def own_scores(own: OwnScore, examples: Iterable[tuple[int, Any, Any]]) -> tuple[Metric, Floats]:
    """From each example's row, answer and label: the metric, and its statistics."""
    parts = split_function(own.function)
    assert parts, "the spec has checked it"
    name, is_share, values = parts[1], own.scale == "share", []
    with blaming(f"dataset.score cannot import {name}", "correct it"):
        function = import_name(*parts)
    for row, answer, label in examples:
        with blaming(f"{name} fails on row {row}", "it takes one answer and its label, and must return one number"):
            values.append(value := float(np.asarray(function(answer, label)).item()))
        if not math.isfinite(value):
            raise UserError(f"{name} gives {value} for row {row}; make it give a number for every row")
        if is_share and not 0 <= value <= 1:
            raise UserError(f'{name} gives {value:g} for row {row}, which is no share; set score.scale = "amount"')
    formula = "mean" if is_share else "mean_amount"
    metric = Metric(name=name, higher_is_better=own.higher_is_better, scale=own.scale, formula=formula)
    return metric, np.array(values)[:, None]
