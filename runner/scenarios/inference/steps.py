"""The two steps of inference: one forward pass, and one generation."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from runner.contracts.backend import Session
from runner.contracts.requests import Samples
from runner.contracts.scenario import NOT_FINITE, Step, Track, token_series, with_energy_of
from runner.contracts.signature import Array, Batch
from runner.core.errors import UserError
from runner.core.records import Cost
from runner.worker.real_rows import widest
from runner.worker.trackers import clock
from runner.worker.trackers.ram import reset_peak

BATCHES_PER_SLICE = 4
_PEAKS = ("peak_ram_mb", "vram_allocated_mb", "vram_reserved_mb", "vram_used_mb")


class _BatchStep(Step):
    """Until `seek`, it runs the widest batch, so that the first call and the warm-up meet the worst case."""

    _energy_batches: int  # How many of the batches stand for all in the energy.

    def __init__(self, session: Session, batches: Sequence[Batch]) -> None:
        self._session, self._batches = session, batches
        self._next = self._widest = widest(batches)
        self.batch_size = len(next(iter(batches[0].values())))

    def seek(self, call: int) -> None:
        self._next = call % len(self._batches)

    def costs(self, track: Track) -> dict[str, Cost]:
        costs, whole = self._costs_of([self._widest], track), list(self.work)[-1]
        if len(self._batches) == 1 or costs[whole].energy_j is None:
            return costs
        typical = self._costs_of(range(len(self._batches))[-self._energy_batches :], track)
        return {phase: with_energy_of(typical[phase], cost) for phase, cost in costs.items()}

    @abstractmethod
    def _costs_of(self, indices: Sequence[int], track: Track) -> dict[str, Cost]:
        """What each phase takes on the batches at these places."""


class ForwardStep(_BatchStep):
    _energy_batches = 32

    def __init__(self, session: Session, batches: Sequence[Batch], row: tuple[float, str] = (1, "samples/s")) -> None:
        super().__init__(session, batches)
        self._calls = [session.bind(batch) for batch in batches]
        self.work = {"forward": (self.batch_size * row[0], row[1])}
        self.calls_per_slice = BATCHES_PER_SLICE if len(batches) > 1 else None

    def run(self) -> Samples:
        call = self._calls[self._next]
        start = clock.now()
        call()
        return {"forward": [clock.milliseconds(start, clock.now())]}

    def check_outputs(self) -> None:
        outputs = self._session.to_numpy(self._calls[self._widest]())
        if not all(np.isfinite(output).all() for output in outputs.values()):
            raise UserError(NOT_FINITE)

    def _costs_of(self, indices: Sequence[int], track: Track) -> dict[str, Cost]:
        def run_all() -> None:
            for index in indices:
                self._calls[index]()

        return {"forward": track(run_all, self.batch_size * len(indices))}


class Generating(_BatchStep):
    """`batches` are left-padded prompts. The phases are cut from one run, at the moments that its tokens appear."""

    _energy_batches = 8

    def __init__(self, session: Session, batches: Sequence[Batch], new_tokens: int) -> None:
        super().__init__(session, batches)
        self._new_tokens, rows = new_tokens, self.batch_size
        self.work = {
            "prefill": (int(batches[0]["attention_mask"].sum()), "tokens/s"),
            "decode": (rows * (new_tokens - 1), "tokens/s"),  # The first token comes from the prefill.
            "generate": (rows * new_tokens, "tokens/s"),
        }
        if new_tokens == 1:
            del self.work["decode"]
        if len(batches) > 1:
            self.calls_per_slice = 1
            # Only some of the batches get timed, and their prompts need not have the mean length.
            self.work["prefill"] = (rows, "samples/s")


class GenerationStep(Generating):
    def __init__(self, session: Session, batches: Sequence[Batch], new_tokens: int) -> None:
        super().__init__(session, batches, new_tokens)
        self._calls = [self._bind(batch, new_tokens) for batch in batches]

    def _bind(self, batch: Batch, new_tokens: int) -> Callable[[Callable[[], None]], Array]:
        return self._session.bind_generate(batch, new_tokens)

    def run(self) -> Samples:
        generate = self._calls[self._next]
        moments: list[int] = []
        start = clock.now()
        tokens = generate(lambda: moments.append(clock.now()))
        if not len(moments) == tokens.shape[1] == self._new_tokens:
            raise RuntimeError(f"{tokens.shape[1]} tokens came in {len(moments)} steps, not {self._new_tokens}")
        self.first_phase_ms = clock.milliseconds(start, moments[0])
        samples = {"prefill": [self.first_phase_ms]}
        if self._new_tokens > 1:
            samples["decode"] = [clock.milliseconds(moments[0], moments[-1])]
            samples[token_series("decode")] = [clock.milliseconds(*pair) for pair in pairwise(moments)]
        return samples | {"generate": [clock.milliseconds(start, moments[-1])]}

    def check_outputs(self) -> None:
        """Logits of NaN still give tokens, so the logits that chose them are worked out again, a row at a time."""
        prompts, fed_back = self._batches[self._widest], self._calls[self._widest](lambda: None)[:, :-1]
        tokens = np.hstack([prompts["input_ids"], fed_back])
        mask = np.hstack([prompts["attention_mask"], np.ones_like(fed_back)])
        for row in range(self.batch_size):
            batch = {"input_ids": tokens[[row]], "attention_mask": mask[[row]]}
            # A model may rule a token out with minus infinity, so only each position's largest must be finite.
            if not np.isfinite(self._session.last_logits(batch, self._new_tokens).max(axis=-1)).all():
                raise UserError(NOT_FINITE)

    def _costs_of(self, indices: Sequence[int], track: Track) -> dict[str, Cost]:
        """A prefill can run alone. A decode cannot, so the peaks restart at each generation's first token."""
        rows = self.batch_size * len(indices)
        prefills = [self._bind(self._batches[index], 1) for index in indices]
        prefill = track(lambda: [generate(lambda: None) for generate in prefills], rows)
        if self._new_tokens == 1:
            return {"prefill": prefill, "generate": prefill}
        after_first = track(lambda: [self._restarting_peaks(index) for index in indices], rows)
        decode = decode_cost(prefill, after_first)
        return {"prefill": prefill, "decode": decode, "generate": _whole(prefill, after_first)}

    def _restarting_peaks(self, index: int) -> Array:
        first = True

        def on_token() -> None:
            nonlocal first
            if first:
                reset_peak()
                self._session.allocator_peaks()
            first = False

        return self._calls[index](on_token)


