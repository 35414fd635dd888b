"""Estimates of time on an H100, in microseconds. The rates are fitted to measured kernels."""

from math import sqrt

from jax_dotopt.ir.integers import ceil_div
from jax_dotopt.plan.cost import slowest, stage_instructions
from jax_dotopt.plan.hopper.layout import HopperLayout
from jax_dotopt.plan.layout import Layout
from jax_dotopt.plan.workload import Workload

_LAUNCH = 2.1
_DRAM_BYTES = 3.44e6  # in a microsecond
_CORE_BYTES = 7.3e4  # that one core can load in a microsecond
_L2_BYTES = 7.2e6  # that all the cores together can
_LOAD_LATENCY = 0.48
_QUEUEING = 0.6  # of the time to fill every ring, which delays the first stage
_CYCLES = 1750  # in a microsecond
_ISSUE_CYCLES = 1.68  # for each instruction, with enough warps to hide latency
_ISSUE_BLOCKED = 0.6  # the share of tensor time in which nothing else issues
_SERIAL_CYCLES = 2.34  # for each instruction of one warp
_SERIAL_BLOCKED = 0.1  # the share of its own tensor time that a warp waits for
_SPARSE_SLOWDOWN = 1.4  # the right operand is twice as deep, and saturates shared memory
_STAGE_CYCLES = 100
_DRAIN_CYCLES = 170
_WRITE_BACK_CYCLES = 14  # for each k of a right operand that is converted in shared memory
_BLOCK_CYCLES = 110  # that a warp waits for a block's last wgmma
_STORE = 0.027  # for a thousand results of one core
_SCATTERED_STORE = 0.25
_LOCAL_EXCHANGE = 0.054  # for a thousand results, summed within a block
_EXCHANGE = 0.23  # for a thousand partial sums, sent across a cluster
_REFILL = 2.8  # between waves of blocks that do not stay resident
_REORDER_IN_TILE = 0.3
_PREPARE = 2.0
_PREPARE_BYTES = 3.4e6  # read and written in a microsecond
_UNLUCKY_DEVIATIONS = 1.5
_COLUMN_SLOWDOWN = 0.07  # of streaming 4-bit experts, for each of the first sixteen columns


def microseconds(layout: Layout, workload: Workload) -> float:
    assert isinstance(layout, HopperLayout)
    problem, tiling, right = layout.problem, layout.tiling, layout.right.feed
    sharing, waves = tiling.blocks_per_core, layout.waves_of(workload)

    dram = workload.dram_bytes / _DRAM_BYTES
    if problem.has_ragged_columns and problem.left.bits < 8:
        dram *= 1 + min(tiling.columns, 16) * _COLUMN_SLOWDOWN / sqrt(tiling.rows)
    step = _step_microseconds(layout, workload, tiling.columns)
    if workload.narrow_share and waves > 1:  # one wave lasts as long as its widest tile
        narrow = _step_microseconds(layout, workload, layout.narrow_columns)
        # The block that happens to draw the most wide tiles ends last.
        share = workload.narrow_share
        share = max(share - _UNLUCKY_DEVIATIONS * sqrt(share * (1 - share) / waves), 0)
        step += share * (narrow - step)
    wave = workload.steps * step
    earlier = min((waves - 1) * layout.resident_clusters / workload.tiles, 1)
    streaming = slowest(dram * earlier, (waves - 1) * wave) + slowest(dram * (1 - earlier), wave)
    ramp = _QUEUEING * dram * min(tiling.stages / workload.steps / waves, 1)

    results = tiling.rows * min(tiling.columns, right.extent) * sharing / 1000
    finish = results * (_STORE if layout.stores_quads else _SCATTERED_STORE)
    if tiling.split > 1:
        finish = results * tiling.depth_groups * _EXCHANGE
    elif tiling.depth_groups > 1:
        finish = results * _LOCAL_EXCHANGE
    refills = (ceil_div(layout.clusters, layout.resident_clusters) - 1) * _REFILL
    before = _REORDER_IN_TILE if tiling.reorders_in_tile else 0
    if layout.prepares_right:
        before = _PREPARE + 2 * layout.prepared_bytes / _PREPARE_BYTES
    return _LAUNCH + streaming + ramp + waves * finish + refills + before


def _step_microseconds(layout: HopperLayout, workload: Workload, columns: int) -> float:
    """For one stage of each of the blocks on a core."""
    problem, tiling, sharing = layout.problem, layout.tiling, layout.tiling.blocks_per_core
    left, arithmetic = problem.left, problem.arithmetic
    # Counted for one of a core's four schedulers, which has one warp of each warpgroup.
    pairs = tiling.rows * tiling.depth / 256
    instructions = stage_instructions(layout, columns)
    warpgroups = layout.consumer_warpgroups
    blocks = 0.0
    if problem.block:
        blocks = tiling.slice_depth / layout.block_depth * (2 if tiling.by_halves else 1)
    tensor = pairs * max(columns, 16) * 2 / arithmetic.depth * arithmetic.products
    tensor *= _SPARSE_SLOWDOWN if left.positions else 1
    issue = instructions * _ISSUE_CYCLES + tensor * _ISSUE_BLOCKED
    serial = (instructions * _SERIAL_CYCLES + tensor * _SERIAL_BLOCKED) / warpgroups
    serial += _STAGE_CYCLES + (_BLOCK_CYCLES * blocks or _DRAIN_CYCLES * tiling.drains)
    serial += bool(blocks) * tensor / warpgroups
    serial += _WRITE_BACK_CYCLES * tiling.depth * problem.converts_right
    cycles = slowest(sharing * tensor, sharing * issue, serial)
    loaded = layout.left.payload_bytes / tiling.sharers + layout.right.payload_bytes
    blocks_loading = min(workload.tiles * tiling.cluster_blocks, layout.target.cores * sharing)
    loading = sharing * layout.stage_bytes / _CORE_BYTES
    if layout.column_tiles * tiling.sharers > 1 and problem.can_outrun_l2:
        loading = max(loading, blocks_loading * loaded / _L2_BYTES)
    waiting = _LOAD_LATENCY / (tiling.stages - (0 if tiling.drains else 0.5))
    return slowest(cycles / _CYCLES, loading, waiting)
