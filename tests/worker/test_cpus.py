import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from runner.worker import cpus


@pytest.mark.skipif(len(cpus.usable_cores()) < 2, reason="needs two cores")
def test_busy_threads_get_a_core_each():
    def work():
        other = pool.submit(hashlib.sha256, bytes(20_000_000))
        hashlib.sha256(bytes(20_000_000))
        other.result()

    with ThreadPoolExecutor(1) as pool:
        try:
            assert cpus.pin_busy_threads(work, threads=1) == 0
            assert cpus.pin_busy_threads(work, threads=2) == 2
            masks = os.sched_getaffinity(0), pool.submit(os.sched_getaffinity, 0).result()
        finally:
            cpus.unpin()
    assert masks == tuple({core} for core in cpus.usable_cores()[:2])
    assert os.sched_getaffinity(0) == set(cpus.allowed_cpus())


@pytest.mark.parametrize(("text", "cores"), [("max 100000", None), ("150000 100000", 1), ("400000 100000", 4)])
def test_the_cgroup_quota(monkeypatch, text, cores):
    monkeypatch.setattr(cpus, "_read", lambda path: text if path.endswith("cpu.max") else "")
    assert cpus._quota() == cores
