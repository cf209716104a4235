"""Runs a spec with a bare loop beside some of its experiments.

The bare loops live in processes of their own. A machine's speed wanders within seconds, so each loop runs right
beside every slice of its experiment, before and after by turns. One process can be a few percent off another, so each
loop loads its model anew for each launch, as ours do.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from functools import partialmethod
from pathlib import Path
from typing import Any
from unittest.mock import patch

import runner
from benchmarks.common import Target
from runner.contracts.requests import Slice, Warm
from runner.engine.worker import Worker
from runner.results import speed
from runner.results.report import KEEP_VARIABLE, RawSamples, Report
from runner.results.store import find_reports, load_report


class BareLoop:
    def __init__(self, way: str, report: Report) -> None:
        runtime = report.environment.runtime
        path = report.model if way == "hand-made" else report.artifact.path
        arguments = [way, path, runtime.device, runtime.dtype, str(runtime.threads)]
        command = [sys.executable, "-m", "benchmarks.bare_loop", *arguments]
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115 - it is read if the loop dies
        self.process = subprocess.Popen(
            command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log
        )
        self.samples: RawSamples = []  # By launch and round, as in a report.
        self._length, self._bursts = 0, 0

    def beside(self, ask: Any, request: Warm | Slice) -> Any:
        """Do what the engine asks of the worker, and the same here."""
        if isinstance(request, Warm):
            self._length = request.case["sequence_length"]
            self._call(1, reload=True)
            self.samples.append([])
            return ask()
        self._bursts += 1
        answer = ask() if self._bursts % 2 else None
        self.samples[-1].append(self._call(request.calls))
        return answer or ask()

    def _call(self, calls: int, *, reload: bool = False) -> list[float]:
        print(json.dumps([reload, self._length, calls]), file=self.process.stdin, flush=True)
        if not (reply := self.process.stdout.readline()):
            self._log.seek(0)
            sys.exit(f"a bare loop failed:\n{self._log.read()}")
        return json.loads(reply)


def run_beside_loops(spec: dict[str, Any], ways: Mapping[str, str]) -> tuple[dict[str, Report], dict[str, RawSamples]]:
    """The reports and the loops' samples, by experiment. `ways` names the way of `bare_loop.py` to run beside each."""
    loops: dict[str, BareLoop] = {}
    # The loops would count as other work, and a round that only the report lost would shift all later pairs.
    os.environ[KEEP_VARIABLE] = "1"

    def ask(worker: Worker, plain: Any, request: Any) -> Any:
        name = worker.needs.label
        if name not in ways or not isinstance(request, Warm | Slice):
            return plain(worker, request)
        if name not in loops:
            reports = map(load_report, find_reports(Path(results)))
            loops[name] = BareLoop(ways[name], next(each for each in reports if each.experiment == name))
        return loops[name].beside(lambda: plain(worker, request), request)

    try:
        with tempfile.TemporaryDirectory() as results, patch.object(Worker, "ask", partialmethod(ask, Worker.ask)):
            reports = {report.experiment: report for report in runner.run(spec, results=results)}
    finally:
        for loop in loops.values():
            loop.process.communicate()
    if failed := [f"{name}: {report.reason}" for name, report in reports.items() if report.status != "ok"]:
        sys.exit("\n".join(failed))
    return reports, {name: loop.samples for name, loop in loops.items()}


def latency_target(name: str, report: Report, looped: RawSamples) -> Target:
    """The reported median within 3% of the bare loop's. Also prints the paired ratio."""
    phase = report.shapes[0].phases["forward"]
    ours, bare = phase.latency.p50_ms, speed.summarize(looped).p50_ms
    paired = speed.speedup_from(speed.launch_figures(phase.samples, looped))
    print(f"{name}: paired, {paired.value:.3f} of the loop's ({paired.low:.3f} to {paired.high:.3f})", flush=True)
    return Target(f"{name}: {ours:.2f} / {bare:.2f} ms, % apart", 100 * abs(ours / bare - 1), "<=", 3)
