"""Tasks of lm-eval on our backends, against the harness run alone on its own transformers model."""

import json
from importlib.util import find_spec

import pytest

from runner.core.errors import UserError
from runner.tasks.common.features import read_lines
from tests.support.questions import save_rows
from tests.support.scoring import encoded, scored
from tests.support.servers import require

ROWS = [
    {"q": f"What is {n}? ", "options": ["yes", f"no {n}", "é"], "gold": n % 3, "text": f"Line {n}." * 9}
    for n in range(12)
]
TASKS = {
    "choice": {
        "output_type": "multiple_choice",
        "doc_to_choice": "options",
        "doc_to_target": "gold",
        "metrics": ["acc", "acc_norm"],
    },
    "word": {"output_type": "loglikelihood", "doc_to_target": "text", "metrics": ["perplexity", "acc"]},
    "text": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "text",
        "metrics": ["word_perplexity"],
    },
    "write": {"output_type": "generate_until", "doc_to_target": "text", "metrics": ["chrf"]},
}
TASKS["write"]["generation_kwargs"] = {"until": ["a"], "max_gen_toks": 8, "do_sample": False}


@pytest.fixture(autouse=True)
def harness():
    require(find_spec("lm_eval"), "the extra lm-eval", "RUNNER_REQUIRE_LM_EVAL")


def save_task(folder, kind, **keys):
    task = {"task": kind, "dataset_path": "json", "test_split": "train", "doc_to_text": "q"} | TASKS[kind] | keys
    task["dataset_kwargs"] = {"data_files": str(save_rows(folder / "rows.jsonl", ROWS)), "cache_dir": str(folder / "c")}
    task["metric_list"] = [{"metric": name} for name in task.pop("metrics")]
    (folder / "task.yaml").write_text(json.dumps(task))
    return folder / "task.yaml"


def alone(model, path, **settings):
    from lm_eval import simple_evaluate
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    loaded = HFLM(str(model), device="cpu", dtype="float32", max_length=settings.pop("max_length", None))
    manager = TaskManager(include_defaults=False)
    results = simple_evaluate(loaded, tasks=[str(path)], task_manager=manager, bootstrap_iters=0, **settings)
    return next(iter(results["results"].values())), next(iter(results["samples"].values()))


@pytest.mark.parametrize(
    ("kind", "ours", "theirs"),
    [
        ("choice", {"limit": 9}, {"limit": 9}),
        ("choice", {"chat": True, "shots": {"count": 2}}, {"apply_chat_template": True, "num_fewshot": 2}),
        ("word", {}, {}),
        ("text", {"max_length": 20}, {"max_length": 20}),
        ("write", {}, {}),
    ],
)
def test_it_gives_what_the_harness_gives_alone(tmp_path, tiny_chat, kind, ours, theirs):
    path = save_task(tmp_path, kind)
    scoring = scored(tmp_path / "s", tiny_chat, path, scoring="lm-eval", **ours)
    (figures, samples), quality = alone(tiny_chat, path, **theirs), scoring.quality
    assert (quality.metric, quality.examples) == (TASKS[kind]["metrics"][0], len(samples))
    assert quality.score == pytest.approx(figures[f"{quality.metric},none"], rel=1e-3)
    kept = list(read_lines(scoring.context.scratch / "samples.jsonl"))
    assert [each["text"] for each in kept] == [each["arguments"][0][0] for each in samples]
    if kind == "choice":
        assert [each["value"] for each in kept] == [each["acc"] for each in samples]
    if kind == "write":
        assert [each["answer"] for each in kept] == [each["filtered_resps"][0] for each in samples]


def test_its_examples_feed_the_paired_interval_on_an_engine_too(tmp_path, tiny_gguf):
    path, keys = save_task(tmp_path, "choice"), {"scoring": "lm-eval", "metric": "acc_norm", "part": [0, 0.5]}
    baseline = scored(tmp_path / "0", tiny_gguf, path, **keys)
    experiment = {"backend": "llama.cpp", "file": "f32.gguf", "threads": 1}
    quality = scored(tmp_path / "1", tiny_gguf, path, experiment, baseline=baseline, **keys).quality
    assert (quality.metric, quality.examples, quality.agreement, quality.score_delta) == ("acc_norm", 6, 1, 0)
    assert quality.score_delta_low < 0 < quality.score_delta_high
    assert quality.score == quality.metrics["acc_norm,none"]


@pytest.mark.parametrize(
    ("kind", "task", "keys", "message"),
    [
        ("write", {"generation_kwargs": {"do_sample": True, "temperature": 0.7}}, {}, "only greedily"),
        ("choice", {"unsafe_code": True}, {}, "set trust_remote_code"),
        ("choice", {}, {"metric": "f1"}, "one of: acc,none, acc_norm,none"),
        ("choice", {}, {"split": "test"}, "whose task says how its data is read"),
        ("choice", {"test_split": "absent"}, {}, "lm-eval cannot load the task"),
    ],
)
def test_what_cannot_be_done_is_refused(tmp_path, tiny_chat, kind, task, keys, message):
    with pytest.raises(UserError, match=message):
        encoded(tmp_path / "s", tiny_chat, save_task(tmp_path, kind, **task), scoring="lm-eval", **keys)
