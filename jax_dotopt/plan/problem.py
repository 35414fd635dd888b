"""A dot as the kernel sees it, after the swap."""

from dataclasses import dataclass

from jax_dotopt.ir.region import Block, Output, Refusal, Region
from jax_dotopt.plan.feed import MMA_DEPTH, Feed, make_feed

QUAD_ROWS = 4
CHUNK_DEPTH = 32


@dataclass(frozen=True)
class Problem:
    """Rows are the left operand's free axis, and columns the right operand's."""

    left: Feed
    right: Feed
    block: Block | None
    output: Output

    @property
    def can_reorder(self) -> bool:
        """Whether it helps, and is right, to permute K within each run of 32."""
        left, right = self.left, self.right
        is_packed_along_depth = left.depth_contiguous and left.bits < 16
        is_plain = right.depth_contiguous and not right.has_prologue
        runs = (left.depth, left.side_span, self.block.depth if self.block else 0)
        whole_runs = all(run % CHUNK_DEPTH == 0 for run in runs)
        return is_packed_along_depth and is_plain and whole_runs

    @property
    def stores_quads(self) -> bool:
        """Whether the four adjacent rows that a lane holds are one aligned vector of the result."""
        rows = self.left.operand.free
        if rows.size % QUAD_ROWS:
            return False
        quad, within = divmod(self.output.index, QUAD_ROWS)
        return within == divmod(rows.index, QUAD_ROWS)[1] and quad.span(rows) % QUAD_ROWS == 0


def make_problem(region: Region, swapped: bool) -> Problem:
    (dot,), (output,) = region.dots, region.outputs
    if dot.batch or dot.grouping != "none" or {dot.lhs.sparsity, dot.rhs.sparsity} != {"none"}:
        raise Refusal("there is no kernel for a batched, grouped or sparse dot")
    if dot.k < MMA_DEPTH:
        raise Refusal(f"K={dot.k} is less than one instruction's {MMA_DEPTH}")
    left, right = (dot.rhs, dot.lhs) if swapped else (dot.lhs, dot.rhs)
    return Problem(make_feed(left, dot.block, right.free), make_feed(right), dot.block, output)
