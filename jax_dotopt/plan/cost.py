"""Estimates of time on an H100, in microseconds. The rates are fitted to measured kernels."""

from jax_dotopt.ir.dtypes import BF16, F16, F32
from jax_dotopt.ir.expr import CONVERT, is_exact_sum
from jax_dotopt.plan.feed import PAIRED_OPERATIONS, Feed
from jax_dotopt.plan.layout import Layout
from jax_dotopt.plan.tiling import Reorder

_LAUNCH = 2.1
_DRAM_BYTES = 3.44e6  # in a microsecond
_CORE_BYTES = 7.3e4  # that one core can load in a microsecond
_LOAD_LATENCY = 0.48
_QUEUEING = 0.6  # of the time to fill every ring, which delays the first stage
_CYCLES = 1750  # in a microsecond
_ISSUE_CYCLES = 1.68  # for each instruction, with enough warps to hide latency
_ISSUE_BLOCKED = 0.6  # the share of tensor time in which nothing else issues
_SERIAL_CYCLES = 2.34  # for each instruction of one warp
_SERIAL_BLOCKED = 0.1  # the share of its own tensor time that a warp waits for
_STAGE_CYCLES = 100
_DRAIN_CYCLES = 170
_WRITE_BACK_CYCLES = 14  # for each k of a right operand that is converted in shared memory
_DIRECT_INSTRUCTIONS = 1.35  # more for a pair that is packed along K and not reordered
_DIVISION_INSTRUCTIONS = {BF16: 8, F16: 16, F32: 80}  # for a pair
_STORE = 0.027  # for a thousand results of one core
_SCATTERED_STORE = 0.25
_LOCAL_EXCHANGE = 0.054  # for a thousand results, summed within a block
_EXCHANGE = 0.23  # for a thousand partial sums, sent across a cluster
_REFILL = 2.8  # between waves of blocks that do not stay resident
_REORDER_IN_TILE = 0.3
_REORDER = 2.0
_REORDER_BYTES = 3.4e6  # read and written in a microsecond
_SHARPNESS = 4.3  # of the soft maximum


def pair_instructions(feed: Feed) -> float:
    """Roughly how many instructions turn two stored codes into two values."""
    if not feed.has_prologue:
        return 0.5
    count = 2.75 if feed.bits == 4 else 4
    for node in feed.operations:
        if node.operation == CONVERT or is_exact_sum(node, feed.operand.expr.dtype):
            continue  # these merge into the decoding
        if node.operation == "div":
            count += _DIVISION_INSTRUCTIONS[node.dtype]
        else:
            count += 1 if node.dtype.is_half and node.operation in PAIRED_OPERATIONS else 5
    return count


def kernel_microseconds(layout: Layout) -> float:
    problem, tiling = layout.problem, layout.tiling
    sharing, waves = tiling.blocks_per_core, layout.waves

    left, right = problem.left, problem.right
    dram = (left.extent * left.bits + right.extent * right.bits) * left.depth / 8 / _DRAM_BYTES
    step = _step_microseconds(layout)
    streaming = slowest(dram, waves * layout.block_steps * step)
    ramp = _QUEUEING * dram * min(tiling.stages / layout.block_steps / waves, 1)

    results = tiling.rows * min(tiling.columns, right.extent) * sharing / 1000
    finish = results * (_STORE if problem.stores_quads else _SCATTERED_STORE)
    if tiling.split > 1:
        finish = results * tiling.depth_groups * _EXCHANGE
    elif tiling.depth_groups > 1:
        finish = results * _LOCAL_EXCHANGE
    refills = (waves - 1) * _REFILL if tiling.parts > 1 else 0
    reorder = {
        Reorder.NONE: 0,
        Reorder.IN_TILE: _REORDER_IN_TILE,
        Reorder.BY_COPY: _REORDER + 4 * right.extent * right.depth / _REORDER_BYTES,
    }[tiling.reorder]
    return _LAUNCH + streaming + ramp + waves * finish + refills + reorder


def _step_microseconds(layout: Layout) -> float:
    """For one stage of each of the blocks on a core."""
    problem, tiling, sharing = layout.problem, layout.tiling, layout.tiling.blocks_per_core
    # Counted for one of a core's four schedulers, which has one warp of each warpgroup.
    pairs = tiling.rows * tiling.depth / 256
    instructions = pairs * pair_instructions(problem.left)
    if problem.left.depth_contiguous and problem.left.bits < 16 and not tiling.reorders:
        instructions += pairs * _DIRECT_INSTRUCTIONS
    if problem.right.has_prologue:
        instructions += pairs * (pair_instructions(problem.right) + 1)
    if problem.block:
        instructions += pairs * tiling.columns / problem.block.depth * 16
    tensor = pairs * max(tiling.columns, 16) / 8
    issue = instructions * _ISSUE_CYCLES + tensor * _ISSUE_BLOCKED
    serial = (instructions * _SERIAL_CYCLES + tensor * _SERIAL_BLOCKED) / tiling.consumer_warpgroups
    serial += _STAGE_CYCLES + _DRAIN_CYCLES * tiling.drains
    serial += _WRITE_BACK_CYCLES * tiling.depth * problem.right.has_prologue
    cycles = slowest(sharing * tensor, sharing * issue, serial)
    loading = sharing * layout.stage_bytes / _CORE_BYTES
    waiting = _LOAD_LATENCY / (tiling.stages - (0 if tiling.drains else 0.5))
    return slowest(cycles / _CYCLES, loading, waiting)


def slowest(*times: float) -> float:
    """A soft maximum, since work that overlaps is never hidden completely."""
    return float(sum(time**_SHARPNESS for time in times) ** (1 / _SHARPNESS))
