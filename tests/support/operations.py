"""Every elementwise operation, as an expression over loads, with operands that find its edges."""

from functools import cache, partial
from typing import NamedTuple

import jax
import ml_dtypes
import numpy as np
from jax import lax
from jax.extend.core import Literal

from jax_dotopt.codegen.functions import function
from jax_dotopt.codegen.scalar import Body, before_packing, decode, encode
from jax_dotopt.codegen.source import KernelSource, definitions
from jax_dotopt.ir.dtypes import BOOL, DTYPES, E2M1, E8M0, I8, I32
from jax_dotopt.ir.expr import Constant, Load, loads
from jax_dotopt.ir.index import Axis
from jax_dotopt.match import elementwise

ELEMENT = Axis("element", 4096)
INEXACT = ("exp", "exp2", "log", "log1p", "expm1", "tanh", "logistic", "erf", "pow", "rsqrt")

_MOST_OPERANDS = 4
_BINARY = "add sub mul div rem max min eq ne lt le gt ge and or xor"
_NAMES_IN_LAX = {name: f"bitwise_{name}" for name in ("and", "or", "xor", "not")}


class Operation(NamedTuple):
    name: str
    label: str
    fn: object
    types: tuple

    def operands(self):
        return [_samples(dtype, position) for position, dtype in enumerate(self.types)]

    def expr(self):
        jaxpr = jax.make_jaxpr(self.fn)(*self.operands()).jaxpr
        pairs = enumerate(zip(jaxpr.invars, self.types, strict=True))
        values = {var: Load(i, dtype, ELEMENT.index) for i, (var, dtype) in pairs}
        for eqn in jaxpr.eqns:
            operands = [
                Constant.of(atom.val, DTYPES[atom.aval.dtype.name])
                if isinstance(atom, Literal)
                else values[atom]
                for atom in eqn.invars
            ]
            is_view = eqn.primitive.name == "broadcast_in_dim"
            assert is_view or elementwise.is_elementwise(eqn), eqn
            values[eqn.outvars[0]] = operands[0] if is_view else elementwise.apply(eqn, operands)
        return values[jaxpr.outvars[0]]


@cache
def _samples(dtype, position):
    """Each of 48 edge values beside each other one, then random codes."""
    rng = np.random.default_rng(position)
    codes = rng.integers(0, 2 if dtype.kind == "bool" else 2**dtype.bits, ELEMENT.size)
    values = codes.astype(f"uint{max(dtype.bits, 8)}").view(dtype.numpy)
    if dtype.is_float:
        edges = [0, 0.25, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 5, 7, 17, 127.5, 448, 464, 465, 57344]
        edges += [61440, 2**-10, 3 * 2**-17, 2**31, 0.49999997, np.inf, np.nan]
        edges = np.array(edges, np.float32)
        values[-900:] = rng.normal(size=900) * 2.0 ** rng.integers(-4, 6, 900)
    else:
        low, high = dtype.bounds
        edges = np.array([*range(10), 15, 16, 17, 31, 32, 33, 100, 255, 256, 257, 2**24 + 1])
        edges = np.append(edges, [low, high, high - 1])
    with np.errstate(all="ignore"):
        edges = np.concatenate([edges, -edges]).astype(dtype.numpy)
        values[: edges.size**2] = (np.tile if position % 2 else np.repeat)(edges, edges.size)
        if dtype.is_float:  # XLA reads subnormals as zero on a CPU
            values[np.abs(values.astype(np.float32)) < 2.0**-126] = edges[0]
    return values


def _computed_bitcast(values, dtype):
    """A maximum hides the load. A select hides NaNs, whose bits arithmetic may change."""
    if DTYPES[values.dtype.name].is_float:
        ones = lax.broadcast(np.ones((), values.dtype), values.shape)
        values = lax.select(lax.eq(values, values), values, ones)
    return lax.bitcast_convert_type(lax.max(values, values), dtype)


def _quantised(rounded, dtype, values):
    low, high = np.array([-100, 200], values.dtype)
    return lax.convert_element_type(lax.clamp(low, rounded(values), high), dtype)


