"""Estimates of the warp-level kernel's time, in microseconds.

The constants are fitted to it on an H100. Each target brings its own nominal rates.
"""

from jax_dotopt.ir.dtypes import BF16
from jax_dotopt.ir.integers import ceil_div
from jax_dotopt.plan.cost import slowest, stage_instructions
from jax_dotopt.plan.layout import Layout
from jax_dotopt.plan.workload import Workload

_LAUNCH = 2.0
_FURTHER_LAUNCH = 1.1
_DRAM_SHARE = 0.975  # of the nominal rate
_LINE_OVERHEAD_BYTES = 6.2  # what DRAM loses on each line of a tile
_CORE_BYTES = 87  # that one core can load in a cycle
_SCRATCH_BYTES = 7.4e6  # written or read in a microsecond
_LOAD_LATENCY = 0.9
_QUEUEING = 0.48  # of the time to fill every ring, which delays the first stage
_SIDE_FILL = 0.47  # that a block waits for each further buffer of side values
_ISSUE_CYCLES = 1.2  # for each instruction, with enough warps to hide latency
_ISSUE_BLOCKED = 0.83  # the share of tensor time in which nothing else issues
_SERIAL_CYCLES = 0.5  # that an instruction adds to its own warp's tensor time
_STAGE_CYCLES = 145
_BARRIER_CYCLES = 100  # unless another block has work for the core meanwhile
_EARLY_COPY_BYTES = 316  # in a cycle, where a stage's copies hold up its first loads
# For each 16 bytes that a lane loads of the right operand.
_RIGHT_INSTRUCTIONS = 3.1
_REORDER_INSTRUCTIONS = 4.5
# For a thousand results of one core.
_STORE = 0.01
_SCATTERED_STORE = 0.25
_EXCHANGE = 0.12
_AMD_ISSUE_CYCLES = 2  # since a core has 64 lanes; never timed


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
    # A last wave of few blocks cannot keep DRAM busy, whatever the earlier ones have done.
    blocks, resident = workload.tiles * tiling.split, target.cores * tiling.blocks_per_core
    streaming = 0.0
    for count, size in ((blocks // resident, resident), (1, blocks % resident)):
        if count and size:
            step = _step_microseconds(layout, ceil_div(size, target.cores))
            streaming += count * slowest(dram * size / blocks, workload.steps * step)

    # Each tile starts with an empty ring, which only another block on its core makes up for.
    waits = (rounds - 1) * _LOAD_LATENCY / sharing
    waits += _QUEUEING * dram * min(_ahead(layout) / workload.steps / rounds, 1)
    if layout.side_buffers:
        waits += rounds * max(workload.steps * tiling.depth / layout.side_depth - 1, 0) * _SIDE_FILL
    finish = _STORE if layout.stores_quads else _SCATTERED_STORE
    finish += tiling.depth_groups * _EXCHANGE * (tiling.parts > 1)
    finish *= in_turn * tiling.rows * min(tiling.columns, problem.columns) / 1000

    others = _FURTHER_LAUNCH * ((tiling.split > 1) + layout.prepares_right)
    scratch = layout.split_scratch_bytes + layout.prepared_bytes
    others += 2 * scratch / _SCRATCH_BYTES
    return _LAUNCH + streaming + waits + finish + others


def _step_microseconds(layout: Layout, sharing: int) -> float:
    """For one stage of each of the blocks on a core."""
    tiling, target = layout.tiling, layout.target
    instructions = _instructions(layout)
    tensor = tensor_cycles(layout, tiling.rows * tiling.columns * tiling.depth)
    issue = instructions * (_AMD_ISSUE_CYCLES if target.is_amd else _ISSUE_CYCLES)
    together = (tensor, issue + tensor * _ISSUE_BLOCKED, layout.stage_bytes / _CORE_BYTES)
    schedulers = layout.threads / target.warp_lanes / 4
    serial = (instructions * _SERIAL_CYCLES + tensor) / schedulers + _STAGE_CYCLES
    cycles = slowest(*(sharing * each for each in together), serial)
    cycles += _BARRIER_CYCLES * (sharing == 1)
    cycles += layout.stage_bytes / _EARLY_COPY_BYTES * (_ahead(layout) == 1)
    return slowest(cycles / target.rates.cycles, _LOAD_LATENCY / _ahead(layout))


def _ahead(layout: Layout) -> int:
    """How many stages are on their way."""
    return max(layout.tiling.stages - 1, 1)


def _instructions(layout: Layout) -> float:
    """Of one stage, for 128 lanes together."""
    tiling, target = layout.tiling, layout.target
    right_bytes = layout.right.payload_bytes * tiling.rows / target.warp_lanes  # for every warp
    each_right = _RIGHT_INSTRUCTIONS + _REORDER_INSTRUCTIONS * tiling.reorders_in_tile
    count = right_bytes * each_right / (128 * 16)
    if rounding := target.kind.rounding_instructions:
        # The first operation only decodes, which is exact.
        roundings = sum(node.dtype == BF16 for node in layout.problem.left.operations) - 1
        count += tiling.rows * tiling.depth / 256 * max(roundings, 0) * rounding
    return count + stage_instructions(layout, tiling.columns)
