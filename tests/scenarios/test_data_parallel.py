"""Two real ranks on the CPU. They are forks of the test's process, so they inherit what it patches."""

import os
import signal
import time

import psutil
import pytest
import torch
from torch.nn.parallel import DistributedDataParallel

from runner.contracts.requests import Load, Slice, Unload, Warm
from runner.core.errors import UserError
from runner.scenarios.training import rank as rank_module
from runner.scenarios.training.rank import Rank
from runner.worker.failures import RelayedError
from runner.worker.implementations import preload, scenario_for
from runner.worker.launch import Launch
from tests.faults.harness import until
from tests.support.contexts import context_for

CASE = {"batch_size": 5, "sequence_length": 8}


@pytest.fixture
def context(tmp_path, tiny_bert):
    def make(task="text-classification", **options):
        experiment = {"backend": "pytorch", "gpus": 2, "threads": 1, **options}
        keys = {"model": str(tiny_bert), "task": task, "scenario": "training", "timing": CASE}
        preload(context := context_for(tmp_path, experiment, **keys))
        return context

    return make


@pytest.fixture
def train(context, request):
    def make(*arguments, **options):
        request.addfinalizer((scenario := scenario_for(context(*arguments, **options))).close)
        return scenario

    return make


def process_id(rank):
    return os.getpid()


def processes_of(scenario):
    """The ranks, and then the agent."""
    ranks = [psutil.Process(pid) for pid in scenario.ranks.call(process_id)]
    return [*ranks, ranks[0].parent()]


def rows_and_cpus(rank):
    return [inputs["input_ids"].tolist() for inputs, _ in rank._own_parts], os.sched_getaffinity(0)


def weights_sum(rank):
    return sum(weight.double().sum().item() for weight in rank.model.parameters())


def test_ranks_divide_the_batch_and_the_cpus_and_update_one_model(train):
    scenario = train(gradient_accumulation=2)
    step, before = scenario.step(CASE), scenario.ranks.call(weights_sum)
    step.check_outputs()
    (first, first_cpus), (second, second_cpus) = scenario.ranks.call(rows_and_cpus)
    assert [len(part) for part in first + second] == [2, 1, 1, 1]
    assert len({tuple(row) for part in first + second for row in part}) == 5
    assert not first_cpus & second_cpus or len(os.sched_getaffinity(0)) == 1
    after = scenario.ranks.call(weights_sum)
    assert after[0] == after[1] != before[0]
    assert step.work == {"train_step": (5, "samples/s")}
    assert scenario.runtime().details.items() >= {"ranks": 2, "collectives": "gloo"}.items()


@pytest.mark.parametrize("options", [{"task": "feature-extraction"}, {"mixed_precision": "fp16"}, {"dtype": "bf16"}])
def test_unused_weights_and_16_bit_types_pass_the_proof(train, options):
    train(**options).step(CASE).check_outputs()


def test_a_step_lasts_as_long_as_its_slowest_rank_and_memory_adds_up(train, monkeypatch):
    monkeypatch.setattr(Rank, "_time_update", lambda rank, parts: [3.0, 7.0][rank.rank])
    monkeypatch.setattr("runner.scenarios.training.worker.allocator_peaks", lambda device: (100, 300))
    scenario = train()
    assert scenario.step(CASE).run() == {"train_step": [7]}
    assert scenario.allocator_peaks() == (200, 600)


def exchanging(combine):
    """A DDP whose exchange of gradients is faulty."""

    def make(*arguments, **options):
        def hook(state, bucket):
            (done := torch.futures.Future()).set_result(combine(bucket.buffer()))
            return done

        (model := DistributedDataParallel(*arguments, **options)).register_comm_hook(None, hook)
        return model

    return make


def summed(gradients):
    torch.distributed.all_reduce(gradients)
    return gradients


@pytest.mark.parametrize(
    ("combine", "dtype", "message"),
    [(lambda own: own, "bf16", "weights or gradients differ"), (summed, "fp32", "differ from the plain model's")],
)
def test_a_faulty_exchange_of_gradients_is_caught(train, monkeypatch, combine, dtype, message):
    monkeypatch.setattr(rank_module, "DistributedDataParallel", exchanging(combine))
    with pytest.raises(RelayedError, match=f"with gpus = 2, .*{message}"):
        train(dtype=dtype).step(CASE).check_outputs()


def test_ranks_that_get_the_same_rows_prove_nothing(train, monkeypatch):
    real = Rank._share_of
    monkeypatch.setattr(Rank, "_share_of", lambda self, batch, rank: real(self, batch, 0))
    with pytest.raises(RelayedError, match="same rows"):
        train().step(CASE).check_outputs()


def test_ranks_count_as_our_work_sleep_between_turns_and_end_with_the_launch(context, monkeypatch):
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr("runner.machine.pinning._confine", lambda *_: True)  # It would pin the test's process.
    monkeypatch.setattr("runner.worker.launch.warm_up", lambda *_: (1, True))
    launch = Launch(context())
    launch.load(Load())
    processes = processes_of(launch.scenario)

    def cpu_s():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    try:
        launch.warm(Warm(CASE))
        before = cpu_s()
        sliced = launch.slice(Slice(calls=15, first=0, rewarm=False))
        worked = cpu_s()
        time.sleep(0.5)
        assert cpu_s() - worked < 0.1
        assert sliced.cpu_s == pytest.approx(worked - before, abs=0.1) and sliced.cpu_s > 0.05
        listening = [each for process in processes for each in process.net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in listening} <= {"127.0.0.1", "::1"}
    finally:
        launch.unload(Unload())
    assert not any(process.is_running() for process in processes)


def run_out_of_gpu_memory(rank):
    if rank.rank == 1:
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
    rank.time_step()  # It waits for the other for good.


def test_one_ranks_error_keeps_its_meaning_and_ends_all(train):
    scenario = train()
    scenario.step(CASE)
    processes = processes_of(scenario)
    with pytest.raises(RelayedError) as raised:
        scenario.ranks.call(run_out_of_gpu_memory)
    assert (raised.value.event.status, raised.value.event.lacks) == ("out_of_memory", "gpu")
    assert not any(process.is_running() for process in processes)


def has_ended(process):
    """An orphan may stay a zombie, where nothing reaps it."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("victim", "message"), [(1, "rank 1 was killed by SIGKILL"), (2, "agent ended")])
def test_a_death_is_named_and_leaves_no_process(train, victim, message):
    scenario = train()
    step, processes = scenario.step(CASE), processes_of(scenario)
    processes[victim].send_signal(signal.SIGKILL)
    with pytest.raises(UserError, match=message):
        while True:
            step.run()
    until(lambda: all(map(has_ended, processes)), "the ranks to end")
