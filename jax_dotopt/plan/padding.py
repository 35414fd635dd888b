"""The launches that pad or unpad. ffi/kernels/padding/ declares the structs that they pass."""

import struct
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from enum import IntEnum
from itertools import accumulate
from typing import TypeVar

from jax_dotopt.ir.integers import ceil_div
from jax_dotopt.plan.steps import Address, Argument, Launch, PointerTable, Scalar
from jax_dotopt.plan.target import Target

CHUNK_BITS = 128  # what a thread moves with one instruction

_MOST_PARAMETER_BYTES = 32764
_BYTES_PER_ARRAY = 44  # two pointers, its Members and the end of its tiles
# A launch copies every parameter, used or not, so a short list has a kernel with fewer.
LIST_CAPACITIES = (64, 256, (_MOST_PARAMETER_BYTES - 4) // _BYTES_PER_ARRAY)
_AMD_LIST_CAPACITIES = LIST_CAPACITIES[:1]  # HIP is relied on for only 4 KB of parameters

MOST_SHARED_GROUPS = 4096  # with more, tables would crowd blocks off their core
_BOUND_BYTES = 8
_GROUPS_PER_TILE = 256  # whose bounds cost little beside the copying of a tile

_CHUNKS_PER_CORE = 4096  # in flight: 64 KB, a few times what hides DRAM's latency
_MOST_THREADS_PER_CORE = 1024  # leaves each 64 registers

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class BlockShape:
    """`python -m benchmarks.padding --sweep` measures others beside the default."""

    threads: int = 256
    loads: int = 4  # the chunks that a thread has in flight

    @property
    def blocks_per_core(self) -> int:
        threads = min(_CHUNKS_PER_CORE // self.loads, _MOST_THREADS_PER_CORE)
        return max(threads // self.threads, 1)

    def tiles(self, bits: int) -> int:
        return ceil_div(bits, self.threads * self.loads * CHUNK_BITS)


@dataclass(frozen=True)
class Kernel:
    """All that is compiled in. Sizes and types are not, so few kernels serve every call."""

    block: BlockShape
    splices: bool  # whether a chunk of the result may straddle two of the source
    capacity: int | None = None  # of a list; None for groups

    @property
    def name(self) -> str:
        form = f"list{self.capacity}" if self.capacity else "groups"
        spliced = "_spliced" if self.splices else ""
        return f"dotopt_pad_{form}_{self.block.threads}x{self.block.loads}{spliced}"

    def launch(self, blocks: int, *arguments: Argument, shared_bytes: int = 0) -> Launch:
        return Launch(
            self.name, (blocks, 1, 1), (self.block.threads, 1, 1), arguments, shared_bytes
        )


@dataclass(frozen=True)
class PaddingPlan:
    kernel: Kernel
    steps: tuple[Launch, ...]
    scratch_bytes: int = 0


@dataclass(frozen=True)
class Members:
    """An array of a list, as the members of a batch, each of which is padded or cut at its end."""

    from_bits: int
    to_bits: int
    count: int = 1

    @property
    def is_aligned(self) -> bool:
        return self.count == 1 or self.from_bits % CHUNK_BITS == self.to_bits % CHUNK_BITS == 0


@dataclass(frozen=True)
class Grouping:
    row_bits: int
    groups: int
    from_rows: int
    to_rows: int
    multiple: int = 0  # or 0 if the result's sizes are given


class _TableUse(IntEnum):
    SHARED = 0
    WRITE_SCRATCH = 1
    READ_SCRATCH = 2


def moves_values_of(bits: int) -> bool:
    """Whether XLA's storage of a type of this width is known."""
    return bits in (2, 4) or bits % 8 == 0


def plan_list(arrays: Sequence[Members], block: BlockShape, target: Target) -> PaddingPlan:
    """For a call with one operand and one result for each of `arrays`. No result is empty."""
    count = len(arrays)
    capacities = _AMD_LIST_CAPACITIES if target.is_amd else LIST_CAPACITIES
    capacity = next((each for each in capacities if each >= count), capacities[-1])
    kernel = Kernel(block, not all(array.is_aligned for array in arrays), capacity)

    def filled(items: Sequence[_Item]) -> list[_Item]:
        return [*items, *[items[-1]] * (capacity - len(items))]

    def launch(places: range) -> Launch:
        ends = list(accumulate(block.tiles(arrays[i].count * arrays[i].to_bits) for i in places))
        return kernel.launch(
            ends[-1],
            PointerTable(tuple(Address(b) for i in filled(places) for b in (i, count + i))),
            Scalar(b"".join(struct.pack("=3Q", *astuple(arrays[i])) for i in filled(places))),
            Scalar(struct.pack(f"={capacity}I", *filled(ends))),
            Scalar(struct.pack("=I", len(places))),
        )

    parts = (range(first, min(first + capacity, count)) for first in range(0, count, capacity))
    return PaddingPlan(kernel, tuple(map(launch, parts)))


def plan_groups(grouping: Grouping, block: BlockShape, target: Target) -> PaddingPlan:
    """For a call whose result is not empty.

    With a multiple, the call is (array, sizes) -> (result, the result's sizes). Without, it is
    (array, sizes, the result's sizes) -> result.
    """
    kernel = Kernel(block, splices=grouping.row_bits % CHUNK_BITS != 0)
    tiles = block.tiles(grouping.to_rows * grouping.row_bits)
    is_tabulated_apart = grouping.groups > MOST_SHARED_GROUPS
    # Short-lived blocks keep memory busiest, but each has to work out its table first.
    tiles_each = 1 if is_tabulated_apart else ceil_div(max(grouping.groups, 1), _GROUPS_PER_TILE)
    blocks = max(tiles // tiles_each, min(tiles, target.cores * block.blocks_per_core))
    table_bytes = (grouping.groups + 2) * _BOUND_BYTES
    to, to_sizes = (2, 3) if grouping.multiple else (3, 2)

    def launch(blocks: int, use: _TableUse) -> Launch:
        is_shared = use is _TableUse.SHARED
        scratch = to if is_shared else 4  # the launcher has no null pointer
        return kernel.launch(
            blocks,
            *map(Address, (0, 1, to_sizes, to, scratch)),
            Scalar(struct.pack("=Q6I", *astuple(grouping), tiles, use)),
            shared_bytes=table_bytes if is_shared else 0,
        )

    if not is_tabulated_apart:
        return PaddingPlan(kernel, (launch(blocks, _TableUse.SHARED),))
    steps = launch(1, _TableUse.WRITE_SCRATCH), launch(blocks, _TableUse.READ_SCRATCH)
    return PaddingPlan(kernel, steps, table_bytes)
