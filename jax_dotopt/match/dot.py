"""From a dot_general equation to the Regions that could replace it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from jax import lax
from jax.extend.core import JaxprEqn, Var

from jax_dotopt.ir.dtypes import F32, DType
from jax_dotopt.ir.expr import Expr, Load, Sum, convert, map_loads
from jax_dotopt.ir.index import Axis, Coordinates, Index, flatten, unflatten
from jax_dotopt.ir.region import Block, FusedDot, Operand, Output, Refusal, Region
from jax_dotopt.match import elementwise
from jax_dotopt.match.atoms import known_dtype, shape_of, size_of
from jax_dotopt.match.blocks import sum_over_blocks
from jax_dotopt.match.elements import Elements
from jax_dotopt.match.epilogue import Cut, best_cut
from jax_dotopt.match.graph import PLACED, Atom, Graph, has_placement

# XLA writes the results of these to memory in any case.
_MATERIALISING = (
    "all_gather", "all_to_all", "cond", "device_put", "dot_general", "ffi_call",
    "optimization_barrier", "pallas_call", "ppermute", "scan", "shard_map", "while",
)  # fmt: skip

# With more rows than this, a second operand that is stored quantised counts as a weight too.
_MOST_ACTIVATION_ROWS = 128


@dataclass(frozen=True)
class Match:
    region: Region
    arguments: tuple[Atom, ...]  # one for each of the region's inputs
    result: Var
    positions: tuple[int, ...]  # of the equations from the dot to the result

    def claim(self, graph: Graph) -> None:
        """Keep later matches from absorbing what this one computes or reads."""
        graph.fused_positions.update(self.positions)
        graph.fused_results.add(self.result)
        graph.stored.update(atom for atom in self.arguments if isinstance(atom, Var))


@dataclass(frozen=True)
class _Side:
    """One operand of the equation, and the element of it that (free, depth) means."""

    atom: Atom
    free: Axis
    free_dimensions: tuple[int, ...]
    depth_dimensions: tuple[int, ...]  # batch dimensions first: they number the blocks of K

    @staticmethod
    def of(atom: Atom, name: str, depth_dimensions: tuple[int, ...]) -> "_Side":
        shape = shape_of(atom)
        free = tuple(d for d in range(len(shape)) if d not in depth_dimensions)
        return _Side(atom, Axis(name, math.prod(shape[d] for d in free)), free, depth_dimensions)

    def sizes(self, dimensions: tuple[int, ...]) -> list[int]:
        return [shape_of(self.atom)[dimension] for dimension in dimensions]

    @property
    def depth(self) -> Axis:
        return Axis("k", math.prod(self.sizes(self.depth_dimensions)))

    @property
    def free_at(self) -> Coordinates:
        return unflatten(self.free.index, self.sizes(self.free_dimensions))

    @property
    def depth_at(self) -> Coordinates:
        return unflatten(self.depth.index, self.sizes(self.depth_dimensions))

    @property
    def layout(self) -> tuple[int, ...]:
        return self.free_dimensions + self.depth_dimensions

    @property
    def at(self) -> Coordinates:
        by_dimension = dict(zip(self.layout, self.free_at + self.depth_at, strict=True))
        return tuple(by_dimension[dimension] for dimension in sorted(by_dimension))

    def operand(self, expr: Expr, dtype: DType) -> Operand:
        return Operand(convert(expr, dtype), self.free, self.depth)


def match_dot(graph: Graph, position: int) -> Iterator[Match]:
    """The ways to fuse the dot at `position`, best first. Raises Refusal if there is none."""
    eqn = graph.eqns[position]
    dtype = _tensor_core_dtype(eqn)
    contracting, batch = eqn.params["dimension_numbers"]
    # A sum does not mind the order, so K runs as it does in the larger operand.
    larger = max((0, 1), key=lambda side: size_of(eqn.invars[side]))
    order = sorted(range(len(contracting[larger])), key=contracting[larger].__getitem__)
    contracting = [[dimensions[i] for i in order] for dimensions in contracting]
    sides = [
        _Side.of(atom, name, (*batched, *contracted))
        for atom, name, batched, contracted in zip(
            eqn.invars, "mn", batch, contracting, strict=True
        )
    ]
    elements = Elements(graph)
    block, cut = _match_result(elements, position, sides, len(batch[0]))

    operands = [
        side.operand(elements.read(side.atom, side.at, lambda _: True), dtype) for side in sides
    ]
    weight, activation = sorted((1, 0), key=lambda i: _gain(operands[i]), reverse=True)
    if blocker := _blocker(elements, operands[weight]):
        source = blocker.invars[0].aval.str_short() if blocker.invars else "nothing"
        raise Refusal(
            f"the weight passes through {blocker.primitive.name} of {source},"
            " which the prologue cannot hold"
        )
    saved_bits, rows = _gain(operands[activation])
    if saved_bits and rows > _MOST_ACTIVATION_ROWS and not _blocker(elements, operands[activation]):
        yield _assemble(elements, FusedDot(operands[0], operands[1], block), cut)
        return

    # XLA computes the activation. Failing a read in place, it also gives it K-contiguous.
    side = sides[activation]
    in_place = elements.read(side.atom, side.at, lambda _: False)
    for expr in dict.fromkeys((in_place, elements.load(side.atom, side.at, side.layout))):
        operands[activation] = side.operand(expr, dtype)
        yield _assemble(elements, FusedDot(operands[0], operands[1], block), cut)


def _tensor_core_dtype(eqn: JaxprEqn) -> DType:
    if has_placement(eqn):
        raise Refusal(PLACED)
    if not all(size_of(atom) for atom in eqn.invars):
        raise Refusal("an operand is empty")
    if isinstance(eqn.params["precision"], lax.DotAlgorithm | lax.DotAlgorithmPreset):
        raise Refusal("precision= names an algorithm")
    lhs, rhs, result = map(known_dtype, (*eqn.invars, *eqn.outvars))
    # JAX converts mixed operands to the result's type. To float32, that must change no value.
    for dtype in (lhs, rhs):
        is_exact = dtype.holds(lhs) and dtype.holds(rhs)
        if dtype.is_half and (result == dtype or (result == F32 and is_exact)):
            return dtype
    raise Refusal(f"{lhs.name} x {rhs.name} -> {result.name} is not a bfloat16 or float16 product")


def _match_result(
    elements: Elements, position: int, sides: list[_Side], batch_rank: int
) -> tuple[Block | None, Cut]:
    graph, (lhs, rhs) = elements.graph, sides
    (var,) = graph.eqns[position].outvars
    blocks = lhs.depth_at[:batch_rank]
    at = blocks + lhs.free_at + rhs.free_at
    start = Cut(var, convert(Sum(), known_dtype(var)), at, (position,))
    if all(index == Index() for index in blocks):
        return None, best_cut(elements, start)

    block_depth = math.prod(lhs.sizes(lhs.depth_dimensions[batch_rank:]))
    term, total = sum_over_blocks(elements, start, divmod(lhs.depth.index, block_depth)[0])
    return Block(block_depth, term), best_cut(elements, total)


def _gain(operand: Operand) -> tuple[int, int]:
    """The bits for each k that fusing this prologue saves reading; then the operand's size."""
    stored_bits = sum(load.dtype.bits for load in operand.payloads) or operand.expr.dtype.bits
    return operand.free.size * max(operand.expr.dtype.bits - stored_bits, 0), operand.free.size


