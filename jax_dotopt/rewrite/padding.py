"""What `multi_pad` and `multi_unpad` become on a GPU: a kernel where one serves, else plain JAX."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax.interpreters import mlir

from jax_dotopt import config
from jax_dotopt.codegen.padding import generate
from jax_dotopt.ir.region import Refusal
from jax_dotopt.ops import regroup, resize
from jax_dotopt.ops.custom_call import lower_steps
from jax_dotopt.ops.rows import Rows
from jax_dotopt.plan.padding import (
    BlockShape,
    Grouping,
    Members,
    PaddingPlan,
    moves_values_of,
    plan_groups,
    plan_list,
)
from jax_dotopt.plan.target import Target
from jax_dotopt.rewrite import hook
from jax_dotopt.rewrite.lowering import default_target
from jax_dotopt.rewrite.scope import Scope
from jax_dotopt.rewrite.self_check.checker import check_padding
from jax_dotopt.runtime import launcher
from jax_dotopt.runtime.compiler import CompileError, CompilerUnavailableError, compile_kernel
from jax_dotopt.runtime.device import DriverError

Context = Any  # a LoweringRuleContext, all of whose types are arrays'
Values = Sequence[Any]


def _lower_resize(ctx: Context, *operands: Any, rows: Sequence[Rows]) -> Values:
    plain = partial(resize.reference, rows=rows)
    if not _is_local(ctx):
        return _lower_function(plain, ctx, operands)
    avals = list(zip(ctx.avals_in, ctx.avals_out, strict=True))
    moved = {i: rows[i] for i, (_, result) in enumerate(avals) if _is_movable(result)}
    if len(moved) < len(rows):

        def in_parts(*arrays: jax.Array) -> list[jax.Array]:
            done = resize.resize_some(arrays, moved)
            return [
                done[i] if i in done else resize.reference(array, rows=[rows[i]])[0]
                for i, array in enumerate(arrays)
            ]

        return _lower_function(in_parts, ctx, operands)
    arrays = [_members(*pair, axis) for pair, (axis, _) in zip(avals, rows, strict=True)]
    return _lower_kernel(partial(plan_list, arrays), plain, ctx, operands)


def _members(array: Any, result: Any, axis: int) -> Members:
    return Members(_bits_from(array, axis), _bits_from(result, axis), math.prod(array.shape[:axis]))


def _lower_regroup(ctx: Context, *operands: Any, rows: int) -> Values:
    def plain(*arrays: jax.Array) -> list[jax.Array]:
        return [regroup.reference(*arrays, rows=rows)]

    x, sizes, _ = ctx.avals_in
    if sizes.ndim == 1 or not _moves_groups(ctx):
        return _lower_groups(plain, ctx, operands)
    members = math.prod(sizes.shape[:-1])
    if members * max(x.shape[sizes.ndim - 1], rows) > regroup.MOST_ROWS:
        return _lower_function(plain, ctx, operands)
    return _lower_function(lambda *each: [regroup.without_batches(*each, rows=rows)], ctx, operands)


def _lower_round_groups(ctx: Context, *operands: Any, multiple: int, rows: int) -> Values:
    plain = partial(regroup.round_then_regroup, multiple=multiple, rows=rows)
    return _lower_groups(plain, ctx, operands, multiple)


def _lower_groups(
    plain: Callable[..., Values], ctx: Context, operands: Values, multiple: int = 0
) -> Values:
    if not _moves_groups(ctx):
        return _lower_function(plain, ctx, operands)
    (x, sizes, *_), (result, *_) = ctx.avals_in, ctx.avals_out
    grouping = Grouping(_bits_from(x, 1), sizes.size, x.shape[0], result.shape[0], multiple)
    return _lower_kernel(partial(plan_groups, grouping), plain, ctx, operands)


def _is_local(ctx: Context) -> bool:
    """XLA would gather the operands of a sharded call."""
    module = ctx.module_context
    is_portable = hook.is_portable(module.platforms, module.lowering_parameters)
    return not (is_portable or Scope.of(module.axis_context).is_sharded)


def _is_movable(aval: Any) -> bool:
    return aval.size > 0 and moves_values_of(jax.dtypes.itemsize_bits(aval.dtype))


def _moves_groups(ctx: Context) -> bool:
    return _is_local(ctx) and all(map(_is_movable, (*ctx.avals_in, *ctx.avals_out)))


def _bits_from(aval: Any, axis: int) -> int:
    bits: int = math.prod(aval.shape[axis:]) * jax.dtypes.itemsize_bits(aval.dtype)
    return bits


def _lower_function(fn: Callable[..., Values], ctx: Context, operands: Values) -> Values:
    results: Values = mlir.lower_fun(fn)(ctx, *operands)
    return results


def _lower_kernel(
    make_plan: Callable[[BlockShape, Target], PaddingPlan],
    plain: Callable[..., Values],
    ctx: Context,
    operands: Values,
) -> Values:
    overrides = config.current_overrides()
    block = overrides.tiling if isinstance(overrides.tiling, BlockShape) else BlockShape()
    [platform] = ctx.module_context.platforms
    try:
        target = default_target(platform, ctx.module_context.backend)
        target = target.standing_in_for(overrides.plans_for)
        if not target.has_kernels:
            raise CompileError(f"there are no kernels for {target.name}")
        plan = make_plan(block, target)
        source = generate(plan.kernel, target)
        code = compile_kernel(source)
        check_padding(ctx.module_context.backend, target, plan.kernel, source)
    except Refusal:
        return _lower_function(plain, ctx, operands)
    except (CompileError, CompilerUnavailableError, DriverError, ValueError) as error:
        hook.warn_once(str(error), "padding")
        return _lower_function(plain, ctx, operands)
    launcher.register(platform)
    return lower_steps(ctx, operands, plan.steps, [code], plan.scratch_bytes, carry_code=True)


RULES: dict[Any, Callable[..., Values]] = {
    resize.resize_p: _lower_resize,
    regroup.regroup_p: _lower_regroup,
    regroup.round_groups_p: _lower_round_groups,
}
for _primitive, _rule in RULES.items():
    for _platform in hook.PLATFORMS:
        mlir.register_lowering(_primitive, _rule, platform=_platform)
