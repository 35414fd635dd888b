"""The best of the tilings that a target's kernel offers for a problem."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from jax_dotopt.ir.groups import group_count
from jax_dotopt.ir.region import Refusal
from jax_dotopt.plan.hopper import cost as hopper_cost
from jax_dotopt.plan.hopper import tilings as hopper_tilings
from jax_dotopt.plan.hopper.layout import HopperLayout
from jax_dotopt.plan.layout import Layout
from jax_dotopt.plan.problem import Problem
from jax_dotopt.plan.target import Target
from jax_dotopt.plan.tiling import Tiling
from jax_dotopt.plan.warp import cost as warp_cost
from jax_dotopt.plan.warp import tilings as warp_tilings
from jax_dotopt.plan.warp.layout import WarpLayout
from jax_dotopt.plan.workload import Workload

RAGGED_MOVING_HANDICAP = 1.03
MAX_GROUPS = 4096  # whose table leaves room in shared memory for the stages


@dataclass(frozen=True)
class Family:
    """A kernel, as the planner sees it."""

    layout: Callable[[Problem, Tiling, Target], Layout]
    candidates: Callable[[Problem, Target], Iterator[Layout]]
    microseconds: Callable[[Layout, Workload], float]
    moving_handicap: float  # scales stay as they were written unless moving them gains this much
    settled: Callable[[Layout], Layout] = lambda layout: layout  # with what no estimate depends on


_HOPPER = Family(
    HopperLayout,
    hopper_tilings.candidates,
    hopper_cost.microseconds,
    1.1,
    hopper_tilings.with_side_words,
)
_WARP = Family(WarpLayout, warp_tilings.candidates, warp_cost.microseconds, 1.01)


def family_of(target: Target) -> Family:
    return _HOPPER if target.is_hopper else _WARP


def kernel_microseconds(layout: Layout) -> float:
    microseconds = family_of(layout.target).microseconds
    return fmean(microseconds(layout, workload) for workload in layout.workloads)


def best_layout(forms: Sequence[Problem], target: Target) -> Layout:
    if (count := group_count(forms[0].groups)) > MAX_GROUPS:
        raise Refusal(f"there are {count} groups, more than {MAX_GROUPS}")
    family = family_of(target)
    layouts = (layout for problem in forms for layout in family.candidates(problem, target))
    layout = min(layouts, key=_score, default=None)
    if layout is not None:
        return family.settled(layout)
    block, gather = forms[0].block, forms[0].left.sides.gather
    if gather:
        raise Refusal(f"the scales of {gather.groups} gathered groups do not fit in shared memory")
    raise Refusal(
        f"no tile fits {f'blocks of {block.depth} along K' if block else 'this prologue'}"
    )


def _score(layout: Layout) -> float:
    return kernel_microseconds(layout) * moving_handicap(layout)


def moving_handicap(layout: Layout) -> float:
    if not layout.problem.moves_scales:
        return 1
    handicap = family_of(layout.target).moving_handicap
    return min(handicap, RAGGED_MOVING_HANDICAP) if layout.problem.groups else handicap
