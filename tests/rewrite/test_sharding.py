"""Programs on eight CPU devices, with their dots fused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding

import jax_dotopt
from jax_dotopt import Weight
from support.host import fusing_on_the_host
from support.meshes import check, cpu_mesh, placed, spec_of
from support.programs import BF16, PROGRAMS, Q2, S2, K, Q, S, X, dequantize, dot, integers, squash
from support.sampling import exhaustive, sampled

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit
COLUMNS, ROWS = "d, - m, - m", "d m, m, m"


def check_program(name, specs, **options):
    fn, arguments, fused, _ = PROGRAMS[name]
    return check(fn, placed(cpu_mesh(), arguments, specs), **{"fused": fused} | options)


@pytest.mark.parametrize(
    ("name", "specs", "shard"),
    [
        ("dot", COLUMNS, "M=2 N=128 K=256"),
        ("dot", ROWS, "M=2 N=256 K=128, summed over m"),
        ("dot", "d m, m, ", "M=2 N=256 K=128, summed over m"),  # the scales are replicated
        exhaustive("dot", "d, , ", "M=2 N=256 K=256"),
        ("dot", "d, d m, - m", "M=2 N=128 K=256"),  # as in FSDP
        exhaustive("nested_calls", COLUMNS, "M=2 N=128 K=256"),
        exhaustive("bias_and_residual", ROWS, "summed over m"),
        ("group_sums_by_einsum", ROWS, "summed over m"),
        ("scan", "d, - - m, - - m", "M=2 N=128 K=256"),
        ("dequantised_before_a_recomputation", COLUMNS, "summed over m"),
        # Shardings that are at odds, where the result's is a close decision.
        ("cond", ", , m", "summed over m"),
        ("experts_gathered_for_each_token", "- m, , - - m, dm", "4 of M=1 N=128"),
        exhaustive(
            "dequantised_from_sorted_codes_before_a_loop", "- d, dm, - dm", "summed over d, m"
        ),
    ],
)
def test_automatic_sharding(name, specs, shard):
    assert shard in check_program(name, specs)


def test_experts_on_devices_of_their_own():
    fn, arguments, *_ = PROGRAMS["experts"]
    arguments = placed(cpu_mesh(), [array[:2] for array in arguments], "m d, m, m")
    assert "M=2 N=256 K=256" in check(fn, arguments)


def test_groups_that_are_chosen_at_run_time():
    def fn(x, q, s, groups):
        return x @ (q.astype(BF16) * s[groups])

    arguments = X, Q, S, integers(K, np.int32, low=0)
    assert "summed over m" in check(fn, placed(cpu_mesh(), arguments, f"{ROWS}, m"))


def test_partial_sums_are_rounded_once_and_before_the_epilogue():
    fn, arguments, *_ = PROGRAMS["result_rounds_before_the_epilogue"]
    exact = X.astype(float) @ np.asarray(dequantize(Q, S * 64 + 1)).astype(float)
    check(
        fn, placed(cpu_mesh(), arguments, ROWS), wanted=exact.astype(BF16).astype("float32") - 256
    )


def test_a_constraint_shows_how_replicated_arguments_are_shared_out():
    rows = NamedSharding(cpu_mesh(), spec_of("d"))

    def fn(x, q, s):
        return dot(lax.with_sharding_constraint(x, rows), q, s)

    assert "M=2" in check(fn, (X, Q, S))
    assert "M=2" in check(jax.jit(dot, out_shardings=rows), (X, Q, S))


def test_a_program_that_names_no_sharding_runs_whole_on_each_device():
    with jax.set_mesh(cpu_mesh()), fusing_on_the_host():
        assert "callback" in jax.jit(dot).lower(X, Q, S).as_text()


def test_an_activation_is_rearranged_by_xla_where_the_kernel_would_read_across_shards():
    arguments = placed(cpu_mesh(), (np.tile(X, 2), Q, S), "d m, - m, - m")
    check(lambda x, q, s: dot(x[:, :K], q, s), arguments)


def test_a_program_on_two_meshes_stays_with_xla():
    other = jax.sharding.Mesh(cpu_mesh().devices, ("a", "b"))
    arguments = [*placed(other, [X], "a"), *placed(cpu_mesh(), (Q, S), "- m, - m")]
    assert "one mesh" in check(dot, arguments, fused=0)


def test_a_scan_of_one_step_stays_with_xla():
    def fn(x, q, s):
        return lax.scan(lambda x, _: (dot(x, q, s), None), x, length=1)[0]

    assert "one step" in check(fn, placed(cpu_mesh(), (X, Q, S), COLUMNS), fused=0)


def test_a_constraint_after_the_dot_is_kept():
    whole = NamedSharding(cpu_mesh(), spec_of(""))
    arguments = placed(cpu_mesh(), (X, Q, S), COLUMNS)
    check(lambda *a: lax.with_sharding_constraint(dot(*a), whole) * 2, arguments)


@pytest.mark.parametrize(
    ("name", "specs", "reason"),
    [
        ("dot", "- d, d, ", "a shard cuts a group"),
        ("weight_split_in_two", COLUMNS, "not equal parts of the dot"),
    ],
)
def test_a_dot_that_cannot_be_divided_stays_with_xla(name, specs, reason):
    assert reason in check_program(name, specs, fused=0)


def test_without_shardy_automatic_shardings_are_unknown():
    jax.config.update("jax_use_shardy_partitioner", False)
    try:
        report = jax_dotopt.explain(dot, *placed(cpu_mesh(), (X, Q, S), COLUMNS))
        assert "cannot be learnt" in report.dots[0].reason
    finally:
        jax.config.update("jax_use_shardy_partitioner", True)


def pulled_back(product, second):
    def fn(x, q, s, q2, s2):
        y, pull_back = jax.vjp(lambda x: second(product(x, q, s) * 0.25, q2, s2), x)
        return pull_back(jnp.where(y > 64, 1, 0).astype(BF16))[0]

    return fn


MLP = (X * integers(X.shape, BF16, 1, 0, 1) * (np.arange(K) % 16 == 0)).astype(BF16), Q, S, Q2, S2
MLP_SPECS = f"{COLUMNS}, m, m"


@pytest.mark.parametrize("kinds", [EXPLICIT, (AUTO, EXPLICIT)], ids=["explicit", "mixed"])
def test_explicit_axes(kinds):
    rows = spec_of("d" if kinds == EXPLICIT else "")

    def fn(x, q, s, q2, s2):
        return jnp.dot(squash(dot(x, q, s)), dequantize(q2, s2), out_sharding=rows)

    with jax.set_mesh(mesh := cpu_mesh(kinds)):
        assert "summed over m" in check(fn, placed(mesh, MLP, MLP_SPECS), fused=2)


def test_a_weight_that_is_resharded_explicitly():
    def fn(x, q, s):
        return x @ jax.reshard(dequantize(q, s), spec_of("- m"))

    with jax.set_mesh(mesh := cpu_mesh(EXPLICIT)):
        check(fn, placed(mesh, (X, Q, S), "d, - md, - md"))


def test_the_library_with_the_flag_off():
    fn = pulled_back(*[lambda x, q, s: x @ Weight(dequantize, q, s)] * 2)
    check(fn, placed(cpu_mesh(), MLP, MLP_SPECS), fused=4, wanted=jax.jit(fn)(*MLP), flag=False)


@pytest.mark.parametrize("check_vma", sampled([True, False]))
@pytest.mark.parametrize("manual", ["dm", "m"])
def test_the_gradient_of_a_shard_map(manual, check_vma):
    mesh, rows = cpu_mesh(), spec_of("d" if "d" in manual else "")

    def on_a_device(x, q, s, q2, s2):
        # XLA:CPU aborts on a sum of bfloat16 over a partly manual mesh, with or without the flag.
        x = lax.pcast(x, "m", to="varying").astype(BF16)
        return lax.psum(dot(dot(x, q, s) * 0.25, q2, s2).astype("float32"), "m")

    mlp = jax.shard_map(
        on_a_device,
        mesh=mesh,
        in_specs=(rows, *map(spec_of, MLP_SPECS.split(",")[1:])),
        out_specs=rows,
        axis_names=set(manual),
        check_vma=check_vma,
    )

    def fn(x, *weights):
        y, pull_back = jax.vjp(lambda x: mlp(x, *weights), x.astype("float32"))
        return pull_back(jnp.where(y > 64, 1.0, 0.0))[0]

    check(fn, placed(mesh, MLP, MLP_SPECS), fused=4)
