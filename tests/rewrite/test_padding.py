"""What XLA:GPU makes of `multi_pad` and `multi_unpad`."""

from functools import partial
from unittest import mock

import jax
import pytest
from jax.sharding import AxisType

from jax_dotopt import multi_pad, multi_unpad
from jax_dotopt.ops import resize
from jax_dotopt.ops.rows import Rows
from jax_dotopt.plan.target import Target
from jax_dotopt.rewrite import hook, padding
from jax_dotopt.runtime.compiler import CompilerUnavailableError
from support.amd import require_amd_compiler
from support.meshes import mesh_of, on_eight_h100s, spec_of
from support.xla_gpu import compile_for_h100, h100_devices

CALL = 'custom_call_target="dotopt_launch"'
TUPLE_BYTES = 1024  # XLA's only temporary is a table of the pointers to a call's results


def struct(*shape, dtype="bfloat16"):
    return jax.ShapeDtypeStruct(shape, dtype)


X, SIZES = struct(4096, 1024), struct(16, dtype="int32")
pad = partial(multi_pad, multiple=128)

PROGRAMS = {
    "list": (pad, [X, struct(1001, 1001, dtype="int4"), struct(99999, dtype="bool")]),
    "over 2^32 bytes": (pad, struct(2**20, 4096), SIZES),
    "undone": (multi_unpad, struct(4096, 1001, dtype="uint2"), SIZES, SIZES),
    "vmap of a list": (jax.vmap(pad), [struct(4, 1001, 1024)] * 2),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_is_one_call_with_no_temporary(name):
    compiled = compile_for_h100(*PROGRAMS[name])
    text = compiled.as_text()
    assert text.count(CALL) == 1
    assert "fusion(" not in text
    assert compiled.memory_analysis().temp_size_in_bytes < TUPLE_BYTES


def test_a_batch_of_groups_is_not_copied():
    compiled = compile_for_h100(jax.vmap(pad), struct(4, *X.shape), struct(4, 16, dtype="int32"))
    assert compiled.as_text().count(CALL) == 1
    assert compiled.memory_analysis().temp_size_in_bytes < X.size // 100


def test_xla_compiles_the_plain_unpadding_of_a_packed_type():
    unpad = partial(resize.reference, rows=[Rows(0, 5)])
    assert compile_for_h100(unpad, struct(7, 3, dtype="int4")).out_info[0].shape == (5, 3)


def both_forms(x, sizes):
    return pad(pad([x[1:]])[0], sizes)[0]


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_sharded_operands_are_not_gathered(kind):
    compiled = on_eight_h100s(both_forms, [X, SIZES], "- dm,-", kind, flag=False)
    assert (compiled.calls, compiled.collectives) == (0, [])


def test_each_device_of_a_shard_map_runs_the_kernel():
    specs = {"in_specs": (spec_of("d"), spec_of("dm")), "out_specs": spec_of("dm")}
    fn = jax.shard_map(both_forms, mesh=mesh_of(h100_devices(8)), **specs)
    compiled = on_eight_h100s(fn, [X, SIZES], "d -,dm", flag=False)
    assert (compiled.calls, compiled.collectives) == (2, [])


@pytest.mark.parametrize(
    ("cause", "broken"),
    [
        (
            "no kernels for sm_75",
            mock.patch.object(padding, "default_target", return_value=Target("sm_75")),
        ),
        ("gfx942 names a GPU for rocm", mock.patch.dict("os.environ", JAX_DOTOPT_TARGET="gfx942")),
        (
            "no NVRTC",
            mock.patch.object(
                padding, "compile_kernel", side_effect=CompilerUnavailableError("no NVRTC")
            ),
        ),
    ],
)
def test_without_a_kernel_one_warning_says_why(cause, broken):
    hook.warn_once.cache_clear()
    traced = jax.jit(partial(both_forms)).trace(X, SIZES)  # a new function, so it is lowered anew
    with broken, pytest.warns(RuntimeWarning, match=f"leaving padding to XLA: .*{cause}") as caught:
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert len(caught) == 1
    assert "dotopt_launch" not in text


def test_rocm_gets_amd_code(monkeypatch):
    monkeypatch.setenv("JAX_DOTOPT_SKIP_CHECK", "1")
    require_amd_compiler()
    traced = jax.jit(partial(both_forms)).trace(X, SIZES)
    text = traced.lower(lowering_platforms=("rocm",)).as_text()
    assert text.count("@dotopt_launch") == text.count("amdgcn-amd-amdhsa--gfx942") == 2


def test_a_call_that_may_run_on_either_vendor_stays_with_xla():
    traced = jax.jit(pad).trace([struct(100, 64)])
    assert "dotopt_launch" not in traced.lower(lowering_platforms=("cuda", "rocm")).as_text()
