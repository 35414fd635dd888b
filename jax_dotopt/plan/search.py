"""The best of the tilings that a target's kernel offers for a problem."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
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

MAX_SIDE_WORDS = 64
MOVING_HANDICAP = 1.1
RAGGED_MOVING_HANDICAP = 1.03
MAX_GROUPS = 4096  # whose table leaves room in shared memory for the stages


@dataclass(frozen=True)
class Family:
    """A kernel, as the planner sees it."""

    layout: Callable[[Problem, Tiling, Target], Layout]
    candidates: Callable[[Problem, Target], Iterator[Layout]]
    microseconds: Callable[[Layout, Workload], float]
    lasting_side_depth: int  # past which a larger buffer of side values gains nothing


_HOPPER = Family(HopperLayout, hopper_tilings.candidates, hopper_cost.microseconds, 1024)
_WARP = Family(WarpLayout, warp_tilings.candidates, warp_cost.microseconds, 8192)


def family_of(target: Target) -> Family:
    return _HOPPER if target.is_hopper else _WARP


def kernel_microseconds(layout: Layout) -> float:
    microseconds = family_of(layout.target).microseconds
    return fmean(microseconds(layout, workload) for workload in layout.workloads)


def best_layout(forms: Sequence[Problem], target: Target) -> Layout:
    if (count := group_count(forms[0].groups)) > MAX_GROUPS:
        raise Refusal(f"there are {count} groups, more than {MAX_GROUPS}")
    candidates = family_of(target).candidates
    layouts = (layout for problem in forms for layout in candidates(problem, target))
    layout = min(layouts, key=_score, default=None)
    if layout is not None:
        return _with_side_words(layout)
    block, gather = forms[0].block, forms[0].left.sides.gather
    if gather:
        raise Refusal(f"the scales of {gather.groups} gathered groups do not fit in shared memory")
    raise Refusal(
        f"no tile fits {f'blocks of {block.depth} along K' if block else 'this prologue'}"
    )


def _score(layout: Layout) -> float:
    """Scales stay as they were written unless moving them clearly gains."""
    handicap = RAGGED_MOVING_HANDICAP if layout.problem.groups else MOVING_HANDICAP
    return kernel_microseconds(layout) * (handicap if layout.problem.moves_scales else 1)


def _with_side_words(layout: Layout) -> Layout:
    """A buffer of side values should last longer than it takes to load the next."""
    if layout.column_tiles > 1:  # stages are long
        return layout
    lasting = family_of(layout.target).lasting_side_depth
    while layout.side_depth < lasting and layout.tiling.side_words < MAX_SIDE_WORDS:
        larger = replace(
            layout, tiling=replace(layout.tiling, side_words=2 * layout.tiling.side_words)
        )
        if layout.side_depth >= layout.block_steps * layout.tiling.depth or not larger.fits:
            break
        layout = larger
    return layout
