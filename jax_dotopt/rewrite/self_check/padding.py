"""Compares a padding kernel with NumPy. Sizes are not compiled in, so a few small ones serve."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jax_dotopt.codegen.source import KernelSource
from jax_dotopt.ir.evaluate import Values
from jax_dotopt.ir.integers import round_up
from jax_dotopt.ops.custom_call import lower_steps
from jax_dotopt.plan.padding import (
    CHUNK_BITS,
    MOST_SHARED_GROUPS,
    Grouping,
    Kernel,
    Members,
    PaddingPlan,
    plan_groups,
    plan_list,
)
from jax_dotopt.plan.target import Target
from jax_dotopt.rewrite.self_check.device import KernelFaultError, Runner, byte_array
from jax_dotopt.rewrite.self_check.inputs import Repeating, group_sizes
from jax_dotopt.runtime.compiler import compile_kernel

padding_p = Primitive("dotopt_tried_padding")
padding_p.multiple_results = True
padding_p.def_abstract_eval(lambda *_, results, **__: results)


def _lower(ctx: Any, *operands: Any, plan: PaddingPlan, source: KernelSource, **_: Any) -> Any:
    codes = [compile_kernel(source)]
    return lower_steps(ctx, operands, plan.steps, codes, plan.scratch_bytes, carry_code=True)


mlir.register_lowering(padding_p, _lower)


class _Trial(NamedTuple):
    plan: PaddingPlan
    operands: Sequence[Values]  # these and the results as bytes
    results: Sequence[Values]


def try_padding(kernel: Kernel, target: Target, source: KernelSource, runner: Runner) -> None:
    """Raises KernelFaultError if a result is wrong."""
    trials = _list_trials if kernel.capacity else _group_trials
    for trial in trials(kernel, target, np.random.default_rng(0)):
        _compare(trial, source, runner)


def _compare(trial: _Trial, source: KernelSource, runner: Runner) -> None:
    results = tuple(byte_array(each.size, 8) for each in trial.results)

    def launch(*stored: jax.Array) -> Sequence[jax.Array]:
        return list(padding_p.bind(*stored, plan=trial.plan, source=source, results=results))

    right, inputs = np.concatenate(trial.results), [Repeating(a, a.size) for a in trial.operands]
    for found in runner.run_twice(launch, inputs, trial.plan.scratch_bytes):
        if wrong := np.count_nonzero(np.concatenate(jax.device_get(found)) != right):
            raise KernelFaultError(f"{wrong} of the {right.size} bytes of its results are wrong")


def _list_trials(kernel: Kernel, target: Target, rng: np.random.Generator) -> Iterator[_Trial]:
    """A full list, of batches and single arrays, padded and cut. Two have several tiles."""
    unit = 2 if kernel.splices else CHUNK_BITS
    long = Members(1001 * CHUNK_BITS + unit, 1103 * CHUNK_BITS + 3 * unit, 4)
    short = Members(3 * unit, 5 * unit, 44), Members(67 * unit, 9 * unit, 4), Members(200, 328)
    arrays = [long, Members(long.to_bits, long.from_bits, 4)]
    arrays = [*islice(cycle(short), (kernel.capacity or 0) - len(arrays)), *arrays]
    operands, results = [], []
    for each in arrays:
        bits = rng.integers(0, 2, (each.count, each.from_bits), np.uint8)
        operands.append(_packed(bits))
        results.append(_packed(np.pad(bits, ((0, 0), (0, each.to_bits)))[:, : each.to_bits]))
    yield _Trial(plan_list(arrays, kernel.block, target), operands, results)


def _group_trials(kernel: Kernel, target: Target, rng: np.random.Generator) -> Iterator[_Trial]:
    """Sizes rounded and given, and a table in shared memory and in scratch memory."""
    for groups, rows, chunks, multiple in ((300, 960, 5, 3), (MOST_SHARED_GROUPS + 1, 2400, 1, 0)):
        row_bits = chunks * CHUNK_BITS - 110 * kernel.splices
        sizes = group_sizes(rng, groups, rows - rows // 8)
        to_sizes = (sizes + -sizes % multiple) if multiple else group_sizes(rng, groups, rows)
        bits = rng.integers(0, 2, (rows, row_bits), np.uint8)
        moved = np.zeros((round_up(int(to_sizes.sum()) + 1, 8), row_bits), np.uint8)
        starts, to_starts = (each.cumsum() - each for each in (sizes, to_sizes))
        for start, to, count in zip(starts, to_starts, np.minimum(sizes, to_sizes), strict=True):
            moved[to : to + count] = bits[start : start + count]
        old, new = (each.astype(np.int32).view(np.uint8) for each in (sizes, to_sizes))
        grouping = Grouping(row_bits, groups, rows, len(moved), multiple)
        plan = plan_groups(grouping, kernel.block, target)
        if multiple:
            yield _Trial(plan, [_packed(bits), old], [_packed(moved), new])
        else:
            yield _Trial(plan, [_packed(bits), old, new], [_packed(moved)])


def _packed(bits: Values) -> Values:
    return np.packbits(bits, bitorder="little")
