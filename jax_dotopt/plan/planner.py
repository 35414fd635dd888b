"""Decides whether and how a Region runs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

from jax_dotopt.config import RESULT_ORDERS, Overrides
from jax_dotopt.ir.integers import ceil_div
from jax_dotopt.ir.region import Refusal, Region
from jax_dotopt.plan.gain import check_gain
from jax_dotopt.plan.layout import QUAD_BYTES, Layout
from jax_dotopt.plan.problem import CHUNK_DEPTH, Problem, problems
from jax_dotopt.plan.search import best_layout, family_of
from jax_dotopt.plan.steps import Address, Argument, Launch, TensorMap
from jax_dotopt.plan.swap import (
    KEPT_FOR_SCALES,
    SWITCHED_OFF,
    Sides,
    choose_sides,
    may_keep_sides,
    ragged_sides,
)
from jax_dotopt.plan.target import Target
from jax_dotopt.plan.tiles import PayloadTile
from jax_dotopt.plan.tiling import Tiling
from jax_dotopt.plan.warp.layout import WarpLayout

HELPER_THREADS = 256  # in a block of the kernels before and after the dot
_MANY_THREADS = 2**17  # enough to fill a GPU

_Option = tuple[Sides, list[Problem]]


@dataclass(frozen=True)
class Plan:
    region: Region
    sides: Sides
    layout: Layout
    swizzles_left: bool

    @property
    def result_order(self) -> str | None:
        """Of the sums that an MFMA leaves side by side in a lane."""
        if not (isinstance(self.layout, WarpLayout) and self.layout.target.is_amd):
            return None
        swaps = self.layout.swaps_mfma_operands
        return next(each for each in RESULT_ORDERS if _swaps_mfma_for(each, self.sides) == swaps)

    @property
    def reason(self) -> str:
        if not isinstance(self.layout, WarpLayout) or self.result_order is None:
            return self.sides.reason
        how = "swapped" if self.layout.swaps_mfma_operands else "as they are"
        return f"{self.sides.reason}; the MFMA's result is {self.result_order}, its operands {how}"

    @property
    def scratch_bytes(self) -> int:
        """For the prepared right operand, then partial sums. It is the call's last result."""
        return self.layout.prepared_bytes + self.layout.split_scratch_bytes

    @property
    def prepared_run(self) -> int:
        """The depth that a thread prepares. A long run loads vectors; a short one is done soon."""
        factor = self.layout.problem.arithmetic.right
        chunks = self.layout.prepared_bytes * 8 // (factor.dtype.bits * factor.terms * CHUNK_DEPTH)
        return CHUNK_DEPTH if chunks >= _MANY_THREADS else 4 * factor.values

    def steps(self, kernels: Sequence[str]) -> list[Launch]:
        """`kernels` names the dot's, any that prepares for it, and any that adds up its splits."""
        layout, tiling = self.layout, self.layout.tiling
        buffers = tuple(map(Address, range(len(self.region.inputs) + len(self.region.outputs))))
        prepared, partial_sums = Address(len(buffers)), Address(len(buffers), layout.prepared_bytes)

        def helper(kernel: str, threads: int, scratch: Address) -> Launch:
            grid = (ceil_div(threads, HELPER_THREADS), 1, 1)
            return Launch(kernel, grid, (HELPER_THREADS, 1, 1), (scratch, *buffers))

        before: list[Launch] = []
        after: list[Launch] = []
        if layout.prepared_bytes:
            factor = layout.problem.arithmetic.right
            run_bytes = self.prepared_run * factor.terms * factor.dtype.bits // 8
            before.append(helper(kernels[1], layout.prepared_bytes // run_bytes, prepared))
        if layout.split_scratch_bytes:
            quads = layout.split_scratch_bytes // (QUAD_BYTES * tiling.split)
            after.append(helper(kernels[-1], quads, partial_sums))
        dot = Launch(
            kernels[0],
            grid=(layout.clusters * tiling.cluster_blocks, 1, 1),
            block=(layout.threads, 1, 1),
            arguments=(*self._payloads(), *[partial_sums] * len(after), *buffers),
            shared_bytes=layout.shared_bytes,
        )
        if layout.target.is_hopper:
            dot = replace(dot, cluster=(tiling.cluster_blocks, 1, 1), dependent=bool(before))
        return [*before, dot, *after]

    def _payloads(self) -> Sequence[Argument]:
        left, right = self.layout.left.payloads, self.layout.right.payloads
        if not self.layout.target.is_hopper:
            return [_address(tile) for tile in (*left, *right)]
        is_whole = self.layout.tiling.split == 1
        return [
            *(_tensor_map(tile, swizzled=self.swizzles_left, long_lines=is_whole) for tile in left),
            *(_tensor_map(tile, swizzled=True, long_lines=False) for tile in right),
        ]


@lru_cache(maxsize=1024)
def plan_region(
    region: Region, target: Target, overrides: Overrides, uses: tuple[float, ...] = (1, 1)
) -> Plan:
    """Raises Refusal if there is no kernel for the region, or XLA would be as fast.

    `uses` says for each operand how many times XLA would read a prologue that it computed once.
    """
    target = target.standing_in_for(overrides.plans_for)
    check_target(target)
    (dot,) = region.dots
    options = options_for(region, target, overrides)
    forms = [form for _, each in options for form in each]
    if target.is_amd and overrides.result_order:
        forms = _forms_with_order(options, overrides.result_order) or forms
    layout = _choose_layout(forms, target, overrides)
    is_swapped = layout.problem.right.free == dot.lhs.free
    sides = next(sides for sides, _ in options if sides.swapped == is_swapped)
    plan = Plan(region, sides, layout, overrides.swizzle)
    if target.is_amd and overrides.result_order:
        plan = _with_result_order(plan, overrides.result_order)
    if not overrides.force:
        check_gain(plan.layout, dot, uses[sides.swapped])
    return plan


def check_target(target: Target) -> None:
    if not target.has_kernels:
        raise Refusal(f"there is no kernel for {target.name}")


def _choose_layout(forms: Sequence[Problem], target: Target, overrides: Overrides) -> Layout:
    if not isinstance(overrides.tiling, Tiling):
        return best_layout(forms, target)
    layouts = (family_of(target).layout(problem, overrides.tiling, target) for problem in forms)
    if layout := next((layout for layout in layouts if layout.fits), None):
        return layout
    raise Refusal(f"{overrides.tiling} does not fit this dot")


def _swaps_mfma_for(order: str, sides: Sides) -> bool:
    """An order is named for the dot as written. Each of the two swaps transposes it."""
    return sides.swapped != (order == RESULT_ORDERS[0])


def _forms_with_order(options: Sequence[_Option], order: str) -> list[Problem]:
    """Only a swapped MFMA can scale the sums of blocks."""
    return [
        form
        for sides, forms in options
        for form in forms
        if _swaps_mfma_for(order, sides) or not form.block
    ]


def _with_result_order(plan: Plan, wanted: str) -> Plan:
    assert isinstance(plan.layout, WarpLayout)
    layout = replace(plan.layout, forced_swap=_swaps_mfma_for(wanted, plan.sides))
    plan = replace(plan, layout=layout)
    if plan.result_order != wanted:
        raise Refusal(f"the MFMA's result can only be {plan.result_order} for this dot")
    return plan


def options_for(region: Region, target: Target, overrides: Overrides) -> list[_Option]:
    """Each way round that is worth trying, with the forms that the dot then has."""
    (dot,) = region.dots
    if dot.groups:
        return _ragged_options(region, target)
    sides = choose_sides(dot, target) if overrides.swap else SWITCHED_OFF
    converts = target.is_hopper and not overrides.swap
    options = [(sides, problems(region, target, swapped=sides.swapped, converts_right=converts))]
    if sides.swapped and may_keep_sides(dot, target):
        with suppress(Refusal):
            kept = problems(region, target, swapped=False, converts_right=False)
            options.append((KEPT_FOR_SCALES, [form for form in kept if form.right_in_place]))
    return options


def _ragged_options(region: Region, target: Target) -> list[_Option]:
    options, refusals = [], []
    for sides in ragged_sides(region.dots[0]):
        try:
            options.append(
                (sides, problems(region, target, swapped=sides.swapped, converts_right=False))
            )
        except Refusal as refusal:
            refusals.append(refusal)
    if not options:
        raise refusals[0]
    return options


def _address(tile: PayloadTile) -> Address:
    return Address(tile.payload.load.input, tile.payload.first_byte)


def _tensor_map(tile: PayloadTile, *, swizzled: bool, long_lines: bool) -> TensorMap:
    payload = tile.payload
    # The next stage reads the neighbouring 128 bytes, and DRAM gives both faster together. For
    # 4-bit codes that is a whole stage more in flight, which costs more than it gains.
    reads_on = long_lines and payload.depth_contiguous and payload.bits > 4
    return TensorMap(
        _address(tile),
        element_bytes=1,
        shape=(payload.line_bytes, payload.across.run, payload.matrices),
        byte_strides=payload.byte_strides,
        box=(tile.panel_width, tile.box_lines, 1),
        swizzle_bytes=tile.panel_width if swizzled and tile.panel_width > 16 else 0,
        l2_promotion_bytes=256 if reads_on else 128,
    )
