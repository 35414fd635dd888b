import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jax_dotopt import quantize
from jax_dotopt.formats.native import NF4_LEVELS
from support.weights import QUANTISERS, assert_fused, assert_right_on_the_host, bits_of, normal

E2M1 = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(float)
E4M3 = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(float)
FNUZ = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e4m3fnuz).astype(float)

# The block, the values that codes stand for, and the code of a block's peak.
GRIDS = {
    "int8": ((None, 1), np.arange(-127, 128), 127),
    "int4": ((128, 1), np.arange(-7, 8), 7),
    "int2": ((64, 1), np.arange(-1, 2), 1),
    "fp8": ((None, 1), E4M3[np.isfinite(E4M3)], 448),
    "fp8_block": ((128, 128), E4M3[np.isfinite(E4M3)], 448),
    "fp8_fnuz": ((None, 1), FNUZ[np.isfinite(FNUZ)], 240),
    "nf4": ((64, 1), NF4_LEVELS, 1),
    "mxfp4": ((32, 1), E2M1, None),
    "nvfp4": ((16, 1), E2M1, 6),
}


def best_possible(block, name, whole):
    """The nearest values on the grid that the documentation promises."""
    _, levels, top = GRIDS[name.removesuffix(" with zeros")]
    if name.endswith("zeros"):
        low, high, steps = min(block.min(), 0), max(block.max(), 0), 2 ** int(name[3]) - 1
        scale = (high - low) / steps
        levels = np.arange(steps + 1) - np.round(-low / scale)
    elif name == "mxfp4":
        scale = 2.0 ** (np.floor(np.log2(abs(block).max())) - 2)
    elif name == "nvfp4":
        unit = abs(whole).max() / top / 448
        scale = float(ml_dtypes.float8_e4m3fn(abs(block).max() / top / unit)) * unit
    else:
        scale = abs(block).max() / top
    grid = levels * scale
    return grid[abs(block[..., None] - grid).argmin(-1)]


@pytest.mark.parametrize("name", QUANTISERS)
def test_each_value_goes_to_the_nearest_code_in_whole_and_partial_blocks(name):
    dense = normal((200, 130), np.float32)
    dense[:, 1], dense[:, 2] = abs(dense[:, 1]) + 1, -abs(dense[:, 2]) - 1
    dense[:128, 128:], dense[150, 129], dense[199, 128] = 0, -np.inf, np.nan
    weight = QUANTISERS[name](dense)
    assert (weight.shape, weight.dtype) == (dense.shape, dense.dtype)
    values = np.asarray(jax.jit(type(weight).dequantize)(weight))
    assert np.isnan(values[[150, 199], [129, 128]]).all()
    rows, columns = GRIDS[name.split()[0]][0]
    assert rows is None or not values[:128, 128:].any()
    for k in range(0, 200, rows or 200):
        for n in range(0, 4, columns):
            at = np.s_[k : k + (rows or 200), n : n + columns]
            best = best_possible(dense[at].astype(float), name, dense[np.isfinite(dense)])
            np.testing.assert_allclose(
                abs(values[at] - dense[at]), abs(best - dense[at]), atol=1e-5
            )


@pytest.mark.parametrize("name", ["int8", "int8 with zeros", "fp8", "mxfp4"])
def test_the_ends_of_float16_neither_overflow_nor_vanish(name):
    peaks = np.array([65504, 1e-4, 0])
    dense = (np.linspace(-1, 1, 32)[:, None] * peaks).astype(np.float16)
    errors = abs(np.asarray(QUANTISERS[name](dense).dequantize(), float) - dense).max(0)
    assert (errors <= peaks * {"fp8": 0.07, "mxfp4": 0.25}.get(name, 0.01)).all()


@pytest.mark.parametrize("name", QUANTISERS)
def test_a_format_is_fused_at_real_sizes(name):
    for shape in ((4096, 14336), (576, 192), (1536, 576)):
        assert_fused(jax.eval_shape(QUANTISERS[name], jax.ShapeDtypeStruct(shape, jnp.bfloat16)))


@pytest.mark.parametrize("name", ["int4", "int2 with zeros", "nf4", "nvfp4"])
def test_the_kernel_computes_the_formats_values(name):
    assert_right_on_the_host(QUANTISERS[name](normal((192, 128), jnp.bfloat16)))


@pytest.mark.parametrize("name", ["int2 with zeros", "nvfp4"])
def test_a_stack_is_its_layers_under_vmap_and_scan(name):
    dense = normal((2, 72, 8), jnp.bfloat16) * np.array([1, 9], jnp.bfloat16)[:, None, None]
    stack = QUANTISERS[name](dense)
    assert bits_of(stack) == bits_of(jax.jit(jax.vmap(QUANTISERS[name]))(dense))
    layers = jax.lax.map(lambda layer: layer.dequantize(), stack)
    assert bits_of(layers) == bits_of(jax.jit(type(stack).dequantize)(stack))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(("k", "scale_rows"), [(512, "k"), (448, None)])
def test_sharding_is_kept_except_where_it_would_cut_a_group(axis_type, k, scale_rows):
    mesh = jax.make_mesh((2, 2), ("k", "n"), (axis_type,) * 2, devices=jax.devices("cpu"))
    dense = normal((k, 8), np.float32)
    sharded = jax.device_put(dense, NamedSharding(mesh, PartitionSpec("k", "n")))
    weights = [quantize(sharded, "int4")]
    if axis_type is AxisType.Explicit:
        with jax.set_mesh(mesh):
            weights.append(jax.jit(QUANTISERS["int4"])(sharded))
            assert weights[0].dequantize().sharding == sharded.sharding
    for weight in weights:
        specs = [array.sharding.spec for array in weight.arrays]
        assert specs == [PartitionSpec("k", "n"), PartitionSpec(scale_rows, "n")]
        assert bits_of(weight) == bits_of(quantize(dense, "int4"))


def test_halves_that_cut_a_group_are_refused():
    weight = jax.eval_shape(QUANTISERS["int4"], jax.ShapeDtypeStruct((448, 8), np.float32))
    half = jax.tree.map(lambda a: a.update(shape=(a.shape[0] // 2, 8)), weight)
    with pytest.raises(ValueError, match="between whole blocks"):
        _ = half.shape


@pytest.mark.parametrize("name", ["int4 with zeros", "nf4"])
def test_no_wide_copy_of_the_input_is_made(name):
    dense = jax.ShapeDtypeStruct((4160, 4096), jnp.bfloat16)
    memory = jax.jit(QUANTISERS[name]).lower(dense).compile().memory_analysis()
    assert memory.temp_size_in_bytes < dense.size


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "int3"}, "format='int3' is unknown; use one of"),
        ({"format": "mxfp4", "group_size": 48}, "blocks hold 32 values; omit group_size"),
        ({"group_size": -1}, "group_size=-1 is not a positive integer"),
        ({"format": "nf4", "symmetric": False}, "has no zeros"),
        ({"dense": np.ones(8, np.float32)}, r"dense has shape \(8,\)"),
        ({"dense": np.ones((8, 8), np.int32)}, "dense has dtype int32"),
        ({"dense": {"w": 1}}, "dense is a dict"),
        ({"dense": np.ones((6, 8), np.float32), "format": "int2"}, "pad K"),
    ],
)
def test_a_bad_argument_is_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        quantize(**{"dense": np.ones((8, 8), np.float32), "format": "int4"} | change)
