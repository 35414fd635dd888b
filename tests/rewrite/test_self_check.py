"""The check of a new kernel, with the CPU as the device."""

import contextlib
import itertools
import warnings
from functools import partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_dotopt
from benchmarks.formats import FORMATS
from jax_dotopt import config
from jax_dotopt.ir.region import Refusal
from jax_dotopt.plan.padding import LIST_CAPACITIES, BlockShape, Kernel
from jax_dotopt.rewrite import dots, padding
from jax_dotopt.rewrite.self_check import device
from jax_dotopt.rewrite.self_check import padding as tried_padding
from jax_dotopt.rewrite.self_check.inputs import PERIOD, RECIPES, Repeating, synthetic_inputs
from jax_dotopt.rewrite.self_check.reference import sample_results
from jax_dotopt.runtime.compiler import CompileError
from support import gpu_model, host, padding_model
from support.experts import Experts
from support.meshes import mesh_of, spec_of
from support.programs import Q, S, X, dequantize, dot, expected
from support.sampling import exhaustive
from support.self_check import unproven_gpu
from support.sparse import Pruned
from support.xla_gpu import compile_for_h100

pytestmark = pytest.mark.filterwarnings("error:jax_dotopt")

CALL = "xla_ffi_python_cpu_callback"


def fused_dots(fn, *arguments):
    return jax.jit(partial(fn)).lower(*arguments).as_text().count(CALL)


@pytest.fixture
def checking(tmp_path):
    """Yields the calls that have run. The check's own are two for each set of inputs."""

    @contextlib.contextmanager
    def context(run=host.run_plan, *, force=True, **changes):
        with (
            unproven_gpu(tmp_path, **changes),
            config.overrides(force=force),
            host.fusing_with(run, flag=True) as calls,
        ):
            yield calls

    return context


def with_exhaustive(cases, cheap):
    return [case if case in cheap else exhaustive(case) for case in cases]


@pytest.mark.parametrize(
    "name", with_exhaustive(FORMATS, ("gptq_unordered", "mxfp4_gpt_oss", "fp8_fp8_blocks_nk"))
)
def test_a_right_kernel_passes(checking, name):
    layer = FORMATS[name](16, 512, 256)
    with checking() as calls:
        assert fused_dots(layer.fn, *layer.abstract_arguments()) == 1
    assert len(calls) == 2


STEEP = {
    "gelu": jax.nn.gelu,
    "exp": jnp.exp,
    "floor": lambda y: jnp.floor(y * 64) % 2,
    "threshold": lambda y: y > 1,
}


@pytest.mark.parametrize("name", with_exhaustive(STEEP, ("gelu",)))
def test_a_steep_epilogue_passes(checking, name):
    with checking():
        assert fused_dots(lambda *each: STEEP[name](dot(*each)), X, Q.astype("int8"), S) == 1


FEW_ROWS = Experts("bf16", "forward", 4, 16, 64, 32)


@pytest.mark.kernels
@pytest.mark.parametrize(
    "case",
    with_exhaustive(
        [FEW_ROWS, Experts(), Experts("bf16", "dx"), Experts("bf16", "dw"), Pruned()],
        [FEW_ROWS],
    ),
    ids=str,
)
def test_a_right_kernel_passes_on_the_model(checking, case):
    program = case.program()
    with checking(gpu_model.run_plan) as calls, case.overrides():
        assert fused_dots(program.fn, *program.abstract_arguments()) == 1
    assert len(calls) == (4 if case.groups else 2)


def faulty(before=lambda *arrays: arrays, after=lambda result: result):
    """A kernel that reads other bytes than it was given, or writes another result."""

    def run(plan, result_type, *arrays):
        call = host.run_plan(plan, result_type, *before(*arrays))
        return call._replace(result=after(call.result.view(jnp.bfloat16)).view(np.uint8))

    return run


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


