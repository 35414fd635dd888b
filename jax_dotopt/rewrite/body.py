"""A body's graph, led by the equations outside it that compute its inputs."""

from collections.abc import Collection, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from jax.extend.core import JaxprEqn, Var

from jax_dotopt.match.graph import Atom, Graph, open_jaxpr
from jax_dotopt.rewrite.jaxprs import own_constants
from jax_dotopt.rewrite.storage import Storage


@dataclass
class Preamble:
    """Equations that the matcher reads as if they opened the body."""

    eqns: list[JaxprEqn] = field(default_factory=list)
    inputs: list[Var] = field(default_factory=list)  # what they read
    constants: dict[Var, Any] = field(default_factory=dict)
    entrances: set[Var] = field(default_factory=set)  # the body's inputs that depend on `inputs`
    hoisted: set[Var] = field(default_factory=set)  # computed once for many runs of the body
    whole_calls: dict[Atom, JaxprEqn] = field(default_factory=dict)
    skipped: set[Var] = field(default_factory=set)  # receives the body's own, once it is rewritten
    addresses: dict[Var, Hashable] = field(default_factory=dict)  # of the values that it copies


class Body(Graph):
    """A place is an equation's position from the end, which no preamble changes."""

    def __init__(self, jaxpr: Any, preamble: Preamble, *, can_hold_constants: bool) -> None:
        self._hidden: set[Var] = set()
        self._entrances, self.hoisted = preamble.entrances, preamble.hoisted
        self._are_entrances_shut = False
        self.has_looked_outside = False

        body, _ = open_jaxpr(jaxpr)
        own_inputs = [*body.constvars, *body.invars]
        self._outside = {var for eqn in preamble.eqns for var in eqn.outvars}
        if preamble.eqns:
            inputs = [*preamble.inputs, *(var for var in body.invars if var not in self._outside)]
            body = body.replace(invars=inputs, eqns=[*preamble.eqns, *body.eqns])
        constants = own_constants(jaxpr) | preamble.constants
        super().__init__(body, can_hold_constants=can_hold_constants, constants=constants)
        self.whole_calls |= preamble.whole_calls
        self.storage = Storage(self, self.values)
        self.skipped: set[Var] = set()  # operands of fused dots that their kernels compute
        self.own_inputs = [*own_inputs, *self.constants]
        self.addresses = dict(preamble.addresses)

    def give_addresses(self, path: Hashable) -> None:
        """Name each value in a way that is the same in every pass, as variables are not."""
        self.addresses |= {var: (path, i) for i, var in enumerate(self.own_inputs)}
        for place in self.own_places():
            self.addresses |= {v: (path, place, i) for i, v in enumerate(self.eqns[place].outvars)}

    def producer(self, atom: Atom) -> JaxprEqn | None:
        if not isinstance(atom, Var) or atom in self._hidden:
            return None
        if atom in self._entrances:
            if self._are_entrances_shut:
                return None
            self.has_looked_outside = True
        return super().producer(atom)

    @contextmanager
    def as_written(self) -> Iterator[None]:
        """Take the body's inputs as arrays in memory."""
        self._are_entrances_shut = True
        try:
            yield
        finally:
            self._are_entrances_shut = False

    def reading(self, *atoms: Atom) -> AbstractContextManager[None]:
        """Have these values read from memory, for a while."""
        return _including(self._hidden, *atoms)

    def storing(self, *variables: Var) -> AbstractContextManager[None]:
        """Have epilogues end at these values, for a while."""
        return _including(self.stored, *variables)

    def own_places(self) -> range:
        first = 0
        while first < len(self.eqns) and not self._outside.isdisjoint(self.eqns[first].outvars):
            first += 1
        return range(first - len(self.eqns), 0)

    def hide(self, places: Collection[int]) -> None:
        """Have the results of these equations read from memory."""
        self._hidden.update(var for place in places for var in self.eqns[place].outvars)

    def skipped_by(self, dot: JaxprEqn, arguments: Collection[Atom]) -> set[Var]:
        """The forms of the dot's operands that a kernel with these arguments computes itself."""
        read = {var for atom in arguments for var in self.storage.lineage(atom)}
        return {var for operand in dot.invars[:2] for var in self.storage.lineage(operand)} - read

    def written_anyway(self, rewritten: list[JaxprEqn]) -> set[int]:
        """The places of the prologues that a kernel computes and that XLA still writes out."""
        computed = (var for eqn in rewritten for var in eqn.outvars)
        if self.has_symbolic_sizes or self.skipped.isdisjoint(computed):
            return set()
        written = self.skipped & self.storage.written(rewritten, self.outputs)
        widened = set(filter(self.storage.is_widened, written))
        places = self.own_places() if widened else ()
        return {place for place in places if not widened.isdisjoint(self.eqns[place].outvars)}


@contextmanager
def _including(variables: set[Var], *atoms: Atom) -> Iterator[None]:
    added = {atom for atom in atoms if isinstance(atom, Var)} - variables
    variables |= added
    try:
        yield
    finally:
        variables -= added
