"""Ragged dots through the flag: values on the model of a GPU, and what XLA:GPU compiles."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_dotopt
from jax_dotopt import config
from support.experts import LAYERS, Experts
from support.gpu_model import fusing_on_the_model
from support.library import assert_same
from support.programs import BF16
from support.ragged_programs import PROGRAMS, SIZES, Q, S, W, X, experts, general, stacked
from support.reference import assert_exact
from support.sampling import sampled
from support.xla_gpu import compile_for_h100

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_rewritten_program_gives_what_was_written(name):
    fn, arguments, fused, _ = PROGRAMS[name]
    with config.overrides(force=True), fusing_on_the_model(cores=4) as calls:
        report = jax_dotopt.explain(fn, *arguments, target="sm_90")
        result = jax.block_until_ready(jax.jit(fn)(*arguments))
    assert sum(dot.fused for dot in report.dots) == fused, report
    assert len(calls) >= fused
    assert_exact(result, fn, *arguments)
    assert_same(result, jax.jit(fn)(*arguments))


@pytest.mark.parametrize("sizes", [SIZES, [5, 2**40, 0, 7]], ids=str)
def test_sizes_of_64_bits(sizes):
    with jax.enable_x64():
        arguments = X, Q, S, np.array(sizes, np.int64)
        expected = experts(*arguments)
        with config.overrides(force=True), fusing_on_the_model() as calls:
            assert_same(jax.jit(experts)(*arguments), expected)
    assert len(calls) == 1


def test_a_prologue_that_no_kernel_can_hold_is_left_to_xla_and_the_dot_is_not():
    def fn(x, w, sizes):
        return lax.ragged_dot(x, jnp.sort(w, axis=1), sizes)

    with config.overrides(force=True), fusing_on_the_model() as calls:
        (dot,) = jax_dotopt.explain(fn, X, W, SIZES, target="sm_90").dots
        result = jax.jit(fn)(X, W, SIZES).block_until_ready()
    assert len(calls) == 1
    assert "XLA computes the prologue" in dot.reason
    assert_same(result, fn(X, W, SIZES))


@pytest.mark.parametrize(
    ("fn", "arguments", "reason"),
    [
        (lax.ragged_dot, (X, np.zeros((4097, 128, 8), BF16), np.zeros(4097, np.int32)), "4096"),
        (lax.ragged_dot, (X, W[..., :3], SIZES), "multiples of 16 bytes"),
        (lax.ragged_dot, (np.tile(X, (3, 1)), W, SIZES.astype(np.int8)), "cannot count 144 rows"),
        (
            lambda x, w, sizes: general(x, w, sizes, ([2], [1]), ([0], [0]), 0, []),
            (stacked(X, 4), W, np.int32([1, 3])),
            "a plain batched dot",
        ),
    ],
)
def test_the_report_says_why_a_ragged_dot_stays_with_xla(fn, arguments, reason):
    with config.overrides(force=True):
        (dot,) = jax_dotopt.explain(fn, *arguments, target="sm_90").dots
    assert not dot.fused
    assert reason in dot.reason


def compile_fused(fn, *structs):
    with jax_dotopt.enabled(True):
        compiled = compile_for_h100(fn, *structs)
    text = compiled.as_text()
    assert not re.search(r" (ragged-dot|dot)\(|cublas|triton_gemm", text)
    calls = text.count('custom_call_target="dotopt_launch"')
    return calls, text, compiled.memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("case", sampled(LAYERS), ids=str)
def test_one_custom_call_and_no_other_kernel_or_copy_of_the_experts(case):
    program = case.program()
    calls, text, temporary_bytes = compile_fused(program.fn, *program.abstract_arguments())
    assert calls == 1
    assert not re.search(r" (fusion|copy|transpose)\(", text)
    # float32 rows are split into two terms of bfloat16.
    assert temporary_bytes <= (4 * case.m * max(case.k, case.n) + 1024) * (case.format == "f32")


def test_the_gradient_has_no_copy_of_the_rows_for_each_group():
    def loss(x, w, sizes):
        return jnp.square(lax.ragged_dot(x, w, sizes)).sum()

    structs = Experts("bf16", groups=64, m=32768, k=1024, n=512).program().abstract_arguments()
    x, sizes, w = structs
    calls, _, temporary_bytes = compile_fused(jax.grad(loss, (0, 1)), x, w, sizes)
    assert calls == 3
    assert temporary_bytes <= 2 * x.size


def test_an_offset_takes_one_small_kernel_more():
    def fn(x, sizes, w, offset):
        return jax_dotopt.ragged_dot(x, w, sizes, group_offset=offset)

    x, sizes, w = Experts("bf16", groups=32, m=512, k=2048, n=1024).program().abstract_arguments()
    offset = sizes.update(shape=())
    calls, text, _ = compile_fused(fn, x, sizes, w.update(shape=(8, *w.shape[1:])), offset)
    assert (calls, len(re.findall(r" (?:fusion|copy)\(", text))) == (1, 1)


def test_a_scan_reads_its_stack_of_experts_in_place():
    shapes = (64, 2048), (6, 16, 2048, 2048), (6, 16, 16, 2048), (6, 16)
    structs = map(jax.ShapeDtypeStruct, shapes, (BF16, jnp.int4, BF16, np.int32))
    calls, _, temporary_bytes = compile_fused(PROGRAMS["scan_over_layers"].fn, *structs)
    assert calls > 0
    assert temporary_bytes < 2048 * 2048 // 2, "which is one expert"
