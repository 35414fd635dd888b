"""Ragged dots on eight CPU devices, and as XLA:GPU compiles them for eight H100s."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType

import jax_dotopt
from jax_dotopt import Weight
from support import meshes
from support.gpu_model import fusing_on_the_model
from support.meshes import cpu_mesh, on_eight_h100s, placed, spec_of
from support.programs import BF16, integers
from support.ragged_programs import SIZES, M, dequantize_experts, experts, stacked
from support.sampling import sampled

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

check = partial(meshes.check, fusing=fusing_on_the_model)

WIDE = (
    integers((M, 256), BF16),
    integers((4, 256, 256), jnp.int4, 1),
    integers((4, 2, 256), BF16, 2, 1, 2),
    SIZES,
)
COLUMNS, DEPTH = ", - - m, - - m, ", "- m, - m, - m, "
EXPERT_PARALLEL = "d, m, m, d"


def library(x, q, s, sizes, **options):
    return jax_dotopt.ragged_dot(x, Weight(dequantize_experts, q, s), sizes, **options)


def expert_parallel(x, q, s, sizes, *, check_vma=True):
    """Each quarter of the rows has sizes of its own, and each half of the experts its devices."""

    def on_a_device(x, q, s, sizes):
        y = library(x, q, s, sizes, group_offset=lax.axis_index("m") * len(q))
        return lax.psum(y, "m")

    specs = tuple(map(spec_of, EXPERT_PARALLEL.split(",")))
    mapped = jax.shard_map(on_a_device, in_specs=specs, out_specs=spec_of("d"), check_vma=check_vma)
    return mapped(x, q, s, sizes)


def on_one_device(x, q, s, sizes):
    parts = zip(jnp.split(x, 4), jnp.split(sizes, 4), strict=True)
    return jnp.concatenate([experts(rows, q, s, own) for rows, own in parts])


def with_gradients(layer):
    def fn(x, q, s, sizes):
        y, pull_back = jax.vjp(lambda x, s: layer(x, q, s, sizes), x, s)
        gradients = pull_back(jnp.where(y > 40, 1, 0).astype(BF16))
        return jnp.concatenate([each.ravel() for each in (y, *gradients)])

    return fn


@pytest.mark.parametrize("check_vma", sampled([True, False]))
def test_expert_parallelism_and_its_gradients(check_vma):
    arguments = stacked(WIDE[0], 4).reshape(4 * M, -1), *WIDE[1:3], stacked(SIZES, 4).ravel()
    wanted = jax.jit(with_gradients(on_one_device))(*arguments)
    fn = with_gradients(partial(expert_parallel, check_vma=check_vma))
    with jax.set_mesh(mesh := cpu_mesh()):
        check(fn, placed(mesh, arguments, EXPERT_PARALLEL), fused=3, wanted=wanted, flag=False)


@pytest.mark.parametrize(
    ("specs", "shard"), [(COLUMNS, "N=128 K=256"), (DEPTH, "N=256 K=128, summed over m")]
)
def test_automatic_sharding_of_each_expert(specs, shard):
    assert shard in check(experts, placed(cpu_mesh(), WIDE, specs))


def test_automatic_sharding_of_a_batch_with_sizes_for_each_member():
    arguments = stacked(WIDE[0], 4), *WIDE[1:3], stacked(SIZES, 4)
    fn = jax.vmap(library, (0, None, None, 0))
    check(fn, placed(cpu_mesh(), arguments, "d, - - m, - - m, d"), flag=False)


@pytest.mark.parametrize(("specs", "result"), [(COLUMNS, None), (DEPTH, spec_of(""))])
def test_explicit_axes(specs, result):
    wanted = experts(*WIDE)
    with jax.set_mesh(mesh := cpu_mesh(AxisType.Explicit)):
        fn = partial(library, out_sharding=result)
        check(fn, placed(mesh, WIDE, specs), wanted=wanted, flag=False)


@pytest.mark.parametrize("specs", ["d, , , ", ", m, m, "])
def test_sharded_rows_or_experts_need_shard_map(specs):
    assert "needs shard_map" in check(experts, placed(cpu_mesh(), WIDE, specs), fused=0)


@pytest.mark.parametrize(
    ("fn", "specs", "lists", "collectives"),
    [
        (expert_parallel, EXPERT_PARALLEL, 4, ["all-reduce"]),
        (experts, COLUMNS, 1, []),
        (experts, DEPTH, 1, ["all-reduce"]),
    ],
)
def test_no_weight_is_moved_or_copied(fn, specs, lists, collectives):
    rows, width, groups = 256, 4096, 16
    arguments = [
        jax.ShapeDtypeStruct((rows, width), BF16),
        jax.ShapeDtypeStruct((groups, width, width), jnp.int4),
        jax.ShapeDtypeStruct((groups, width // 128, width), BF16),
        jax.ShapeDtypeStruct((lists * groups,), np.int32),
    ]
    compiled = on_eight_h100s(fn, arguments, specs)
    assert (compiled.calls, compiled.collectives) == (1, collectives)
    assert compiled.most_moved <= rows * width
    assert compiled.temporary_bytes < width * width // 2, "which is one expert"


@pytest.mark.parametrize("specs", sampled(["d, d - - m, d", ", - - - m, ", "- - m, - - m, "]))
def test_the_gradients_of_a_batch_are_sharded_as_with_the_flag_off(specs):
    numbers = lax.RaggedDotDimensionNumbers((([2], [2]), ([0], [0])), [1], [1])

    def fn(x, w, sizes):
        y, pull_back = jax.vjp(lambda x, w: lax.ragged_dot_general(x, w, sizes, numbers), x, w)
        return y, pull_back(y)

    types = ((4, 256, 1024), BF16), ((4, 8, 1024, 1024), BF16), ((4, 8), np.int32)
    arguments = [jax.ShapeDtypeStruct(*each) for each in types]
    stock, fused = (on_eight_h100s(fn, arguments, specs, flag=flag) for flag in (False, True))
    assert (fused.calls, fused.shardings) == (3, stock.shardings)
