"""A dot as the kernel sees it, after the swap: each of the forms in which it could run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from jax_dotopt.ir.dtypes import F32, DType
from jax_dotopt.ir.expr import Expr, Load
from jax_dotopt.ir.groups import (
    Groups,
    group_count,
    has_ragged_depth,
    has_ragged_rows,
    inside_groups,
    outside_groups,
)
from jax_dotopt.ir.index import Axis, flatten
from jax_dotopt.ir.integers import round_up
from jax_dotopt.ir.region import Block, Operand, Output, Refusal, Region
from jax_dotopt.plan.arithmetic import Arithmetic, Factor, arithmetics
from jax_dotopt.plan.feed import Feed, make_feed
from jax_dotopt.plan.liberties import Product, is_proportional, scale_placements, unrounded
from jax_dotopt.plan.order import orders
from jax_dotopt.plan.payload import Payload
from jax_dotopt.plan.sides import SIDE_SPAN, Grid, block_sides
from jax_dotopt.plan.sparsity import compressed, with_positions
from jax_dotopt.plan.sums import summed_in
from jax_dotopt.plan.target import Target

QUAD_ROWS = 4
CHUNK_DEPTH = 32
NARROWEST_SWIZZLE = 32


@dataclass(frozen=True)
class Problem:
    """Rows are the left operand's free axis, and columns the right operand's."""

    arithmetic: Arithmetic
    batch: Axis
    left: Feed
    right: Operand
    right_in_place: Feed | None  # if the kernel can read it where it is
    right_prepared: Feed  # from scratch memory, which another kernel fills
    block: Block | None
    output: Output
    moves_scales: bool
    groups: Groups | None  # runs of the columns, or of the depth
    idle_result: Expr  # where there is no group, or an empty one

    @property
    def has_ragged_columns(self) -> bool:
        return has_ragged_rows(self.groups)

    @property
    def has_ragged_depth(self) -> bool:
        return has_ragged_depth(self.groups)

    @property
    def ragged_extent(self) -> int:
        return self.left.depth if self.has_ragged_depth else self.columns

    @property
    def batches(self) -> int:
        """All the groups of a batch share its right operand."""
        return self.batch.size // group_count(self.groups)

    @property
    def columns(self) -> int:
        return self.right.free.size

    @property
    def converts_right(self) -> bool:
        return self.right_in_place is not None and self.right_in_place.has_prologue

    @property
    def can_outrun_l2(self) -> bool:
        """8-bit and sparse instructions can. So can 16-bit weights, where there are many rows."""
        is_fast = self.arithmetic.left.values > 2 or self.left.positions is not None
        return is_fast or (bool(self.groups) and self.left.bits >= 16)

    @property
    def total_dtype(self) -> DType:
        return F32 if self.block else self.arithmetic.sum_dtype

    @cached_property
    def block_is_proportional(self) -> bool:
        return self.block is not None and is_proportional(self.block.term)

    @cached_property
    def can_reorder(self) -> bool:
        """Whether it helps, and is right, to permute K within each run of 32."""
        left, (payload, *others) = self.left, self.left.payloads
        is_narrow = 4 <= payload.bits < left.factor.dtype.bits
        runs = (left.depth, left.sides.depth_span, self.block.depth if self.block else 0)
        whole_runs = all(run % CHUNK_DEPTH == 0 for run in runs)
        is_simple = not (others or self.converts_right or self.has_ragged_depth)
        return payload.has_words_along_depth and is_narrow and whole_runs and is_simple

    @property
    def can_reorder_in_tile(self) -> bool:
        right = self.right_in_place
        return right is not None and right.bits == 16 and right.payloads[0].depth_contiguous

    @cached_property
    def quad_axis(self) -> Axis | None:
        """Along which four adjacent results are one aligned vector."""
        quad, within = divmod(self.output.index, QUAD_ROWS)
        for axis in (self.left.operand.free, self.right.free):
            is_whole = axis.size % QUAD_ROWS == 0 and quad.span(axis) % QUAD_ROWS == 0
            if is_whole and within == divmod(axis.index, QUAD_ROWS)[1]:
                return axis
        return None


def problems(
    region: Region, target: Target, *, swapped: bool, converts_right: bool
) -> list[Problem]:
    """Raises Refusal if there is none. `converts_right` keeps a right prologue in the kernel."""
    (dot,), (output,) = region.dots, region.outputs
    if dot.k < SIDE_SPAN:
        raise Refusal(f"K={dot.k} is less than one instruction's {SIDE_SPAN}")
    left, right = (dot.rhs, dot.lhs) if swapped else (dot.lhs, dot.rhs)
    block = dot.block and unrounded(
        replace(dot.block, term=inside_groups(dot.block.term)), right.free
    )
    if dot.groups and block and not is_proportional(block.term):
        raise Refusal("the partial sums of a ragged dot are more than scaled")
    written = compressed(Product(left, right, block, output, dot.groups))
    scratch = len(region.inputs) + len(region.outputs)

    def forms(product: Product) -> Iterator[Problem | Refusal]:
        """In the fastest arithmetic that it can have."""
        depth = product.block.depth if product.block else dot.k
        try:
            exprs = product.left.expr, product.right.expr
            options = list(arithmetics(*exprs, depth, target.kind.byte_types, precise=dot.precise))
        except Refusal as refusal:
            yield refusal
            return
        for arithmetic in options:
            try:
                yield _problem(product, arithmetic, dot.batch, scratch, converts_right)
                return
            except Refusal as refusal:
                yield refusal

    found = [
        form
        for ordered in orders(written)
        for placed in scale_placements(ordered)
        for form in forms(placed)
    ]
    usable = [form for form in found if isinstance(form, Problem)]
    if not usable:
        raise next(form for form in found if isinstance(form, Refusal))
    return usable


def _problem(
    product: Product, arithmetic: Arithmetic, batch: Axis, scratch: int, converts_right: bool
) -> Problem:
    product = summed_in(product, arithmetic)
    block, output, groups = product.block, product.output, product.groups
    term, is_ragged = block.term if block else None, has_ragged_rows(groups)
    of_rows, column_grid = block_sides(
        term, product.left, product.right, has_ragged_columns=is_ragged
    )
    # XLA multiplies float32 faster, unless it has to mask the rows or expand the weight first.
    may_be_f32 = bool(groups or product.positions or product.left.sparsity)
    left = make_feed(product.left, arithmetic.left, batch, of_rows, may_be_f32=may_be_f32)
    left = with_positions(left, product.positions) if product.positions else left
    left = _with_row_sides(left, left.sides.of_rows.facing_if_it_varies(product.right.free))
    if left.sides.gather and (block or arithmetic.left.values > 2):
        raise Refusal("scales that are gathered at run time need a plain 16-bit product")
    right = replace(product.right, expr=arithmetic.right.of(product.right.expr))

    def with_columns(feed: Feed) -> Feed:
        return _with_row_sides(feed, column_grid) if block else feed

    converts = converts_right and block is None
    in_place = _in_place(right, arithmetic.right, batch, converts, left.stretch)
    if in_place and is_ragged and not _starts_anywhere(in_place.payloads[0]):
        in_place = None
    prepared = _prepared(right, arithmetic.right, batch, group_count(groups), scratch)
    return Problem(
        arithmetic,
        batch,
        left,
        right,
        in_place and with_columns(in_place),
        with_columns(prepared),
        block,
        replace(output, expr=inside_groups(output.expr)),
        product.moves_scales,
        groups,
        outside_groups(output.expr),
    )


def _starts_anywhere(payload: Payload) -> bool:
    """Whether TMA can start a tile at any column."""
    return payload.depth_contiguous and not payload.across.between_runs.terms


def _with_row_sides(feed: Feed, grid: Grid) -> Feed:
    return replace(feed, sides=replace(feed.sides, of_rows=grid))


def _in_place(
    right: Operand, factor: Factor, batch: Axis, converts: bool, stretch: int
) -> Feed | None:
    if factor.terms > 1 or not (isinstance(right.expr, Load) or converts):
        return None
    try:
        feed = make_feed(right, factor, batch)
    except Refusal:
        return None
    payload, *others = feed.payloads
    if feed.has_prologue:
        is_simple = not (others or feed.table or feed.sides.of_depths.words) and factor.values == 2
        return feed if converts and is_simple else None
    # An instruction cannot step from one panel to the next along K.
    narrowest = NARROWEST_SWIZZLE * (stretch if payload.depth_contiguous else 1)
    is_cut_finely = payload.along.between_runs.terms and payload.line_bytes % narrowest
    # wgmma transposes only 16-bit values.
    return None if is_cut_finely or not (payload.depth_contiguous or feed.bits == 16) else feed


def _prepared(right: Operand, factor: Factor, batch: Axis, groups: int, scratch: int) -> Feed:
    depth = Axis("terms", round_up(right.depth.size, CHUNK_DEPTH) * factor.terms)
    at = (divmod(batch.index, groups)[0], right.free.index, depth.index)
    index = flatten(at, (batch.size // groups, right.free.size, depth.size))
    copy = Operand(Load(scratch, factor.dtype, index), right.free, depth)
    return replace(make_feed(copy, Factor(factor.dtype), batch), factor=factor)
