"""Which values a prologue widens, and which ones XLA has to write to memory."""

from collections.abc import Container, Iterable, Iterator

from jax.extend.core import JaxprEqn, Var, jaxprs_in_params

from jax_dotopt.match.atoms import dtype_of, shape_of, size_of
from jax_dotopt.match.dimensions import RAGGED_DOTS
from jax_dotopt.match.elementwise import is_product
from jax_dotopt.match.graph import Atom, Graph, has_placement
from jax_dotopt.match.rules import reads_in_place, rule_for
from jax_dotopt.ops.fused import fused_p
from jax_dotopt.ops.sharded import sharded_p
from jax_dotopt.ops.siblings import siblings_p

# A longer chain is taken to start where the search stops, which keeps the time linear.
LONGEST_CHAIN = 64

_READING_MEMORY = {
    "conv_general_dilated", "device_put", "dot_general", "ffi_call", "optimization_barrier",
    *RAGGED_DOTS, fused_p.name, sharded_p.name, siblings_p.name,
}  # fmt: skip


def reads_memory(eqn: JaxprEqn) -> bool:
    """Whether XLA must write the operands out, and cannot compute them as they are read."""
    if eqn.primitive.name in _READING_MEMORY:
        return not is_product(eqn)
    return bool(eqn.effects) or has_placement(eqn) or any(jaxprs_in_params(eqn.params))


def bits_of(atom: Atom) -> int:
    dtype = dtype_of(atom)
    return size_of(atom) * dtype.bits if dtype else 0


class Storage:
    def __init__(self, graph: Graph, constants: Container[Var]) -> None:
        self._graph, self._constants = graph, constants
        self._are_constant: dict[Var, bool] = {}
        self._source_bits: dict[Var, int | None] = {}

    def is_recomputable(self, var: Var) -> bool:
        """Whether a kernel can compute `var`, from arrays that are no larger than it."""
        return self._cheaper_source(var, LONGEST_CHAIN) is not None

    def is_widened(self, var: Var) -> bool:
        """Whether `var` is computed from something smaller."""
        bits = self._cheaper_source(var, LONGEST_CHAIN)
        return bits is not None and bits < bits_of(var)

    def pass_on(self, var: Var, inner: "Storage", inner_var: Var) -> None:
        """Tell a body's Storage what its input is computed from."""
        inner._source_bits[inner_var] = self._cheaper_source(var, LONGEST_CHAIN)

    def is_constant(self, var: Var, steps: int = LONGEST_CHAIN) -> bool:
        """Whether `var` is the same in every run, and a vector: indices, shifts or a table."""
        if var not in self._are_constant:
            eqn = self._graph.producer(var)
            if eqn is None or not steps or reads_memory(eqn):
                is_fixed = var in self._constants
            else:
                is_fixed = all(self.is_constant(v, steps - 1) for v in _variables(eqn.invars))
            self._are_constant[var] = (
                is_fixed and bits_of(var) > 0 and sum(size > 1 for size in shape_of(var)) <= 1
            )
        return self._are_constant[var]

    def is_rearranged(self, var: Var) -> bool:
        eqn = self._graph.producer(var)
        return eqn is not None and reads_in_place(eqn)

    def lineage(self, atom: Atom) -> Iterator[Var]:
        """`atom`, then each array of which it is only a rearranged part."""
        for _ in range(LONGEST_CHAIN):
            if not isinstance(atom, Var):
                return
            yield atom
            if not self.is_rearranged(atom):
                return
            atom = self._graph.producers[atom].invars[0]

    def written(self, eqns: Iterable[JaxprEqn], outputs: Iterable[Atom]) -> set[Var]:
        """The values that these equations and outputs need in memory, before any rearranging."""
        needed = {*_variables(outputs)}
        for eqn in filter(reads_memory, eqns):
            needed.update(_variables(eqn.invars))
        return {self._whole_source(var) for var in needed if bits_of(var)}

    def _whole_source(self, var: Var) -> Var:
        source = var
        for earlier in self.lineage(var):
            if size_of(earlier) != size_of(var):
                break
            source = earlier
        return source

    def _cheaper_source(self, var: Var, steps: int) -> int | None:
        """The size of the largest array that is read to compute `var`, unless `var` is smaller."""
        if var not in self._source_bits:
            self._source_bits[var] = self._measure(var, steps)
        return self._source_bits[var]

    def _measure(self, var: Var, steps: int) -> int | None:
        eqn, bits = self._graph.producer(var), bits_of(var)
        if eqn is None or not steps or not bits or has_placement(eqn):
            return None
        if var in self._graph.whole_calls:
            eqn = self._graph.whole_calls[var]
        elif rule_for(eqn, var) is None:
            return None
        largest = 0
        for operand in _variables(eqn.invars):
            source = self._cheaper_source(operand, steps - 1)
            largest = max(largest, bits_of(operand) if source is None else source)
        if reads_in_place(eqn) and size_of(var) < size_of(eqn.invars[0]):
            largest = largest * size_of(var) // size_of(eqn.invars[0])
        return largest if largest <= bits else None


def _variables(atoms: Iterable[Atom]) -> Iterator[Var]:
    return (atom for atom in atoms if isinstance(atom, Var))
