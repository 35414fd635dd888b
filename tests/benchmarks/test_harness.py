import sys

import jax
import pytest
from absl import app, flags
from absl.testing import flagsaver

from benchmarks import __main__ as command
from benchmarks import entry, floor
from benchmarks.contenders import CONTENDERS, Contender
from benchmarks.results import Results, Status
from benchmarks.suites import SUITES, Case, Goal
from jax_dotopt.cli import timing
from jax_dotopt.cli.comparison import has_gpu
from jax_dotopt.cli.programs import Format, Layer
from jax_dotopt.ops.weight import stored_bytes
from support.xla_gpu import compile_for_h100

pytestmark = pytest.mark.skipif(has_gpu(), reason="these describe a machine with no GPU")

OURS = ("dotopt-nk", "dotopt-kn-no-swap", "stock-kn", "bf16")


def run(*arguments):
    with flagsaver.flagsaver():
        return command.main(flags.FLAGS(["benchmarks", "--rounds=2", *arguments]))


@pytest.fixture
def tiny_suites(monkeypatch):
    monkeypatch.setattr(timing, "MAX_COPIES", 2)
    monkeypatch.setattr(timing, "ENOUGH_DOTS", 2)
    monkeypatch.setattr(command, "has_gpu", lambda: True)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    suites = {name: [] for name in command.SUITES} | {
        "headline": [Case(Format.INT4, 256, 64, m, OURS, Goal(1e9)) for m in (1, 3)],
        "sweep": [Case(Format.INT8, 128, 32, 3, ("stock-nk",))],
    }
    monkeypatch.setattr(command, "SUITES", suites)


def wrong_dot(layer, m):
    lowered = entry.lower_chain(lambda x, weights: layer.dot(x, weights)[:, ::-1], layer, m)
    return entry.Entry(entry.starter(timing.compile_chain(lowered), layer, m))


@pytest.mark.usefixtures("tiny_suites")
def test_a_run_is_written_and_drawn_again_alike(tmp_path):
    assert run(f"--out={tmp_path}") == 0
    results = Results.load(tmp_path / "results.json")
    assert [row.suite for row in results.rows] == ["headline", "headline", "sweep"]
    assert results.environment["jax"] == jax.__version__
    for outcome in results.rows[0].outcomes.values():
        assert len(outcome.timing.samples) == 2
        assert 0 < outcome.error < 0.01

    text = (tmp_path / "results.md").read_text()
    assert "missed: dotopt [N,K] is not fused" in text
    assert run(f"--redraw={tmp_path / 'results.json'}", f"--out={tmp_path / 'again'}") == 0
    assert (tmp_path / "again/results.md").read_text() == text
    assert (tmp_path / "again/results.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("tiny_suites")
def test_failures_and_absences_cost_no_other_contender(tmp_path, monkeypatch):
    def broken_import():
        raise OSError("undefined symbol")

    monkeypatch.setitem(CONTENDERS, "humming", Contender("wrong", lambda: wrong_dot))
    monkeypatch.setitem(CONTENDERS, "tokamax", Contender("broken", broken_import))
    monkeypatch.setitem(sys.modules, "vllm", None)

    names = "--contenders=humming,tokamax,marlin,stock-kn"
    assert run(f"--out={tmp_path}", names, "--m=3", "--shapes=256x64") == 1
    (row,) = Results.load(tmp_path / "results.json").rows
    assert [(outcome.status, outcome.note.split(":")[0]) for outcome in row.outcomes.values()] == [
        (Status.FAILED, "WrongResultError"),
        (Status.FAILED, "OSError"),
        (Status.NOT_INSTALLED, "no module named vllm"),
        (Status.TIMED, ""),
    ]
    assert "Marlin: not installed" in (tmp_path / "results.md").read_text()


def test_timing_needs_a_gpu(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with pytest.raises(SystemExit, match="no GPU"):
        run()


@pytest.mark.parametrize(
    ("argument", "advice"),
    [
        ("--suites=headlines", "headline, ablation, sweep"),
        ("--contenders=cublas", "dotopt-kn"),
        ("--shapes=4096", "KxN"),
        ("--m=12345", "no row matches"),
        ("--redraw=absent.json", "not a run's results.json"),
        ("16", "lists take commas"),
    ],
)
def test_bad_flags_are_refused_with_advice(argument, advice):
    with pytest.raises((flags.Error, app.UsageError), match=advice):
        run(argument)


def test_suites_name_only_known_contenders():
    named = {name for cases in SUITES.values() for case in cases for name in case.contenders}
    assert named == set(CONTENDERS)


@pytest.mark.parametrize("weight_format", [Format.INT4, Format.BF16])
def test_the_floor_reads_every_byte_in_place(weight_format):
    x, weights = Layer(weight_format, 4096, 4000).abstract_arguments(16)
    launch = floor.read_launch(weights)
    values, scales = (int.from_bytes(count.data, sys.byteorder) for count in launch.arguments[1::2])
    assert 16 * (values + scales) == stored_bytes(weights)
    assert launch.grid[0] * launch.block[0] * 4 >= values + scales

    program = compile_for_h100(floor.reading_dot("sm_90"), x, weights)
    assert program.memory_analysis().temp_size_in_bytes == 0
