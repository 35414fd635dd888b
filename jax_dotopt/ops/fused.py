"""The primitive that stands for a planned Region, and its lowering to a custom call."""

from collections.abc import Sequence
from typing import Any

from jax.extend.core import Primitive
from jax.interpreters import mlir

from jax_dotopt.codegen.dot import generate
from jax_dotopt.ops.custom_call import lower_steps
from jax_dotopt.plan.hopper.layout import HopperLayout
from jax_dotopt.plan.planner import Plan
from jax_dotopt.runtime.compiler import CodeObject, CompileError, compile_kernel

# The rewrite puts it into jaxprs that are about to be lowered, so it needs no rule for `grad`.
fused_p = Primitive("dotopt_fused")
fused_p.def_abstract_eval(lambda *_, result, **__: result)


def check_registers(plan: Plan, code: CodeObject) -> None:
    """Consumers wait for registers from their block's pool: for ever, if it is too small."""
    if not isinstance(plan.layout, HopperLayout):
        return
    producer, consumer = plan.layout.registers
    planned = plan.layout.launch_registers
    if consumer > producer and f"Used {planned} registers" not in code.log:
        raise CompileError(f"{code.name} was not given the {planned} registers that it relies on")


def _lower(
    ctx: mlir.LoweringRuleContext, *operands: Any, plan: Plan, carries_code: bool, **_: Any
) -> Sequence[Any]:
    codes = [compile_kernel(source) for source in generate(plan)]
    check_registers(plan, codes[0])
    steps = plan.steps([code.name for code in codes])
    return lower_steps(ctx, operands, steps, codes, plan.scratch_bytes, carry_code=carries_code)


mlir.register_lowering(fused_p, _lower)
