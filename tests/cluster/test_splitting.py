"""Shards, arrays and scripts, with no cluster."""

import csv
import re
import shutil

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from runner.cli import main
from runner.cluster.shards import shard
from runner.cluster.slurm import Limits, parse_limits
from runner.core.errors import UserError
from runner.spec.model import Spec
from tests.support.scripted import Script, use_script

SPEC = """
device = "cpu"
sweep = { model = ["some/a", "some/b", "some/c"] }
[[experiment]]
backend = "pytorch"
[[experiment]]
backend = "onnxruntime"
"""


@pytest.fixture
def project(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    (tmp_path / "wide.toml").write_text(SPEC)
    return tmp_path


def invoke(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@given(st.lists(st.text(min_size=1), unique=True, max_size=12), st.integers(1, 15))
def test_shards_are_even_and_hold_each_comparison_once_in_any_order(names, count):
    specs = [Spec.model_construct(name=name) for name in names]
    shares = [[spec.name for spec in shard(specs[:: (-1) ** i], f"{i}/{count}")] for i in range(1, count + 1)]
    assert sorted(name for share in shares for name in share) == sorted(names)
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_shards_merge_into_a_leaderboard_with_every_row_once(project, monkeypatch):
    use_script(monkeypatch, Script())
    for number in range(1, 5):
        assert invoke("run", "wide", "--shard", f"{number}/4", "--results", f"part{number}").exit_code == 0
        shutil.copytree(project / f"part{number}", project / "results", dirs_exist_ok=True)
    merged = invoke("leaderboard", "--format", "csv").stdout.lstrip("\ufeff").splitlines()
    assert [(row["model"], row["experiment"], bool(row["speedup"])) for row in csv.DictReader(merged)] == [
        (f"some/{model}", name, name != "pytorch") for model in "abc" for name in ("pytorch", "onnxruntime")
    ]


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "1/0", "", "a/b", "-1/2", "1/" + "9" * 5000], ids=lambda t: t[:5])
def test_a_bad_shard_is_refused(project, text):
    done = invoke("run", "wide", f"--shard={text}")
    assert done.exit_code == 2
    assert "write it as I/N" in done.stderr


def test_the_lower_of_slurms_two_limits_holds():
    config = "GresTypes  = gpu,mps\nMaxArraySize   = 4001\nSchedulerParameters = defer,max_array_tasks=300\n"
    assert parse_limits(config) == Limits(300, manages_gpus=True)
    assert parse_limits("GresTypes = (null)\nMaxArraySize = 7\n") == Limits(7, manages_gpus=False)
    with pytest.raises(UserError, match="no job arrays"):
        parse_limits("MaxArraySize = 0")


def test_a_dry_run_prints_a_script_for_each_array_and_writes_nothing(project):
    (project / "wide.toml").write_text(SPEC.replace("sweep = {", f"sweep = {{ seed = {list(range(400))},"))
    done = invoke("submit", "wide", "--dry-run", "--max-running", "8", "--set", "device=cuda", "--time", "1-00:00")
    assert re.findall(r"#SBATCH --array=(.*)", done.stdout) == ["0-1000%8", "0-198%8"]
    assert re.findall(r"\((\d+) \+ SLURM_ARRAY_TASK_ID", done.stdout) == ["0", "1001"]
    assert "#SBATCH --gres=gpu:1\n#SBATCH --time=1-00:00\n" in done.stdout
    assert "|| export CUDA_VISIBLE_DEVICES=\n" in done.stdout
    assert not (project / "results").exists()


@pytest.mark.parametrize(
    ("keys", "asked"),
    [
        ("", {"gres": "gpu:2"}),
        ('device = "cuda:1"\nscenario = "training"', {"gres": "gpu:3", "cpus-per-task": "2"}),
        ('device = "cpu"\nscenario = "training"', {"cpus-per-task": "2"}),
    ],
)
def test_slurm_is_asked_for_every_gpu_and_a_cpu_for_each_rank(project, keys, asked):
    experiment = '[[experiment]]\nbackend = "pytorch"\ngpus = 2'
    (project / "two.toml").write_text(f'model = "some/a"\ntiming.batch_size = 2\n{keys}\n{experiment}')
    script = invoke("submit", "two", "--dry-run").stdout
    assert dict(re.findall(r"#SBATCH --(gres|cpus-per-task)=(.*)", script)) == asked
    if "gres" in asked:
        assert "needs more than --gpus 1" in invoke("submit", "two", "--dry-run", "--gpus", "1").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["wide", "--partition", "a\ntouch x"], "give one word"),
        (["wide", "--gpus", "many"], "give a number"),
        (["wide", "--sbatch-arg=--gres=gpu:1"], "use --gpus"),
        (["wide", "--sbatch-arg=--array=0-3"], "use --tasks"),
        (["wide", "--sbatch-arg=other.sh"], "is no option"),
        (["wide", "--set", "device=cuda:1", "--gpus", "1"], "needs more than --gpus 1"),
        (["wide", "--launcher", "docker"], "use --launcher apptainer"),
        (["wide", "--strict"], "add --wait"),
        (["wide"], "login node"),
        (["--status"], "nothing was submitted"),
        ([], "name a spec"),
    ],
)
def test_a_fault_in_the_command_is_explained(project, arguments, message):
    done = invoke("submit", *arguments)
    assert done.exit_code == 2
    assert message in done.stderr
