"""A model of a GPU on the CPU, which runs the kernels' own sources and checks what they do.

device/ is what a kernel is compiled against, and runtime/ is the machine behind that. A source
that defines DOTOPT_GFX gets wavefronts of 64 lanes and AMD's instructions.
"""

import contextlib
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np

from jax_dotopt.codegen.dot import generate, generate_siblings
from jax_dotopt.plan.planner import Plan
from jax_dotopt.plan.target import named_target
from jax_dotopt.rewrite import lowering
from support.gpu_model.errors import ModelError
from support.gpu_model.launcher import Run, run_steps
from support.host import fusing_with

__all__ = [
    "Call", "ModelError", "Run", "compile_for_the_model", "fusing_on_the_model", "run_plan",
    "run_steps", "small_gpu",
]  # fmt: skip

FEW_CORES = 4  # so that blocks take several tiles

_target_key = jax.make_user_context(None)  # or jit would serve a plan for another target


class Call(NamedTuple):
    plan: Plan
    result: np.ndarray
    # As in Run, for the region's inputs, the result and the scratch memory.
    read_by_tma: list[np.ndarray]
    loaded: list[np.ndarray]
    written: list[np.ndarray]
    load_conflicts: Counter
    store_conflicts: Counter


def small_gpu(cores, target="sm_90"):
    """With so few cores that a block takes several tiles of a small dot."""
    whole = named_target(target)
    clusters = tuple(max(cores // (1 + i), 1) for i in range(len(whole.resident_clusters)))
    return replace(whole, cores=cores, resident_clusters=clusters)


def run_plan(plan, result_type, *arrays, seed=0):
    sources = generate(plan)
    steps = plan.steps([source.name for source in sources])
    sizes = [result_type.size * result_type.dtype.itemsize, plan.scratch_bytes]
    run = run_steps(steps, sources, arrays, sizes, seed=seed)
    result = run.results[0].view(result_type.dtype).reshape(result_type.shape)
    return Call(plan, result, *run[1:])


def run_siblings(plan, result_types, *arrays, seed=0):
    """A Call for each member, which differ only in their results."""
    source, sizes = generate_siblings(plan), [t.size * t.dtype.itemsize for t in result_types]
    run = run_steps([plan.launch(source.name)], [source], arrays, sizes, seed=seed)
    results = zip(run.results, result_types, strict=True)
    return [Call(plan, data.view(t.dtype).reshape(t.shape), *run[1:]) for data, t in results]


@contextlib.contextmanager
def fusing_on_the_model(*, seed=0, flag=True, cores=None, target="sm_90"):
    """Run the fused dots of programs on the CPU on the model. Yields the list of Calls so far."""
    target = small_gpu(cores, target) if cores else named_target(target)
    errors = []

    def run(launch, *arguments):
        try:
            return launch(*arguments, seed=seed)
        except ModelError as error:
            errors.append(error)
            raise

    try:
        with (
            mock.patch.object(lowering, "named_target", return_value=target),
            _target_key(target),
            fusing_with(
                partial(run, run_plan), flag=flag, run_siblings=partial(run, run_siblings)
            ) as calls,
        ):
            yield calls
    finally:
        if errors:  # XLA passes on only the text, and only to whoever reads the result
            raise errors[0] from None


def compile_for_the_model(fn, *_, target="sm_90"):
    """As `support.gpu.compile_fused`, for a function whose second argument is group sizes."""
    jitted = jax.jit(fn)

    def run(*arguments):
        seed = int(arguments[1][0]) % 100
        with fusing_on_the_model(seed=seed, cores=FEW_CORES, target=target) as calls:
            result = jitted(*arguments).block_until_ready()
        assert len(calls) == 1
        return result

    return run
