from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from jax_dotopt import config
from support import host
from support.traps import TOKEN_CODES, TOKEN_SCALES, TOKENS, TRAPS


@pytest.fixture
def subnormals(monkeypatch):
    """XLA's CPU threads flush subnormals and a GPU does not, so kernels get another thread."""
    run_plan = host.run_plan
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # a thread takes its mode from the one that starts it
        monkeypatch.setattr(
            host, "run_plan", lambda *a, **k: pool.submit(run_plan, *a, **k).result()
        )
        yield


@pytest.mark.usefixtures("subnormals")
@pytest.mark.parametrize("name", TRAPS)
def test_no_tempting_shortcut_is_taken(name):
    trap = TRAPS[name]
    with config.overrides(force=True), host.fusing_on_the_host() as calls:
        result = jax.jit(trap.fn)(*trap.arguments).block_until_ready()
    assert len(calls) == 1
    trap.check(result)


def test_codes_that_are_stored_as_int32_stay_with_xla_and_are_right():
    trap = TRAPS["wide_codes_do_not_pass_through_bf16"]
    x, codes = trap.arguments
    with config.overrides(force=True), host.fusing_on_the_host() as calls:
        trap.check(jax.jit(trap.fn)(x, codes.astype(np.int32)))
    assert not calls


def test_the_quantisers_data_would_show_a_widening():
    widened = np.rint(TOKENS.astype(np.float32) / TOKEN_SCALES.astype(np.float32)).clip(-128, 127)
    assert np.mean(widened != TOKEN_CODES) > 0.05
