import pytest
from selenium.webdriver.support.select import Select

from runner.core.records import ChangedExample, Cost, Notice
from runner.results.report import Provenance
from tests.support.reports import HOSTILE, disturbed, failed, phase, report, runner, save, scored, shape

NASTY = "</script><img src=x onerror='window.hacked=1'><!--"


@pytest.fixture
def page(browser, tmp_path):
    def show(*reports):
        runner("leaderboard", save(tmp_path, *reports), "--output", tmp_path / "page.html")
        browser.get((tmp_path / "page.html").as_uri())
        return browser

    yield show
    # A script's error shows here, and so does anything that the page's policy had to block.
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []
    assert browser.execute_script("return [performance.getEntriesByType('resource').length, window.hacked]") == [
        0,
        None,
    ]


def texts(page, selector):
    return page.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent.trim())", selector
    )


def drawn(page, chart, key):
    return page.execute_script(f"return document.getElementById('{chart}').data.map(trace => trace.{key})")


def test_charts_mark_a_disturbed_time_or_leave_it_out(page):
    page = page(report(), report("fast", 25, 4), disturbed(report(run=2)), disturbed(report("fast", 90, run=2)))
    assert page.find_element("css selector", ".advice:not([hidden]) .headline").text.startswith("No advice")
    assert texts(page, "#speedups, #scaling") == ["The timing was disturbed."] * 2
    assert "fast (disturbed)" in texts(page, "#latencies .ytick")
    assert drawn(page, "history", "y") == [[100], [25]]


def test_charts_draw_the_figures_and_follow_the_controls(page):
    def timed(name, ms, speedup, **fields):
        shapes = [shape(size, forward=phase(ms * size, speedup)) for size in (1, 8)]
        return report(name, shapes=shapes, **fields)

    quality = scored(0.9, (-0.01, -0.03, 0.0))
    page = page(
        timed("fast", 25, 4, run=2, quality=quality),
        timed("base", 100, None, run=3, quality=scored(0.91)),
        timed("fast", 20, (5, 4.5, 6), run=3, quality=quality),
        report("alone", 7, hardware="Other", run=1),
        failed("broken", run=3),
    )
    assert page.find_element("css selector", ".advice:not([hidden]) .headline").text.startswith(
        "Ship fast: 5.00x faster"
    )
    assert "the worker crashed" in texts(page, "#failures")[0]
    assert (drawn(page, "tradeoff", "x"), drawn(page, "tradeoff", "y")) == ([[20], [100]], [[0.9], [0.91]])
    assert drawn(page, "tradeoff", "error_y")[0]["arrayminus"] == [pytest.approx(0.02)]
    bars = drawn(page, "speedups", "error_x")[1]
    assert (drawn(page, "speedups", "x")[1], bars["arrayminus"], bars["array"]) == ([5], [0.5], [1])
    assert drawn(page, "latencies", "x")[0] == [19.6, 19.6, 20, 20, 21, 21]
    assert drawn(page, "scaling", "y") == [[50, 6.25], [10, 1.25]]
    assert drawn(page, "history", "y") == [[25, 20], [100]]
    for chart in ("tradeoff", "speedups", "latencies", "scaling", "history"):
        assert texts(page, f"#{chart} svg .point")
    Select(page.find_element("id", "case")).select_by_visible_text("8 x 128")
    Select(page.find_element("id", "measure")).select_by_value("speedup")
    assert (drawn(page, "tradeoff", "x"), drawn(page, "history", "y")) == ([[160], [800]], [[4, 5]])
    Select(page.find_element("id", "view")).select_by_index(1)
    assert drawn(page, "tradeoff", "x") == [[7]] and "No experiment" in texts(page, "#speedups")[0]


def test_the_table_sorts_by_value_and_filters(page):
    page = page(report(), report("nine", 9, 11.1), report("slow", 1000, 0.1), failed("broken"))

    def after_click(heading):
        page.find_element("xpath", f"//th/button[.='{heading}']").click()
        return [text.split()[0] for text in texts(page, "#results td.experiment")]

    assert after_click("Median") == ["nine", "base", "slow", "broken"]
    assert after_click("Median") == ["slow", "base", "nine", "broken"]
    assert after_click("Speedup")[:2] == ["nine", "slow"]
    assert after_click("Experiment") == ["base", "broken", "nine", "slow"]
    page.find_element("id", "filter").send_keys("NINE")
    assert texts(page, "#results tr:not([hidden]) td.experiment") == ["nine demo"]


def test_names_and_examples_stay_text(page):
    changed = [ChangedExample(row=3, text=NASTY, label=NASTY, baseline="a", candidate=NASTY)]
    notice = Notice(code="c", message=NASTY, remedy=NASTY)
    fields = {"spec": NASTY, "hardware": NASTY, "model": NASTY, "warnings": [notice]}
    quality = scored(0.9, metric=NASTY, changed_examples=changed)
    page = page(*(report(name, 20, 5, quality=quality, **fields) for name in HOSTILE), failed(NASTY, reason=NASTY))
    assert sorted(texts(page, "#legend li")) == sorted(HOSTILE)
    assert {"<b>%{x}</b>", "=SUM(A1)", "[red]"} <= set(texts(page, "#speedups .ytick text"))
    assert texts(page, "#tradeoff .ytitle") == [NASTY]  # Its direction is not known.
    assert texts(page, ".examples td")[:3] == ["3", NASTY, NASTY] and NASTY in texts(page, "#environment dd")
    assert texts(page, "main img, main script") == []


def test_a_page_of_failures_alone_opens_and_keeps_the_licence(page):
    page = page(failed("broken"))
    assert texts(page, "#results td.rank") == ["failed"]
    assert "Permission is hereby granted" in texts(page, "#plotly-licence")[0]


def test_history_goes_by_commit_and_joins_neither_two_models_nor_two_machines(page):
    def at(run, ms, host="one", **fields):
        return report("base", ms, run=run, provenance=Provenance(commit=str(run) * 40, host_id=host), **fields)

    page = page(at(1, 10), at(2, 50, model="org/other"), at(3, 30, "two"), at(4, 11), at(5, 70, hardware="Other"))
    Select(page.find_element("id", "view")).select_by_index(1)
    assert (drawn(page, "history", "x"), drawn(page, "history", "y")) == ([[0, 3], [1], [2]], [[10, 11], [50], [30]])
    assert texts(page, "#history .xtick") == [str(run) * 7 for run in (1, 2, 3, 4)]
    assert texts(page, ".advice:not([hidden]) .subject b") == ["org/model"]


@pytest.mark.parametrize("width", [400, 1300, 1900])
def test_nothing_is_clipped(page, width):
    """On a phone only the table scrolls."""
    origin = Provenance(commit="a" * 40, dirty=True, tags={"runner": "gpu-pool-7"})
    quality = scored(0.9, (-0.011, -0.032, 0.004), agreement=0.97)
    name, hardware = "onnxruntime-static-int8-per-channel@threads=2", "AMD EPYC (family 25, model 17), 2 CPUs"
    both = {"provenance": origin, "hardware": hardware, "load_s": 3.21}
    both["load_cost"] = Cost(peak_ram_mb=1234, vram_used_mb=12345)
    other = report("base", spec="other", model="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    page = page(report(quality=scored(0.91), **both), report(name, 25, 4, quality=quality, **both), other)
    sizes = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", sizes)
    page.refresh()
    overflowing = (
        "return [...document.querySelectorAll(arguments[0])].filter(e => e.scrollWidth > e.clientWidth).length"
    )
    found = page.execute_script(overflowing, "html, .card" + ", .scroll" * (width > 400))
    page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert found == 0
