"""Turns one dot into a kernel's call, or says why it stays with XLA."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from jax.extend.core import JaxprEqn, Var

from jax_dotopt.codegen.dot import generate
from jax_dotopt.codegen.source import KernelSource
from jax_dotopt.config import Overrides
from jax_dotopt.ir.region import Refusal, Region
from jax_dotopt.match.atoms import size_of
from jax_dotopt.match.dimensions import is_ragged
from jax_dotopt.match.dot import Match
from jax_dotopt.match.graph import Atom
from jax_dotopt.match.recall import Recall
from jax_dotopt.ops.fused import fused_p
from jax_dotopt.ops.sharded import Partition, sharded_p
from jax_dotopt.ops.siblings import siblings_p
from jax_dotopt.plan.planner import Plan, check_target, plan_region
from jax_dotopt.plan.target import Target
from jax_dotopt.rewrite.body import Body
from jax_dotopt.rewrite.jaxprs import equation_like
from jax_dotopt.rewrite.partition import divide
from jax_dotopt.rewrite.report import DotReport
from jax_dotopt.rewrite.scope import Scope
from jax_dotopt.rewrite.shardings import GetSurvey, Shardings
from jax_dotopt.rewrite.siblings import Joiner, before_meeting_a_twin


@dataclass(eq=False)
class _Kernel:
    plan: Plan
    sources: tuple[KernelSource, ...]


_Choice = tuple[Match, Partition | None, _Kernel]

# For each plan, why it must not be used, or "".
Check = Callable[[Sequence[Plan]], Sequence[str]]


@dataclass
class Kernels:
    """Plans each distinct region of a program once, whether or not it is refused."""

    target: Target
    overrides: Overrides
    check: Check | None = None
    _outcomes: dict[Hashable, _Kernel | str] = field(default_factory=dict)
    _objections: dict[_Kernel, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.joiner = Joiner(self.overrides)

    def of(self, region: Region, uses: tuple[float, ...]) -> _Kernel:
        if (outcome := self._outcomes.get((region, uses))) is None:
            try:
                plan = plan_region(region, self.target, self.overrides, uses)
                outcome = _Kernel(plan, generate(plan))
            except Refusal as refusal:
                outcome = str(refusal)
            self._outcomes[region, uses] = outcome
        if isinstance(outcome, str):
            raise Refusal(outcome)
        return outcome

    def finds_fault(self, dots: Iterable[DotReport]) -> bool:
        """Check together those of the dots' kernels that are new. Failures are then refused."""
        used = {dot.sources for dot in dots}
        planned = (each for each in self._outcomes.values() if isinstance(each, _Kernel))
        new = [each for each in planned if each.sources in used and each not in self._objections]
        if not (self.check and new):
            return False
        objections = self.check([kernel.plan for kernel in new])
        self._objections.update(zip(new, objections, strict=True))
        return any(objections)

    def approve(self, kernel: _Kernel) -> None:
        if objection := self._objections.get(kernel):
            raise Refusal(objection)


