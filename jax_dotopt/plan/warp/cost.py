"""Estimates of the warp-level kernel's time, in microseconds.

The constants are fitted to it on an H100. Each target brings its own nominal rates.
"""

from jax_dotopt.ir.dtypes import BF16
from jax_dotopt.ir.integers import ceil_div
from jax_dotopt.plan.cost import slowest, stage_instructions
from jax_dotopt.plan.layout import Layout
from jax_dotopt.plan.tiling import Reorder
from jax_dotopt.plan.workload import Workload

_LAUNCH = 2.6
_FURTHER_LAUNCH = 2.0
_DRAM_SHARE = 0.92  # of the nominal rate
_CORE_BYTES = 36  # that one core can load in a cycle
_LOAD_LATENCY = 0.7
_SHARED_BYTES = 128  # that a core reads or writes in a cycle
_ISSUE_CYCLES = 1.5  # for each instruction, with enough warps to hide latency
_SERIAL_CYCLES = 3.0  # for each instruction of one warp
_STAGE_CYCLES = 150
_COPY_INSTRUCTIONS = 3  # for 16 bytes
_ROUNDING_INSTRUCTIONS = 10  # for a pair of bf16, where no instruction does it
_STORE = 0.03  # for a thousand results of one core
_SCATTERED_STORE = 0.25
_EXCHANGE = 0.05  # for a thousand partial sums of one core


def tensor_cycles(layout: Layout, products: float) -> float:
    """That one core takes for so many products of the two operands' values."""
    arithmetic = layout.problem.arithmetic
    per_cycle = layout.target.rates.core_products * arithmetic.left.values / 2
    return products * arithmetic.products / per_cycle


def microseconds(layout: Layout, workload: Workload) -> float:
    problem, tiling, target = layout.problem, layout.tiling, layout.target
    dram_rate = target.rates.dram_bytes * _DRAM_SHARE
    in_turn = ceil_div(workload.tiles * tiling.split, target.cores)  # on the busiest core
    sharing = min(in_turn, tiling.blocks_per_core)
    rounds = in_turn / sharing
    step = _step_microseconds(layout, sharing)
    streaming = slowest(workload.dram_bytes / dram_rate, rounds * workload.steps * step)

    results = tiling.rows * min(tiling.columns, problem.columns) / 1000
    finish = results * (_STORE if layout.stores_quads else _SCATTERED_STORE)
    finish += results * tiling.depth_groups * _EXCHANGE * (tiling.parts > 1)
    # Each tile starts with an empty ring, which only another block on its core makes up for.
    starts = step + _LOAD_LATENCY * (rounds - 1) / sharing
    moved = 2 * layout.split_scratch_bytes
    if layout.prepares_right:
        right = layout.right.feed
        moved += 2 * problem.batches * right.extent * right.depth * right.bits // 8
    others = _FURTHER_LAUNCH * ((tiling.split > 1) + layout.prepares_right) + moved / dram_rate
    return _LAUNCH + streaming + starts + in_turn * finish + others


def _step_microseconds(layout: Layout, sharing: int) -> float:
    """For one stage of each of the blocks on a core."""
    tiling, target = layout.tiling, layout.target
    warps = layout.threads // target.warp_lanes
    right_bytes = layout.right.payload_bytes * tiling.rows // target.warp_lanes  # for every warp
    instructions = _instructions(layout, right_bytes)
    tensor = tensor_cycles(layout, tiling.rows * tiling.columns * tiling.depth)
    shared = (layout.stage_bytes + layout.left.payload_bytes + right_bytes) / _SHARED_BYTES
    issue = instructions * (2 if target.is_amd else _ISSUE_CYCLES)
    serial = (instructions * _SERIAL_CYCLES + tensor) / max(warps / 4, 1) * max(4 / warps, 1)
    loading = layout.stage_bytes / _CORE_BYTES
    cycles = slowest(*(sharing * each for each in (tensor, shared, issue, loading)))
    cycles = slowest(cycles, serial + _STAGE_CYCLES)
    return slowest(cycles / target.rates.cycles, _LOAD_LATENCY / max(tiling.stages - 1, 1))


def _instructions(layout: Layout, right_bytes: int) -> float:
    """Of one stage, for 128 lanes together."""
    tiling, left = layout.tiling, layout.problem.left
    pairs = tiling.rows * tiling.depth / 256
    vectors = right_bytes / (128 * 16)
    count = stage_instructions(layout, tiling.columns)
    count += layout.stage_bytes / (128 * 16) * _COPY_INSTRUCTIONS
    count += vectors * (3 + 4 * (tiling.reorder is Reorder.IN_TILE))  # with its multiplications
    if layout.target.is_amd:
        rounded = (node for node in left.operations if node.dtype == BF16)
        count += pairs * _ROUNDING_INSTRUCTIONS * max(sum(1 for _ in rounded) - 1, 0)
    return count
