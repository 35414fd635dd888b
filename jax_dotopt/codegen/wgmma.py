"""Hopper's instruction, whose list of operands depends on its width."""

from jax_dotopt.codegen.syntax import function, indent
from jax_dotopt.ir.dtypes import BF16, E4M3, E5M2, F16, F32, I8, I32, U8
from jax_dotopt.plan.layout import Layout

_PTX_TYPES = {
    BF16: "bf16", F16: "f16", E4M3: "e4m3", E5M2: "e5m2", I8: "s8", U8: "u8",
    F32: "f32", I32: "s32",
}  # fmt: skip


def wgmma_function(layout: Layout) -> list[str]:
    """It multiplies the tile's first kColumns, whose sums are the first of the array."""
    widest = layout.tiling.columns
    statements = [
        line
        for columns in filter(None, (widest, layout.narrow_columns))
        for line in (f"if constexpr (kColumns == {columns})", *indent(_asm(layout, columns)))
    ]
    parameters = f"Sum (&sums)[{widest // 2}], const u32 (&left)[4], u64 right, bool accumulate"
    if layout.problem.left.positions:
        signature = f"void sparse_wgmma({parameters}, u32 positions)"
        return function(signature, statements, "u32 kColumns, u32 kLanePair")
    return function(f"void wgmma({parameters})", statements, "u32 kColumns")


def _asm(layout: Layout, columns: int) -> list[str]:
    arithmetic, right = layout.problem.arithmetic, layout.right.feed
    count, is_float = columns // 2, arithmetic.sum_dtype.is_float
    types = (arithmetic.sum_dtype, arithmetic.left.dtype, arithmetic.right.dtype)
    options = ", 1, 1" if is_float else ""  # the operands' signs
    if arithmetic.left.values == 2:
        is_transposed = not (right.payloads[0].depth_contiguous or right.has_prologue)
        options += f", {is_transposed:d}"
    sums, left = (
        "{" + ", ".join(f"%{i}" for i in numbers) + "}"
        for numbers in (range(count), range(count, count + 4))
    )
    left_feed = layout.problem.left
    sparse, metadata = (".sp", f", %{count + 6}, %{count + 7}") if left_feed.positions else ("", "")
    instruction = (
        f"wgmma.mma_async{sparse}.sync.aligned.m64n{columns}k{arithmetic.depth * left_feed.stretch}"
        f".{'.'.join(_PTX_TYPES[dtype] for dtype in types)}"
        f" {sums}, {left}, %{count + 4}{metadata}, keep{options};"
    )
    outputs = ", ".join(f'"+{"f" if is_float else "r"}"(sums[{i}])' for i in range(count))
    inputs = "".join(f'"r"(left[{i}]), ' for i in range(4)) + '"l"(right), "r"(u32(accumulate))'
    inputs += ', "r"(positions), "n"(kLanePair)' if sparse else ""
    return [
        f'asm volatile("{{ .reg .pred keep; setp.ne.u32 keep, %{count + 5}, 0;"',
        f'  "{instruction} }}"',
        f"  : {outputs}",
        f"  : {inputs});",
    ]
