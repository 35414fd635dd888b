"""Spares the device a copy of a whole stack of layers, of which a call reads one."""

from collections.abc import Sequence
from dataclasses import replace

from jax_dotopt.ir.expr import Apply, Constant, Load, Position, loads, walk
from jax_dotopt.ir.index import Computed, Digit, Index
from jax_dotopt.plan.planner import Plan
from jax_dotopt.rewrite.self_check.inputs import Repeating, evaluate_on, expressions


def without_later_layers(plan: Plan, inputs: Sequence[Repeating]) -> list[Repeating]:
    """The inputs, each cut by as much as its loads would move on if they chose the last layer.

    A kernel stays inside its buffers for the last layer, and choosing another only shifts its
    addresses. The exceptions rely on the size of the whole stack: tensor maps, and the copies of a
    payload in runs, whose edge tiles reach into the next layer.
    """
    layout = plan.layout
    whole = {
        payload.load.input
        for payload in (tile.payload for tile in (*layout.left.payloads, *layout.right.payloads))
        if layout.target.is_hopper or payload.outer != Index(payload.matrix.terms)
    }
    every_load = [load for expr in expressions(plan.region) for load in loads(expr)]

    def later_bytes(load: Load) -> int:
        later = sum(
            (digit.radix - 1 - int(evaluate_on(Position(Index(((digit, 1),))), {}, inputs))) * step
            for digit, step in load.index.terms
            if _chooses_a_layer(digit)
        )
        return later * load.dtype.bits // 8

    def cut(position: int, array: Repeating) -> Repeating:
        spare = min(later_bytes(load) for load in every_load if load.input == position)
        size = array.size if position in whole else array.size - spare
        return replace(array, period=array.period[:size], size=size)

    return [cut(*each) for each in enumerate(inputs)]


def _chooses_a_layer(digit: Digit) -> bool:
    """Whether it is found at run time, and is the same all through a call."""
    return isinstance(digit.source, Computed) and all(
        isinstance(node, Apply | Constant) or (isinstance(node, Load) and not node.index.terms)
        for node in walk(digit.source.expr)
    )
