"""Joins fused dots that share their activation into one call."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from jax.extend.core import JaxprEqn, Var

from jax_dotopt.config import Overrides
from jax_dotopt.match.elements import MAX_CHAIN
from jax_dotopt.match.graph import Graph
from jax_dotopt.ops.fused import fused_p
from jax_dotopt.ops.siblings import siblings_p
from jax_dotopt.plan.planner import Plan
from jax_dotopt.plan.siblings import MAX_SIBLINGS, Siblings, plan_siblings, shared_input


@dataclass
class Joiner:
    """Plans each distinct set of a program's dots once. Equal plans are one object there."""

    overrides: Overrides
    _known: dict[tuple[int, ...], tuple[Sequence[Plan], Siblings | None]] = field(
        default_factory=dict
    )

    def together(self, plans: Sequence[Plan]) -> Siblings | None:
        if (key := tuple(map(id, plans))) not in self._known:
            is_free = self.overrides.siblings and self.overrides.tiling is None
            can_share = is_free and all(shared_input(plan) is not None for plan in plans)
            self._known[key] = plans, plan_siblings(plans) if can_share else None
        return self._known[key][1]

    def join(self, eqns: Sequence[JaxprEqn]) -> list[JaxprEqn]:
        """A joint call takes the place of its first member."""
        joined: list[JaxprEqn | None] = list(eqns)
        for first, *others in _families(eqns):
            members = [eqns[position] for position in (first, *others)]
            if plan := others and self.together([eqn.params["plan"] for eqn in members]):
                joined[first] = _joint_call(members, plan)
                for position in others:
                    joined[position] = None
        return [eqn for eqn in joined if eqn]


def _families(eqns: Sequence[JaxprEqn]) -> list[list[int]]:
    """The positions of calls with one activation, whose operands are all there for the first."""
    families: list[list[int]] = []
    latest: dict[Var, list[int]] = {}
    computed_at: dict[Var, int] = {}
    for position, eqn in enumerate(eqns):
        if activation := _activation(eqn):
            family = latest.get(activation, [])
            ready = max(computed_at.get(atom, -1) for atom in eqn.invars if isinstance(atom, Var))
            if not family or len(family) == MAX_SIBLINGS or ready >= family[0]:
                family = latest[activation] = []
                families.append(family)
            family.append(position)
        computed_at.update(dict.fromkeys(eqn.outvars, position))
    return families


def _activation(eqn: JaxprEqn) -> Var | None:
    shared = shared_input(eqn.params["plan"]) if eqn.primitive is fused_p else None
    atom = None if shared is None else eqn.invars[shared]
    return atom if isinstance(atom, Var) else None


def _joint_call(members: Sequence[JaxprEqn], plan: Siblings) -> JaxprEqn:
    results = [var for eqn in members for var in eqn.outvars]
    return members[0].replace(
        primitive=siblings_p,
        invars=[atom for eqn in members for atom in eqn.invars],
        outvars=results,
        params={"plan": plan, "carries_code": False, "results": tuple(var.aval for var in results)},
    )


def before_meeting_a_twin(graph: Graph, position: int) -> list[Var]:
    """The dot's last values before they meet those of a like dot on its activation, as in a gate.

    If its epilogue ends there, neither dot has to wait for the other.
    """
    dot = graph.eqns[position]
    for activation in dot.invars[:2]:
        users = graph.consumers[activation] if isinstance(activation, Var) else []
        for other in users if len(users) <= 2 * MAX_SIBLINGS else ():
            if other != position and _are_alike(dot, graph.eqns[other]):
                own, theirs = _following(graph, position), _following(graph, other)
                computed = {var for each in own - theirs for var in graph.eqns[each].outvars}
                met = (atom for each in own & theirs for atom in graph.eqns[each].invars)
                return [atom for atom in met if isinstance(atom, Var) and atom in computed]
    return []


def _are_alike(dot: JaxprEqn, other: JaxprEqn) -> bool:
    types = [[atom.aval for atom in eqn.invars] for eqn in (dot, other)]
    return other.primitive is dot.primitive and types[0] == types[1]


def _following(graph: Graph, position: int) -> set[int]:
    """The positions of the equation, and of the nearest that depend on it."""
    found = [position]
    for each in found:
        users = {user for var in graph.eqns[each].outvars for user in graph.consumers[var]}
        found += sorted(users.difference(found))[: max(MAX_CHAIN - len(found), 0)]
    return set(found)