LONG = FORMATS["int4_groups"](2, 4096, 64)
_leftovers = itertools.count()
FAULTS = {
    "nibbles exchanged": faulty(lambda x, q, s: (x, q << 4 | q >> 4, s)),
    "the last 2 of K missed": faulty(
        lambda x, q, s: (changed(x.reshape(2, -1), np.s_[:, -4:], 0), q, s)
    ),
    "the next group's scales": faulty(lambda x, q, s: (x, q, np.roll(s, 128))),
    "one edge": faulty(after=lambda y: changed(y, -1, 0)),
    "NaN": faulty(after=lambda y: changed(y, 0, np.nan)),
    "a last bit that varies": faulty(
        after=lambda y: changed(y.view(np.uint16), 77, y.view(np.uint16)[77] ^ next(_leftovers) % 2)
    ),
}


def test_with_no_fault_planted_it_passes(checking):
    with checking(faulty()):
        assert fused_dots(LONG.fn, *LONG.abstract_arguments()) == 1


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_fails(checking, name):
    with checking(FAULTS[name]), pytest.warns(RuntimeWarning, match="failed its check"):
        assert fused_dots(LONG.fn, *LONG.abstract_arguments()) == 0


def test_the_other_kind_of_fp8_fails(checking):
    def as_fnuz(codes):
        return np.float32(codes.view(jnp.float8_e4m3fnuz)).astype(jnp.float8_e4m3fn)

    layer = FORMATS["fp8_fp8_blocks_nk"](16, 512, 256)
    run = faulty(lambda x, q, *scales: (x, as_fnuz(q), *scales))
    with checking(run), pytest.warns(RuntimeWarning, match="sampled results are wrong"):
        assert fused_dots(layer.fn, *layer.abstract_arguments()) == 0


def test_xla_runs_a_dot_that_failed_and_the_verdict_is_kept(checking, capsys, monkeypatch):
    monkeypatch.setenv("JAX_DOTOPT_LOG", "1")
    right = expected("dot")
    for runs in (2, 0):
        with checking(FAULTS["one edge"]) as calls, pytest.warns(RuntimeWarning, match="a dot to"):
            np.testing.assert_array_equal(jax.jit(partial(dot))(X, Q, S), right)
        assert len(calls) == runs
        assert "failed its check on this cpu: 1 of" in capsys.readouterr().err


def test_a_pass_is_kept_for_one_driver(checking):
    for driver, runs in (("old", 2), ("old", 0), ("new", 2)):
        with checking(driver_version=mock.Mock(return_value=driver)) as calls:
            assert fused_dots(dot, X, Q, S) == 1
        assert len(calls) == runs


@pytest.mark.parametrize(
    ("error", "words", "fused_later"),
    [("RESOURCE_EXHAUSTED", "could not be checked", 1), ("ILLEGAL_ADDRESS", "did not run", 0)],
)
def test_only_the_kernels_own_errors_are_kept(checking, error, words, fused_later):
    failing = mock.Mock(side_effect=RuntimeError(error))
    with checking(failing), pytest.warns(RuntimeWarning, match=words):
        assert fused_dots(dot, X, Q, S) == 0
    with checking(), warnings.catch_warnings(action="ignore"):
        assert fused_dots(dot, X, Q, S) == fused_later


def test_a_kernel_that_does_not_compile_costs_only_its_own_dot(checking):
    def compile_kernels(sources):
        broken.extend(sources[:1] * (not broken))
        if broken[0] in sources:
            raise CompileError("no such instruction")
        return [mock.Mock(key=source.name) for source in sources]

    broken = []
    with (
        checking(compile_kernels=compile_kernels),
        pytest.warns(RuntimeWarning, match="no such instruction"),
    ):
        assert fused_dots(two_layers, X, Q, S) == 1


def two_layers(x, q, s):
    return dot(dot(x, q, s) * 2, q, s)


def test_a_programs_kernels_compile_together(checking):
    compiler = mock.Mock(side_effect=lambda sources: [mock.Mock(key=s.name) for s in sources])
    with checking(compile_kernels=compiler):
        assert fused_dots(two_layers, X, Q, S) == 2
    together, *each = (call.args[0] for call in compiler.call_args_list)
    assert len(each) == 2
    assert together == [*each[0], *each[1]]


def test_after_a_crash_no_other_kernel_is_tried(checking):
    crashing = mock.Mock(side_effect=RuntimeError("ILLEGAL_ADDRESS"))
    with checking(crashing), pytest.warns(RuntimeWarning, match="to try again") as warned:
        assert fused_dots(two_layers, X, Q, S) == 0
    assert (crashing.call_count, len(warned)) == (1, 1)


