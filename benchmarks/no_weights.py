"""distilgpt2 with random weights times like the real model. A spec cannot mix the two, so they take turns here."""

import tempfile
from pathlib import Path
from statistics import median

from benchmarks.common import Target, finish
from runner.worker import cpus
from runner.worker.scenarios.generation import GenerationStep
from runner.worker.tasks import task_for
from tests.support.contexts import context_for
from tests.support.decoders import session_for

ROUNDS = 12


def step_of(backend: str, scratch: Path, *, no_weights: bool) -> GenerationStep:
    context = context_for(scratch, {"backend": backend}, model="distilbert/distilgpt2", no_weights=no_weights)
    step = GenerationStep(session_for(context), [task_for(context).synthetic(1, 32)], 8)
    step.run()
    return step


def differences(backend: str, scratch: Path) -> list[Target]:
    steps = {no_weights: step_of(backend, scratch, no_weights=no_weights) for no_weights in (False, True)}
    rounds = []
    for number in range(ROUNDS):
        rounds.append({})
        for no_weights in sorted(steps, reverse=bool(number % 2)):
            rounds[-1][no_weights] = steps[no_weights].run()
            cpus.wait_until_idle()
    ratios = {
        phase: median(pair[True][phase][0] / pair[False][phase][0] for pair in rounds)
        for phase in ("prefill", "decode")
    }
    return [
        Target(f"{backend} {phase}, random over real weights {ratio:.3f}, off by", abs(ratio - 1), "<=", 0.1)
        for phase, ratio in ratios.items()
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        finish(*(target for backend in ("pytorch", "onnxruntime") for target in differences(backend, Path(folder))))
