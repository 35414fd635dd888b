"""Estimates of the warp-level kernel's time, in microseconds.

The constants are fitted to it on an H100. Each target brings its own nominal rates.
"""

from jax_dotopt.ir.dtypes import BF16
from jax_dotopt.ir.integers import ceil_div
from jax_dotopt.plan.cost import slowest, stage_instructions
from jax_dotopt.plan.layout import Layout
from jax_dotopt.plan.tiling import Reorder
from jax_dotopt.plan.workload import Workload

_LAUNCH = 2.06
_FURTHER_LAUNCH = 1.52
_DRAM_SHARE = 0.97  # of the nominal rate
_LINE_OVERHEAD_BYTES = 7.2  # what DRAM loses on each line of a tile
_CORE_BYTES = 87  # that one core can load in a cycle
_SCRATCH_BYTES = 1.5e7  # written or read in a microsecond, in L2
_LOAD_LATENCY = 0.8
_SIDE_FILL = 0.9  # that a block waits for each further buffer of side values
_ISSUE_CYCLES = 1.46  # for each instruction, with enough warps to hide latency
_ISSUE_BLOCKED = 0.73  # the share of tensor time in which nothing else issues
_SERIAL_CYCLES = 0.77  # for each instruction of one warp
_SERIAL_TENSOR = 1.45  # times its own tensor time, that a warp waits
_STAGE_CYCLES = 263
# For each 16 bytes of a lane.
_COPY_INSTRUCTIONS = 0.6
_RIGHT_INSTRUCTIONS = 3.4
_REORDER_INSTRUCTIONS = 4.2
# For a thousand results of one core.
_STORE = 0.01
_SCATTERED_STORE = 0.25
_EXCHANGE = 0.15
# Counted in AMD's machine code, and never timed.
_AMD_ISSUE_CYCLES = 2  # a core has 64 lanes
_AMD_ROUNDING_INSTRUCTIONS = {"gfx90a": 8, "gfx942": 8}  # for a pair of bf16


def tensor_cycles(layout: Layout, products: float) -> float:
    """That one core takes for so many products of the two operands' values."""
    arithmetic = layout.problem.arithmetic
    per_cycle = layout.target.rates.core_products * arithmetic.left.values / 2
    return products * arithmetic.products / per_cycle


def microseconds(layout: Layout, workload: Workload) -> float:
    problem, tiling, target = layout.problem, layout.tiling, layout.target
    in_turn = ceil_div(workload.tiles * tiling.split, target.cores)  # on the busiest core
    sharing = min(in_turn, tiling.blocks_per_core)
    rounds = in_turn / sharing
    dram = workload.dram_bytes / (target.rates.dram_bytes * _DRAM_SHARE)
    dram *= 1 + _LINE_OVERHEAD_BYTES / layout.left.payloads[0].line_bytes
    streaming = slowest(dram, rounds * workload.steps * _step_microseconds(layout, sharing))

    # Each tile starts with an empty ring, which only another block on its core makes up for.
    waits = (rounds - 1) * _LOAD_LATENCY / sharing
    if layout.side_buffers:
        waits += rounds * max(workload.steps * tiling.depth / layout.side_depth - 1, 0) * _SIDE_FILL
    finish = _STORE if layout.stores_quads else _SCATTERED_STORE
    finish += tiling.depth_groups * _EXCHANGE * (tiling.parts > 1)
    finish *= in_turn * tiling.rows * min(tiling.columns, problem.columns) / 1000

    others = (tiling.split > 1) * _FURTHER_LAUNCH + 2 * layout.split_scratch_bytes / _SCRATCH_BYTES
    if layout.prepares_right:
        others += _FURTHER_LAUNCH + 2 * problem.prepared_bytes / target.rates.dram_bytes
    return _LAUNCH + streaming + waits + finish + others


def _step_microseconds(layout: Layout, sharing: int) -> float:
    """For one stage of each of the blocks on a core."""
    tiling, target = layout.tiling, layout.target
    instructions = _instructions(layout)
    tensor = tensor_cycles(layout, tiling.rows * tiling.columns * tiling.depth)
    issue = instructions * (_AMD_ISSUE_CYCLES if target.is_amd else _ISSUE_CYCLES)
    together = (tensor, issue + tensor * _ISSUE_BLOCKED, layout.stage_bytes / _CORE_BYTES)
    schedulers = layout.threads / target.warp_lanes / 4
    serial = (instructions * _SERIAL_CYCLES + tensor * _SERIAL_TENSOR) / schedulers + _STAGE_CYCLES
    cycles = slowest(*(sharing * each for each in together), serial)
    return slowest(cycles / target.rates.cycles, _LOAD_LATENCY / max(tiling.stages - 1, 1))


def _instructions(layout: Layout) -> float:
    """Of one stage, for 128 lanes together."""
    tiling, target = layout.tiling, layout.target
    right_bytes = layout.right.payload_bytes * tiling.rows / target.warp_lanes  # for every warp
    each_right = _RIGHT_INSTRUCTIONS + _REORDER_INSTRUCTIONS * (tiling.reorder is Reorder.IN_TILE)
    count = (layout.stage_bytes * _COPY_INSTRUCTIONS + right_bytes * each_right) / (128 * 16)
    if rounding := _AMD_ROUNDING_INSTRUCTIONS.get(target.name):
        # The first operation only decodes, which is exact.
        roundings = sum(node.dtype == BF16 for node in layout.problem.left.operations) - 1
        count += tiling.rows * tiling.depth / 256 * max(roundings, 0) * rounding
    return count + stage_instructions(layout, tiling.columns)
