"""Whole programs with 2:4 Weights: on the model, on eight CPU devices, and through XLA:GPU."""

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AxisType

import jax_dotopt
from jax_dotopt import Weight, config
from support import meshes
from support.gpu_model import fusing_on_the_model
from support.library import assert_same, dense
from support.sparse_library import TRANSFORMS, W, X
from support.xla_gpu import compile_for_h100

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROWS = jax.ShapeDtypeStruct((16, 4096), "bfloat16")
MATRIX = jax.ShapeDtypeStruct((4096, 4096), "bfloat16")


def large(*name):
    return jax.eval_shape(lambda matrix: jax_dotopt.sparsify(matrix, *name), MATRIX)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transformation_is_fused_and_exact(name):
    transform, arguments, fused = TRANSFORMS[name]
    expected = jax.jit(transform(dense))(*arguments)
    with config.overrides(force=True), fusing_on_the_model(flag=False) as calls:
        assert_same(jax.jit(transform(jax_dotopt.dot))(*arguments), expected)
    assert sum(call.plan.layout.problem.left.is_sparse for call in calls) >= fused


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("specs", ["d -, - m, - m", "d m, m -, m -"])
def test_a_sharded_weight_stays_where_it_is(specs, kind):
    def layer(x, *stored):
        wanted = jax.P("d") if kind is AxisType.Explicit else None
        return jax_dotopt.dot(x, Weight(W.format, *stored), out_sharding=wanted)

    mesh = meshes.cpu_mesh(kind)
    with jax.set_mesh(mesh):
        arguments = meshes.placed(mesh, (X, *W.arrays), specs)
        meshes.check(layer, arguments, flag=False, fusing=fusing_on_the_model)


@pytest.mark.parametrize("name", [(), ("int4",)])
def test_neither_a_product_nor_its_gradient_expands_the_weight_in_memory(name):
    gradient = jax.grad(lambda x, w: jnp.square(jax_dotopt.dot(x, w)).sum())
    compiled = compile_for_h100(gradient, ROWS, large(*name))
    assert compiled.as_text().count('custom_call_target="dotopt_launch"') == 2
    assert compiled.memory_analysis().temp_size_in_bytes < 2**20


def test_the_gradient_of_a_scan_saves_no_expanded_layer_under_the_flag():
    def loss(x, stack):
        return jax.lax.scan(lambda h, w: (jnp.tanh(dense(h, w)), None), x, stack)[0].sum()

    stack = jax.eval_shape(jax_dotopt.sparsify, MATRIX.update(shape=(4, *MATRIX.shape)))
    with jax_dotopt.enabled(True):
        compiled = compile_for_h100(jax.grad(loss), ROWS, stack)
    assert compiled.memory_analysis().temp_size_in_bytes < 2**22


def test_quantised_rows_do_not_take_the_sparse_weights_side():
    rows = MATRIX.update(dtype="int4")
    (dot,) = jax_dotopt.explain(lambda x, w: dense(x.astype("bfloat16"), w), rows, large()).dots
    assert "_sparse_" in dot.kernel


@pytest.mark.parametrize("group_size", [16, 48])
def test_a_refusal_counts_groups_along_the_dense_depth(group_size):
    w = jax.eval_shape(lambda m: jax_dotopt.sparsify(m, "int4", group_size=group_size), MATRIX)
    (dot,) = jax_dotopt.explain(dense, ROWS, w).dots
    assert f"groups of {group_size} are no multiple of 32" in dot.reason


def test_the_flag_takes_a_sparse_weights_values_and_never_a_mask():
    def masked(x, codes, mask):
        return x @ jnp.where(mask, codes.astype(x.dtype), 0)

    (declared,) = jax_dotopt.explain(dense, ROWS, large("int4")).dots
    with config.overrides(force=True):
        arrays = MATRIX.update(dtype="int4"), MATRIX.update(dtype=bool)
        (undeclared,) = jax_dotopt.explain(masked, ROWS, *arrays).dots
    assert "wgmma.mma_async.sp" in declared.sources[0].text
    assert "wgmma.mma_async.sync" in undeclared.sources[0].text


@pytest.mark.parametrize(
    "change",
    [lambda w: w + 1, lambda w: jnp.roll(w, 2, 0), lambda w: w.reshape(64, 64, -1).swapaxes(0, 1)],
    ids=["filled", "shifted", "shuffled"],
)
def test_values_that_are_no_longer_2_of_4_stay_with_xla(change):
    def layer(x, w):
        return x @ change(w.dequantize()).reshape(MATRIX.shape)

    with config.overrides(force=True):
        (dot,) = jax_dotopt.explain(layer, ROWS, large()).dots
    assert not dot.fused
