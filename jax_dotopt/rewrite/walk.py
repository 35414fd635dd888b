"""Replaces the dots of a jaxpr, and of the loops, branches and meshes inside it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var, jaxprs_in_params

from jax_dotopt.codegen.hopper import generate
from jax_dotopt.config import Overrides
from jax_dotopt.ir.region import Refusal
from jax_dotopt.match.dot import Match, match_dot
from jax_dotopt.match.elementwise import is_product
from jax_dotopt.match.graph import (
    CALL_BODIES,
    PLACED,
    Graph,
    has_placement,
    live_equations,
    open_jaxpr,
)
from jax_dotopt.ops.fused import fused_p
from jax_dotopt.plan.planner import Plan, plan_region
from jax_dotopt.plan.target import Target
from jax_dotopt.rewrite.report import DotReport, Report

SEVERAL_DEVICES = "the program runs on several devices, and the dot is outside shard_map"

# Primitives whose bodies XLA compiles as ordinary code for the same device.
_ENTERED = (*CALL_BODIES, "scan", "while", "cond", "shard_map")


@dataclass(frozen=True)
class Scope:
    """What is known about the place of a body in its program."""

    refusal: str | None = None  # why no dot here can be fused
    manual_axes: frozenset[str] = frozenset()
    can_hold_constants: bool = True

    def inside(self, eqn: JaxprEqn) -> "Scope":
        name, refusal, manual = eqn.primitive.name, self.refusal, self.manual_axes
        if name not in _ENTERED:
            refusal = f"it is inside {name}"
        elif has_placement(eqn):
            refusal = PLACED
        elif name == "shard_map" and refusal in (None, SEVERAL_DEVICES):
            manual = manual.union(
                eqn.params.get("newly_manual_axes") or eqn.params.get("manual_axes", ())
            )
            sizes = eqn.params["mesh"].shape
            per_device = all(axis in manual or size == 1 for axis, size in sizes.items())
            refusal = None if per_device else SEVERAL_DEVICES
        return Scope(refusal, manual, can_hold_constants=name == "jit")


@dataclass
class Rewriter:
    target: Target
    overrides: Overrides
    dots: list[DotReport] = field(default_factory=list)
    _searched: dict[Jaxpr, bool] = field(default_factory=dict)

    @property
    def report(self) -> Report:
        return Report(self.target.name, tuple(self.dots))

    def rewrite(self, jaxpr: Any, scope: Scope) -> Any:
        """The jaxpr with its dots fused, or the very same object if none is."""
        body, constants = open_jaxpr(jaxpr)
        if not self._holds_a_dot(body):
            return jaxpr
        graph = Graph(body, can_hold_constants=scope.can_hold_constants)
        replaced: dict[int, JaxprEqn] = {}
        carried: set[Plan] = set()
        for position, eqn in enumerate(graph.eqns):
            if position in graph.fused_positions or is_product(eqn):
                continue
            if eqn.primitive.name == "dot_general":
                replaced |= self._fuse(graph, position, scope, carried)
            elif (entered := self._enter(eqn, scope)) is not eqn:
                replaced[position] = entered
        if not replaced:
            return jaxpr
        eqns = [replaced.get(position, eqn) for position, eqn in enumerate(graph.eqns)]
        body = body.replace(
            eqns=live_equations(eqns, graph.outputs),
            outvars=graph.outputs,
            debug_info=body.debug_info,
        )
        if not isinstance(jaxpr, ClosedJaxpr):
            return body
        held = dict(zip(body.constvars, constants, strict=True))
        return with_constants(body, held | graph.constants)

    def _holds_a_dot(self, body: Jaxpr) -> bool:
        if body not in self._searched:
            self._searched[body] = any(
                eqn.primitive.name == "dot_general"
                or any(map(self._holds_a_dot, jaxprs_in_params(eqn.params)))
                for eqn in body.eqns
            )
        return self._searched[body]

    def _enter(self, eqn: JaxprEqn, scope: Scope) -> JaxprEqn:
        if not any(jaxprs_in_params(eqn.params)):
            return eqn
        inner, reported_before = scope.inside(eqn), len(self.dots)

        def visit(value: Any) -> Any:
            if isinstance(value, Jaxpr | ClosedJaxpr):
                return self.rewrite(value, inner)
            return tuple(map(visit, value)) if any(jaxprs_in_params({"": value})) else value

        params = {name: visit(value) for name, value in eqn.params.items()}
        changed = any(dot.fused for dot in self.dots[reported_before:])
        return eqn.replace(params=params) if changed else eqn

    def _fuse(
        self, graph: Graph, position: int, scope: Scope, carried: set[Plan]
    ) -> dict[int, JaxprEqn]:
        dot = graph.eqns[position]
        source = _source_line(dot)
        operands = " @ ".join(_array_type(atom.aval) for atom in dot.invars)
        try:
            match, plan = self._first_plan(graph, position, scope)
        except Refusal as refusal:
            self.dots.append(DotReport(source, operands, str(refusal)))
            return {}
        match.claim(graph)
        sides, sources = plan.sides, generate(plan)
        self.dots.append(DotReport(source, operands, sides.reason, sides.swapped, sources))
        # One call in each body carries the code, for executables that are saved and loaded.
        params = {"plan": plan, "carries_code": plan not in carried}
        carried.add(plan)
        call = dot.replace(
            primitive=fused_p, invars=list(match.arguments), outvars=[match.result], params=params
        )
        return {match.positions[-1]: call}

    def _first_plan(self, graph: Graph, position: int, scope: Scope) -> tuple[Match, Plan]:
        if scope.refusal:
            raise Refusal(scope.refusal)
        if graph.has_symbolic_sizes:
            raise Refusal("the program has symbolic sizes")
        refusals = []
        for match in match_dot(graph, position):
            try:
                return match, plan_region(match.region, self.target, self.overrides)
            except Refusal as refusal:
                refusals.append(refusal)
        raise refusals[-1]


def with_constants(body: Jaxpr, constants: dict[Var, Any]) -> ClosedJaxpr:
    values: Sequence[Any] = list(constants.values())
    attached = {"consts": values} if Jaxpr is ClosedJaxpr else {}  # type: ignore[comparison-overlap]
    return ClosedJaxpr(body.replace(constvars=list(constants), **attached), values)


def _source_line(eqn: JaxprEqn) -> str:
    file, _, position = source_info_util.summarize(eqn.source_info).split(" (")[0].partition(":")
    return f"{file}:{position.partition(':')[0]}" if file else "unknown:0"


def _array_type(aval: Any) -> str:
    return f"{aval.dtype}[{','.join(map(str, aval.shape))}]"
