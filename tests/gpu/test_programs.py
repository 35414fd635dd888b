import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_dotopt import config
from support.cases import ORDERS, Case
from support.gpu import compile_fused, run_fused
from support.programs import PROGRAMS, expected
from support.prologues import PROLOGUES, assert_same_values
from support.reference import assert_within_bound, reference


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_what_was_written(name):
    fn, arguments, _, force = PROGRAMS[name]
    with config.overrides(force=force):
        result = run_fused(fn, *arguments)
    np.testing.assert_array_equal(result, expected(name), strict=True)


@pytest.mark.parametrize(
    "name", [n for n in PROLOGUES if n.startswith(("scaled-", "satur", "divides"))]
)
def test_every_finite_code_gives_what_jax_gives(name):
    prologue = PROLOGUES[name]
    codes, *sides = prologue.arguments()
    finite = np.isfinite(reference(prologue.fn, codes, *sides))
    codes = np.where(finite, codes, np.zeros_like(codes))
    identity = np.eye(codes.shape[1], dtype=prologue.dtype)
    with config.overrides(force=True):
        result = run_fused(lambda x, *w: x @ prologue.fn(*w).T, identity, codes, *sides)
    assert_same_values(np.asarray(result, np.float64).T, reference(prologue.fn, codes, *sides))


@pytest.mark.parametrize("stored", ORDERS)
def test_a_sum_is_non_finite_only_where_the_reference_is(stored):
    case = Case(m=5, k=352, n=160, group=32, codes="float8_e4m3fn", stored=stored)
    x, codes, scales, zeros = case.arguments(integers=False)
    x[1, 351], codes[70, 100], scales[3, 7] = np.inf, np.nan, np.inf
    assert_within_bound(
        run_fused(case.fn, x, codes, scales, zeros), case.fn, x, codes, scales, zeros
    )


@pytest.mark.parametrize(("m", "stored"), [(1, "kn"), (1, "nk"), (200, "nk")])
def test_every_run_gives_the_same_bits_from_any_thread(m, stored):
    case = Case(m=m, k=8960, n=1536, stored=stored, result="float32")
    arguments = jax.device_put(case.arguments(integers=False))
    run = compile_fused(case.fn, *arguments)
    with ThreadPoolExecutor(8) as pool:
        results = set(pool.map(lambda _: np.asarray(run(*arguments)).tobytes(), range(100)))
    assert len(results) == 1
    assert_within_bound(run(*arguments), case.fn, *arguments)


def test_a_result_of_more_than_2_to_the_31_elements():
    case, last = Case(m=131072, k=128, n=28672), Case(m=64, k=128, n=28672)
    x, *weights = case.arguments(integers=True)
    with case.overrides():
        result = run_fused(lambda *a: jax.lax.optimization_barrier(case.fn(*a))[-64:], x, *weights)
    np.testing.assert_array_equal(result.astype(jnp.float32), reference(last.fn, x[-64:], *weights))


SCRIPT = """
import jax, jax.numpy as jnp
x, w = jnp.ones((8, 256), jnp.bfloat16), jnp.full((256, 256), -3, jnp.int4)
compiled = jax.jit(lambda x, w: x @ (w.astype(x.dtype) * 0.5)).lower(x, w).compile()
print("dotopt" in compiled.as_text(), bool((compiled(x, w) == -384).all()))
"""


def test_an_unmodified_script_is_fused_also_from_the_persistent_cache(tmp_path):
    environment = os.environ | {
        "JAX_DOTOPT": "1",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    for attempt in ("first", "second"):
        environment["JAX_DOTOPT_CACHE_DIR"] = str(tmp_path / attempt)
        output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
        assert output.split() == ["True", "True"]
        assert any((tmp_path / "jax").iterdir())