class DecodingStep(GenerationStep):
    """Of a model with an encoder, whose work is part of the prefill."""

    def _bind(self, batch: Batch, new_tokens: int) -> Callable[[Callable[[], None]], Array]:
        return self._session.bind_decode(batch, new_tokens, ())

    def check_outputs(self) -> None:
        if not np.isfinite(self._session.run(self._batches[self._widest])["logits"]).all():
            raise UserError(NOT_FINITE)


def decode_cost(prefill: Cost, after_first: Cost) -> Cost:
    """`after_first` has the peaks of the decode, but the energy of the whole generation."""
    cost = after_first.model_copy(deep=True)
    cost.gpu_busy_share = None  # It would include the prefill.
    cost.methods.pop("gpu_busy_share", None)
    cost.energy_j, method = None, cost.methods.pop("energy_j", "")
    if prefill.energy_j and after_first.energy_j and after_first.energy_j > prefill.energy_j:
        cost.energy_j = after_first.energy_j - prefill.energy_j
        cost.methods["energy_j"] = f"generate less prefill: {method}"
    return cost


def _whole(prefill: Cost, after_first: Cost) -> Cost:
    peaks = {name: [getattr(cost, name) for cost in (prefill, after_first)] for name in _PEAKS}
    return after_first.model_copy(update={name: None if None in both else max(both) for name, both in peaks.items()})
