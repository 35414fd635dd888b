"""The model itself: it runs small sound kernels, and names each fault put into them."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

from jax_dotopt.codegen.source import KernelSource
from jax_dotopt.plan.steps import Address, Launch, Memset, PointerTable, Scalar
from support.gpu_model import ModelError, run_steps
from support.gpu_model.samples import (
    COPIES,
    DEPENDENT,
    MAP,
    OPERAND,
    PRODUCT,
    REVERSAL,
    RING,
    TRADE,
    run_on,
)

pytestmark = pytest.mark.kernels

SEEDS = range(4)

# For each sample: a piece of its text, what takes its place, and what the model must then say.
FAULTS = [
    (
        RING,
        "expecting(128)",
        "expecting(144)",
        r"(?s)deadlock.*warp 1 .*mbarrier at 1024.*16 bytes",
    ),
    (RING, "empty.init(32);", "", "mbarrier at 1032 .* uninitialised"),
    (RING, "__syncthreads();", "", "uninitialised"),
    (RING, "full.wait(lap);", "", "races"),
    (RING, "full.arrive_e", "full.arrive_expecting(1); full.arrive_e", "has all 1 arrivals"),
    (RING, "empty.wait(lap ^ 1);", "full.wait(lap ^ 1);", "races|deadlock"),
    (RING, "thread >= 32", "thread >= 32 && lap == 0", "TMA or a peer can still write"),
    (RING, "(shared, map", "(shared + 64, map", "TMA box at 64 .* misaligned"),
    (RING, "map, 4,", "map, 3,", "misaligned for 16 bytes of global memory"),
    (RING, "volatile(shared +", "volatile(shared + 1024 + 0 *", "touch the mbarrier"),
    (PRODUCT, "fence_for_async_readers();", "", "no fence.proxy.async"),
    (PRODUCT, "named_barrier_sync(1, 128);", "", "races: .*wgmma|races: a store"),
    (PRODUCT, "wgmma_commit();", "wgmma_commit(); store_shared(shared, 0u);", "races"),
    (PRODUCT, "sync(1, 128)", "sync(1, 160)", "(?s)deadlock.*named barrier 1, which lacks 1 warps"),
    (PRODUCT, "give_up_registers<24>", "give_up_registers<32>", "(?s)deadlock.*232 registers"),
    (PRODUCT, "wgmma_fence();", "", "without a wgmma.fence"),
    (PRODUCT, "wgmma_commit();", "", "wgmma is in flight"),
    (PRODUCT, "256>(shared)", "256>(shared + thread / 64 * 256)", "other warps of its warpgroup"),
    (PRODUCT, "  asm", "  if (thread < 96) asm", "warp 3 skipped a wgmma"),
    (PRODUCT, "n8k16", "n8k32", "no instruction"),
    (PRODUCT, '"l"(right)', '"r"(right)', '"l" operands'),
    (COPIES, "await_copies<1>", "await_copies<2>", "has not waited for .*cp.async"),
    (COPIES, "commit_copies();", "", "has not waited for .*cp.async"),
    (COPIES, "__syncthreads();", "", "races"),
    (COPIES, "await_copies<0>();", "", "cp.async is in flight"),
    (TRADE, "publish_barriers();", "", "uninitialised"),
    (TRADE, "cluster_wait();", "", "uninitialised"),
    (TRADE, "cluster_arrive_relaxed();", "", "without arriving"),
    (TRADE, "rank ^ 1", "rank + 2", "outside the cluster"),
    (TRADE, "full.wait_for", "if (rank) return; full.wait_for", "has exited|can still write"),
    (REVERSAL, "__syncthreads();", "", "races"),
    (REVERSAL, "  result[", "  if (thread != 5) result[", "lanes 0x00000020 never reach"),
    (REVERSAL, "  result[", "  if (thread == 5) __syncwarp(); result[", r"but lane \d+ is at"),
    (REVERSAL, "(thread ^ 32)", "260", "at 1040, outside the 1040 bytes"),
    (REVERSAL, "4 * (thread ^ 32)", "2", "at 2 of shared memory, misaligned"),
    (REVERSAL, "[thread / 4]", "[64]", "reads .* at 10.. of buffer 0, outside"),
    (REVERSAL, "(operand)", "(operand + 1)", "buffer 0, which is misaligned"),
    (REVERSAL, "result[thread]", "result[65 + thread]", "writes 4 bytes at 512 of buffer 1"),
    (REVERSAL, "result[thread]", "result[i32(thread) - 1]", "at -4 of buffer 1, outside"),
    (REVERSAL, "result[thread]", "result[thread % 32]", "also writes"),
    (REVERSAL, "result[thread]", "const_cast<u32*>(operand)[thread]", "is an operand"),
    (REVERSAL, "  result[", "  store_global(result + 2, four); result[", "at 8 .* misaligned"),
    (REVERSAL, "at[thread % 4]", "at[thread % 5]", "outside a local array"),
    (REVERSAL, "word, 31", "word / thread, 31", "divides by zero"),
    (REVERSAL, "word, 31", "word << thread, 31", "shifts by a whole word"),
    (DEPENDENT, "wait_for_previous_kernel();", "", "before griddepcontrol.wait"),
    (DEPENDENT, "wait_for_previous_kernel();", "return;", "ends without any griddepcontrol.wait"),
]


def words(run):
    return run.results[0].view(np.uint32)


@pytest.mark.parametrize("sample", [RING, PRODUCT, COPIES, TRADE, REVERSAL, DEPENDENT])
def test_a_sound_kernel_runs_and_leaves_the_rest_poisoned(sample):
    for seed in SEEDS:
        written, rest = np.split(words(sample.run(seed=seed)), [sample.expected.size])
        np.testing.assert_array_equal(written, sample.expected)
        assert np.isnan(rest.view(np.float32)).all()


@pytest.mark.parametrize(("sample", "old", "new", "message"), FAULTS)
def test_a_fault_is_reported_whatever_the_seed(sample, old, new, message):
    for seed in SEEDS:
        with pytest.raises(ModelError, match=message):
            sample.edited(old, new).run(seed=seed)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tensor_map": replace(MAP, box=(8, 257, 1))}, "extents of 1 to 256"),
        ({"tensor_map": replace(MAP, shape=(16, 17, 1))}, "outside the buffer's 1024"),
        ({"arguments": (MAP, Address(0))}, "takes parameters of"),
        ({"block": (288, 1, 1)}, "at most 256 threads"),
        ({"cluster": (2, 1, 1)}, "divide the grid"),
        ({"shared_bytes": 232449}, "shared bytes"),
    ],
)
def test_a_launch_that_the_driver_would_refuse_is_refused(changes, message):
    with pytest.raises(ModelError, match=message):
        RING.run(**changes)


def test_a_report_names_the_line():
    with pytest.raises(ModelError, match=r"block 0 warp 0 lane 0 .*\(kernel.cu:13\)"):
        REVERSAL.edited("word, 31", "word / thread, 31").run()


def test_an_endless_loop_is_stopped():
    with pytest.raises(ModelError, match="endless loop"):
        DEPENDENT.edited("result[0] =", "while (load_shared_volatile(shared)) *result =").run(
            seconds=0
        )


def test_sums_are_written_only_at_the_wait():
    early = PRODUCT.edited("wgmma_wait<0>();", "result[thread] = *sums; return wgmma_wait<0>();")
    assert not words(early.run()).any()


@pytest.mark.parametrize(
    ("left", "right"),
    [("kS8", "kU8"), ("kE5M2", "kE4M3"), ("kF16", "kF16")],
)
def test_mma_takes_the_fragments_of_the_isa(left, right):
    dtypes = {"kS8": "int8", "kU8": "uint8", "kF16": "float16"}
    dtypes |= {"kE4M3": jnp.float8_e4m3fn, "kE5M2": jnp.float8_e5m2}
    total = "int" if left == "kS8" else "float"
    text = f"""#include "ptx/mma.cuh"
    using namespace dotopt;
    extern "C" __global__ void multiply(const u32* a, const u32* b, {total}* c) {{
      const u32 at = threadIdx.x / 4 * 8 + threadIdx.x % 4;
      const u32 left[] = {{a[at], a[at + 64], a[at + 4], a[at + 68]}};
      const u32 right[] = {{b[at], b[at + 4]}};
      {total} sums[4] = {{}};
      mma<Number::{left}, Number::{right}>(sums, left, right);
      for (u32 i = 0; i < 4; ++i) c[2 * threadIdx.x + i % 2 + i / 2 * 64] = sums[i];
    }}"""
    values = np.random.default_rng(0).integers(-8, 8, (24, 16 if left == "kF16" else 32))
    a, b = values[:16].astype(dtypes[left]), values[16:].astype(dtypes[right])
    launch = Launch("multiply", (1, 1, 1), (32, 1, 1), tuple(map(Address, range(3))))
    run = run_steps([launch], [KernelSource("multiply", text, "sm_90")], [a, b], [512])
    expected = a.astype(float) @ b.astype(float).T
    np.testing.assert_array_equal(run.results[0].view(f"{total}32").reshape(16, 8), expected)


def test_shared_memory_starts_poisoned():
    run = REVERSAL.edited("(thread ^ 32)", "(thread + 64)").run()
    assert run.written[1][:256].all()
    assert np.isnan(words(run).view(np.float32)).all()


def test_tma_gives_zeros_outside_and_its_reads_are_recorded():
    run = RING.edited("map, 4, 4 * lap", "map, 16 * lap - 4, 16 * lap - 2").run()
    padded = np.pad(OPERAND, ((2, 2), (4, 4)))
    np.testing.assert_array_equal(words(run)[:64], np.ravel([padded[:4, :8], padded[-4:, -8:]]))
    is_read = np.isin(OPERAND, words(run))
    np.testing.assert_array_equal(run.read_by_tma[0], is_read.repeat(4))
    assert not run.loaded[0].any()


def test_the_order_of_lanes_varies_with_the_seed():
    last_wins = replace(REVERSAL, body="*result = thread;", threads=32)
    assert {words(last_wins.run(seed=seed))[0] for seed in range(8)} == {0, 31}


def test_memsets_tables_scalars_and_grids_of_several_dimensions():
    text = """struct Table { unsigned char* at[2]; };
    extern "C" __global__ void mark(unsigned short step, Table table) {
      table.at[blockIdx.y][threadIdx.z] += step * (threadIdx.z + 1);
    }"""
    arguments = (Scalar(b"\x0a\0"), PointerTable((Address(0), Address(0, 3))))
    steps = [Memset(Address(0, 0), 6, 1), Launch("mark", (1, 2, 1), (1, 1, 2), arguments)]
    run = run_steps(steps, [KernelSource("mark", text, "sm_90a")], [], [7])
    assert run.results[0].tolist() == [11, 21, 1, 11, 21, 1, 255]


def test_a_wavefront_has_64_lanes_and_races_only_with_others():
    body = """store_shared(shared + 4 * thread, from_lane(thread, thread - 1)); %s
    result[thread] = load_shared_mergeable(shared + 4 * (thread ^ 64));"""
    expected = np.roll(np.arange(128).reshape(2, 64)[::-1], 1, axis=1).ravel()
    run = run_on("gfx942", body % "__syncthreads();", threads=128)
    np.testing.assert_array_equal(words(run), expected)
    with pytest.raises(ModelError, match=r"races: .* by block 0 warp [01]"):
        run_on("gfx942", body % "", threads=128)
    with pytest.raises(ModelError, match="lanes 0xffffffff00000000 never reach"):
        run_on("gfx942", body % "", threads=96)


# Lane 0 and one other meet in a bank.
_APART = "thread % 32 == 0 ? 0 : thread % 32 == {} ? 64 : 1 + thread % 3"
# An access's words, a lane's place in units of it, and the cycles that a load and a store lose.
PATTERNS = {
    "gfx942": [
        (4, "thread", 0, 0),
        (1, "thread / 4", 0, 0),
        (1, "32 * thread", 2 * 31, 2 * 31),
        (2, "2 * thread", 4, 4),
        (4, _APART.format(20), 2, 0),
        (4, _APART.format(12), 0, 0),
        (4, _APART.format(4), 0, 2),
    ],
    "gfx950": [(1, "2 * thread", 1, 2), (4, _APART.format(12), 2, 0), (4, _APART.format(8), 0, 0)],
    "sm_80": [(1, "2 * thread", 2, 2), (4, _APART.format(20), 0, 0), (4, _APART.format(4), 2, 2)],
}


@pytest.mark.parametrize("target", PATTERNS)
def test_bank_conflicts_are_counted_for_each_line(target):
    access = """{{ u32 w[{0}] = {{}}; const u32 at = shared + sizeof w * ({1}); __syncthreads();\
      store_shared(at, w); __syncthreads(); load_shared<{0}>(w, at); }}"""
    run = run_on(target, "\n".join(access.format(*each) for each in PATTERNS[target]))
    for line, (*_, loads, stores) in enumerate(PATTERNS[target], 8):
        site = f"kernel.cu:{line}"
        assert (run.load_conflicts[site], run.store_conflicts[site]) == (loads, stores), site