def _variants(name, dtype):
    """A label, a function and the types of its operands."""
    primitive = getattr(lax, _NAMES_IN_LAX.get(name, name))
    others = [to for to in DTYPES.values() if to != dtype]
    match name:
        case "convert_element_type":
            targets = [to for to in others if to != E8M0 and (dtype != E2M1 or to.is_float)]
            return [(to.name, partial(primitive, new_dtype=to.numpy), [dtype]) for to in targets]
        case "bitcast_convert_type":
            targets = [to for to in others if to.bits == dtype.bits and BOOL not in (to, dtype)]
            return [
                (to.name, partial(_computed_bitcast, dtype=to.numpy), [dtype]) for to in targets
            ]
        case "pow":
            of_two = partial(primitive, np.array(2, dtype.numpy))
            return [("", primitive, [dtype] * 2), ("two", of_two, [I8])]
        case "select_n":
            return [
                ("", primitive, [BOOL, dtype, dtype]),
                ("three", primitive, [I32, *[dtype] * 3]),
            ]
        case "round":
            ways = {m.name: partial(primitive, rounding_method=m) for m in lax.RoundingMethod}
            ways |= {
                f"{way} to {to}": partial(_quantised, rounded, to)
                for way, rounded in ways.items()
                for to in ("int8", "uint4")
            }
            return [(label, fn, [dtype]) for label, fn in ways.items()]
        case "integer_pow":
            return [
                (y, partial(primitive, y=y), [dtype]) for y in (0, 3, 6, *[-1] * dtype.is_float)
            ]
        case "reduce_precision":
            formats = ((8, 7), (5, 10), (4, 3), (2, 1), (8, 0), (5, 23))
            return [(f, lambda a, f=f: primitive(a, *f), [dtype]) for f in formats]
        case "abs" if not dtype.is_float and (dtype.kind == "unsigned" or dtype.bits < 8):
            return []  # JAX has none
    is_binary = name in _BINARY.split() or name.startswith("shift")
    return [("", primitive, [dtype] * (3 if name == "clamp" else 1 + is_binary))]


@cache
def operations_on(dtype):
    return [
        Operation(name, f"{name} {label} of {dtype.name}", fn, tuple(types))
        for name, accepted in elementwise.ELEMENTWISE.items()
        if dtype in accepted
        for label, fn, types in _variants(name, dtype)
    ]


@cache
def jax_results(dtype):
    operations = operations_on(dtype)

    def run(operands):
        return [op.fn(*values) for op, values in zip(operations, operands, strict=True)]

    with jax.default_device(jax.devices("cpu")[0]):
        return jax.device_get(jax.jit(run)([op.operands() for op in operations]))


def assert_as_in_jax(dtype, results):
    """Subnormals are unspecified, and so are a transcendental function's last bits."""
    for op, *pair in zip(operations_on(dtype), results, jax_results(dtype), strict=True):
        assert pair[0].dtype == pair[1].dtype, op.label
        with np.errstate(invalid="ignore"):
            actual, expected = (values.astype(np.float64) for values in pair)
        is_loose = op.name in INEXACT and op.label != f"pow two of {dtype.name}"
        limits = ml_dtypes.finfo(dtype.numpy if is_loose else np.float32)
        np.testing.assert_allclose(
            actual,
            expected,
            rtol=4 * float(limits.eps) * is_loose,
            atol=float(limits.tiny),
            err_msg=op.label,
        )


def source_of(operations):
    """`run_element` reads codes as [operation, operand, i] and writes them as [operation, i]."""
    body, stores = Body(), []
    for row, op in enumerate(operations):
        expr = op.expr()
        given = {
            load: decode(f"in[{_MOST_OPERANDS * row + load.input} * count + i]", load.dtype)
            for load in loads(expr)
        }
        value = body.scalar(before_packing(expr), given, {})
        stores.append(f"out[{row} * count + i] = {encode(value, expr.dtype)};")
    signature = "void run_element(const u32* in, u32* out, u32 count, u32 i)"
    lines = function(signature, [*body.statements, *stores])
    return "\n".join(['#include "numeric.cuh"', "using namespace dotopt;", *lines, ""])


def kernel_of(operations, target="sm_90", architecture="sm_90a"):
    entry = f"""extern "C" __global__ void operations(const u32* in, u32* out) {{
      run_element(in, out, {ELEMENT.size}, blockIdx.x * blockDim.x + threadIdx.x);
    }}"""
    text = "\n".join([*definitions(target), source_of(operations), entry])
    return KernelSource("operations", text, architecture)


def run_on_codes(operations, run):
    """`run` maps the operands' codes, with rubbish above them, to the results' codes."""
    codes = np.zeros((len(operations), _MOST_OPERANDS, ELEMENT.size), np.uint32)
    for row, op in zip(codes, operations, strict=True):
        for words, values, dtype in zip(row, op.operands(), op.types, strict=False):
            rubbish = np.uint32(0x5A5A5A5A << dtype.bits & 0xFFFFFFFF)
            words[:] = values.view(f"u{values.itemsize}") | rubbish
    types = [op.expr().dtype.numpy for op in operations]
    return [row.astype(f"u{t.itemsize}").view(t) for row, t in zip(run(codes), types, strict=True)]
