"""One launch for dots that share their activation, such as those for Q, K and V.

Each keeps its own weights, prologue and result, and gets a range of the blocks. The warp-level
kernel serves, since it needs no clusters to spread few tiles over the cores.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from jax_dotopt.config import Overrides
from jax_dotopt.ir.integers import ceil_div
from jax_dotopt.plan.layout import Layout
from jax_dotopt.plan.planner import Plan, options_for
from jax_dotopt.plan.problem import Problem
from jax_dotopt.plan.search import family_of, kernel_microseconds, moving_handicap
from jax_dotopt.plan.steps import Address, Argument, Launch
from jax_dotopt.plan.target import Target
from jax_dotopt.plan.tiling import Reorder, Tiling

MAX_SIBLINGS = 4  # each adds to the kernel's time to compile
_MAX_COLUMNS = 64  # with more, wgmma gains more than a launch costs
_WORTHWHILE_SHARE = 0.9  # of the time that they take apart


@dataclass(frozen=True)
class Siblings:
    """The call's buffers are every member's inputs, and then each one's result."""

    members: tuple[Plan, ...]

    @property
    def block_ranges(self) -> list[range]:
        ends = list(accumulate(member.layout.clusters for member in self.members))
        return list(map(range, [0, *ends], ends))

    def launch(self, kernel: str) -> Launch:
        firsts = list(accumulate((len(each.region.inputs) for each in self.members), initial=0))
        alone = [member.steps([kernel])[0] for member in self.members]

        def placed(number: int, address: Argument) -> Address:
            assert isinstance(address, Address)
            buffer = firsts[number] + address.buffer
            is_result = buffer == firsts[number + 1]
            return replace(address, buffer=firsts[-1] + number if is_result else buffer)

        return replace(
            alone[0],
            grid=(self.block_ranges[-1].stop, 1, 1),
            arguments=tuple(placed(i, a) for i, each in enumerate(alone) for a in each.arguments),
            shared_bytes=max(each.shared_bytes for each in alone),
        )


def shared_input(plan: Plan) -> int | None:
    """The number of the input that the dot could share with siblings."""
    problem, target = plan.layout.problem, plan.layout.target
    is_simple = problem.batch.size == 1 and not problem.groups and not problem.converts_right
    if (
        problem.right_in_place
        and is_simple
        and problem.columns <= _MAX_COLUMNS
        and target.is_proven
    ):
        return problem.right_in_place.payloads[0].load.input
    return None


def plan_siblings(plans: Sequence[Plan]) -> Siblings | None:
    """For dots with a `shared_input`, if they would be faster together."""
    if len({(plan.layout.problem.columns, plan.region.dots[0].k) for plan in plans}) > 1:
        return None
    target = replace(plans[0].layout.target, takes_warp_kernel=True)
    forms = [_forms(plan, target) for plan in plans]
    sizes = [plan.layout.problem.left.extent for plan in plans]
    # The tilings that fit the widest codes are the likeliest to fit all.
    ranks = [(plan.layout.problem.left.bits, size) for plan, size in zip(plans, sizes, strict=True)]
    largest = forms[ranks.index(max(ranks))]
    tilings = (each for form in largest for each in family_of(target).candidates(form, target))
    scores = {each: _microseconds(each, sizes) for each in tilings if _is_one_launch(each)}
    apart = sum(kernel_microseconds(plan.layout) for plan in plans)
    for lead in sorted(scores, key=lambda each: scores[each] * moving_handicap(each)):
        layouts = [layout for each in forms if (layout := next(_tiled_like(lead, each), None))]
        if len(layouts) < len(plans):
            continue
        if max(_microseconds(each, sizes) for each in layouts) > apart * _WORTHWHILE_SHARE:
            return None
        members = (replace(plan, layout=each) for plan, each in zip(plans, layouts, strict=True))
        return Siblings(tuple(members))
    return None


def _forms(plan: Plan, target: Target) -> list[Problem]:
    options = options_for(plan.region, target, Overrides())
    return [form for sides, forms in options if sides == plan.sides for form in forms]


def _is_one_launch(layout: Layout) -> bool:
    return layout.tiling.split == 1 and not layout.prepares_right


def _tiled_like(lead: Layout, forms: Sequence[Problem]) -> Iterator[Layout]:
    alike_first = sorted(forms, key=lambda form: form.moves_scales != lead.problem.moves_scales)
    layouts = (
        replace(lead, problem=form).with_tiling(reorder=reorder, side_words=words)
        for form in alike_first
        for reorder in (Reorder.IN_TILE, Reorder.NONE)
        for words in (lead.tiling.side_words, Tiling.side_words)
    )
    return (each for each in layouts if each.fits and _is_one_launch(each))


def _microseconds(layout: Layout, sizes: Sequence[int]) -> float:
    """If all the dots, with these numbers of rows, were like this one."""
    (own,) = layout.workloads
    tiles = layout.column_tiles * sum(ceil_div(size, layout.tiling.rows) for size in sizes)
    moved = own.dram_bytes * sum(sizes) / layout.problem.left.extent
    together = replace(own, tiles=tiles, dram_bytes=moved)
    return family_of(layout.target).microseconds(layout, together)
