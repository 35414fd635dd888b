"""Primitives that compute each element from one element of every operand."""

from jax.extend.core import JaxprEqn

from jax_dotopt.ir.dtypes import BOOL
from jax_dotopt.ir.expr import CONVERT, Apply, Expr, convert
from jax_dotopt.ir.index import Coordinates
from jax_dotopt.match.atoms import dtype_of, known_dtype, shape_of
from jax_dotopt.match.views import broadcast_source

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


def is_product(eqn: JaxprEqn) -> bool:
    """Whether this is a dot that sums nothing, as `einsum("kn,n->kn")` makes."""
    return eqn.primitive.name == "dot_general" and not eqn.params["dimension_numbers"][0][0]


def _operation(eqn: JaxprEqn) -> str:
    return "mul" if is_product(eqn) and eqn.params["precision"] is None else eqn.primitive.name


def is_elementwise(eqn: JaxprEqn) -> bool:
    name = _operation(eqn)
    if name not in ELEMENTWISE:
        return False
    result, operand = dtype_of(eqn.outvars[0]), dtype_of(eqn.invars[-1])
    if result is None or operand is None or operand.kind not in ELEMENTWISE[name]:
        return False
    if result.is_float and result.bits < 16:  # 8-bit floats are read, never rounded to
        return False
    if is_product(eqn) and not operand.is_half:  # a float32 dot may round its operands to TF32
        return False
    if name == "select_n":
        return len(eqn.invars) == 3 and dtype_of(eqn.invars[0]) == BOOL
    same_types = all(dtype_of(atom) == operand for atom in eqn.invars)
    return same_types and (name == CONVERT or result == operand or result.kind == "bool")


def apply(eqn: JaxprEqn, operands: list[Expr]) -> Expr:
    dtype = known_dtype(eqn.outvars[0])
    if eqn.primitive.name == CONVERT:
        return convert(operands[0], dtype)
    return Apply(_operation(eqn), dtype, tuple(operands))


def operand_coordinates(eqn: JaxprEqn, at: Coordinates) -> list[Coordinates]:
    """The element of each operand that the result's element `at` is computed from."""
    if not is_product(eqn):
        return [broadcast_source(at, shape_of(atom)) for atom in eqn.invars]
    batches = eqn.params["dimension_numbers"][1]
    free = iter(at[len(batches[0]) :])
    return [
        tuple(
            at[list(batch).index(d)] if d in batch else next(free)
            for d in range(len(shape_of(atom)))
        )
        for atom, batch in zip(eqn.invars, batches, strict=True)
    ]
