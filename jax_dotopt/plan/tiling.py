"""The free choices of a kernel."""

from dataclasses import dataclass
from enum import Enum, auto

WARPGROUP_ROWS = 128
MAX_SIDE_WORDS = 64


class Reorder(Enum):
    """Where the right operand's K is permuted, to suit a left operand that is packed along K."""

    NONE = auto()
    IN_TILE = auto()  # by a producer warp in shared memory, or by each warp as it loads the tile
    BY_COPY = auto()  # by the kernel that prepares it in scratch memory


@dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    depth: int
    stages: int
    depth_groups: int = 1  # sets of warps that share rows, each with a slice of every stage's depth
    split: int = 1  # blocks that share a tile, each with a range of K
    blocks_per_core: int = 1
    drains: bool = False  # on Hopper: finish and free each stage before the next is awaited
    reorder: Reorder = Reorder.NONE
    sharers: int = 1  # on Hopper: blocks that take tiles side by side, and load the left one once
    by_halves: bool = False  # on Hopper: go through a block of K once for each half of the rows
    side_words: int = 8  # for each row of a buffer of side values

    @property
    def cluster_blocks(self) -> int:
        return self.split * self.sharers

    @property
    def reorders(self) -> bool:
        return self.reorder is not Reorder.NONE

    @property
    def reorders_in_tile(self) -> bool:
        return self.reorder is Reorder.IN_TILE

    @property
    def slice_depth(self) -> int:
        return self.depth // self.depth_groups

    @property
    def parts(self) -> int:
        """How many partial sums each element of the result has."""
        return self.split * self.depth_groups
