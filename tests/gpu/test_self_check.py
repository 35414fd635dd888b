"""The check of new kernels, and the doctor, with another target's plans on this GPU."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

import jax_dotopt
from benchmarks.formats import FORMATS
from jax_dotopt import config
from jax_dotopt.cli.main import main
from jax_dotopt.cli.self_test import TRIALS
from jax_dotopt.plan.planner import Plan
from jax_dotopt.rewrite import hook
from jax_dotopt.runtime.launcher import launch_count
from support.experts import Experts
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
    (dot,) = jax_dotopt.explain(program.fn, *program.abstract_arguments()).dots
    assert dot.fused, dot.reason
    return dot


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
