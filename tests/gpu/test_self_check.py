"""The check of new kernels, and the doctor, with another target's plans on this GPU."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_dotopt
from benchmarks.formats import FORMATS
from jax_dotopt import config
from jax_dotopt.cli.main import main
from jax_dotopt.cli.self_test import TRIALS
from jax_dotopt.plan.planner import Plan
from jax_dotopt.rewrite import hook
from jax_dotopt.rewrite.self_check import device
from jax_dotopt.rewrite.self_check.inputs import PERIOD
from jax_dotopt.runtime.launcher import launch_count
from support.experts import Experts
from support.programs import dot
from support.reference import assert_exact
from support.sparse import Pruned

pytestmark = pytest.mark.filterwarnings("error:jax_dotopt")

SMALL = Pruned(k=1024, n=4096).program()
PROGRAMS = {
    **{name: build(16, 8192, 1024) for name, build in FORMATS.items()},
    **{f"ragged {name}": Experts("bf16", name).program() for name in ("forward", "dx", "dw")},
    "2:4": SMALL,
}


@pytest.fixture(autouse=True)
def _for_ampere(monkeypatch, tmp_path):
    monkeypatch.setenv("JAX_DOTOPT_CACHE_DIR", str(tmp_path))
    hook.warn_once.cache_clear()
    with jax_dotopt.enabled(True), config.overrides(force=True, plans_for="sm_80"):
        yield


def planned(program):
    (report,) = jax_dotopt.explain(program.fn, *program.abstract_arguments()).dots
    assert report.fused, report.reason
    return report


def lower(program):
    """Whether the dot is fused, and how often the check launched its kernel."""
    kernel = planned(program).kernel
    before = launch_count(kernel)
    text = jax.jit(partial(program.fn)).lower(*program.abstract_arguments()).as_text()
    return "dotopt_launch" in text, launch_count(kernel) - before


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_right_kernel_passes_and_is_tried_once(name):
    is_fused, launches = lower(PROGRAMS[name])
    assert is_fused
    assert launches > 0
    assert lower(PROGRAMS[name]) == (True, 0)


def test_a_block_that_never_runs_is_noticed(monkeypatch):
    def without_the_last_block(plan, kernels):
        *earlier, last = steps(plan, kernels)
        return [*earlier, replace(last, grid=(last.grid[0] - 1, *last.grid[1:]))]

    steps, arguments = Plan.steps, SMALL.random_arguments(exact=True)
    monkeypatch.setattr(Plan, "steps", without_the_last_block)
    with pytest.warns(RuntimeWarning, match="failed its check .* unwritten"):
        result = jax.jit(partial(SMALL.fn))(*arguments)
    assert_exact(result, SMALL.fn, *arguments)


def test_a_stack_that_no_gpu_could_hold_is_checked_on_one_layer():
    def layers(x, *stacks):
        return jax.lax.scan(lambda x, layer: (dot(x, *layer), None), x, stacks)[0]

    x = jax.ShapeDtypeStruct((8, 8192), jnp.bfloat16)
    q = jax.ShapeDtypeStruct((10**4, 8192, 8192), jnp.int4)
    s = jax.ShapeDtypeStruct((10**4, 64, 8192), jnp.bfloat16)
    before = launch_count()
    assert "dotopt_launch" in jax.jit(layers).lower(x, q, s).as_text()
    assert launch_count() > before


def test_buffers_are_made_and_compared_beyond_32_bits():
    period = np.random.default_rng(0).integers(1, 256, PERIOD, np.uint8)
    times = 2**32 // PERIOD + 2
    first, zeros = device.repeat(period, times), device.repeat(period * 0, times)
    places = np.array([0, 2**31 + 1, 2**32 + 1, first.size - 1])
    with jax.enable_x64():
        differing, found = jax.device_get(device.differences_and_bytes(first, zeros, places))
    assert differing == first.size
    np.testing.assert_array_equal(found, period[places % PERIOD])


@pytest.mark.parametrize("width", [3, 4])
@pytest.mark.parametrize("arrays", [1, 65, 257])
def test_padding_is_checked_once_for_its_code(arrays, width):
    def pad(each, sizes):
        padded = jax_dotopt.multi_pad([each] * arrays, multiple=4)
        return padded, jax_dotopt.multi_pad(each, sizes, multiple=4)

    def launches(rows):
        before = launch_count()
        lowered = jax.jit(pad).lower(np.ones((rows, width), np.float32), np.int32([1, 2]))
        assert "dotopt_launch" in lowered.as_text()
        return launch_count() - before

    assert launches(5) > 0
    assert launches(7) == 0


def test_it_runs_amid_a_trace_a_mesh_and_strict_settings():
    mesh, found = jax.sharding.Mesh(np.array(jax.devices()[:1]), "d"), []
    with jax.set_mesh(mesh), jax.enable_x64(), jax.transfer_guard("disallow"):
        jax.make_jaxpr(lambda: found.append(lower(SMALL)))()
    assert found[0][0]
    assert found[0][1] > 0


@pytest.mark.parametrize("plans_for", [None, "sm_80"])
def test_the_doctor_runs_every_family(capsys, plans_for):
    with config.overrides(plans_for=plans_for):
        main(["doctor"])
    output = capsys.readouterr().out
    print(output)
    statuses = {line[8:21].strip(): line[:8].strip() for line in output.splitlines()}
    assert {name: statuses[name] for name in TRIALS} == dict.fromkeys(TRIALS, "ok")
    assert statuses["support"] == ("note" if plans_for else "ok")
