import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner import Comparison, Gate, UserError
from runner.cli.run import judge, load_for_launcher
from runner.spec.load import specs_from_tables
from runner.spec.schema import spec_schema
from tests.support.reports import report, runner, scored


def load(*sets, **tables):
    given = {"model": "org/model", "dataset": {"path": "org/data"}, "experiment": [{"backend": "pytorch"}]} | tables
    return specs_from_tables(given, "spec", sets)[0]


@given(st.integers(0, 10_000), st.sampled_from(["%", " %", "% "]))
def test_a_percentage_is_exactly_the_share(hundredths, sign):
    text = f"{hundredths // 100}.{hundredths % 100:02}{sign}"
    assert Gate(max_score_drop=text, min_agreement=text).limits() == dict.fromkeys(
        ["max_score_drop", "min_agreement"], float(f"{hundredths}e-4")
    )


def test_a_spec_and_set_take_percentages():
    gate = load("gate.min_agreement=99.5%", gate={"max_score_drop": "1%"}).gate
    assert gate.limits() == {"max_score_drop": 0.01, "min_agreement": 0.995}
    properties = spec_schema()["definitions"]["Gate"]["properties"]
    assert [key for key, option in properties.items() if "pattern" in json.dumps(option)] == [
        *gate.limits(),
        "max_error_rate",
    ]


@pytest.mark.parametrize("text", ["101%", "-1%", "%", "0,5%", "nan%", "inf%", "1%%", 99, True])
def test_what_is_no_share_is_refused(text):
    with pytest.raises(UserError, match=r"gate\.min_agreement"):
        load(gate={"min_agreement": text})


def test_an_experiment_inherits_strict_or_overrides_it():
    gates = [{"max_score_drop": "2%"}, {"strict": False}]
    experiments = [{"backend": "pytorch", "name": str(index), "gate": gate} for index, gate in enumerate(gates)]
    spec = load(gate={"strict": True}, experiment=experiments, timing={"seconds": 0})
    assert [spec.job(each).gate.strict for each in spec.experiment] == [True, False]


@pytest.mark.parametrize(
    ("in_gate", "flag", "code", "words"),
    [(None, False, 0, "is undecided"), (True, False, 3, "fails"), (False, True, 3, "fails")],
)
def test_an_unclear_check_is_undecided_unless_strict(tmp_path, capsys, in_gate, flag, code, words):
    gate = {"max_score_drop": 0.01, "strict": in_gate}
    reports = [report(gate=gate), report("new", gate=gate, quality=scored(65.5, (15.5, -3, 40), "perplexity"))]
    assert judge(reports, flag, tmp_path / "junit.xml") == code
    assert f"The gate {words}: 0 passed, 0 failed, 1 unclear" in capsys.readouterr().out
    assert ("<failure" if code else "<skipped") in (tmp_path / "junit.xml").read_text()
    assert Comparison(tuple(reports)).passes_gates(strict=flag) == (not code)


def spec_file(tmp_path):
    experiments = '[{ backend = "pytorch" }, { backend = "onnxruntime", gate = { strict = false } }]'
    (path := tmp_path / "demo.toml").write_text(f'model = "a/b"\ndataset.path = "a/c"\nexperiment = {experiments}')
    return str(path)


@pytest.mark.parametrize(
    ("sets", "said"),
    [
        (["gate.max_score_drop=1"], 'can never fail; if you mean 1 in 100, write "1%"'),
        (["gate.max_score_drop=2", "task=text-generation"], "lets the perplexity grow by 200%"),
        (["gate.min_agreement=0"], "gate.min_agreement = 0 can never fail"),
        (["gate.min_speedup=0"], "gate.min_speedup = 0 can never fail"),
        (["gate.max_score_drop=1%", "gate.min_agreement=1"], ""),
    ],
)
def test_check_and_run_warn_once_of_a_limit_that_can_never_fail(tmp_path, capsys, sets, said):
    done = runner("check", spec_file(tmp_path), *(f"--set={each}" for each in sets))
    assert done.exit_code == 0 and said in done.stderr and done.stderr.count("warning: demo: ") == bool(said)
    load_for_launcher([spec_file(tmp_path)], sets, [], None)
    assert capsys.readouterr().err == done.stderr


def test_the_flag_makes_every_gate_strict_for_the_advice_too(tmp_path):
    [spec] = load_for_launcher([spec_file(tmp_path)], ["gate.min_speedup=2"], [], None, strict=True)
    assert [spec.job(each).gate for each in spec.experiment] == [Gate(min_speedup=2, strict=True)] * 2
