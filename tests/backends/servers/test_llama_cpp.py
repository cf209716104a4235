"""The real llama-server, on a tiny model that PyTorch runs too."""

import csv
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import runner
from runner.cli import main
from runner.core.errors import UserError
from runner.results.rows import rows_of
from runner.results.store import find_reports, load_report
from runner.scenarios.inference.streamed import phases_of
from runner.tasks.common.features import read_lines
from runner.tasks.text_generation.asking import likelihoods
from tests.support.contexts import context_for
from tests.support.decoders import session_for
from tests.support.questions import save_rows
from tests.support.scoring import scored
from tests.support.servers import require

LLAMA = {"backend": "llama.cpp", "file": "f32.gguf", "threads": 1}
# With keys and values in fp32 too, it computes what PyTorch does.
EXACT = LLAMA | {"options": {"cache_type_k": "f32", "cache_type_v": "f32", "flash_attn": "off"}}
PROMPT = list(range(40, 104))
QUESTIONS = [{"question": f"Is {n} é?", "a": f"yes {n}", "b": "東京 no", "label": n % 2} for n in range(24)]
TIMING = {"sequence_length": 16, "new_tokens": 48, "seconds": 0.05, "launches": 2}


def test_it_reads_back_what_runs(open_session, tiny_gguf, warnings):
    runtime = open_session(LLAMA, tiny_gguf, batch_size=3).runtime()
    assert (runtime.device, runtime.dtype, runtime.threads) == ("cpu", "fp32", 1)
    assert {"slots": 3, "context_size": 256, "gpu_layers": "0", "token_ids": True}.items() <= runtime.details.items()
    assert runtime.details["version"]
    lacks_vectors = "avx2" in Path("/proc/cpuinfo").read_text() and "AVX2" not in runtime.details["instructions"]
    assert "slow_build" in warnings() or not lacks_vectors


def test_a_model_that_writes_broken_characters_is_timed_and_no_prompt_is_cached(open_session, tiny_gguf):
    session, random = open_session(LLAMA, tiny_gguf, batch_size=2), np.random.default_rng(0)
    for prompts in [[PROMPT, PROMPT]] * 2 + random.integers(0, 256, (10, 2, 64)).tolist():
        assert [row[-1][1] for row in session.stream(prompts, 16).arrivals] == [16, 16]
    assert phases_of(session.stream([PROMPT], 1), 1)["prefill"][0] > 0


def test_a_cache_that_is_on_after_all_is_found(open_session, tiny_gguf):
    session = open_session(LLAMA, tiny_gguf)
    session._connection.profile.prompt_cache = True
    session.stream([PROMPT], 1)
    with pytest.raises(UserError, match="took 63 of a prompt's tokens from its cache"):
        session.stream([PROMPT], 1)


def test_its_likelihoods_are_pytorchs_also_for_parts_of_characters(open_session, tiny_gguf, tmp_path):
    tokens = [*np.random.default_rng(0).integers(0, 256, 40).tolist(), 256]
    ours = open_session(EXACT, tiny_gguf).likelihoods(tokens, 30)
    theirs = likelihoods(session_for(context_for(tmp_path, model=str(tiny_gguf))), tokens, 30)
    np.testing.assert_allclose(ours.log_p, theirs.log_p, atol=2e-3)
    assert ours.likeliest.tolist() == theirs.likeliest.tolist()


def test_choices_are_scored_as_pytorch_scores_them(tmp_path, tiny_gguf):
    path, keys = save_rows(tmp_path / "q.jsonl", QUESTIONS), {"scoring": "choices", "choices": ["a", "b"], "chat": True}
    baseline = scored(tmp_path / "0", tiny_gguf, path, **keys)
    quality = scored(tmp_path / "1", tiny_gguf, path, EXACT, baseline=baseline, batch_size=3, **keys).quality
    assert (quality.score, quality.agreement) == (baseline.quality.score, 1)
    assert quality.against_baseline["log_likelihood_error"] < 0.01


def test_answers_are_pytorchs_as_far_as_those_are_text(tmp_path, tiny_gguf):
    path = save_rows(tmp_path / "q.jsonl", [{"question": row["question"]} for row in QUESTIONS])
    both = [
        scored(tmp_path / str(n), tiny_gguf, path, each, scoring="answers", max_new_tokens=4)
        for n, each in enumerate((None, EXACT))
    ]
    theirs, ours = ([row["output"] for row in read_lines(each.context.scratch / "predictions.jsonl")] for each in both)
    starts = [text.partition("\ufffd")[0].strip() for text in theirs]
    assert sum(map(len, starts)) > 5
    assert all(text.startswith(start) for text, start in zip(ours, starts, strict=True))


