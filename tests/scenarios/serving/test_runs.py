"""Whole runs under load: backends behind our queue, the real llama-server, and the page."""

import csv

import pytest

import runner
from runner.results.rows import rows_of
from tests.support.loads import serving
from tests.support.reports import runner as command
from tests.support.servers import scripted_command

TIMING = {"sequence_length": 16, "seconds": 1, "launches": 2}


def run(tmp_path, model, table, *experiments, timing=TIMING, **keys):
    spec = {"model": str(model), "scenario": "serving", "device": "cpu", "serving": table, "timing": timing}
    spec |= {"launcher": {"name": "process"}, "experiment": list(experiments), **keys}
    return runner.run(spec, results=tmp_path / "results", check=False)


def test_an_encoder_is_served_by_instances_and_scored_in_batches(tmp_path, tiny_bert):
    (rows := tmp_path / "rows.csv").write_text(
        "text,label\n" + "".join(f"{'good ' * n}film,{n % 2}\n" for n in range(12))
    )
    experiments = [
        {"name": "one", "backend": "onnxruntime"},
        {"name": "two", "backend": "onnxruntime", "instances": 2, "max_batch": 4},
    ]
    keys = {"dataset": {"path": str(rows)}, "price_per_hour": 3.6, "timing": TIMING | {"sequence_length": "dataset"}}
    done = run(tmp_path, tiny_bert, {"rate": 40, "concurrency": 4}, *experiments, **keys)
    assert [report.status for report in done] == ["ok", "ok"], done
    two = done["two"]
    assert (two.environment.runtime.details["instances"], two.quality.method["batch_size"]) == (2, 4)
    assert (two.alone.changed, two.alone.examples, done["one"].alone) == (0, 12, None)
    with (tmp_path / "results" / "leaderboard.csv").open(encoding="utf-8-sig") as file:
        at_rate, at_once = (row for row in csv.DictReader(file) if row["experiment"] == "two")
    assert (at_rate["phase"], float(at_rate["rate"]), at_rate["errors"], at_once["concurrency"]) == (
        "serve",
        40,
        "0",
        "4",
    )
    assert 0 < float(at_rate["goodput"]) <= 40.01 and at_rate["ttft_p50_ms"] == ""
    assert float(at_once["cost_per_million"]) == pytest.approx(1000 / float(at_once["goodput"]), rel=1e-3)
    assert float(at_once["speedup"]) > 0
    assert max(map(len, (line for line in repr(done).splitlines() if "/" not in line))) <= 80


def test_a_decoder_replays_a_trace_in_padded_batches(tmp_path, tiny_chat):
    lines = "".join(f"{n // 3 / 16},{4 + n % 7 if n != 9 else 900},{1 + n % 5}\n" for n in range(90))
    (trace := tmp_path / "trace.csv").write_text("seconds,prompt_tokens,output_tokens\n" + lines)
    timing = {"seconds": 1, "launches": 2}
    [report] = run(
        tmp_path, tiny_chat, {"trace": str(trace)}, {"backend": "pytorch", "max_batch": 3, "threads": 1}, timing=timing
    )
    assert report.status == "ok", report.reason
    found = report.shapes[0].under_load
    assert (found.requests, found.errors, found.changed) == (48, {}, 0)
    assert found.replayed and found.ttft.p50_ms and found.tpot.p50_ms


def test_llama_cpp_is_served_with_a_slot_for_each_user(tmp_path, tiny_gguf):
    llama = {"backend": "llama.cpp", "file": "f32.gguf", "threads": 1}
    experiments = llama | {"name": "f32"}, llama | {"name": "q8", "quantization": "Q8_0"}
    done = run(tmp_path, tiny_gguf, {"concurrency": 3}, *experiments, timing=TIMING | {"new_tokens": 24})
    assert [report.status for report in done] == ["ok", "ok"], done
    [row] = rows_of(done["q8"])
    assert (row["errors"], done["q8"].environment.runtime.details["slots"]) == (0, 3)
    assert row["output_tokens_per_s"] == pytest.approx(24 * row["throughput"])
    assert 0 < row["ttft_p50_ms"] < row["latency_p50_ms"] and row["speedup"]


@pytest.mark.parametrize(
    ("table", "options", "keys"),
    [
        ({"chat": True}, {}, {}),
        ({}, {"pooling": "mean"}, {"task": "feature-extraction", "timing": {"sequence_length": 16}}),
    ],
    ids=["chat", "embeddings"],
)
def test_llama_cpp_serves_its_other_paths(tmp_path, tiny_gguf, table, options, keys):
    llama = {"backend": "llama.cpp", "file": "f32.gguf", "threads": 1, "options": options}
    with serving(tmp_path, tiny_gguf, llama, {"rate": 20} | table, **keys) as serve:
        served = serve(0.5)
    assert (set(served.errors), served.first_errors) == ({""}, {})
    assert served.prompt_tokens > 32 * len(served.errors) if table else served.prompt_tokens == 16 * len(served.errors)


def test_a_server_that_dies_fails_and_the_others_capacity_is_drawn(tmp_path, tiny_chat, browser):
    steady = {"name": "steady", "backend": "server", "command": scripted_command(ttft_ms=10, slots=1)}
    dying = {"name": "dying", "backend": "server", "command": scripted_command(fault="die", fault_after=30)}
    done = run(tmp_path, tiny_chat, {"rate": "max"}, steady, dying, timing=TIMING | {"new_tokens": 1, "seconds": 1.5})
    assert "exited with code 7" in done["dying"].reason
    found = done["steady"].shapes[0].under_load
    assert {probe.holds for probe in found.probes} == {True, False}
    assert max(probe.per_s for probe in found.probes) <= 102
    command("leaderboard", tmp_path / "results", "--output", tmp_path / "page.html")
    browser.get((tmp_path / "page.html").as_uri())
    drawn = "return document.querySelectorAll(`#${arguments[0]} .point`).length"
    assert browser.execute_script(drawn, "load-curve") == len([each for each in found.probes if each.latency_p50_ms])
    assert browser.execute_script(drawn, "requests") == found.requests
