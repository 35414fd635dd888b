"""Swizzles that put what a warp's lanes read together into different banks.

The warp-level kernel writes its own tiles, so each can have the swizzle that suits its reader.
"""

from jax_dotopt.plan.layout import Layout, Tile
from jax_dotopt.plan.problem import QUAD_ROWS
from jax_dotopt.plan.readers import Reader
from jax_dotopt.plan.tiles import ALL_BANKS_BYTES, PayloadTile, Swizzle

_WAVEFRONT_QUADS = 16
_PAIR_BYTES = 64  # the least that is set aside for what the quads of one pair read from a line


def nvidia_swizzle(layout: Layout, tile: Tile, part: PayloadTile) -> Swizzle:
    if run := _reordered_bytes(layout, tile):
        return _spreading(part.panel_width, 4 * run)  # a quad's lanes read side by side
    return part.tma_swizzle


def amd_swizzle(layout: Layout, tile: Tile, part: PayloadTile) -> Swizzle:
    """Lanes that read together are in all sixteen quads, and in at most two of the four pairs.

    gfx950 has twice the banks, and serves twice the lanes at once.
    """
    banks_bytes = 4 * layout.target.kind.banks
    payload, is_left = part.payload, tile is layout.left
    quad_rows = QUAD_ROWS // payload.rows_served if is_left else 1
    if payload.depth_contiguous:
        reads_vectors = is_left and layout.reader(tile, part) is Reader.SHARED_WORDS
        reads_vectors |= _reordered_bytes(layout, tile) == 16
        run = 16 if reads_vectors else banks_bytes // _WAVEFRONT_QUADS
        return _spreading(part.panel_width * quad_rows, run, banks_bytes)
    # The operand is transposed: the quads read one line, and the second pair a later one.
    packing, left = payload.packing, layout.problem.left
    line_depths = packing.count if packing.along_depth and packing.step == 1 else 1
    pair_lines = left.factor.values * (1 if is_left else left.stretch) // line_depths
    row_bits = payload.word_bits // (1 if packing.along_depth else packing.count)
    pair_bytes = max(_WAVEFRONT_QUADS * quad_rows * row_bits // 8, _PAIR_BYTES)
    return _spreading(part.panel_width * pair_lines, pair_bytes, banks_bytes)


def _reordered_bytes(layout: Layout, tile: Tile) -> int:
    """That a lane loads at once from a right operand which it reorders; or 0."""
    reorders = tile is layout.right and layout.tiling.reorders_in_tile
    return 2 * 32 // layout.problem.left.bits if reorders else 0


def _spreading(stride: int, run: int, banks_bytes: int = ALL_BANKS_BYTES) -> Swizzle:
    """For runs of bytes that are read `stride` apart. Both are powers of two."""
    if min(stride, banks_bytes) <= run:
        return Swizzle()
    shift = (max(stride, banks_bytes) // run).bit_length() - 1
    return Swizzle(shift, min(stride, banks_bytes) - run)
