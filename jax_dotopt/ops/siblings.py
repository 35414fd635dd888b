"""The primitive that stands for several planned dots in one launch."""

from collections.abc import Sequence
from typing import Any

from jax.extend.core import Primitive
from jax.interpreters import mlir

from jax_dotopt.codegen.dot import generate_siblings
from jax_dotopt.ops.custom_call import lower_steps
from jax_dotopt.plan.siblings import Siblings
from jax_dotopt.runtime.compiler import compile_kernel

siblings_p = Primitive("dotopt_siblings")
siblings_p.multiple_results = True
siblings_p.def_abstract_eval(lambda *_, results, **__: results)


def _lower(
    ctx: mlir.LoweringRuleContext, *operands: Any, plan: Siblings, carries_code: bool, **_: Any
) -> Sequence[Any]:
    code = compile_kernel(generate_siblings(plan))
    return lower_steps(ctx, operands, [plan.launch(code.name)], [code], 0, carry_code=carries_code)


mlir.register_lowering(siblings_p, _lower)
