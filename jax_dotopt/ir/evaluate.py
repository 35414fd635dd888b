"""What an expression means: its values in NumPy, with each operation in its written type."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jax_dotopt.ir.dtypes import DTYPES, DType
from jax_dotopt.ir.expr import BITCAST, CONVERT, IN_RANGE, Apply, Constant, Expr, Load, Position
from jax_dotopt.ir.index import Axis, Computed, Index
from jax_dotopt.ir.sequences import Integers, index_values
from jax_dotopt.ir.sparsity import KEPT_PLACE, KEPT_PLACE_WORDS

Values = NDArray[Any]


def evaluate(
    expr: Expr,
    axes: Mapping[Axis, ArrayLike],
    inputs: Sequence[Values] | Mapping[int, Values] = (),
    given: Mapping[Expr, ArrayLike] | None = None,
) -> Values:
    """The values of `expr`, broadcast over those of the axes and sub-expressions that it uses.

    An input's dimensions are in the order that it has in memory. `given` overrides sub-expressions.
    """
    known: dict[int, Values] = {}
    buffers: dict[int, Values] = {}

    def value(node: Expr) -> Values:
        if id(node) not in known:
            known[id(node)] = np.asarray(compute(node)).astype(node.dtype.numpy, copy=False)
        return known[id(node)]

    def leaf_values(leaf: Axis | Computed) -> Integers:
        return np.asarray(axes[leaf] if isinstance(leaf, Axis) else value(leaf.expr), np.int64)

    def positions(index: Index) -> Integers:
        return index_values(index, leaf_values)

    def compute(node: Expr) -> ArrayLike:
        if given and node in given:
            return given[node]
        match node:
            case Constant():
                return node.value if node.dtype.is_float else int(node.value)
            case Position():
                return positions(node.index)
            case Load():
                if node.input not in buffers:
                    buffers[node.input] = stored_bytes(inputs[node.input])
                return _load(buffers[node.input], node.dtype, positions(node.index))
            case Apply():
                return _apply(node, [value(operand) for operand in node.operands])
        raise ValueError(f"{node} has no value unless one is given")

    with np.errstate(all="ignore"):
        return value(expr)


def stored_bytes(array: Values) -> Values:
    """A row-major array as a GPU holds it: narrow elements share a byte, low bits first."""
    codes = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    bits = DTYPES[array.dtype.name].bits
    if bits >= 8:
        return codes
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    groups = np.pad(codes & (2**bits - 1), (0, -codes.size % shifts.size)).reshape(-1, shifts.size)
    return np.asarray((groups << shifts).sum(axis=1, dtype=np.uint8))


def _load(stored: Values, dtype: DType, index: Integers) -> Values:
    if dtype.bits >= 8:
        whole = stored[: stored.size - stored.size % dtype.numpy.itemsize]
        return np.asarray(whole.view(dtype.numpy)[index])
    byte, shift = np.divmod(index * dtype.bits, 8)
    return np.asarray(stored[byte] >> shift & (2**dtype.bits - 1), np.uint8).view(dtype.numpy)


def _apply(expr: Apply, operands: list[Values]) -> Any:
    """The result before it is rounded or wrapped, from operands in float32 or int64."""
    name, source = expr.operation, expr.operands[0].dtype
    if name == BITCAST:
        if source.bits < 8:  # the bits above a narrow code have to be clear
            return np.asarray(operands[0].view(np.uint8) & (2**source.bits - 1)).view(
                expr.dtype.numpy
            )
        return operands[0].view(expr.dtype.numpy)
    if name == "select_n":
        return _select(operands[0].astype(np.int64), operands[1:])
    wide = [
        values.astype(np.float32 if operand.dtype.is_float else np.int64)
        for values, operand in zip(operands, expr.operands, strict=True)
    ]
    if name == CONVERT:
        return _convert(wide[0], source, expr.dtype)
    if name in _ANY_TYPE:
        return _ANY_TYPE[name](*wide)
    if not source.is_float:
        return _integer_operation(name, source, *wide)
    if name in _TRANSCENDENTAL:
        return np.float32(_TRANSCENDENTAL[name](*(values.astype(np.float64) for values in wide)))
    return _FLOAT[name](*wide)


def _select(which: Integers, cases: list[Values]) -> Values:
    result = cases[0]
    for position, case in enumerate(cases[1:], 1):
        result = np.where(which >= position, case, result)
    return result


def _convert(values: Values, source: DType, dtype: DType) -> Values:
    if dtype.is_float:
        return values.astype(np.float32)
    if source.is_float and dtype.kind != "bool":
        saturated = np.clip(np.nan_to_num(values.astype(np.float64)), *dtype.bounds)
        return np.asarray(saturated, np.int64)
    return values


def _integer_operation(name: str, dtype: DType, a: Any, b: Any = None) -> Any:
    modulus = 2**dtype.bits
    match name:
        case "not":
            return 1 - a if dtype.kind == "bool" else ~a
        case "div":
            return np.where(b == 0, -1, np.abs(a) // np.abs(b) * np.sign(a) * np.sign(b))
        case "rem":
            return np.where(b == 0, a, np.fmod(a, b))
    count = np.minimum(b % modulus, dtype.bits)
    match name:
        case "shift_left":
            return a << count
        case "shift_right_logical":
            return a % modulus >> count
        case "shift_right_arithmetic":
            return (a + modulus // 2) % modulus - modulus // 2 >> count
    raise NotImplementedError(f"{name} is not defined for {dtype.name}")


def _round(values: Values, to_even: Values) -> Any:
    if to_even:
        return np.rint(values)
    return np.trunc(values.astype(np.float64) + np.copysign(0.5, values))


def _reduce_precision(values: Values, exponent_bits: Values, mantissa_bits: Values) -> Any:
    bits, dropped = values.view(np.uint32).astype(np.int64), max(23 - int(mantissa_bits), 0)
    if dropped:
        bits = (bits + 2 ** (dropped - 1) - 1 + (bits >> dropped & 1)) >> dropped << dropped
    result = np.asarray(bits).astype(np.uint32).view(np.float32)
    if exponent_bits < 8:
        bias, size = 2 ** (int(exponent_bits) - 1) - 1, np.abs(result)
        size = np.where(size >= 2.0 ** (bias + 1), np.inf, size * (size >= 2.0 ** (1 - bias)))
        result = np.copysign(size, result)
    return np.where(np.isnan(values), values, result)


_Functions = dict[str, Callable[..., Any]]

_ANY_TYPE: _Functions = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
    "sign": lambda a: np.where(a == 0, a, np.sign(a)),
    "max": np.maximum,
    "min": np.minimum,
    "clamp": lambda low, a, high: np.minimum(np.maximum(a, low), high),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    IN_RANGE: lambda a, size: (a >= 0) & (a < size),
    KEPT_PLACE: lambda code, place: np.take(KEPT_PLACE_WORDS, place) >> 2 * (code & 15) & 3,
}
_FLOAT: _Functions = {
    "div": np.divide,
    "rem": np.fmod,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": _round,
    "is_finite": np.isfinite,
    "reduce_precision": _reduce_precision,
}
_TRANSCENDENTAL: _Functions = {
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "pow": np.power,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "erf": np.vectorize(math.erf, [np.float64]),
}
INEXACT = frozenset(_TRANSCENDENTAL)  # a GPU's result may differ from these in its last bits
