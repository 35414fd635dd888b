"""Estimates of time on an H100, in microseconds. The rates are fitted to measured kernels."""

from dataclasses import dataclass

from jax_dotopt.ir.expr import CONVERT, Apply, loads, walk
from jax_dotopt.plan.feed import Feed
from jax_dotopt.plan.tiling import Layout, ceil_div


@dataclass(frozen=True)
class Rates:
    launch: float = 3.0
    dram_bytes: float = 3.1e6  # in a microsecond
    core_bytes: float = 8e4  # that one core can load in a microsecond
    load_latency: float = 1.0
    cycles: float = 1750  # in a microsecond
    issue_cycles: float = 1.3  # for each instruction, with enough warps to hide latency
    serial_cycles: float = 2.2  # for each instruction of one warp
    overlap: float = 0.3  # the share of tensor time in which nothing else issues
    stage_cycles: float = 150
    direct_instructions: float = 1.5  # more for each pair that is packed along K and not reordered
    store: float = 0.04  # for a thousand results of one core
    exchange: float = 0.15  # for a thousand partial sums of one core
    cluster: float = 0.5
    refill: float = 1.0  # between waves of blocks that do not stay resident
    reorder: float = 1.5
    reorder_bytes: float = 2.5e6  # read and written in a microsecond
    sharpness: float = 6


H100 = Rates()


def pair_instructions(feed: Feed) -> float:
    """Roughly how many instructions turn two stored codes into two values."""
    count = 0.5
    for node in set(walk(feed.operand.expr)):
        if isinstance(node, Apply) and feed.payload in loads(node):
            if node.operation == "div":
                count += 24
            elif node.operation == CONVERT:
                count += 2.25 if feed.bits == 4 else 3.5
            else:
                count += 1 if node.dtype.is_half and node.operation in ("add", "sub", "mul") else 3
    return count


def kernel_microseconds(layout: Layout, rates: Rates = H100) -> float:
    problem, tiling, target = layout.problem, layout.tiling, layout.target
    resident = target.resident_clusters[tiling.split - 1]
    if tiling.blocks_per_core > 1:  # smaller pieces pack better
        resident = (2 * resident + 2 * target.cores // tiling.split) // 2
    waves = ceil_div(layout.tiles, resident)
    sharing = min(tiling.blocks_per_core, ceil_div(layout.tiles * tiling.split, target.cores))

    left, right = problem.left, problem.right
    dram = (left.extent * left.bits + right.extent * right.bits) * left.depth / 8 / rates.dram_bytes
    steps = waves * layout.block_steps * _step_microseconds(layout, sharing, rates)
    results = tiling.rows * min(tiling.columns, right.extent) * sharing / 1000
    finish = results / tiling.split * rates.store
    if tiling.parts > 1:
        finish += results * tiling.depth_groups * rates.exchange
        finish += rates.cluster * (tiling.split > 1) + rates.refill * (waves - 1) / waves
    reorder = rates.reorder + 4 * right.extent * right.depth / rates.reorder_bytes
    return (
        rates.launch + _slowest(rates, dram, steps) + waves * finish + reorder * tiling.reorders
    )


def _step_microseconds(layout: Layout, sharing: int, rates: Rates) -> float:
    """For one stage of each of the `sharing` blocks on a core."""
    problem, tiling = layout.problem, layout.tiling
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
    issue = instructions * rates.issue_cycles + tensor * rates.overlap
    serial = (instructions * rates.serial_cycles + tensor) / tiling.consumer_warpgroups
    cycles = _slowest(rates, sharing * tensor, sharing * issue, serial + rates.stage_cycles)
    loading = sharing * layout.stage_bytes / rates.core_bytes
    waiting = rates.load_latency / (tiling.stages - (0 if tiling.drains else 0.5))
    return _slowest(rates, cycles / rates.cycles, loading, waiting)


def _slowest(rates: Rates, *times: float) -> float:
    """A soft maximum, since work that overlaps is never hidden completely."""
    return float(sum(time**rates.sharpness for time in times) ** (1 / rates.sharpness))
