import os
import subprocess
import sys
import threading
import warnings

import jax
import pytest

import jax_dotopt
from jax_dotopt.rewrite import hook, lowering
from jax_dotopt.runtime.compiler import CompilerUnavailableError
from support.programs import Q, S, X, dot
from support.sampling import exhaustive

SCRIPT = """
import sys, jax, jax.numpy as jnp
def main(_):
    x, w = jnp.ones((8, 256), jnp.bfloat16), jnp.ones((256, 256), jnp.int4)
    traced = jax.jit(lambda x, w: x @ w.astype(x.dtype)).trace(x, w)
    print("dotopt" in traced.lower(lowering_platforms=("cuda",)).as_text())
"""
PLAIN = SCRIPT + "main(None)"
WITH_ABSL = "from absl import app\nimport jax_dotopt\n" + SCRIPT + "app.run(main)"


def is_fused(jitted, platforms=("cuda",)):
    return "dotopt" in jitted.trace(X, Q, S).lower(lowering_platforms=platforms).as_text()


def run(script, *flags, **environment):
    inherited = {k: v for k, v in os.environ.items() if k != "JAX_DOTOPT"}
    command = [sys.executable, "-c", script, *flags]
    return subprocess.run(
        command, env=inherited | environment, capture_output=True, text=True, check=True
    )


@pytest.fixture
def warnings_are_new():
    hook.warn_once.cache_clear()


@pytest.mark.parametrize(
    ("script", "flags", "environment", "fused"),
    [
        exhaustive(PLAIN, (), {}, False),
        (PLAIN, (), {"JAX_DOTOPT": "1"}, True),
        exhaustive(PLAIN, (), {"JAX_DOTOPT": "False"}, False),
        (PLAIN, (), {"JAX_DOTOPT": "1", "JAX_DOTOPT_TARGET": "gfx942"}, False),
        exhaustive(WITH_ABSL, (), {}, False),
        exhaustive(WITH_ABSL, (), {"JAX_DOTOPT": "1"}, True),
        (WITH_ABSL, ("--jax_dotopt",), {}, True),
        (WITH_ABSL, ("--nojax_dotopt",), {"JAX_DOTOPT": "1"}, False),
    ],
    ids=lambda value: {PLAIN: "plain", WITH_ABSL: "absl"}.get(str(value), str(value)),
)
def test_the_flag_reaches_a_script(script, flags, environment, fused):
    assert run(script, *flags, **environment).stdout.split() == [str(fused)]


def test_a_mistyped_setting_is_named():
    finished = run(PLAIN, JAX_DOTOPT="ture")
    assert finished.stdout.split() == ["False"]
    assert "JAX_DOTOPT='ture'" in finished.stderr


def test_with_the_flag_off_the_compiler_is_never_imported():
    loaded = run(PLAIN + "\nprint(*sys.modules)").stdout.split()
    assert "jax_dotopt.config" in loaded
    assert not {"jax_dotopt.plan", "jax_dotopt.runtime", "absl.flags"} & set(loaded)


def test_jit_never_serves_code_of_the_other_setting():
    jitted = jax.jit(dot)
    assert not is_fused(jitted)
    jax_dotopt.enable()
    try:
        assert is_fused(jitted)
        with jax_dotopt.enabled(False):
            assert not is_fused(jitted)
        assert is_fused(jitted)
    finally:
        jax_dotopt.disable()
    assert not is_fused(jitted)


def test_a_with_block_affects_only_its_thread():
    elsewhere = []
    with jax_dotopt.enabled(True):
        thread = threading.Thread(target=lambda: elsewhere.append(is_fused(jax.jit(dot))))
        thread.start()
        thread.join()
        assert is_fused(jax.jit(dot))
    assert elsewhere == [False]


def test_other_platforms_and_exports_are_untouched():
    with jax_dotopt.enabled(True):
        assert not any(is_fused(jax.jit(dot), (name,)) for name in ("cpu", "tpu"))
        exported = jax.export.export(jax.jit(dot), platforms=("cuda",))(X, Q, S)
    assert "dotopt_launch" not in exported.mlir_module()


def test_the_log_prints_each_report(monkeypatch, capsys):
    monkeypatch.setenv("JAX_DOTOPT_LOG", "1")
    with jax_dotopt.enabled(True):
        is_fused(jax.jit(lambda *arguments: dot(*arguments)))  # noqa: PLW0108 - not yet lowered
    assert "1 of 1 dots fused" in capsys.readouterr().err


@pytest.mark.usefixtures("warnings_are_new")
def test_without_a_compiler_one_warning_is_given_and_xla_runs(monkeypatch):
    def unavailable(_):
        raise CompilerUnavailableError("NVRTC is missing")

    monkeypatch.setattr(lowering, "compile_kernels", unavailable)
    with jax_dotopt.enabled(True), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for shift in (1, 2):
            assert not is_fused(jax.jit(lambda *arguments, shift=shift: dot(*arguments) + shift))
    (warning,) = caught
    assert "NVRTC is missing" in str(warning.message)


def test_a_jax_whose_hook_has_changed_is_recognised(monkeypatch):
    assert hook.hook_problem() is None
    monkeypatch.setattr("jax._src.interpreters.mlir.lower_jaxpr_to_module", lambda program: program)
    assert "unknown signature" in hook.hook_problem()
