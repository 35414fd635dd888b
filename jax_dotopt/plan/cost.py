"""Estimates of time on an H100, in microseconds. The rates are fitted to measured kernels."""

from dataclasses import dataclass

from jax_dotopt.ir.expr import CONVERT, Apply, is_exact_sum, loads, walk
from jax_dotopt.plan.feed import PAIRED_OPERATIONS, Feed
from jax_dotopt.plan.tiling import Layout, Reorder


@dataclass(frozen=True)
class Rates:
    launch: float = 2.1
    dram_bytes: float = 3.44e6  # in a microsecond
    core_bytes: float = 7.3e4  # that one core can load in a microsecond
    load_latency: float = 0.48
    queueing: float = 0.6  # of the time to fill every ring, which delays the first stage
    cycles: float = 1750  # in a microsecond
    issue_cycles: float = 1.68  # for each instruction, with enough warps to hide latency
    issue_blocked: float = 0.6  # the share of tensor time in which nothing else issues
    serial_cycles: float = 2.34  # for each instruction of one warp
    serial_blocked: float = 0.1  # the share of its own tensor time that a warp waits for
    stage_cycles: float = 100
    drain_cycles: float = 170
    write_back_cycles: float = 1200  # for a right operand that is converted in shared memory
    direct_instructions: float = 1.35  # more for a pair that is packed along K and not reordered
    store: float = 0.027  # for a thousand results of one core
    scattered_store: float = 0.25
    local_exchange: float = 0.054  # for a thousand results, summed within a block
    exchange: float = 0.23  # for a thousand partial sums, sent across a cluster
    refill: float = 2.8  # between waves of blocks that do not stay resident
    reorder_in_tile: float = 0.3
    reorder: float = 2.0
    reorder_bytes: float = 3.4e6  # read and written in a microsecond
    sharpness: float = 4.3  # of the soft maximum


H100 = Rates()


def pair_instructions(feed: Feed) -> float:
    """Roughly how many instructions turn two stored codes into two values."""
    if not feed.has_prologue:
        return 0.5
    count = 2.75 if feed.bits == 4 else 4
    for node in set(walk(feed.operand.expr)):
        if not isinstance(node, Apply) or feed.payload not in loads(node):
            continue
        if node.operation == CONVERT or is_exact_sum(node, feed.operand.expr.dtype):
            continue  # these merge into the decoding
        is_paired = node.dtype.is_half and node.operation in PAIRED_OPERATIONS
        count += 1 if is_paired else 24 if node.operation == "div" else 5
    return count


def kernel_microseconds(layout: Layout, rates: Rates = H100) -> float:
    problem, tiling = layout.problem, layout.tiling
    sharing, waves = tiling.blocks_per_core, layout.waves

    left, right = problem.left, problem.right
    dram = (left.extent * left.bits + right.extent * right.bits) * left.depth / 8 / rates.dram_bytes
    step = _step_microseconds(layout, rates)
    streaming = slowest(rates.sharpness, dram, waves * layout.block_steps * step)
    ramp = rates.queueing * dram * min(tiling.stages / layout.block_steps / waves, 1)

    results = tiling.rows * min(tiling.columns, right.extent) * sharing / 1000
    finish = results * (rates.store if problem.stores_quads else rates.scattered_store)
    if tiling.split > 1:
        finish = results * tiling.depth_groups * rates.exchange
    elif tiling.depth_groups > 1:
        finish = results * rates.local_exchange
    refills = (waves - 1) * rates.refill if tiling.parts > 1 else 0
    reorder = {
        Reorder.NONE: 0,
        Reorder.IN_TILE: rates.reorder_in_tile,
        Reorder.BY_COPY: rates.reorder + 4 * right.extent * right.depth / rates.reorder_bytes,
    }[tiling.reorder]
    return rates.launch + streaming + ramp + waves * finish + refills + reorder


def _step_microseconds(layout: Layout, rates: Rates) -> float:
    """For one stage of each of the blocks on a core."""
    problem, tiling, sharing = layout.problem, layout.tiling, layout.tiling.blocks_per_core
    # Counted for one of a core's four schedulers, which has one warp of each warpgroup.
    pairs = tiling.rows * tiling.depth / 256
    instructions = pairs * pair_instructions(problem.left)
    if problem.left.depth_contiguous and problem.left.bits < 16 and not tiling.reorders:
        instructions += pairs * rates.direct_instructions
    if problem.right.has_prologue:
        instructions += pairs * (pair_instructions(problem.right) + 1)
    if problem.block:
        instructions += pairs * tiling.columns / problem.block.depth * 16
    tensor = pairs * max(tiling.columns, 16) / 8
    issue = instructions * rates.issue_cycles + tensor * rates.issue_blocked
    serial = (
        instructions * rates.serial_cycles + tensor * rates.serial_blocked
    ) / tiling.consumer_warpgroups
    serial += rates.stage_cycles + rates.drain_cycles * tiling.drains
    serial += rates.write_back_cycles * problem.right.has_prologue
    cycles = slowest(rates.sharpness, sharing * tensor, sharing * issue, serial)
    loading = sharing * layout.stage_bytes / rates.core_bytes
    waiting = rates.load_latency / (tiling.stages - (0 if tiling.drains else 0.5))
    return slowest(rates.sharpness, cycles / rates.cycles, loading, waiting)


def slowest(sharpness: float, *times: float) -> float:
    """A soft maximum, since work that overlaps is never hidden completely."""
    return float(sum(time**sharpness for time in times) ** (1 / sharpness))
