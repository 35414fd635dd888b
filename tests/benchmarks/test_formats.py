"""Every hand-written format is fused, with no device code of its own."""

import jax
import numpy as np
import pytest

import jax_dotopt
from benchmarks import program
from benchmarks.formats import AS_FAST_IN_XLA, EIGHT_BIT, FORMATS
from jax_dotopt import config
from support.host import fusing_on_the_host
from support.reference import assert_exact, assert_within_bound
from support.sampling import sampled
from support.sass import assert_sound_machine_code
from support.tilings import TILED


@pytest.mark.parametrize(
    ("name", "swap"), [*((name, True) for name in FORMATS), ("fp8_fp8_blocks_nk", False)]
)
def test_a_format_is_fused_and_right(name, swap):
    layer = FORMATS[name](16, 512, 256)
    for exact, check in ((True, assert_exact), (False, assert_within_bound)):
        with config.overrides(force=True, swap=swap), fusing_on_the_host() as calls:
            arguments = layer.random_arguments(exact=exact)
            result = jax.jit(layer.fn)(*arguments).block_until_ready()
        assert len(calls) == 1, jax_dotopt.explain(layer.fn, *arguments)
        check(result, layer.fn, *arguments)


@pytest.mark.kernels
@pytest.mark.parametrize("name", sampled(FORMATS, 5))
def test_a_large_layer_gains_and_has_sound_machine_code(name):
    layer = FORMATS[name](4096 if name in EIGHT_BIT else 16, 8192, 28672)
    with config.overrides(force=name in AS_FAST_IN_XLA):
        assert_sound_machine_code(layer.fn, *layer.abstract_arguments())


@pytest.mark.kernels
@pytest.mark.parametrize("case", sampled(TILED, 5), ids=str)
def test_a_large_layers_tiling_has_sound_machine_code(case):
    layer = case.program()
    with case.overrides():
        assert_sound_machine_code(layer.fn, *layer.abstract_arguments())


@pytest.mark.parametrize("dtype", ["int4", "uint8", "int32", "float4_e2m1fn", "float8_e4m3fn"])
def test_the_device_draws_the_same_codes_as_the_host(dtype, monkeypatch):
    argument = program.codes((3, 40, 64), jax.numpy.dtype(dtype))
    on_the_host = argument.make(0, exact=False)
    monkeypatch.setattr(program, "_LARGEST_ON_THE_HOST", 0)
    on_the_device = argument.make(0, exact=False)
    assert (on_the_device.shape, on_the_device.dtype) == (on_the_host.shape, on_the_host.dtype)
    drawn = [set(np.asarray(a).astype(np.float64).flat) for a in (on_the_device, on_the_host)]
    assert drawn[0] == drawn[1]
