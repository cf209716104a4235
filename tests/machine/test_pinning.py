import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from runner.contracts.requests import Warm
from runner.contracts.scenario import Step
from runner.machine import cgroups, pinning
from runner.worker.launch import Launch
from tests.support.contexts import plain_job

two_cores = pytest.mark.skipif(len(pinning.usable_cores()) < 2, reason="needs two cores")


@pytest.fixture(autouse=True)
def as_it_was(monkeypatch):
    """The warm-up, which follows the pinning, is left out: on a busy machine it takes seconds."""
    monkeypatch.setattr("runner.worker.launch.warm_up", lambda call, first_ms: (first_ms, True))
    yield
    pinning.usable_cores.cache_clear()
    pinning.unpin()


@two_cores
def test_busy_threads_get_a_core_each():
    def work():
        other = pool.submit(hashlib.sha256, bytes(20_000_000))
        hashlib.sha256(bytes(20_000_000))
        other.result()

    with ThreadPoolExecutor(1) as pool:
        assert "more threads did the work than the 1 asked" in pinning.pin_busy_threads(work, threads=1).failure.message
        assert pinning.pin_busy_threads(work, threads=2) == pinning.Pinning(2)
        masks = os.sched_getaffinity(0), pool.submit(os.sched_getaffinity, 0).result()
    pinning.unpin()
    assert masks == tuple({core} for core in pinning.usable_cores()[:2])
    assert os.sched_getaffinity(0) == set(pinning.allowed_cpus())


class Hashing(Step):
    work = {}

    def run(self):
        hashlib.sha256(bytes(5_000_000))


def warnings_of_a_warm_up(threads):
    notices = []
    launch = Launch(SimpleNamespace(job=plain_job(), threads=threads, warn=notices.append))
    launch._open = lambda case: Hashing()
    launch.warm(Warm({}))
    return {notice.code: notice.message for notice in notices}


def refuse(*_):
    raise PermissionError


@two_cores
@pytest.mark.parametrize("sandbox", [refuse, lambda *_: None], ids=["refuses", "ignores"])
def test_a_system_that_does_not_pin_gives_a_warning(monkeypatch, sandbox):
    assert warnings_of_a_warm_up(2) == {}
    pinning.unpin()
    with monkeypatch.context() as patch:
        patch.setattr(os, "sched_setaffinity", sandbox)
        assert "this system does not allow it" in warnings_of_a_warm_up(2)["unpinned"]


def test_more_threads_than_cpus_give_a_warning():
    count = len(pinning.allowed_cpus())
    assert f"{count + 1} threads share {count} CPU" in warnings_of_a_warm_up(count + 1)["unpinned"]


@pytest.mark.parametrize(
    ("own", "hosts", "threads"),
    [(None, 0, 8), (0.5, 0, 1), (1.9, 0, 1), (4, 0, 4), (16, 0, 8), (None, 2, 2), (3, 5, 3)],
)
def test_threads_fit_the_quota_of_the_worker_and_of_the_host(monkeypatch, own, hosts, threads):
    monkeypatch.setattr(cgroups, "cpu_quota", lambda: own)
    monkeypatch.setenv(cgroups.QUOTA_VARIABLE, str(hosts))
    with monkeypatch.context() as patch:
        patch.setattr(pinning, "allowed_cpus", lambda: range(9000, 9008))
        pinning.usable_cores.cache_clear()
        assert len(pinning.usable_cores()) == threads


@two_cores
@pytest.mark.parametrize(("quota", "threads", "warned"), [(1, 1, False), (1.5, 2, True), (0.5, 1, True), (2, 2, False)])
def test_threads_beyond_the_quota_give_a_warning(monkeypatch, quota, threads, warned):
    monkeypatch.setattr(cgroups, "cpu_quota", lambda: quota)
    assert (f"quota of {quota} CPU" in warnings_of_a_warm_up(threads).get("cpu_quota", "")) == warned


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_a_library_that_binds_the_importing_thread_takes_no_cpu_away():
    program = """
import os, types
from runner.machine import pinning
from runner.worker import implementations
bind = lambda *_: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
implementations._scenario_class = lambda context: types.SimpleNamespace(preload=bind)
implementations.backend_for = lambda context: None
implementations.preload(None)
print(len(pinning.allowed_cpus()), len(os.sched_getaffinity(0)))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.split() == [str(len(os.sched_getaffinity(0)))] * 2
