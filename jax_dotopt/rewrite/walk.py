"""Replaces the dots of a jaxpr, and of the loops, branches and meshes inside it."""

from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var, jaxprs_in_params

from jax_dotopt.config import Overrides
from jax_dotopt.match.dimensions import RAGGED_DOTS, is_dot
from jax_dotopt.match.graph import called_from, live_equations, open_jaxpr
from jax_dotopt.match.recall import Recall
from jax_dotopt.ops.siblings import siblings_p
from jax_dotopt.plan.target import Target
from jax_dotopt.rewrite.body import Body, Preamble
from jax_dotopt.rewrite.boundary import Boundary, replicated_constants
from jax_dotopt.rewrite.dots import Check, DotFuser, Kernels, with_code_carried
from jax_dotopt.rewrite.jaxprs import with_body
from jax_dotopt.rewrite.report import DotReport, Report
from jax_dotopt.rewrite.residuals import without_saved_prologues
from jax_dotopt.rewrite.scope import Scope
from jax_dotopt.rewrite.shardings import GetSurvey, no_survey
from jax_dotopt.rewrite.signatures import (
    WITH_SIGNATURES,
    signatures,
    with_signatures,
    without_unchanged_carry,
)
from jax_dotopt.rewrite.unrolling import unrolled_if_short

WRITTEN_ANYWAY = "XLA writes its prologue's result to memory anyway, for another use"

# The way to a body or an equation, through those that hold it.
Path = tuple[Any, ...]


