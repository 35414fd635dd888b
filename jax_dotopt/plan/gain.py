"""Whether a kernel would beat what XLA does with the same dot on an H100."""

from jax_dotopt.ir.region import Refusal
from jax_dotopt.plan.cost import kernel_microseconds, slowest
from jax_dotopt.plan.layout import Layout
from jax_dotopt.plan.problem import Problem

# The gain on a plain dot is smaller than the cost model's error, so its limits are measured ones.
# At one column XLA reduces instead of multiplying, which is as fast.
PLAIN_COLUMNS = range(2, 64)
PLAIN_BYTES = 16 * 2**20

# XLA's rates, for a microsecond.
_LAUNCH = 3.3
_DRAM_BYTES = 3.1e6
_ELEMENTWISE_BYTES = 2.3e6
_FLOPS = 8.15e8


def check_gain(layout: Layout) -> None:
    problem = layout.problem
    left, right = problem.left, problem.right
    if right.has_prologue:
        raise Refusal("XLA would be faster: a prologue could not run in registers")
    if left.has_prologue or problem.block:
        ours, theirs = kernel_microseconds(layout), xla_microseconds(problem)
        if ours > theirs:
            raise Refusal(f"XLA would be faster: about {theirs:.0f} µs against {ours:.0f}")
    elif right.extent not in PLAIN_COLUMNS or 2 * left.extent * left.depth < PLAIN_BYTES:
        raise Refusal(
            f"XLA is as fast for a plain dot, unless one operand has {PLAIN_COLUMNS[0]} to"
            f" {PLAIN_COLUMNS[-1]} rows and the other is {PLAIN_BYTES >> 20} MiB or more"
        )


def xla_microseconds(problem: Problem) -> float:
    """XLA writes the prologue's result, and each block's sums, to memory."""
    rows, columns, depth = problem.left.extent, problem.right.extent, problem.left.depth
    streaming = 2 * ((rows + columns) * depth + rows * columns) / _DRAM_BYTES
    passes = [rows * depth * (problem.left.bits / 8 + 2)] if problem.left.has_prologue else []
    if problem.block:
        passes.append(4 * rows * columns * depth / problem.block.depth)
    dot = _LAUNCH + slowest(streaming, 2 * rows * columns * depth / _FLOPS)
    return dot + sum(_LAUNCH + moved / _ELEMENTWISE_BYTES for moved in passes)
