"""Expresses one element of a jaxpr value, by following its equations backwards."""

from collections.abc import Callable

import numpy as np
from jax.extend.core import JaxprEqn, Literal, Var

from jax_dotopt.ir.expr import Constant, Expr, Load, operation_count
from jax_dotopt.ir.index import Coordinates, flatten
from jax_dotopt.ir.region import Input
from jax_dotopt.match import elementwise, views
from jax_dotopt.match.atoms import known_dtype, shape_of
from jax_dotopt.match.graph import Atom, Graph, has_placement

# Past any of these a value is left to XLA and loaded, which bounds the time to match and compile.
MAX_OPERATIONS = 64
MAX_CHAIN = 48
MAX_VISITS = 256

Absorbs = Callable[[JaxprEqn], bool]


class Elements:
    """Collects the arrays that its expressions load; `Load.input` is a position in `sources`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.sources: list[tuple[Atom, Input]] = []
        self._positions: dict[tuple[int, Input], int] = {}

    def load(self, atom: Atom, at: Coordinates, layout: tuple[int, ...] | None = None) -> Load:
        """Read `atom` from memory. XLA provides it in `layout`, which is row-major by default."""
        shape = shape_of(atom)
        array = Input(shape, known_dtype(atom), layout or tuple(range(len(shape))))
        position = self._positions.setdefault((id(atom), array), len(self.sources))
        if position == len(self.sources):
            self.sources.append((atom, array))
        index = flatten([at[d] for d in array.layout], [shape[d] for d in array.layout])
        return Load(position, array.dtype, index)

    def read(self, atom: Atom, at: Coordinates, absorbs: Absorbs) -> Expr:
        """Follow every view, and each elementwise equation that `absorbs` accepts."""
        seen: dict[tuple[int, Coordinates], Expr] = {}

        def visit(atom: Atom, at: Coordinates, chain: int) -> Expr:
            if (id(atom), at) not in seen:
                seen[id(atom), at] = follow(atom, at, chain) or self.load(atom, at)
            return seen[id(atom), at]

        def follow(atom: Atom, at: Coordinates, chain: int) -> Expr | None:
            if isinstance(atom, Literal) and not at:
                value = np.asarray(atom.val).astype(atom.aval.dtype)  # type: ignore[attr-defined]
                return Constant.of(float(value), known_dtype(atom))
            eqn = self.graph.producer(atom)
            if eqn is None or chain == MAX_CHAIN or len(seen) > MAX_VISITS or has_placement(eqn):
                return None
            assert isinstance(atom, Var)
            if (moved := views.source(eqn, atom, at)) is not None:
                return visit(eqn.invars[0], moved, chain + 1)
            if not (elementwise.is_elementwise(eqn) and absorbs(eqn)):
                return None
            places = zip(eqn.invars, elementwise.operand_coordinates(eqn, at), strict=True)
            operands = [visit(operand, place, chain + 1) for operand, place in places]
            expr = elementwise.apply(eqn, operands)
            return expr if operation_count(expr) <= MAX_OPERATIONS else None

        return visit(atom, at, 0)
