"""amd/mfma.cuh on the model, against the layouts that IREE's compiler has for the instructions."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from iree.compiler import ir
from iree.compiler.dialects import iree_gpu

from jax_dotopt.codegen.source import KernelSource, definitions
from jax_dotopt.plan.steps import Address, Launch
from support.gpu_model import run_steps

pytestmark = pytest.mark.kernels

# IREE's name for each type, and then ours and NumPy's.
TYPES = {
    "BF16": ("kBf16", jnp.bfloat16),
    "F16": ("kF16", np.float16),
    "I8": ("kS8", np.int8),
    "F8E4M3FN": ("kE4M3", jnp.float8_e4m3fn),
    "F8E5M2": ("kE5M2", jnp.float8_e5m2),
    "F8E4M3FNUZ": ("kE4M3Fnuz", jnp.float8_e4m3fnuz),
    "F8E5M2FNUZ": ("kE5M2Fnuz", jnp.float8_e5m2fnuz),
}
_HALVES = ["F32_16x16x16_BF16", "F32_16x16x16_F16"]


def _with_fp8(a, b):
    pairs = a, b, f"{a}_{b}", f"{b}_{a}"
    return [*_HALVES, "I32_16x16x32_I8", *(f"F32_16x16x32_{pair}" for pair in pairs)]


INSTRUCTIONS = {
    "gfx90a": [*_HALVES, "I32_16x16x16_I8"],
    "gfx942": _with_fp8("F8E4M3FNUZ", "F8E5M2FNUZ"),
    "gfx950": _with_fp8("F8E4M3FN", "F8E5M2"),
}
EACH = [(target, name) for target, names in INSTRUCTIONS.items() for name in names]

_SOURCE = """#include "amd/mfma.cuh"
using namespace dotopt;
template <class T, int kCount>
Vector<T, kCount> own(const void* all) {
  return static_cast<const Vector<T, kCount>*>(all)[threadIdx.x];
}
extern "C" __global__ void multiply(u32* which, void* a, void* b, void* c, u32* places, void* d) {
  const auto give = [&](auto sums) { static_cast<decltype(sums)*>(d)[threadIdx.x] = sums; };
  %s
}
"""


def operand_types(name):
    types = name.split("_")[2:]
    return TYPES[types[0]], TYPES[types[-1]]


@functools.cache
def source_for(target):
    """One kernel has all of a target's instructions, to save compiling."""
    calls = {}
    for name in INSTRUCTIONS[target]:
        (a, _), (b, _) = operand_types(name)
        left, sums = "own<u32, 2>(a)", f"own<{'i32' if a == 'kS8' else 'float'}, 4>(c)"
        calls[name] = f"mfma<Number::{a}, Number::{b}>({left}, own<u32, 2>(b), {sums})"
        if name in _HALVES:
            operands = f"{left}, places[threadIdx.x], own<u32, 4>(b), {sums}"
            calls[f"sparse {name}"] = f"sparse_mfma<Number::{a}>({operands})"
    body = [f"if (*which == {i}) give({call});" for i, call in enumerate(calls.values())]
    text = "\n".join([*definitions(target), _SOURCE % "\n".join(body)])
    return KernelSource("multiply", text, target), list(calls)


def multiply(target, name, a, b, c, places=()):
    source, names = source_for(target)
    operands = [
        np.uint32([names.index(name)]),
        a.view(np.uint8),
        b.view(np.uint8),
        c,
        np.uint32(places),
    ]
    launch = Launch(source.name, (1, 1, 1), (64, 1, 1), tuple(map(Address, range(6))))
    return run_steps([launch], [source], operands, [c.nbytes]).results[0].view(c.dtype)


def held_by_lanes(matrix, name, operand):
    """As [lane, element], for operand 0, 1 or 2 of IREE's instruction."""
    with ir.Context():
        instruction = iree_gpu.MMAIntrinsicAttr.get(iree_gpu.MMAIntrinsic[f"MFMA_{name}"])
        layout = iree_gpu.get_single_subgroup_layout(instruction, operand)
    assert layout.outer == [1, 1]
    assert matrix.shape == tuple(np.multiply(layout.thread, layout.element))
    corners = np.arange(64)[:, None] // layout.tstrides % layout.thread * layout.element
    rows, columns = layout.element
    return np.array([matrix[i : i + rows, j : j + columns].ravel() for i, j in corners])


@pytest.mark.parametrize(("target", "name"), EACH)
def test_lanes_hold_what_iree_says(target, name):
    random = np.random.default_rng(0)
    (_, a_type), (_, b_type) = operand_types(name)
    depth = int(name.split("_")[1].split("x")[2])
    # gfx90a's 8-bit instruction is half as deep, and runs twice.
    passes = 32 // np.dtype(a_type).itemsize // depth
    a, b = (random.integers(-8, 8, (passes, *shape)) for shape in ((16, depth), (depth, 16)))
    c = random.integers(-99, 99, (16, 16)).astype("int32" if a_type is np.int8 else "float32")
    a_lanes = np.hstack([held_by_lanes(each, name, 0) for each in a]).astype(a_type)
    b_lanes = np.hstack([held_by_lanes(each, name, 1) for each in b]).astype(b_type)
    sums = multiply(target, name, a_lanes, b_lanes, held_by_lanes(c, name, 2))
    np.testing.assert_array_equal(sums, held_by_lanes(c + (a @ b).sum(0), name, 2).ravel())


@pytest.mark.parametrize("name", _HALVES)
@pytest.mark.parametrize("target", INSTRUCTIONS)
def test_the_sparse_product_has_the_layout_of_a_dense_one_twice_as_deep(target, name):
    random = np.random.default_rng(0)
    (_, dtype), _ = operand_types(name)
    deep = name.replace("16x16x16", "16x16x32")
    places = np.sort(random.random((16, 8, 4)).argsort()[..., :2])
    kept, b, c = (random.integers(1, 9, shape) for shape in (places.shape, (32, 16), (16, 16)))
    a = np.zeros((16, 8, 4))
    np.put_along_axis(a, places, kept, 2)
    kept_lanes, place_lanes = (held_by_lanes(x.reshape(16, 16), name, 0) for x in (kept, places))
    words = place_lanes @ [1, 4, 16, 64] | 0xA5A5A500  # only the low byte counts
    operands = kept_lanes.astype(dtype), held_by_lanes(b, deep, 1).astype(dtype)
    sums = multiply(
        target, f"sparse {name}", *operands, np.float32(held_by_lanes(c, deep, 2)), words
    )
    np.testing.assert_array_equal(sums, held_by_lanes(c + a.reshape(16, 32) @ b, deep, 2).ravel())


@pytest.mark.parametrize(("target", "name"), [each for each in EACH if each[1].count("_F8") == 2])
def test_every_fp8_code_has_its_value(target, name):
    (_, a_type), (_, b_type) = operand_types(name)
    ones, zeros = np.ones((64, 8), b_type), np.zeros((64, 4), np.float32)
    for codes in np.arange(256, dtype=np.uint8).reshape(16, 16, 1):
        a = np.pad(codes, ((0, 0), (0, 31))).view(a_type)
        sums = multiply(target, name, held_by_lanes(a, name, 0), ones, zeros)
        values = np.float32(a[:, :1]).repeat(16, 1)
        np.testing.assert_array_equal(sums, held_by_lanes(values, name, 2).ravel())
