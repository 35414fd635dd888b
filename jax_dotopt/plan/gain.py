"""Whether a kernel would beat what XLA does with the same dot."""

import math

from jax_dotopt.ir.expr import Sum
from jax_dotopt.ir.groups import group_count
from jax_dotopt.ir.region import FusedDot, Operand, Refusal
from jax_dotopt.plan.cost import slowest
from jax_dotopt.plan.exact import without_exact_conversions
from jax_dotopt.plan.layout import Layout
from jax_dotopt.plan.search import kernel_microseconds
from jax_dotopt.plan.target import HOPPER
from jax_dotopt.plan.warp.cost import tensor_cycles

# The gain on a plain dot is smaller than the cost model's error, so its limits are measured ones.
# At one column XLA reduces instead of multiplying, which is as fast.
PLAIN_COLUMNS = range(2, 64)
PLAIN_BYTES = 16 * 2**20

# XLA may compute a prologue of 16-bit values for nothing, in the kernel that produces them.
WIDE_WEIGHT_SHARE = 0.7
NARROW_WEIGHT_SHARE = 0.98  # a smaller gain is within the error of the estimates
# Whether gathered groups are in order shows only at run time.
UNORDERED_SLOWDOWN = 1.5

# XLA's rates on an H100, for a microsecond.
_LAUNCH = 3.3
_DRAM_BYTES = 3.1e6
_ELEMENTWISE_BYTES = 2.3e6
_GATHERING_SLOWDOWN = 1.3
_FLOPS = 8.15e8
_CONVERTED_CODES = 2.6e6  # by a dot that reads codes as they are stored
_CONVERTING_FLOPS = 6.2e8
_CONVERTING_8_BIT_FLOPS = 3.5e8  # also where an operand is not stored along K


def check_gain(layout: Layout, dot: FusedDot, uses: float) -> None:
    """`uses` of the left operand share XLA's pass over it, while each kernel repeats that work."""
    problem, left = layout.problem, layout.problem.left
    if problem.right.sparsity:
        raise Refusal("XLA is as fast: a 2:4 weight would have to be expanded in memory")
    is_lean = left.bits < 16 or left.is_sparse or dot.groups
    if not layout.target.is_proven and not (is_lean and _is_memory_bound(layout)):
        raise Refusal(
            f"{layout.target.name} has not been measured, so it takes only quantised, sparse or"
            " ragged dots that are bound by memory"
        )
    if is_lean or left.has_prologue or dot.block:
        ours, theirs = kernel_microseconds(layout), xla_microseconds(layout, dot, uses)
        ours *= UNORDERED_SLOWDOWN if left.sides.gather else 1
        if ours > theirs * (NARROW_WEIGHT_SHARE if is_lean else WIDE_WEIGHT_SHARE):
            shared = ", since it runs the prologue once for several uses" * (uses > 1)
            raise Refusal(f"XLA is as fast: about {theirs:.0f} µs against {ours:.0f}{shared}")
    elif problem.right.weight_rank[0] or problem.converts_right:
        raise Refusal("XLA is as fast: a prologue could not run in registers")
    elif (
        problem.columns not in PLAIN_COLUMNS
        or 2 * left.extent * left.depth < PLAIN_BYTES
        or problem.arithmetic.products > 1
    ):
        raise Refusal(
            f"XLA is as fast for a plain dot, unless one operand has {PLAIN_COLUMNS[0]} to"
            f" {PLAIN_COLUMNS[-1]} rows and the other is {PLAIN_BYTES >> 20} MiB or more"
        )


def _is_memory_bound(layout: Layout) -> bool:
    """By the GPU's nominal rates. Then reading fewer bytes gains, whatever else does not."""
    problem, rates = layout.problem, layout.target.rates
    share = problem.groups.share if problem.groups else 1
    products = problem.batches * problem.left.extent * problem.columns * problem.left.depth * share
    multiplying = tensor_cycles(layout, products) / (rates.cores * rates.cycles)
    return multiplying <= layout.workloads[0].dram_bytes / rates.dram_bytes


def xla_microseconds(layout: Layout, dot: FusedDot, uses: float) -> float:
    """XLA writes a prologue's result to memory, unless it is a conversion; also a block's sums.

    It multiplies a masked copy of all of a ragged dot's rows by every group, as in a batch.
    """
    problem, left, (payload, *_) = layout.problem, layout.problem.left, layout.problem.left.payloads
    weight = dot.lhs if dot.lhs.free == left.operand.free else dot.rhs
    codes = dot.batch.size * left.extent * dot.k
    activations = dot.batch.size * problem.columns * dot.k
    results = dot.batch.size * left.extent * problem.columns
    value_bytes = max(dot.lhs.expr.dtype.bits, dot.rhs.expr.dtype.bits, 8) / 8
    reading, rate = value_bytes * codes / _DRAM_BYTES, _FLOPS * 2 / value_bytes

    passes = _pass(4 * results * left.depth / dot.block.depth) if dot.block else 0
    if dot.groups or not _is_stored(problem.right):
        passes += _pass(3 * activations)
    if not _is_stored(weight) or payload.packing.count > 1 or uses == math.inf:
        slowdown = _GATHERING_SLOWDOWN if left.sides.gather else 1
        passes += _pass(slowdown * codes * (left.bits / left.stretch / 8 + value_bytes)) / uses
    elif left.bits < 8 * value_bytes or not (payload.depth_contiguous or dot.groups):
        reading = codes / _CONVERTED_CODES
        rate = _CONVERTING_8_BIT_FLOPS if value_bytes == 1 else _CONVERTING_FLOPS * 2 / value_bytes
    elif not problem.arithmetic.sum_dtype.is_float and not isinstance(problem.output.expr, Sum):
        passes += _pass(8 * results)  # cuBLAS gives int32, and has no epilogue for it
    written = 2 * results / group_count(dot.groups)
    if problem.has_ragged_depth:  # it is mostly the writing of a matrix for every group
        written = results * problem.output.expr.dtype.bits / 8
    streaming = reading + (value_bytes * activations + written) / _DRAM_BYTES
    working = slowest(streaming, 2 * results * dot.k / rate) + passes
    return _LAUNCH + working * HOPPER.dram_bytes / layout.target.rates.dram_bytes


def _pass(moved_bytes: float) -> float:
    return _LAUNCH + moved_bytes / _ELEMENTWISE_BYTES


def _is_stored(operand: Operand) -> bool:
    return without_exact_conversions(operand.expr) in operand.payloads
