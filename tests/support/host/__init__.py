"""Runs the generated functions of a plan on the CPU, so that all but the GPU's part is tested."""

import contextlib
import ctypes
import functools
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.interpreters import mlir

import jax_dotopt
from jax_dotopt.codegen.config import dot_config, prepare_config
from jax_dotopt.codegen.functions import buffer_types, buffers_struct
from jax_dotopt.codegen.scalar import decode
from jax_dotopt.codegen.syntax import struct
from jax_dotopt.config import Overrides
from jax_dotopt.ir.evaluate import stored_bytes
from jax_dotopt.ops.fused import fused_p
from jax_dotopt.ops.siblings import siblings_p
from jax_dotopt.plan.planner import plan_region
from jax_dotopt.plan.siblings import Siblings
from jax_dotopt.plan.steps import TensorMap
from jax_dotopt.plan.target import Target
from jax_dotopt.rewrite import hook, lowering
from support.host.compiler import compile_for_host


class Call(NamedTuple):
    left: np.ndarray  # the values of the left operand, as [row, depth], in the last batch
    result: np.ndarray


@functools.cache
def _compile(plan, arithmetic_of):
    pointers = ", ".join(f"({t})at[{i}]" for i, t in enumerate(buffer_types(plan.region).values()))
    arithmetic = plan.layout.problem.arithmetic
    decoders = [
        f"[](u32 code) -> float {{ return {decode('code', factor.dtype)}; }}"
        for factor in (arithmetic.left, arithmetic.right)
    ]
    scratch = f"(u32*)at[{len(plan.region.inputs) + 1}]"
    source = [
        '#include "dot.h"',
        "using namespace dotopt;",
        *buffers_struct(plan.region),
        *struct("Config", dot_config(plan)),
        *(struct("Prepare", prepare_config(plan)) if plan.scratch_bytes else []),
        'extern "C" void run(void** at, TensorMap** maps, double* left, double* right) {',
        f"  const Buffers buffers{{{pointers}}};",
        *(
            f"  for (u64 i = 0; i < {launch.grid[0] * launch.block[0]}; ++i)"
            f" prepare_run<Prepare>(buffers, {scratch}, i);"
            for launch in plan.steps(["dot", "prepare"])[:-1]
        ),
        f"  host_dot<Config>(buffers, maps, {', '.join(decoders)}, left, right);",
        "}",
    ]
    return compile_for_host("\n".join(source), arithmetic_of).run


def _host_map(tensor_map, buffers):
    buffer, offset = buffers[tensor_map.address.buffer], tensor_map.address.offset
    reach = np.dot(np.subtract(tensor_map.shape, 1), (1, *tensor_map.byte_strides))
    assert offset + reach < buffer.nbytes, "TMA could read past the end of the array"
    numbers = (*tensor_map.shape, *tensor_map.byte_strides, *tensor_map.box[:2])
    return np.array([buffer.ctypes.data + offset, *numbers], np.int64)


def _addresses(arrays):
    return np.array([array.ctypes.data for array in arrays], np.uint64)


def run_plan(plan, result_type, *arrays, arithmetic_of="sm_90"):
    problem = plan.layout.problem
    result = np.full(result_type.shape, 0x55, result_type.dtype)
    buffers = [*map(stored_bytes, arrays), result, np.full(plan.scratch_bytes, 0xFF, np.uint8)]
    arguments = plan.steps(["dot", "prepare"])[-1].arguments
    maps = [_host_map(each, buffers) for each in arguments if isinstance(each, TensorMap)]
    values = [
        np.empty((size, problem.left.depth)) for size in (problem.left.extent, problem.columns)
    ]
    passed = (_addresses(buffers), _addresses(maps), *values)
    _compile(plan, arithmetic_of)(*(ctypes.c_void_p(argument.ctypes.data) for argument in passed))
    return Call(values[0], result)


_calls = []
_backend = SimpleNamespace(run_plan=run_plan)  # looked up late, since jit keeps what it has lowered


def run_members(siblings, result_types, *arrays, run):
    """Each on Hopper's plan for it alone, since the host has only that kernel's functions."""
    arrays = iter(arrays)
    for member, result_type in zip(siblings.members, result_types, strict=True):
        plan = plan_region(member.region, Target("sm_90"), Overrides(force=True))
        yield run(plan, result_type, *(next(arrays) for _ in member.region.inputs))


def _lower_for_cpu(ctx, *operands, plan, **_):
    types = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in ctx.avals_out]

    def run(*arrays):
        arrays = map(np.asarray, arrays)
        if isinstance(plan, Siblings):
            calls = list(_backend.run_siblings(plan, types, *arrays))
        else:
            calls = [_backend.run_plan(plan, *types, *arrays)]
        _calls.extend(calls)
        return tuple(call.result for call in calls)

    return mlir.emit_python_callback(
        ctx, run, None, list(operands), ctx.avals_in, ctx.avals_out, has_side_effect=False
    )[0]


mlir.register_lowering(fused_p, _lower_for_cpu, platform="cpu")
mlir.register_lowering(siblings_p, _lower_for_cpu, platform="cpu")


@contextlib.contextmanager
def fusing_with(run, *, flag, run_siblings=None):
    """`run` has the parameters of `run_plan`, and returns something with a `result`."""
    _calls.clear()
    _backend.run_plan = run
    _backend.run_siblings = run_siblings or functools.partial(run_members, run=run)
    with (
        mock.patch.object(hook, "PLATFORMS", ("cpu",)),
        mock.patch.object(lowering, "default_target", return_value=lowering.default_target()),
        mock.patch.object(lowering, "launcher"),
        mock.patch.object(lowering, "compile_kernels"),
        jax.default_device(jax.devices("cpu")[0]),
        jax_dotopt.enabled(flag),
    ):
        yield _calls


def fusing_on_the_host(*, flag=True, arithmetic_of="sm_90"):
    """Fuse the dots of programs on the CPU. Yields the list of fused calls that have run."""
    return fusing_with(functools.partial(run_plan, arithmetic_of=arithmetic_of), flag=flag)
