"""What XLA:GPU makes of a fused program, compiled with no GPU."""

import functools
import re

import jax
import pytest
from jax import lax

import jax_dotopt
from jax_dotopt import config
from jax_dotopt.rewrite.unrolling import STEPS_TOGETHER
from support.cases import ORDERS, Case
from support.programs import PROGRAMS, Q, S, X, dequantize, dot
from support.sampling import sampled
from support.xla_gpu import compile_for_h100

BIG = {"k": 8192, "n": 28672}
CASES = [
    Case(**BIG, **variant, stored=order)
    for order in ORDERS
    for variant in (
        {"m": 1},
        {"m": 128},
        {"codes": "uint4", "zeros": "uint4", "dtype": "float16"},
        {"codes": "int8", "scales": "channel", "after": True},
        {"codes": "float8_e4m3fn", "scales": "tensor"},
        {"codes": "bfloat16", "scales": None},
        {"weight_left": True, "x_stored": "km"},
        {"after": True},
    )
]


def compile_fused(fn, *arguments):
    structs = [jax.ShapeDtypeStruct(argument.shape, argument.dtype) for argument in arguments]
    with jax_dotopt.enabled(True):
        return compile_for_h100(fn, *structs)


def targets(compiled):
    return re.findall(r'custom_call_target="([^"]*)"', compiled.as_text())


@pytest.mark.parametrize("case", sampled(CASES), ids=str)
def test_one_custom_call_and_no_other_kernel_or_large_temporary(case):
    compiled = compile_fused(case.fn, *case.abstract_arguments())
    assert targets(compiled) == ["dotopt_launch"]
    assert not re.search(r" (fusion|copy|transpose|dot)\(", compiled.as_text())
    activation_bytes = 2 * case.m * case.k
    assert compiled.memory_analysis().temp_size_in_bytes <= activation_bytes + 1024


def test_without_the_flag_there_is_such_a_temporary():
    case = Case(**BIG)
    compiled = compile_for_h100(case.fn, *case.abstract_arguments())
    assert compiled.memory_analysis().temp_size_in_bytes >= 2 * case.k * case.n


@pytest.mark.parametrize("name", ["gated_pair", "closed_over_weights", "gradient"])
def test_every_dot_of_a_program_becomes_a_call(name):
    fn, arguments, fused, _ = PROGRAMS[name]
    with config.overrides(siblings=False):
        assert targets(compile_fused(fn, *arguments)) == ["dotopt_launch"] * fused


def scan_over(x, q, s, **options):
    return lax.scan(lambda x, w: (dot(x, *w), None), x, (q, s), **options)[0]


def index_into(x, q, s):
    return lax.fori_loop(0, len(q), lambda i, x: dot(x, q[i], s[i]), x)


def dequantize_first(x, q, s):
    return lax.scan(lambda x, w: (x @ w, None), x, jax.vmap(dequantize)(q, s))[0]


@pytest.mark.parametrize(
    "fn",
    [scan_over, functools.partial(scan_over, reverse=True), index_into, dequantize_first],
    ids=["scan", "reverse", "fori_loop", "dequantised first"],
)
def test_a_loop_over_layers_copies_no_weights(fn):
    x = jax.ShapeDtypeStruct((8, 4096), "bfloat16")
    q = jax.ShapeDtypeStruct((96, 4096, 4096), "int4")
    s = jax.ShapeDtypeStruct((96, 32, 4096), "bfloat16")
    compiled = compile_fused(fn, x, q, s)
    text = compiled.as_text()
    assert targets(compiled) == ["dotopt_launch"] * STEPS_TOGETHER
    assert "known_trip_count" in text
    (body,) = [part for part in text.split("\n\n") if "dotopt_launch" in part]
    launches = re.findall(r" (fusion|fusion-start|copy|custom-call)\(", body)
    assert len(launches) <= 2 * STEPS_TOGETHER + 1, "a step has its dot and its layer's number"
    assert not re.search(r"= s4\S* (?!parameter|get-tuple-element|bitcast)", text)
    one_layer_of_scales = 2 * 32 * 4096
    assert compiled.memory_analysis().temp_size_in_bytes < one_layer_of_scales


def test_repeated_layers_share_one_copy_of_their_code():
    def text_size(layers):
        def model(x, q, s):
            for _ in range(layers):
                x = dot(x, q, s)
            return x

        return len(compile_fused(model, X, Q, S).as_text())

    assert text_size(10) < 2 * text_size(1)


def test_a_result_that_a_scan_uses_and_stacks_is_computed_once():
    def model(x, q, s):
        def step(h, w):
            y = dot(h, *w)
            return jax.numpy.tanh(y), y

        return lax.scan(step, x, (q, s))

    shapes = ((512, 4096), "bfloat16"), ((8, 4096, 4096), "int4"), ((8, 32, 4096), "bfloat16")
    compiled = compile_fused(model, *(jax.ShapeDtypeStruct(*shape) for shape in shapes))
    assert targets(compiled) == ["dotopt_launch"]
