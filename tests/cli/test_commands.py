import subprocess
import sys

import pytest

from jax_dotopt.cli import bench, comparison, demo, doctor, timing
from jax_dotopt.cli.main import main
from jax_dotopt.rewrite import hook
from jax_dotopt.runtime import compiler

SMALL_DEMO = ["demo", "--width=1024", "--hidden=1024"]
SMALL_BENCH = ["bench", "-k", "128", "-n", "64"]

pytestmark = pytest.mark.skipif(comparison.has_gpu(), reason="these describe a machine with no GPU")


@pytest.fixture
def timed_on_cpu(monkeypatch):
    monkeypatch.setattr(timing, "MAX_COPIES", 2)
    monkeypatch.setattr(timing, "ENOUGH_DOTS", 2)
    for command in (bench, demo):
        monkeypatch.setattr(command, "has_gpu", lambda: True)


@pytest.fixture
def no_compiler(monkeypatch):
    def unavailable(*_):
        raise compiler.CompilerUnavailableError("NVRTC was not found.")

    monkeypatch.setattr(compiler, "compiler_version", unavailable)
    monkeypatch.setattr(compiler, "compile_kernel", unavailable)


def run(capsys, *argv):
    status = main(argv)
    return status, "".join(capsys.readouterr())


def finding(output, name):
    (line,) = (line for line in output.splitlines() if line[8:].startswith(name))
    return line


def test_demo_plans_compiles_and_says_that_nothing_is_timed(capsys):
    status, output = run(capsys, *SMALL_DEMO)
    assert status == 0
    for expected in ("3 of 3 dots fused for sm_90", "Compiled dotopt_", "no GPU", "reference path"):
        assert expected in output
    assert "µs" not in output


@pytest.mark.usefixtures("no_compiler")
def test_demo_needs_no_compiler(capsys):
    status, output = run(capsys, *SMALL_DEMO)
    assert status == 0
    assert "not compiled: NVRTC was not found" in output


@pytest.mark.usefixtures("timed_on_cpu")
@pytest.mark.parametrize(
    "argv",
    [
        ["demo", "--width=128", "--hidden=256"],
        [*SMALL_BENCH, "-m", "1", "3", "--format=fp8", "--order=nk"],
    ],
)
def test_a_dot_that_xla_ran_is_given_no_speed_up(capsys, argv):
    status, output = run(capsys, *argv)
    assert status == 0
    assert any("µs" in line and line.count("not fused") == 1 for line in output.splitlines())


def test_the_speed_up_is_off_over_on():
    off = comparison.Run(timing.Timing((90, 90), 1), 0.003, fused=False)
    on = comparison.Run(timing.Timing((10, 10), 1), 0.003, fused=True)
    assert comparison.Comparison(off, on).verdict == "9.00×"


def test_bench_says_that_it_needs_a_gpu(capsys):
    status, output = run(capsys, *SMALL_BENCH)
    assert status == 1
    assert "no GPU, so nothing was timed" in output


@pytest.mark.parametrize(
    ("argv", "advice"),
    [
        (["bench", "-k", "100"], "a multiple of 128"),
        (["bench", "-m", "0"], "above zero"),
        (["bench", "-n", "4k"], "a whole number"),
        (["bench", "--format=int3"], "int4"),
        (["demo", "--hidden=1000"], "a multiple of 128"),
        ([], "required"),
    ],
)
def test_bad_input_is_refused_with_advice(capsys, argv, advice):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
    assert advice in capsys.readouterr().err.splitlines()[-1]


def test_doctor_passes_with_no_gpu():
    command = [sys.executable, "-m", "jax_dotopt", "doctor"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert finding(output, "device").startswith("note")
    assert finding(output, "self-test").endswith("compiles")


def test_doctor_fails_on_a_jax_that_cannot_be_hooked(capsys, monkeypatch):
    monkeypatch.setattr(hook, "hook_problem", lambda: "an unknown signature")
    status, output = run(capsys, "doctor")
    assert status == 1
    assert finding(output, "hook").startswith("PROBLEM")
    assert "Upgrade" in output


def test_doctor_fails_without_the_entry_point(capsys, monkeypatch):
    monkeypatch.setattr(doctor.metadata, "entry_points", lambda **_: [])
    status, output = run(capsys, "doctor")
    assert status == 1
    assert finding(output, "entry point").startswith("PROBLEM")


@pytest.mark.usefixtures("no_compiler")
@pytest.mark.parametrize(("has_gpu", "verdict"), [(False, "note"), (True, "PROBLEM")])
def test_only_a_gpu_needs_a_compiler(capsys, monkeypatch, has_gpu, verdict):
    monkeypatch.setattr(doctor, "has_gpu", lambda: has_gpu)
    status, output = run(capsys, "doctor")
    assert status == has_gpu
    assert finding(output, "compiler").startswith(verdict)


def test_doctor_fails_when_a_planned_dot_stays_with_xla(capsys, monkeypatch):
    monkeypatch.setattr(doctor, "has_gpu", lambda: True)
    assert finding(run(capsys, "doctor")[1], "self-test").startswith("PROBLEM")


@pytest.mark.parametrize("variable", ["JAX_DOTOPT", "JAX_DOTOPT_LOG", "JAX_DOTOPT_TARGET"])
def test_doctor_names_a_bad_setting(capsys, monkeypatch, variable):
    monkeypatch.setenv(variable, "hopper")
    status, output = run(capsys, "doctor")
    assert status == 1
    assert finding(output, "settings").startswith("PROBLEM")
    assert "hopper" in finding(output, "settings")


def test_doctor_notes_a_cache_that_cannot_be_written(capsys, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("JAX_DOTOPT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    status, output = run(capsys, "doctor")
    assert status == 0
    assert finding(output, "cache").startswith("note")
