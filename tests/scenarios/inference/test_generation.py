import mmap

import numpy as np
import pytest

from runner.core.records import Cost
from runner.scenarios.inference.steps import ForwardStep, GenerationStep
from runner.worker.trackers.costs import Trackers


class Scripted:
    """A prefill takes 2 ms for each column of the prompt, and the nth token after it takes n ms."""

    def __init__(self, clock, *, short_by=0):
        self.clock, self.short_by, self.peak = clock, short_by, 0

    def bind_generate(self, batch, new_tokens):
        rows, width = batch["input_ids"].shape
        self.clock.advance(1000)

        def generate(on_token):
            for step in range(new_tokens - self.short_by):
                self.take(step, width)
                on_token()
            self.clock.advance(0.25)  # Tidying up, after the last token.
            return np.zeros((rows, new_tokens - self.short_by))

        return generate

    def bind(self, batch):
        return lambda: self.take(0, batch["input_ids"].shape[1])

    def take(self, step, width):
        self.clock.advance(step or 2 * width)
        self.peak = max(self.peak, step or 100 * width)

    def allocator_peaks(self):
        peak, self.peak = self.peak, 0
        return peak * 10**6, 2 * peak * 10**6


def prompts(rows, width):
    return {"input_ids": np.ones((rows, width), int), "attention_mask": np.ones((rows, width), int)}


def tracking(session, watts=None):
    def track(work, samples):
        session.allocator_peaks()
        start = session.clock.nanoseconds
        work()
        joules = watts and watts * (session.clock.nanoseconds - start) / 1e9 / samples
        methods = {"energy_j": "a meter"} if watts else {}
        return Cost(vram_allocated_mb=session.allocator_peaks()[0] / 1e6, energy_j=joules, methods=methods)

    return track


def test_every_phase_is_cut_from_one_generation(fake_clock):
    step = GenerationStep(Scripted(fake_clock), [prompts(3, 10)], 5)
    assert step.run() == {"prefill": [20], "decode": [10], "decode.token": [1, 2, 3, 4], "generate": [30]}
    assert step.work == {"prefill": (30, "tokens/s"), "decode": (3 * 4, "tokens/s"), "generate": (3 * 5, "tokens/s")}
    assert (step.batch_size, step.calls_per_slice, step.first_phase_ms) == (3, None, 20)


def test_one_new_token_has_no_decode(fake_clock):
    session = Scripted(fake_clock)
    step = GenerationStep(session, [prompts(2, 10)], 1)
    assert step.run() == {"prefill": [20], "generate": [20]}
    assert set(step.work) == set(step.costs(tracking(session))) == {"prefill", "generate"}


def test_a_generation_that_stops_early_gives_no_time(fake_clock):
    with pytest.raises(RuntimeError, match="4 tokens came in 4 steps, not 5"):
        GenerationStep(Scripted(fake_clock, short_by=1), [prompts(1, 4)], 5).run()


def test_a_calls_number_chooses_the_real_rows(fake_clock):
    step = GenerationStep(Scripted(fake_clock), [prompts(2, width) for width in (9, 3, 5)], 2)
    times = []
    for call in (-1, 0, 1, 2, 4):
        step.seek(call)
        times += step.run()["prefill"]
    assert times == [10, 18, 6, 10, 6]
    assert (step.work["prefill"], step.work["decode"], step.calls_per_slice) == ((2, "samples/s"), (2, "tokens/s"), 1)


def test_each_phase_has_its_own_peak_and_energy(fake_clock):
    session = Scripted(fake_clock)
    costs = GenerationStep(session, [prompts(2, 10)], 5).costs(tracking(session, watts=1000))
    assert [cost.vram_allocated_mb for cost in costs.values()] == [1000, 4, 1000]
    assert [cost.energy_j for cost in costs.values()] == pytest.approx([20.25 / 2, 10 / 2, 30.25 / 2])
    assert costs["decode"].methods["energy_j"] == "generate less prefill: a meter"
    assert costs["generate"].peak_ram_mb is None


def test_real_rows_have_the_widest_batchs_peak_and_the_mean_energy(fake_clock):
    session = Scripted(fake_clock)
    step = GenerationStep(session, [prompts(1, width) for width in (3, 10, 2)], 2)
    prefill = step.costs(tracking(session, watts=1000))["prefill"]
    assert (prefill.vram_allocated_mb, prefill.energy_j) == (1000, pytest.approx(10.25))
    assert step.costs(tracking(session))["decode"].energy_j is None


def test_a_forward_pass_on_real_rows_has_the_mean_energy_too(fake_clock):
    session = Scripted(fake_clock)
    step = ForwardStep(session, [prompts(2, width) for width in (10, 3, 2)])
    cost = step.costs(tracking(session, watts=1000))["forward"]
    assert (cost.vram_allocated_mb, cost.energy_j) == (1000, pytest.approx((20 + 6 + 4) / 6))
    assert step.costs(tracking(session))["forward"].energy_j is None


def test_the_prefills_ram_is_not_the_decodes(fake_clock):
    class Hungry(Scripted):
        def take(self, step, width):
            mmap.mmap(-1, (20 if step else 120) * 10**6, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()

    trackers, step = Trackers([]), GenerationStep(Hungry(fake_clock), [prompts(1, 4)], 3)
    costs = step.costs(lambda work, samples: trackers.track(work, samples, lambda: None))
    assert costs["prefill"].peak_ram_mb - costs["decode"].peak_ram_mb == pytest.approx(100, abs=5)
    assert costs["generate"].peak_ram_mb == costs["prefill"].peak_ram_mb
