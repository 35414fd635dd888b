"""Each elementwise operation on the real instructions, which the CPU's tests know by a twin."""

import jax
import numpy as np
import pytest

from jax_dotopt.ir.dtypes import DTYPES
from jax_dotopt.plan.steps import Address, Launch
from jax_dotopt.runtime.compiler import compile_kernel
from jax_dotopt.runtime.launcher import CALL_TARGET, call_attributes, register
from support.operations import ELEMENT, assert_as_in_jax, kernel_of, operations_on, run_on_codes


@pytest.mark.parametrize("target", ["sm_90", "sm_80"])
@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_every_operation_gives_what_jax_gives_on_a_cpu(dtype, target):
    operations = operations_on(dtype)
    code = compile_kernel(kernel_of(operations, target))
    launch = Launch(code.name, (ELEMENT.size // 128, 1, 1), (128, 1, 1), (Address(0), Address(1)))
    register("cuda")
    attributes = call_attributes([launch], [code], carry_code=False)
    results = jax.ShapeDtypeStruct((len(operations), ELEMENT.size), np.uint32)
    run = jax.jit(lambda codes: jax.ffi.ffi_call(CALL_TARGET, results)(codes, **attributes))
    assert_as_in_jax(dtype, run_on_codes(operations, lambda codes: np.asarray(run(codes))))