@dataclass
class DotFuser:
    """For the dots of one body."""

    graph: Body
    scope: Scope
    kernels: Kernels
    recall: Recall
    get_survey: GetSurvey
    calls: dict[int, JaxprEqn] = field(default_factory=dict)  # by the position that each takes
    results: dict[int, Var] = field(default_factory=dict)  # by the position of the dot

    def fuse(self, position: int) -> DotReport:
        dot = self.graph.eqns[position]
        operands = " @ ".join(_array_type(atom.aval) for atom in dot.invars[:2])
        try:
            (match, partition, kernel), left_out = self._choose(position)
            self.kernels.approve(kernel)
        except Refusal as refusal:
            return DotReport(dot.source_info, operands, str(refusal))
        match.claim(self.graph)
        self.graph.skipped |= self.graph.skipped_by(dot, match.arguments)
        params = {"plan": kernel.plan, "result": match.result.aval, "carries_code": False}
        if partition:
            params["partition"] = partition
        primitive = sharded_p if partition else fused_p
        call = equation_like(dot, primitive, match.arguments, match.result, **params)
        self.calls[match.positions[-1]], self.results[position] = call, match.result
        plan = kernel.plan
        reason = "; ".join(map(str, filter(None, (plan.reason, left_out, partition))))
        facts = plan.sides.swapped, kernel.sources, plan.result_order
        return DotReport(dot.source_info, operands, reason, *facts)

    def _choose(self, position: int) -> tuple[_Choice, str]:
        """And what of the work around the dot is left to XLA, if any had to be."""
        if self.scope.refusal:
            raise Refusal(self.scope.refusal)
        if self.graph.has_symbolic_sizes:
            raise Refusal("the program has symbolic sizes")
        self.graph.has_looked_outside = False
        try:
            return self._beside_a_twin(position) or self._plan(position), ""
        except Refusal as refusal:
            if self.graph.has_looked_outside:
                with self.graph.as_written(), suppress(Refusal):
                    return self._plan(position), ""
            for part, leaving in self._parts_to_leave(self.graph.eqns[position]):
                with leaving, suppress(Refusal):
                    return self._plan(position), f"XLA computes {part}, since {refusal}"
            raise

    def _beside_a_twin(self, position: int) -> _Choice | None:
        """With a shorter epilogue, if the dot can then share a launch with its twin."""
        if self.scope.is_sharded or not (ends := before_meeting_a_twin(self.graph, position)):
            return None
        with self.graph.storing(*ends), suppress(Refusal):
            *_, kernel = choice = self._plan(position)
            return choice if self.kernels.joiner.together([kernel.plan] * 2) else None
        return None

    def _parts_to_leave(self, dot: JaxprEqn) -> Iterator[tuple[str, AbstractContextManager[None]]]:
        """XLA is so slow at a ragged dot that the bare one is still worth a kernel."""
        if not is_ragged(dot):
            return
        graph, operands = self.graph, dot.invars[:2]
        lhs, rhs = ([atom, *graph.storage.lineage(atom)][-1] for atom in operands)
        yield "the epilogue", graph.storing(dot.outvars[0])
        yield "the prologue", graph.reading(rhs)
        yield "the prologues", graph.reading(lhs, rhs)
        yield "both operands", graph.reading(*operands)

    def _plan(self, position: int) -> _Choice:
        match = self.recall.match(self.graph, position)
        dot, region, partition = self.graph.eqns[position], match.region, None
        check_target(self.kernels.target)
        if shardings := self._shardings(dot):
            match, partition = divide(self.graph, self.recall, position, match, shardings)
            region = partition.shard.region
        skipped = self.graph.skipped_by(dot, match.arguments)
        uses = tuple(self._uses(operand, skipped) for operand in dot.invars[:2])
        return match, partition, self.kernels.of(region, uses)

    def _shardings(self, dot: JaxprEqn) -> Shardings | None:
        if not self.scope.is_sharded:
            return None
        return Shardings.around(dot, self.scope.manual_axes, self.graph.addresses, self.get_survey)

    def _uses(self, operand: Atom, skipped: set[Var]) -> float:
        """How many readers would share the result of the operand's prologue, if XLA computed it."""
        graph = self.graph
        forms = [v for v in graph.storage.lineage(operand) if v in skipped]
        if any(map(graph.storage.is_widened, graph.hoisted.intersection(forms))):
            return math.inf
        whole = (v for v in forms if size_of(v) == size_of(operand))
        return max((len(graph.consumers[v]) for v in whole), default=1)


def with_code_carried(eqns: Sequence[JaxprEqn]) -> list[JaxprEqn]:
    """One call in each body carries a kernel's code, for executables that are saved and loaded."""
    calls = [eqn for eqn in eqns if eqn.primitive in (fused_p, sharded_p, siblings_p)]
    carriers = {id(eqn.params["plan"]): eqn for eqn in reversed(calls)}
    marked = {
        id(eqn): eqn.replace(params=eqn.params | {"carries_code": True})
        for eqn in carriers.values()
    }
    return [marked.get(id(eqn), eqn) for eqn in eqns]


@lru_cache(maxsize=1024)
def _array_type(aval: Any) -> str:
    return f"{aval.dtype}[{','.join(map(str, aval.shape))}]"
