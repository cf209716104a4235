"""How often a run loads a model. A large one takes minutes each time."""

from collections import Counter
from pathlib import Path

import pytest

import runner
from runner.contracts.protocol import Replied
from runner.core.records import Artifact
from tests.support.scripted import killed

LAUNCHES = 3


@pytest.fixture
def loads(script, tmp_path):
    def loads(names, **timing):
        experiments = [{"name": name, "backend": "pytorch"} for name in names]
        timing |= {"seconds": 0.1, "launches": LAUNCHES}
        spec = {"model": "some/model", "device": "cpu", "timing": timing, "experiment": experiments}
        runner.run(spec, results=tmp_path / "results", check=False)
        return Counter(script.names("Load"))

    return loads


def test_all_shapes_share_one_cold_start_and_the_launches(loads):
    assert loads("abc", batch_size=[1, 8], sequence_length=[16, 64]) == dict.fromkeys("abc", 1 + LAUNCHES)


def test_each_is_loaded_first_in_its_share_of_the_launches(script, loads):
    loads("abc")
    assert script.names("Load")[-3 * LAUNCHES :] == list("abcbcacab")


def test_the_baseline_is_launched_again_for_each_group(loads):
    assert loads("abcdefg") == dict.fromkeys("bcdefg", 1 + LAUNCHES) | {"a": 1 + 2 * LAUNCHES}


def test_candidates_that_do_not_fit_beside_the_baseline_share_its_launches(script, loads, monkeypatch):
    monkeypatch.setattr("runner.machine.cpus.free_ram_mb", lambda: 2 * script.peak_ram_mb)
    assert (loads("abcd"), script.most_loaded) == (dict.fromkeys("abcd", 1 + LAUNCHES), 1)


def test_a_finished_baseline_is_not_loaded_for_a_partner_that_runs_no_shape(script, loads):
    script.fault = lambda name, sent: killed() if (name, sent.op) == ("g", "MeasureCosts") else None
    assert loads("abcdefg") == dict.fromkeys("abcdef", 1 + LAUNCHES) | {"g": 1}


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize(("size_mb", "read_ahead"), [(50, True), (10**9, False)])
def test_weights_on_a_cold_disk_cost_no_second_cold_start(script, loads, tmp_path, size_mb, read_ahead):
    """They are read ahead if the page cache can hold them. If it cannot, a repeat would wait just as long."""

    def disk(_, sent):
        if sent.op == "Build":
            read.append(bytes_read())
            return Replied(reply=Artifact(path=str(weights), size_mb=size_mb))
        if sent.op == "MeasureCosts":
            read.append(bytes_read())
            disk_mb = 0 if read[-1] - read[0] >= 50e6 else size_mb
            return Replied(reply={"first_call_ms": 9, "by_phase": {"forward": {}}, "disk_mb": disk_mb})
        return None

    with (weights := tmp_path / "weights").open("wb") as file:
        file.truncate(50_000_000)
    script.fault, read = disk, []
    assert (loads("a"), read[-1] - read[0] >= 50e6) == ({"a": 1 + LAUNCHES}, read_ahead)