@dataclass
class Rewriter:
    target: Target
    overrides: Overrides
    get_survey: GetSurvey = no_survey
    check: Check | None = None
    _dots: dict[Path, DotReport] = field(default_factory=dict)
    _recall: Recall = field(default_factory=Recall)
    _changes: int = 0
    _written_anyway: dict[Path, set[int]] = field(default_factory=dict)
    _searched: dict[Jaxpr, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._kernels = Kernels(self.target, self.overrides, self.check)

    @property
    def report(self) -> Report:
        return Report(self.target.name, tuple(self._dots.values()))

    def rewrite(self, jaxpr: Any, scope: Scope) -> Any:
        """The jaxpr with its dots fused, or the very same object if nothing changes."""
        rewritten = self._program(jaxpr, scope)
        # A dot that goes back to XLA can change the plans of the others.
        while self._kernels.finds_fault(self._dots.values()):
            self._dots, self._written_anyway = {}, {}
            rewritten = self._program(jaxpr, scope)
        return rewritten

    def _program(self, jaxpr: Any, scope: Scope) -> Any:
        rewritten = self._body(jaxpr, scope, (), Preamble())
        if not any(self._written_anyway.values()):
            return rewritten
        # Which prologues XLA still needs shows only at the end. One more pass serves every level.
        hoped, self._dots = self._dots, {}
        rewritten = self._body(jaxpr, scope, (), Preamble())
        for path, dot in self._dots.items():
            if not dot.fused and path in hoped and hoped[path].fused:
                self._dots[path] = replace(dot, reason=WRITTEN_ANYWAY)
        return rewritten

    def _body(self, jaxpr: Any, scope: Scope, path: Path, preamble: Preamble) -> Any:
        """The result may read values of the preamble."""
        body, _ = open_jaxpr(jaxpr)
        if not self._holds_a_dot(body):
            return jaxpr
        before, eqns = self._changes, []
        graph, jaxpr = self._graph(jaxpr, scope, path, preamble)
        graph.hide(self._written_anyway.get(path, ()))
        fuser = DotFuser(graph, scope, self._kernels, self._recall, self.get_survey)
        for place in graph.own_places():
            eqn, position = graph.eqns[place], len(graph.eqns) + place
            is_asked = scope.fuses_all or not graph.asked_for.isdisjoint(eqn.outvars)
            if is_dot(eqn) and is_asked and position not in graph.fused_positions:
                dot = self._dots[*path, place] = fuser.fuse(position)
                self._changes += dot.fused
            if position in fuser.calls:
                eqns.append(fuser.calls[position])
            elif any(map(self._holds_a_dot, jaxprs_in_params(eqn.params))):
                inner = replace(scope, fuses_all=is_asked).inside(eqn)
                earlier = len(self._dots)
                eqns += self._enter(graph, eqn, inner, (*path, place))
                self._name_the_caller(eqn, len(self._dots) - earlier)
            else:
                eqns.append(eqn)
        if self._changes == before:
            return jaxpr
        eqns = live_equations(eqns, graph.outputs)
        self._written_anyway[path] = graph.written_anyway(eqns)
        preamble.skipped |= graph.skipped
        eqns = with_code_carried(self._kernels.joiner.join(eqns))
        dots = {var: (*path, at - len(graph.eqns)) for at, var in fuser.results.items()}
        for call in (eqn for eqn in eqns if eqn.primitive is siblings_p):
            for dot_path in map(dots.__getitem__, call.outvars):
                self._dots[dot_path] = self._dots[dot_path].among(call.params["plan"])
        changes = {"eqns": eqns, "outvars": graph.outputs, "debug_info": body.debug_info}
        return with_body(jaxpr, graph.constants, **changes)

    def _name_the_caller(self, call: JaxprEqn, count: int) -> None:
        """In the latest reports, whose own frames may all be a library's."""
        for path, dot in list(islice(reversed(self._dots.items()), count)):
            source_info = called_from(dot.source_info, call.source_info)
            self._dots[path] = replace(dot, source_info=source_info)

    def _graph(self, jaxpr: Any, scope: Scope, path: Path, preamble: Preamble) -> tuple[Body, Any]:
        graph, jaxpr = self._saving_no_prologue(jaxpr, scope, preamble)
        if scope.is_sharded:
            graph.give_addresses(path)
        return graph, jaxpr

    def _saving_no_prologue(self, jaxpr: Any, scope: Scope, preamble: Preamble) -> tuple[Body, Any]:
        """The graph of the jaxpr once its scans save no prologue, and that jaxpr."""
        graph = Body(jaxpr, preamble, can_hold_constants=scope.can_hold_constants)
        own = [graph.eqns[place] for place in graph.own_places()]
        if graph.has_symbolic_sizes or not self.target.has_kernels:
            return graph, jaxpr
        if (eqns := without_saved_prologues(graph, own)) is None:
            return graph, jaxpr
        self._changes += 1
        jaxpr = with_body(jaxpr, graph.constants, eqns=eqns, outvars=graph.outputs)
        changed = Body(jaxpr, preamble, can_hold_constants=scope.can_hold_constants)
        changed.asked_for |= graph.asked_for
        changed.whole_calls |= graph.whole_calls
        return changed, jaxpr

    def _holds_a_dot(self, body: Jaxpr) -> bool:
        if body not in self._searched:
            self._searched[body] = any(
                eqn.primitive.name in ("dot_general", *RAGGED_DOTS)
                or any(map(self._holds_a_dot, jaxprs_in_params(eqn.params)))
                for eqn in body.eqns
            )
        return self._searched[body]

    def _enter(self, graph: Body, eqn: JaxprEqn, scope: Scope, path: Path) -> list[JaxprEqn]:
        before = self._changes
        if eqn.primitive.name not in WITH_SIGNATURES or scope.refusal or graph.has_symbolic_sizes:
            known = replicated_constants(graph, eqn) if eqn.primitive.name == "shard_map" else None
            params = {
                k: self._parameter(v, scope, (*path, k), known) for k, v in eqn.params.items()
            }
            return [eqn if self._changes == before else eqn.replace(params=params)]

        hoisted, *copies = without_unchanged_carry(eqn)
        old, new = signatures(hoisted), []
        for number, signature in enumerate(old):
            boundary = Boundary(graph, hoisted, signature)
            bodies = [
                self._body(body, scope, (*path, number, branch), boundary.preamble(body))
                for branch, body in enumerate(signature.bodies)
            ]
            new.append((boundary, bodies))
        if self._changes == before:
            return [eqn]
        closed = [boundary.close(bodies) for boundary, bodies in new]
        counters = closed[-1].carry[: len(closed[-1].carry) - len(old[-1].carry)]
        results = [*(Var(counter.aval) for counter in counters), *hoisted.outvars]
        return [unrolled_if_short(with_signatures(hoisted, closed, results)), *copies]

    def _parameter(
        self, value: Any, scope: Scope, path: Path, known: Preamble | None = None
    ) -> Any:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            return self._body(value, scope, path, known or Preamble())
        if not any(jaxprs_in_params({"": value})):
            return value
        return tuple(self._parameter(item, scope, (*path, i)) for i, item in enumerate(value))
