import pytest

from benchmarks import goals, plot, table
from benchmarks.results import Outcome, Results, Row, Status
from benchmarks.suites import Case, Goal
from jax_dotopt.cli.programs import Format
from jax_dotopt.cli.timing import Timing

GOAL = Goal(47, ("humming",), order_gap=0.1)
FAILED = Outcome("Humming", Status.FAILED, "it crashed")


def timed(label, microseconds, baseline=None, **facts):
    timing = Timing((microseconds, microseconds), dispatch=1)
    return Outcome(label, Status.TIMED, timing=timing, error=0.003, baseline=baseline, facts=facts)


def ours(microseconds, label="nk", **changes):
    facts = {"fused": True, "temp_bytes": 0, "kernel": "dotopt_a", "reason": "swapped"} | changes
    return timed(label, microseconds, "stock-kn", **facts)


def row_with(changes, m=16):
    outcomes = {
        "dotopt-kn": ours(44, "kn"),
        "dotopt-nk": ours(46),
        "stock-kn": timed("stock", 440),
        "floor": timed("floor", 40),
        "humming": timed("Humming", 50),
    } | changes
    return Row("headline", Case(Format.INT4, 8192, 28672, m, tuple(outcomes), GOAL), outcomes)


def summary(row):
    return table.summary(Results({}, 800e12, [row]))


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({}, "met"),
        ({"dotopt-nk": ours(47.5)}, "missed: nk is 0.5 µs over"),
        ({"dotopt-nk": ours(39)}, "missed: the orders are 13% apart"),
        ({"dotopt-nk": ours(46, fused=False)}, "missed: nk is not fused"),
        (
            {"dotopt-nk": ours(46, temp_bytes=8192 * 28672 // 2)},
            "missed: nk has a weight-sized temporary",
        ),
        ({"humming": timed("Humming", 45)}, "missed: nk is behind Humming"),
        ({"humming": FAILED}, "unknown: no time for Humming"),
    ],
)
def test_verdicts(changes, verdict):
    assert goals.verdict(GOAL, row_with(changes)) == verdict


def test_only_a_fused_dot_gets_a_speed_up():
    text = summary(row_with({"dotopt-nk": ours(430, fused=False), "humming": FAILED}))
    assert "44.0 (10.00×)" in text
    assert "430.0 (XLA)" in text
    assert "Humming failed on int4 8192 × 28672, M=16: it crashed" in text


@pytest.mark.parametrize(("m", "floor"), [(16, "40.0"), (4096, "2405.2")])
def test_the_floor_is_the_longer_of_reading_and_multiplying(m, floor):
    assert f"| {floor} " in summary(row_with({}, m))


def test_results_survive_json(tmp_path):
    results = Results({"device": "H100"}, 800e12, [row_with({"humming": FAILED})])
    results.save(tmp_path / "results.json")
    assert Results.load(tmp_path / "results.json") == results


def test_a_run_in_which_everything_failed_is_still_drawn(tmp_path):
    row = Row("sweep", Case(Format.INT4, 128, 128, 1, ("humming",)), {"humming": FAILED})
    results = Results({"device": "H100"}, rows=[row])
    assert "it crashed" in table.markdown(results)
    plot.draw(results, tmp_path / "results.png")
    assert (tmp_path / "results.png").exists()
