"""Keeps a few numbers of each position that perplexity scores: its loss, the model's choice, and its divergence."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from runner.contracts.served import Likelihoods
from runner.contracts.signature import Array
from runner.core.errors import UserError
from runner.tasks.text_generation import divergence
from runner.tasks.text_generation.asking import NOT_FINITE

# The baseline's sketch takes 776 bytes a position, so 13 MB at most.
MOST_KL_POSITIONS = 16384
# A server sends a whole distribution as 100 bytes of JSON for each word, which takes a second.
MOST_SERVED_KL_POSITIONS = 128
_SKETCH = ("ids", "log_p", "rest")


class Summary:
    """Takes the scored positions in order. Whole distributions count only at evenly spaced ones."""

    def __init__(self, total: int, most_spaced: int, baseline: dict[str, Array] | None, seed: int) -> None:
        self._theirs = int(baseline["spacing"]) if baseline else 1
        self._spacing = self._theirs * math.ceil(total / most_spaced / self._theirs)  # Among the baseline's positions.
        self._baseline, self._random = baseline, np.random.default_rng(seed)
        self._done = self._vocabulary = 0
        self._parts: dict[str, list[Array]] = defaultdict(list)

    def add_logits(self, logits: Array, targets: Array) -> None:
        if not np.isfinite(logits.max(axis=1)).all():
            raise UserError(NOT_FINITE)
        log_p = divergence.log_probabilities(logits)
        self._add_distributions(log_p[self._spaced(len(targets))])
        self._add(-log_p[np.arange(len(targets)), targets], logits.argmax(axis=1))

    def add_served(self, found: Likelihoods, distribution_at: Callable[[int], Array | None]) -> None:
        if not np.isfinite(found.log_p).all():
            raise UserError(NOT_FINITE)
        wanted = self._spaced(len(found.log_p)) if not self._baseline or "ids" in self._baseline else ()
        rows = [row for place in wanted if (row := distribution_at(place)) is not None]
        if rows:
            self._add_distributions(divergence.log_probabilities(np.array(rows)))
        self._add(-found.log_p, found.likeliest)

    def arrays(self) -> dict[str, Array]:
        joined = {name: np.concatenate(parts) for name, parts in self._parts.items()}
        return joined | {"vocabulary": np.array(self._vocabulary), "spacing": np.array(self._spacing)}

    def _spaced(self, count: int) -> Sequence[int]:
        """Among the next `count` positions."""
        return range(-self._done % self._spacing, count, self._spacing)

    def _add(self, losses: Array, choices: Array | None) -> None:
        self._parts["loss"].append(losses)
        if choices is not None:
            self._parts["choice"].append(choices.astype(np.int32))
        self._done += len(losses)

    def _add_distributions(self, log_p: Array) -> None:
        self._vocabulary, baseline = log_p.shape[1], self._baseline
        if len(log_p) and not baseline:
            for name, values in divergence.sketch(log_p, self._random).items():
                self._parts[name].append(values)
        elif len(log_p) and baseline and baseline["vocabulary"] == self._vocabulary:
            positions = (math.ceil(self._done / self._spacing) + np.arange(len(log_p))) * self._spacing
            sketch = {name: baseline[name][positions // self._theirs] for name in _SKETCH}
            self._parts["kl"].append(divergence.divergences(sketch, log_p))