@pytest.mark.parametrize("order", [(None, EXACT), (EXACT, None)], ids=["candidate", "baseline"])
def test_perplexity_and_divergence_pair_with_pytorchs(tmp_path, tiny_gguf, order):
    (path := tmp_path / "text.txt").write_text("A plain text, with an é in it. " * 10)
    baseline = scored(tmp_path / "0", tiny_gguf, path, order[0], max_length=100)
    quality = scored(tmp_path / "1", tiny_gguf, path, order[1], baseline=baseline, max_length=100).quality
    assert (quality.score, quality.agreement) == (pytest.approx(baseline.quality.score, rel=1e-3), 1)
    assert 0 <= quality.against_baseline["kl_divergence"] < 1e-5
    assert "mean of 106 evenly spaced" in quality.method["kl_divergence"]


def test_it_quantizes_through_the_cache_and_refuses_to_do_so_twice(open_session, tiny_gguf, tmp_path):
    from runner.contracts.requests import Build

    def built(**keys):
        return Build().answer(context_for(tmp_path, LLAMA | keys, model=str(tiny_gguf)))

    assert open_session(LLAMA | {"quantization": "q4_k_m"}, tiny_gguf).runtime().details["quantization"] == "Q4_K_M"
    artifact = built(quantization="Q4_K_M")
    assert artifact.cached and artifact.size_mb < built().size_mb / 3
    with pytest.raises(UserError, match=r"give it a file of 16 or 32 bits(.|\n)*requantizing"):
        built(file=artifact.path, quantization="Q4_0")


def test_a_file_alone_brings_its_own_tokenizer(open_session, tiny_gguf, tmp_path):
    (tmp_path / "alone").mkdir()
    file = shutil.copy(tiny_gguf / "f32.gguf", tmp_path / "alone")
    assert open_session(LLAMA | {"file": file}, None).runtime().details["token_ids"]


def test_a_missing_damaged_or_foreign_file_is_named(open_session, tiny_gguf, tmp_path):
    with pytest.raises(UserError, match=r"has no file f16.gguf; correct `file`. It has: f32.gguf"):
        open_session(LLAMA | {"file": "f16.gguf"}, tiny_gguf)
    (cut := tmp_path / "cut.gguf").write_bytes((tiny_gguf / "f32.gguf").read_bytes()[:-5000])
    with pytest.raises(UserError, match=r"did not start(.|\n)*corrupted or incomplete"):
        open_session(LLAMA | {"file": str(cut)}, tiny_gguf)
    with pytest.raises(UserError, match="another vocabulary"):
        open_session(LLAMA | {"file": str(tiny_gguf / "f32.gguf")}, "distilbert/distilgpt2").runtime()


def test_a_model_is_converted_where_the_converter_is_on_the_path(open_session, tiny_gguf, tmp_path):
    """No package has the converter. This stand-in takes its arguments."""
    with pytest.raises(UserError, match=r"no program convert_hf_to_gguf.py.*name a GGUF file in `file`"):
        open_session({"backend": "llama.cpp"}, tiny_gguf)
    (converter := tmp_path / "convert_hf_to_gguf.py").write_text(
        f"#!{sys.executable}\nimport shutil, sys\n_, folder, a, file, b, kind = sys.argv\n"
        "assert (a, b) == ('--outfile', '--outtype')\nshutil.copy(f'{folder}/{kind}.gguf', file)"
    )
    converter.chmod(0o755)
    experiment = {"backend": "llama.cpp", "dtype": "fp32", "env": {"PATH": f"{tmp_path}:{os.environ['PATH']}"}}
    assert open_session(experiment, tiny_gguf).runtime().dtype == "fp32"


def test_any_server_that_is_llama_cpp_gets_its_profile(open_session, tiny_gguf):
    command = ["llama-server", "-m", "{model}", "--port", "{port}", "-t", "{threads}", "-c", "{context_size}"]
    session = open_session({"backend": "server", "command": command, "file": "f32.gguf", "threads": 1}, tiny_gguf)
    assert session.runtime().threads == 1
    assert np.isfinite(session.likelihoods(PROMPT, 3).log_p).all()