def scanned(layer):
    return lambda x, *stacks: jax.lax.scan(lambda _, each: (_, layer(x, *each)), None, stacks)[1]


@pytest.mark.kernels
@pytest.mark.parametrize("target", with_exhaustive(["sm_80", "gfx942"], ["sm_80"]))
def test_only_one_layer_of_a_stack_is_made(checking, target):
    stacks = [jax.ShapeDtypeStruct((10**6, *each.shape), each.dtype) for each in (Q, S)]
    with checking(gpu_model.run_plan) as calls, config.overrides(plans_for=target):
        assert fused_dots(scanned(dot), X, *stacks)
    assert max(mask.size for mask in calls[0].loaded[:4]) == Q.size // 2


@pytest.mark.exhaustive
@pytest.mark.kernels
@pytest.mark.parametrize(
    "case", [Experts("int4_groups", "forward", 4, 16, 256, 96), Pruned()], ids=str
)
def test_other_kernels_stay_inside_one_layer(checking, case):
    program = case.program()
    x, *layer = program.abstract_arguments()
    stacks = jax.tree.map(lambda each: each.update(shape=(10**4, *each.shape)), layer)
    with checking(gpu_model.run_plan) as calls, config.overrides(plans_for="gfx942"):
        assert fused_dots(scanned(program.fn), x, *stacks)
    assert max(mask.size for mask in calls[0].loaded) < 2**20


def test_a_weight_of_several_periods_passes(checking):
    layer = FORMATS["int4_groups"](2, 2048, 512)
    with checking():
        assert fused_dots(layer.fn, *layer.abstract_arguments()) == 1


def test_a_huge_dot_takes_little_of_the_host_and_its_places_do_not_wrap():
    def gradient(x, dy):
        return jnp.einsum("gmk,gmn->gkn", x, dy)

    shapes = [jax.ShapeDtypeStruct((256, 512, n), jnp.bfloat16) for n in (7168, 4096)]
    with mock.patch.object(dots, "plan_region", side_effect=Refusal("seen")) as planner:
        jax_dotopt.explain(gradient, *shapes)
    region = planner.call_args.args[0]
    inputs = synthetic_inputs(region, RECIPES[0], 1)
    assert sum(each.period.nbytes for each in inputs) < 2**21
    assert sample_results(region, inputs, 2**10).places.max() == 256 * 7168 * 4096 - 1


def test_huge_buffers_are_made_and_compared_with_no_large_temporary():
    period, huge = (jax.ShapeDtypeStruct((size,), np.uint8) for size in (PERIOD, PERIOD * 65537))
    made = compile_for_h100(lambda each: device.repeat(each, 65537), period)
    with jax.enable_x64():
        places = jax.ShapeDtypeStruct((2**19,), np.int64)
        compared = compile_for_h100(device.differences_and_bytes, huge, huge, places)
    assert max(each.memory_analysis().temp_size_in_bytes for each in (made, compared)) < 2**24


def test_a_full_device_is_refused_before_anything_is_put_on_it():
    full = mock.Mock(memory_stats=lambda: {"bytes_limit": 1000, "bytes_in_use": 701})
    inputs = [Repeating(np.uint8([1]), 100)]
    with pytest.raises(MemoryError, match=r"needs 300 bytes .* 299 are free"):
        device.Runner(full, pytest.fail).run_twice(lambda each: [each], inputs, 0)


def test_a_result_that_hides_the_sums_is_not_a_pass(checking):
    def always_false(*arguments):
        return dot(*arguments) > 1e30

    with checking(force=True):
        assert fused_dots(always_false, X, Q, S) == 1
    # Being forced has left no verdict behind.
    with checking(force=False), pytest.warns(RuntimeWarning, match="no inputs were found"):
        assert fused_dots(always_false, X, Q, S) == 0


def test_explain_runs_nothing(checking):
    with checking() as calls:
        assert jax_dotopt.explain(dot, X, Q, S).dots[0].fused
    assert not calls


