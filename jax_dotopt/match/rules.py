"""What each primitive means for one element. A primitive without a rule is left to XLA."""

import math
from collections.abc import Callable
from typing import Any

from jax.extend.core import JaxprEqn

from jax_dotopt.ir.dtypes import BOOL, DTYPES, DType
from jax_dotopt.ir.expr import CONVERT, Apply, Expr, convert
from jax_dotopt.ir.index import Coordinates, Index, flatten, unflatten
from jax_dotopt.ir.region import Refusal

_ANY = ("float", "signed", "unsigned", "bool")
_NUMBERS = ("float", "signed", "unsigned")
_INTEGERS = ("signed", "unsigned")

# The kinds of operand for which the code generator has each elementwise operation.
ELEMENTWISE = {
    **dict.fromkeys((CONVERT, "select_n", "max", "min", "clamp"), _ANY),
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), _ANY),
    **dict.fromkeys(("add", "sub", "mul", "neg"), _NUMBERS),
    **dict.fromkeys(("and", "or", "xor", "not"), (*_INTEGERS, "bool")),
    **dict.fromkeys(("shift_left", "shift_right_logical", "shift_right_arithmetic"), _INTEGERS),
    **dict.fromkeys(("div", "abs"), ("float",)),
}


def shape_of(atom: Any) -> tuple[int, ...]:
    return tuple(atom.aval.shape)


def size_of(atom: Any) -> int:
    return math.prod(shape_of(atom))


def dtype_of(atom: Any) -> DType | None:
    return DTYPES.get(str(getattr(atom.aval, "dtype", None)))


def known_dtype(atom: Any) -> DType:
    dtype = dtype_of(atom)
    if dtype is None:
        raise Refusal(f"there is no kernel for {atom.aval.dtype}")
    return dtype


def is_elementwise(eqn: JaxprEqn) -> bool:
    name = eqn.primitive.name
    if name not in ELEMENTWISE:
        return False
    result, operand = dtype_of(eqn.outvars[0]), dtype_of(eqn.invars[-1])
    if result is None or operand is None or operand.kind not in ELEMENTWISE[name]:
        return False
    if result.is_float and result.bits < 16:  # 8-bit floats are read, never rounded to
        return False
    if name == "select_n":
        return len(eqn.invars) == 3 and dtype_of(eqn.invars[0]) == BOOL
    same_types = all(dtype_of(atom) == operand for atom in eqn.invars)
    return same_types and (name == CONVERT or result == operand or result.kind == "bool")


def apply(eqn: JaxprEqn, operands: list[Expr]) -> Expr:
    dtype = known_dtype(eqn.outvars[0])
    if eqn.primitive.name == CONVERT:
        return convert(operands[0], dtype)
    return Apply(eqn.primitive.name, dtype, tuple(operands))


def broadcast_source(at: Coordinates, shape: tuple[int, ...]) -> Coordinates:
    """The element of an elementwise operand, which may be a scalar or have dimensions of one."""
    return tuple(index if size > 1 else Index() for index, size in zip(at, shape, strict=False))


def _reshape(eqn: JaxprEqn, at: Coordinates) -> Coordinates:
    return unflatten(flatten(at, shape_of(eqn.outvars[0])), shape_of(eqn.invars[0]))


def _transpose(eqn: JaxprEqn, at: Coordinates) -> Coordinates:
    permutation = list(eqn.params["permutation"])
    return tuple(at[permutation.index(dimension)] for dimension in range(len(at)))


def _broadcast(eqn: JaxprEqn, at: Coordinates) -> Coordinates:
    kept = tuple(at[dimension] for dimension in eqn.params["broadcast_dimensions"])
    return broadcast_source(kept, shape_of(eqn.invars[0]))


def _slice(eqn: JaxprEqn, at: Coordinates) -> Coordinates:
    strides = eqn.params["strides"] or [1] * len(at)
    steps = zip(at, strides, eqn.params["start_indices"], strict=True)
    return tuple(index * int(stride) + Index(offset=int(start)) for index, stride, start in steps)


_KEEP_ORDER = ("reshape", "squeeze", "copy", "name", "pvary", "stop_gradient")

# From the coordinates of a result's element to those of the operand's.
VIEWS: dict[str, Callable[[JaxprEqn, Coordinates], Coordinates]] = {
    **dict.fromkeys(_KEEP_ORDER, _reshape),
    "transpose": _transpose,
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
}


def is_view(eqn: JaxprEqn) -> bool:
    one_to_one = len(eqn.invars) == len(eqn.outvars) == 1
    also_transposes = eqn.primitive.name == "reshape" and eqn.params["dimensions"] is not None
    return eqn.primitive.name in VIEWS and one_to_one and not also_transposes


def destination(eqn: JaxprEqn, at: Coordinates) -> Coordinates | None:
    """Where a view puts the operand's element `at`, if it keeps every element exactly once."""
    name = eqn.primitive.name
    if not is_view(eqn) or size_of(eqn.invars[0]) != size_of(eqn.outvars[0]):
        return None
    if name == "transpose":
        return tuple(at[dimension] for dimension in eqn.params["permutation"])
    dimensions = list(eqn.params.get("broadcast_dimensions", ()))
    if dimensions != sorted(dimensions):
        return None
    return unflatten(flatten(at, shape_of(eqn.invars[0])), shape_of(eqn.outvars[0]))
