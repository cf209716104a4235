"""The specs, commands and code that the manual shows are ones that the product accepts."""

import ast
import re
import shlex
import tomllib
from itertools import pairwise

import click
import pytest
from click.testing import CliRunner

import runner
from runner.cli import main
from runner.spec.load import load_specs, specs_from_tables
from tests.docs.manual import ROOT, blocks

# What a fragment of a spec leaves out.
SURROUNDINGS = {"model": "some/model", "dataset": {"path": "reviews.csv"}, "experiment": [{"backend": "pytorch"}]}
# What the examples suppose that the reader has.
FILES = ("reviews.csv", "mine.csv", "exports/model.onnx", "bert.txt", "bert.parquet")
FILES += ("piqa.jsonl", "test.jsonl", "train.jsonl", "prompts.txt", "models/chat-f16.gguf", "requests.csv")
FILES += ("news.jsonl", "queries.csv", "clips/metadata.csv", "models.py", "metrics.py", "rows.npz")
FILES += ("checkpoint.pt", "results/bert-ort/RUN/ort-int8.json")
FOLDERS = (
    "results",
    "from-the-gpu-box",
    "main-results",
    "pr-results",
    "results/bert-ort",
    "shipped",
    "scifact",
    "part1",
    "part2",
    "part3",
    "part4",
)


def cases(found):
    return [pytest.param(text, id=f"{page}-{number}") for number, (page, text) in enumerate(found)]


def specs():
    """The TOML blocks, but for those that belong in a pyproject.toml."""
    return [(page, text) for page, text in blocks("toml") if "[project" not in text]


def commands():
    found = [
        (page, re.findall(r"(?:^|\s)runner ([^\n|#]+)", re.sub("#.*", "", text))) for page, text in blocks("sh", "yaml")
    ]
    return [(page, line.strip()) for page, lines in found for line in lines]


def parse(line):
    """Give the subcommand's context, without running it."""
    command, arguments = main, shlex.split(line)
    while isinstance(command, click.Group):
        name, command, arguments = command.resolve_command(click.Context(command), arguments)
    return command.make_context(name, arguments)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for name in FOLDERS:
        (tmp_path / name).mkdir(exist_ok=True)
    for name in ("kernels", "traces"):
        (tmp_path / name).symlink_to(ROOT / "specs" / name)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_examples_are_found():
    assert len(specs()) >= 10
    assert len(commands()) >= 30


@pytest.mark.parametrize("text", cases(specs()))
def test_a_spec_is_valid(text, folder):
    tables = tomllib.loads(text)
    if "scenario" not in tables:
        tables = SURROUNDINGS | tables
    assert specs_from_tables(tables, "example")


@pytest.mark.parametrize("line", cases(commands()))
def test_a_command_parses_and_its_ready_spec_takes_its_overrides(line, folder):
    assert parse(line).args == []
    words = shlex.split(line)
    sets = [value for flag, value in pairwise(words) if flag == "--set"]
    if words[0] in ("run", "tune", "check") and not words[1].endswith(".toml"):
        assert load_specs(words[1], sets)


def test_a_wrong_flag_does_not_parse():
    with pytest.raises(click.NoSuchOption):
        parse("cache prune --newer-than 3")


def test_the_walkthrough_builds_a_valid_spec(folder):
    def shown(language):
        return next(text for page, text in blocks(language) if page == "walkthrough.md")

    (folder / "reviews.csv").write_text(shown("csv"))
    (folder / "distilbert").mkdir()
    init, *others = [
        shlex.split(line) for page, line in commands() if page == "walkthrough.md" and "model.toml" in line
    ]
    model = folder / init[1]  # A folder of that name stands in for the Hub.
    model.mkdir()
    (model / "config.json").write_text('{"model_type": "bert", "architectures": ["BertForSequenceClassification"]}')
    assert CliRunner().invoke(main, init).exit_code == 0
    spec = folder / "model.toml"
    spec.write_text(spec.read_text().partition("\n[gate]")[0] + "\n" + shown("toml"))
    only = [f"--only={name}" for name in parse(shlex.join(others[-2])).params["only"]]
    checked = CliRunner().invoke(main, ["check", "model.toml", *only])
    assert (checked.exit_code, "ort-int8" in checked.output) == (0, True), checked.output


def test_the_python_examples_import_what_is_exported():
    trees = [ast.parse(text) for page, text in blocks("python") if page in ("api.md", "backends.md")]
    imports = [node for tree in trees for node in tree.body if isinstance(node, ast.ImportFrom)]
    assert imports
    assert {name.name for node in imports for name in node.names} <= set(runner.__all__)


def test_the_make_targets_exist():
    shown = {
        target
        for _, text in blocks("sh")
        for line in re.findall(r"^make ([a-z -]+)", text, re.M)
        for target in line.split()
    }
    assert {"bench", "test"} <= shown <= set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M))
