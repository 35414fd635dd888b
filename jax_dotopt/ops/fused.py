"""The primitive that stands for a planned Region, and its lowering to a custom call."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jax_dotopt.codegen.hopper import generate
from jax_dotopt.plan.planner import Plan
from jax_dotopt.runtime import launcher
from jax_dotopt.runtime.compiler import compile_kernel

# The rewrite puts it into jaxprs that are about to be lowered, so it needs no other rule.
fused_p = Primitive("dotopt_fused")


def _lower(
    ctx: mlir.LoweringRuleContext, *operands: Any, plan: Plan, carries_code: bool
) -> Sequence[Any]:
    code = compile_kernel(generate(plan))
    attributes = launcher.call_attributes([plan.launch(code.name)], [code], carry_code=carries_code)
    minor_to_major = [array.layout[::-1] for array in plan.region.inputs]
    call = jax.ffi.ffi_lowering(launcher.CALL_TARGET, operand_layouts=minor_to_major)
    return call(ctx, *operands, **attributes)  # type: ignore[no-any-return]


mlir.register_lowering(fused_p, _lower)