@contextlib.contextmanager
def several_processes():
    with (
        mock.patch.object(jax.distributed, "is_initialized", return_value=True),
        mock.patch.object(jax, "process_count", return_value=2),
    ):
        yield


@pytest.mark.parametrize("obstacle", ["no such GPU", "several processes"])
def test_a_kernel_that_cannot_be_checked_is_used_only_on_request(checking, monkeypatch, obstacle):
    attached = obstacle != "no such GPU"
    situation = several_processes() if attached else contextlib.nullcontext()
    with situation, checking(force=False, attached=attached) as calls:
        with pytest.warns(RuntimeWarning, match=obstacle):
            assert fused_dots(dot, X, Q, S) == 0
        with config.overrides(force=True):
            assert fused_dots(dot, X, Q, S) == 1
        monkeypatch.setenv("JAX_DOTOPT_SKIP_CHECK", "1")
        assert fused_dots(dot, X, Q, S) == 1
    assert not calls


def test_explain_foresees_an_obstacle_unless_it_is_given_a_target(checking):
    with several_processes(), checking(force=False):
        (here,) = jax_dotopt.explain(dot, X, Q, S).dots
        (there,) = jax_dotopt.explain(dot, X, Q, S, target="sm_90").dots
    assert (here.fused, there.fused) == (False, True)
    assert "several processes" in here.reason


def test_it_runs_amid_a_trace_a_mesh_and_strict_settings(checking):
    mesh = mesh_of(jax.devices())
    whole = {"in_specs": spec_of(""), "out_specs": spec_of(""), "check_vma": False}
    mapped = jax.shard_map(lambda x, q, s: x @ dequantize(q, s), mesh=mesh, **whole)
    types = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in (X, Q, S)]
    found = []
    with checking() as calls, jax.set_mesh(mesh), jax.enable_x64(), jax.transfer_guard("disallow"):
        jax.make_jaxpr(lambda: found.append(fused_dots(mapped, *types)))()
    assert (found, len(calls)) == ([1], 2)


@contextlib.contextmanager
def checking_padding(cache_directory):
    with (
        unproven_gpu(cache_directory),
        padding_model.padding_on_the_model(cores=1) as launches,
        mock.patch.multiple(
            tried_padding, lower_steps=padding.lower_steps, compile_kernel=padding.compile_kernel
        ),
    ):
        yield launches


@pytest.mark.exhaustive
@pytest.mark.kernels
@pytest.mark.parametrize("splices", [False, True])
@pytest.mark.parametrize("capacity", [None, *LIST_CAPACITIES])
def test_every_padding_kernel_passes(tmp_path, capacity, splices):
    kernel, target = Kernel(BlockShape(), splices, capacity), gpu_model.small_gpu(1)
    with checking_padding(tmp_path) as launches:
        padding.check_padding(None, target, kernel, padding.generate(kernel, target))
    assert {launch.kernel for launch in launches} == {kernel.name}


@pytest.mark.kernels
@pytest.mark.parametrize("is_right", [True, exhaustive(False)])
def test_padding_is_checked_too(tmp_path, is_right):
    def run(*arguments):
        results = on_the_model(*arguments)
        return results if is_right else (np.roll(results[0], 1), *results[1:])

    def pad(x, sizes):
        return jax_dotopt.multi_pad(jax_dotopt.multi_pad([x], multiple=4)[0], sizes, multiple=3)[0]

    on_the_model = padding_model.run_on_the_model
    arguments = np.arange(1, 50, dtype=np.float32).reshape(7, 7), np.int32([2, 0, 4])
    stock = jax.jit(partial(pad))(*arguments)
    with (
        checking_padding(tmp_path) as launches,
        mock.patch.object(padding_model, "run_on_the_model", run),
        contextlib.nullcontext() if is_right else pytest.warns(match="padding to XLA: .* failed"),
    ):
        program = jax.jit(partial(pad)).lower(*arguments).compile()
        launches.clear()
        np.testing.assert_array_equal(program(*arguments), stock)
        jax.jit(partial(pad)).lower(np.ones((11, 5), np.float32), np.int32([1, 2]))
    assert len(launches) == 2 * is_right  # other sizes are not checked again
