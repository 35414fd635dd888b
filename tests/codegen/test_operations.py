"""Each elementwise operation on each type: the evaluator and the generated code against JAX."""

import ctypes
import re

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jax_dotopt.ir.dtypes import DTYPES, E4M3, E4M3FNUZ, E5M2, E5M2FNUZ, F32
from jax_dotopt.ir.evaluate import evaluate
from jax_dotopt.ir.expr import loads
from jax_dotopt.runtime.compiler import compile_kernel
from support.amd import amd_assembly
from support.host.compiler import compile_for_host
from support.operations import (
    ELEMENT,
    Operation,
    assert_as_in_jax,
    kernel_of,
    operations_on,
    run_on_codes,
    source_of,
)
from support.sampling import on_targets
from support.sass import disassemble

each_type = pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)


def on_the_host(operations, target="sm_90"):
    entry = """extern "C" void run(const u32* in, u32* out, u32 count) {
      for (u32 i = 0; i < count; ++i) run_element(in, out, count, i);
    }"""
    compiled = compile_for_host(source_of(operations) + entry, target)

    def run(codes):
        results = np.empty((len(operations), codes.shape[-1]), np.uint32)
        compiled.run(*(ctypes.c_void_p(a.ctypes.data) for a in (codes, results)), codes.shape[-1])
        return results

    return run


@each_type
def test_the_evaluator_and_the_generated_code_give_what_jax_gives(dtype):
    operations, axes = operations_on(dtype), {ELEMENT: np.arange(ELEMENT.size)}
    assert_as_in_jax(dtype, [evaluate(op.expr(), axes, op.operands()) for op in operations])
    assert_as_in_jax(dtype, run_on_codes(operations, on_the_host(operations)))


@on_targets(DTYPES, sm_80=[], gfx942=["float32", "bfloat16"], gfx950=[])
def test_another_target_s_arithmetic_gives_what_jax_gives(name, target):
    operations = operations_on(DTYPES[name])
    assert_as_in_jax(DTYPES[name], run_on_codes(operations, on_the_host(operations, target)))


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float16", "int32", "uint32"])
def test_no_operation_calls_or_branches(name):
    instructions = disassemble(compile_kernel(kernel_of(operations_on(DTYPES[name]))).image)
    before_exit = instructions[: instructions.index("EXIT")]
    assert [line for line in before_exit if "CALL" in line or "BRA" in line] == []


@on_targets(DTYPES, sm_80=["float32"], sm_89=[], sm_120=[])
def test_every_operation_compiles_for_other_nvidia_gpus(name, target):
    code = compile_kernel(kernel_of(operations_on(DTYPES[name]), target, target))
    assert "warning" not in code.log


@on_targets(DTYPES, gfx90a=["float16"], gfx942=["float32"], gfx950=["bfloat16"])
def test_every_operation_compiles_for_amd_with_no_call(name, target):
    """The linker refuses an undefined symbol."""
    assembly = amd_assembly(kernel_of(operations_on(DTYPES[name]), target, target))
    assert "s_endpgm" in assembly
    assert re.findall(r"s_(?:swap|set|get)pc.*", assembly) == []


def test_amd_s_own_functions_are_within_two_units_of_the_exact_ones():
    functions = (lax.expm1, lax.tanh, lax.erf, lax.rsqrt, lax.log1p)
    operations = [Operation("", "", fn, (F32,)) for fn in functions]
    rng = np.random.default_rng(0)
    anywhere = rng.integers(0, 2**32, 2**16, np.uint32).view(np.float32)
    values = np.concatenate([anywhere, rng.normal(0, 2, 2**17).astype(np.float32)])
    results = on_the_host(operations, "gfx942")(np.tile(values.view(np.uint32), (20, 1)))
    for op, result in zip(operations, results.view(np.float32), strict=True):
        exact = evaluate(op.expr(), {ELEMENT: 0}, given=dict.fromkeys(loads(op.expr()), values))
        np.testing.assert_allclose(result, exact, rtol=2 * 2.0**-23, atol=2.0**-149)


def _near_a_midpoint(rng, count):
    """Numbers of 25 bits that end in a one: the hardest to round to."""
    return (2 * rng.integers(2**23, 2**24, count) + 1) * 2.0 ** rng.integers(-50, 0, count)


@pytest.mark.parametrize(
    ("fn", "exact", "count"),
    [(lax.div, np.divide, 2), (lax.rem, np.fmod, 2), (lax.sqrt, np.sqrt, 1)],
)
@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_float32_results_are_correctly_rounded(fn, exact, count, target):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 2**32, (2, 2**20), np.uint32)
    values, hard = codes.view(np.float32), _near_a_midpoint(rng, 2**19)
    values[1, : hard.size] = rng.uniform(1, 2, hard.size)
    values[0, : hard.size] = hard * (values[1, : hard.size] if count == 2 else hard)
    (result,) = on_the_host([Operation("", "", fn, (F32,) * count)], target)(codes).view(np.float32)
    with np.errstate(all="ignore"):
        expected = exact(*values[:count])
        is_specified = ~((np.abs(expected) < 2.0**-126) & (expected != 0))
    np.testing.assert_array_equal(result[is_specified], expected[is_specified])


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_every_float16_and_the_floats_beside_it_round_to_the_right_byte(target):
    kinds = (E4M3, E5M2, E4M3FNUZ, E5M2FNUZ)
    operations = [Operation("", "", lambda v, t=t: v.astype(t.name), (F32,)) for t in kinds]
    with np.errstate(all="ignore"):
        halves = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
        codes = np.concatenate([halves.view(np.uint32) + np.uint32(step) for step in range(3)]) - 1
        results = on_the_host(operations, target)(np.tile(codes, (16, 1)))
        for kind, result in zip(kinds, results.astype(np.uint8), strict=True):
            expected = codes.view(np.float32).astype(kind.numpy)
            is_nan = np.isnan(expected)
            np.testing.assert_array_equal(np.isnan(result.view(kind.numpy)), is_nan)
            np.testing.assert_array_equal(result[~is_nan], expected.view(np.uint8)[~is_nan])


@pytest.mark.parametrize("dtype", [E4M3FNUZ, E5M2FNUZ], ids=lambda dtype: dtype.name)
def test_a_bitcast_sees_that_a_fnuz_zero_has_no_sign(dtype):
    def fn(values):
        return lax.bitcast_convert_type(-values, "uint8")

    codes = np.array([0, 0x80, 1, 0x81], np.uint8)
    expr = Operation("", "", fn, (dtype,)).expr()
    result = evaluate(expr, {ELEMENT: np.arange(4)}, [codes.view(dtype.numpy)])
    assert (
        result.tolist() == fn(jnp.asarray(codes.view(dtype.numpy))).tolist() == [0, 0x80, 0x81, 1]
    )


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e5m2"])
def test_a_bitcast_keeps_the_bits_of_a_nan_that_was_only_moved(name):
    dtype = DTYPES[name]
    word, codes = f"uint{dtype.bits}", np.arange(2**dtype.bits, dtype=np.uint32)

    def fn(values):
        return lax.bitcast_convert_type(lax.select(values != values, -values, abs(values)), word)

    (result,) = on_the_host([Operation("", "", fn, (dtype,))])(codes)
    sign, is_nan = 2 ** (dtype.bits - 1), np.isnan(codes.astype(word).view(name).astype(np.float32))
    np.testing.assert_array_equal(result, np.where(is_nan, codes ^ sign, codes % sign))