def test_a_run_is_gated_and_resumed(tmp_path, tiny_gguf, monkeypatch):
    import tomli_w

    monkeypatch.chdir(tmp_path)
    model = shutil.copytree(tiny_gguf, tmp_path / "model")
    experiments = [LLAMA | {"name": "f32"}, LLAMA | {"name": "q8", "quantization": "Q8_0"}]
    spec = {
        "model": "model",
        "device": "cpu",
        "timing": TIMING,
        "gate": {"min_speedup": 1000},
        "experiment": experiments,
    }
    Path("spec.toml").write_text(tomli_w.dumps(spec))

    def run(*flags):
        done = CliRunner().invoke(main, ["run", "spec.toml", "--launcher", "process", *flags])
        assert done.exit_code == 3, done.output
        return {report.experiment: report for report in map(load_report, find_reports(Path("results")))}

    first = run()
    rows = {row["phase"]: row for row in rows_of(first["q8"])}
    assert set(rows) == {"prefill", "decode", "generate"} and rows["decode"]["speedup"] > 0
    assert (rows["decode"]["quantization"], rows["decode"]["model"]) == ("Q8_0", str(model / "f32.gguf"))
    assert "that hold the model" in first["q8"].shapes[0].phases["decode"].cost.methods["peak_ram_mb"]
    assert run("--resume")["q8"].finished_at == first["q8"].finished_at
    done = CliRunner().invoke(main, ["export", str(next(Path("results").rglob("q8.json"))), "shipped"])
    assert done.exit_code == 0, done.output
    [weights], script = Path("shipped").glob("*.gguf"), Path("shipped/serve.sh").read_text()
    assert weights.read_bytes() == Path(first["q8"].artifact.path).read_bytes()
    assert ("llama-server" in script, weights.name in script, str(tmp_path.parent) in script) == (True, True, False)
    assert CliRunner().invoke(main, ["verify", "shipped"]).exit_code == 0
    with (model / "f32.gguf").open("ab") as file:
        file.write(bytes(32))
    assert run("--resume")["q8"].finished_at > first["q8"].finished_at


def test_it_runs_in_an_image_that_has_only_llama_cpp(tmp_path, tiny_gguf, docker_engine):
    image = os.environ.get("RUNNER_TEST_LLAMA_IMAGE")
    require(image, "RUNNER_TEST_LLAMA_IMAGE, which `.ci/llama-cpp` prints", "RUNNER_REQUIRE_LLAMA_CPP")
    experiment = LLAMA | {"image": image, "quantization": "Q8_0"}
    spec = {"model": str(tiny_gguf), "device": "cpu", "timing": TIMING, "experiment": [experiment]}
    [report] = runner.run(spec, results=tmp_path)
    assert (report.status, report.environment.launcher) == ("ok", "docker"), report.reason
    assert report.environment.base_image == f"{image}@{docker_engine.api.inspect_image(image)['Id']}"
    assert report.shapes[0].phases["decode"].throughput > 0


def test_tune_quantizes_a_file_that_has_no_model_beside_it(tmp_path, tiny_gguf, monkeypatch):
    import tomli_w

    monkeypatch.chdir(tmp_path)
    shutil.copy(tiny_gguf / "f32.gguf", tmp_path)
    save_rows(tmp_path / "q.jsonl", QUESTIONS)
    dataset = {"path": "q.jsonl", "scoring": "answers", "max_new_tokens": 2, "columns": {"reference": ""}}
    spec = {"device": "cpu", "dataset": dataset, "timing": TIMING, "experiment": [LLAMA]}
    Path("spec.toml").write_text(tomli_w.dumps(spec))
    only = ["--only", "*q8_0", "--only", "onnxruntime", "--min-agreement", "0.1"]
    done = CliRunner().invoke(main, ["tune", "spec.toml", "--launcher", "process", *only], catch_exceptions=False)
    assert done.exit_code in (0, 3), done.output  # Whether so small a model gains is not the point.
    assert "the baseline is only a file of weights" in done.output
    [search] = Path("results").rglob("search.csv")
    [tried] = [row for row in csv.DictReader(search.open(encoding="utf-8-sig")) if row["candidate"] == "llama.cpp-q8_0"]
    assert float(tried["search_speedup"]) > 0