def _blocker(elements: Elements, operand: Operand) -> JaxprEqn | None:
    """An equation whose full-size result XLA would have to write just for the kernel to read."""
    for payload in operand.payloads:
        atom, _ = elements.sources[payload.input]
        eqn = elements.graph.producer(atom)
        if eqn is None or atom in elements.graph.stored:
            continue
        if eqn.primitive.name not in _MATERIALISING or elementwise.is_product(eqn):
            return eqn
    return None


def _assemble(elements: Elements, dot: FusedDot, cut: Cut) -> Match:
    """Number the inputs by first use, so that equal layers give equal Regions."""
    used: dict[int, int] = {}

    def renumber(expr: Expr) -> Expr:
        def number(load: Load) -> Load:
            return replace(load, input=used.setdefault(load.input, len(used)))

        return map_loads(expr, number)

    lhs, rhs = (replace(operand, expr=renumber(operand.expr)) for operand in (dot.lhs, dot.rhs))
    block = dot.block and replace(dot.block, term=renumber(dot.block.term))
    output = Output(renumber(cut.expr), flatten(cut.at, shape_of(cut.var)))
    atoms = tuple(elements.sources[position][0] for position in used)
    inputs = tuple(elements.sources[position][1] for position in used)
    region = Region(inputs, (FusedDot(lhs, rhs, block),), (output,))
    return Match(region, atoms, cut.var, cut.positions)
