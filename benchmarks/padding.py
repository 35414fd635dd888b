"""Times multi_pad and multi_unpad: `python -m benchmarks.padding`.

Large cases are set against a device-to-device copy of as many bytes, and small ones against
jnp.pad or slices, then concatenate. With --sweep, the large ones are timed for each shape of block.
"""

import itertools
import os
import statistics
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

import jax_dotopt
from benchmarks.environment import describe_environment
from benchmarks.options import timing_parser
from benchmarks.table import markdown_table
from jax_dotopt import config
from jax_dotopt.cli import timing
from jax_dotopt.ir.integers import ceil_div, round_up
from jax_dotopt.ops.weight import stored_bytes
from jax_dotopt.plan.padding import BlockShape
from jax_dotopt.runtime import launcher

GOAL = 0.85  # of a copy's bandwidth
MULTIPLE = 16
DTYPE = np.dtype(jnp.bfloat16)
_SMALL_COLUMNS, _SMALL_ROWS = 256, 24  # the rows of an average tensor
_MOST_ARGUMENTS = 1024  # with more, the host could not keep up with the device
_UNTUNED: dict[str, Any] = {"xla_gpu_autotune_level": 0}  # or it times a kernel for each tensor
_CASE_HEADERS = ("form", "direction", "tensors", "MB")
_LEGEND = (
    "Median times. Bandwidth counts bytes read and written. Host-bound: the device may be faster."
    " JAX's own operations are given the group sizes as constants."
)

Call = Callable[[Any], jax.Array]
Start = Callable[[], timing.Workload]


def _noise(*shape: int) -> jax.Array:
    return jax.random.normal(jax.random.key(0), shape, DTYPE)


@dataclass(frozen=True)
class Case:
    is_list: bool
    pads: bool
    tensors: int
    rows: int  # of all the tensors, before padding
    columns: int

    @cached_property
    def sizes(self) -> list[int]:
        """Uneven, as a router's are."""
        random = np.random.default_rng(0)
        shares = random.dirichlet([4] * self.tensors)
        return [1 + int(n) for n in random.multinomial(max(self.rows - self.tensors, 0), shares)]

    @cached_property
    def padded_sizes(self) -> list[int]:
        return [round_up(size, MULTIPLE) for size in self.sizes]

    @property
    def before_and_after(self) -> tuple[list[int], list[int]]:
        return (self.sizes, self.padded_sizes) if self.pads else (self.padded_sizes, self.sizes)

    @property
    def moved_rows(self) -> int:
        return sum(self.sizes) + sum(self.before_and_after[1])

    @property
    def row_bytes(self) -> int:
        return self.columns * DTYPE.itemsize

    def cells(self) -> list[str]:
        form, direction = "list" if self.is_list else "groups", "pad" if self.pads else "unpad"
        return [
            form,
            direction,
            str(self.tensors),
            f"{sum(self.sizes) * self.row_bytes / 2**20:.3g}",
        ]

    def operands(self) -> Any:
        before, _ = self.before_and_after
        x = jax.lax.optimization_barrier(_noise(sum(before), self.columns))  # one kernel draws it
        if self.is_list:
            return jnp.split(x, np.cumsum(before[:-1]))
        return x, jnp.array(self.sizes), jnp.array(self.padded_sizes)

    def ours(self, operands: Any) -> list[jax.Array]:
        if self.is_list and self.pads:
            return jax_dotopt.multi_pad(list(operands), multiple=MULTIPLE)
        if self.is_list:
            return jax_dotopt.multi_unpad(list(operands), self.sizes)
        x, sizes, padded_sizes = operands
        rows = sum(self.before_and_after[1])
        if self.pads:
            return [jax_dotopt.multi_pad(x, sizes, multiple=MULTIPLE, rows=rows)[0]]
        return [jax_dotopt.multi_unpad(x, sizes, padded_sizes, rows=rows)]

    def stock(self, operands: Any, xp: Any = jnp) -> Any:
        before, after = self.before_and_after
        parts = operands if self.is_list else xp.split(operands[0], np.cumsum(before[:-1]))
        return xp.concatenate(
            [
                xp.pad(part, ((0, rows - len(part)), (0, 0))) if self.pads else part[:rows]
                for part, rows in zip(parts, after, strict=True)
            ]
        )


def device_copy(x: jax.Array) -> jax.Array:
    """XLA drops a plain copy, but must make one for a call that may overwrite its operand."""
    if jax.default_backend() == "cpu":
        return -x
    return overwriting_call(x)


def overwriting_call(x: jax.Array) -> jax.Array:
    launcher.register("cuda")
    result = jax.ShapeDtypeStruct(x.shape, x.dtype)
    call = jax.ffi.ffi_call(launcher.CALL_TARGET, result, input_output_aliases={0: 0})
    return call(x, **launcher.call_attributes([], [], carry_code=False))


class Turns:
    """Copies of the operands, which a program goes through again and again.

    They are the chain's activations, since as its weights they would be arguments for each pass.
    """

    def __init__(self, make: Callable[[], Any], *, cold: bool, calls: int | None) -> None:
        self.make = jax.jit(make).lower().compile(dict(_UNTUNED))
        size, arrays = stored_bytes(self.make.out_info), len(jax.tree.leaves(self.make.out_info))
        calls = calls or timing.dot_count(size, flops=0)
        count = min(timing.copy_count(size), ceil_div(_MOST_ARGUMENTS, arrays), calls)
        self._count = count if cold else 1
        self._passes = ceil_div(calls, self._count)

    def compile(self, call: Call, **xla_options: Any) -> Start:
        shapes = [self.make.out_info] * self._count
        lowered = timing.lower_chain(lambda xs, _: list(map(call, xs)), shapes, (), self._passes)
        chain = timing.compile_chain(lowered, **xla_options)

        def start() -> timing.Workload:
            workload = timing.JitWorkload(chain, [self.make() for _ in shapes], [()])
            workload.dots *= self._count
            return workload

        return start


@lru_cache(maxsize=1)  # a sweep checks a case's shapes of block one after another
def _expected(case: Case, turns: Turns) -> Any:
    """In NumPy, since XLA takes minutes to compile a comparison of so many large parts."""
    return case.stock(jax.device_get(turns.make()), np)


def _compile_ours(case: Case, turns: Turns, block: BlockShape) -> Start:
    with config.overrides(tiling=block):
        once = jax.jit(case.ours).lower(turns.make.out_info).compile(dict(_UNTUNED))
        # One result keeps the whole launch alive.
        start = turns.compile(lambda operands: case.ours(operands)[0], **_UNTUNED)

    def checked_start() -> timing.Workload:
        launches = launcher.launch_count()
        result, expected = np.concatenate(once(turns.make())), _expected(case, turns)
        if not np.array_equal(result.view(np.uint16), expected.view(np.uint16)):
            raise RuntimeError(f"{block} gives a wrong result for {case}.")
        if launcher.launch_count() == launches and jax.default_backend() != "cpu":
            raise RuntimeError("the kernel did not run; `jax-dotopt doctor` says why.")
        return start()

    return checked_start


def _compile_large(case: Case, blocks: Sequence[BlockShape], calls: int | None) -> dict[Any, Start]:
    """The copy reads and writes as many bytes as the case does."""
    turns = Turns(case.operands, cold=True, calls=calls)
    plain = partial(_noise, case.moved_rows * case.columns // 2)
    copy = Turns(plain, cold=True, calls=calls).compile(device_copy, **_UNTUNED)
    return {block: _compile_ours(case, turns, block) for block in blocks} | {"copy": copy}


def _compile_small(case: Case, calls: int | None) -> dict[Any, Start]:
    turns = Turns(case.operands, cold=False, calls=calls)
    return {"ours": _compile_ours(case, turns, BlockShape()), "JAX": turns.compile(case.stock)}


def _time_all(
    cases: Sequence[Case], compile_case: Callable[[Case], dict[Any, Start]], options: Any
) -> dict[Case, dict[Any, timing.Timing]]:
    """Everything is compiled first, in threads. Only one case's arrays exist at a time."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        compiled = list(pool.map(compile_case, cases))
    return {
        case: timing.interleave(
            {name: start() for name, start in starts.items()},
            options.rounds,
            rest_seconds=options.rest,
        )
        for case, starts in zip(tqdm(cases, "timing", unit="case"), compiled, strict=True)
    }


def verdict(ours: timing.Timing, copy: timing.Timing) -> str:
    """A time that the host set is only an upper bound."""
    if copy.median / ours.median >= GOAL:
        return "unknown" if copy.host_bound else "met"
    return "unknown" if ours.host_bound else "missed"


def _large_table(times: Mapping[Case, Mapping[Any, timing.Timing]]) -> str:
    lines = []
    for case, timings in times.items():
        ours, copy = timings[BlockShape()], timings["copy"]
        rate = case.moved_rows * case.row_bytes / ours.median / 1e3
        figures = str(ours), f"{rate:.0f}", str(copy), f"{copy.median / ours.median:.0%}"
        lines.append([*case.cells(), *figures, verdict(ours, copy)])
    headers = "time", "GB/s", "copy", "share of its bandwidth", f"goal of {GOAL:.0%}"
    return markdown_table(lines, [*_CASE_HEADERS, *headers])


def _sweep_table(
    times: Mapping[Case, Mapping[Any, timing.Timing]], blocks: Sequence[BlockShape]
) -> str:
    lines = []
    for block, is_list in itertools.product(blocks, (True, False)):
        shares = [
            timings["copy"].median / timings[block].median
            for case, timings in times.items()
            if case.is_list == is_list
        ]
        figures = (f"{summary(shares):.1%}" for summary in (statistics.geometric_mean, min))
        lines.append(
            ["list" if is_list else "groups", str(block.threads), str(block.loads), *figures]
        )
    headers = "form", "threads", "loads in flight", "mean share of a copy's bandwidth", "least"
    return markdown_table(sorted(lines, key=lambda line: line[0]), headers)


def _small_table(times: Mapping[Case, Mapping[Any, timing.Timing]]) -> str:
    lines = []
    for case, timings in times.items():
        ours, stock = timings["ours"], timings["JAX"]
        lines.append([*case.cells(), str(ours), str(stock), f"{stock.median / ours.median:.2f}×"])
    return markdown_table(lines, [*_CASE_HEADERS, "time", "JAX's operations", "speed-up"])


def _parse(arguments: Sequence[str] | None) -> Any:
    parser = timing_parser("python -m benchmarks.padding", __doc__, rounds=timing.ROUNDS)
    add = parser.add_argument
    add("--tensors", type=int, nargs="+", default=[8, 64, 256])
    # XLA takes minutes to compile a chain of concatenations of hundreds of tensors.
    add("--small-tensors", type=int, nargs="+", default=[8, 32])
    add("--megabytes", type=float, nargs="+", default=[64, 512], help="of the large cases")
    add("--columns", type=int, default=4096, help="of the large cases, in bf16")
    add("--calls", type=int, help="in one timed program; by default enough for 1.5 ms")
    add("--sweep", action="store_true", help="also time each of --threads with each of --loads")
    add("--threads", type=int, nargs="+", default=[128, 256, 512, 1024])
    add("--loads", type=int, nargs="+", default=[2, 4, 8])
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse(arguments)
    swept = itertools.starmap(BlockShape, itertools.product(options.threads, options.loads))
    blocks = list(dict.fromkeys([BlockShape(), *(swept if options.sweep else ())]))
    both = True, False
    kinds: list[tuple[bool, bool, int]] = list(itertools.product(both, both, options.tensors))
    rows = [round(size * 2**20 / DTYPE.itemsize / options.columns) for size in options.megabytes]
    large = [Case(*kind, count, options.columns) for kind in kinds for count in rows]
    times = _time_all(large, partial(_compile_large, blocks=blocks, calls=options.calls), options)
    sections = ["# Padding", "## Against a copy", _large_table(times)]
    _write(sections, options.out)  # in case the run is cut short
    if options.sweep:
        sections += ["## Shapes of block", _sweep_table(times, blocks)]
    else:
        few = itertools.product(both, both, options.small_tensors)
        small = [
            Case(is_list, pads, n, n * _SMALL_ROWS, _SMALL_COLUMNS) for is_list, pads, n in few
        ]
        times = _time_all(small, partial(_compile_small, calls=options.calls), options)
        sections += ["## Small tensors", _small_table(times)]
    print(_write(sections, options.out))


def _write(sections: Sequence[str], out: Path) -> str:
    run = markdown_table(describe_environment(()).items(), ["Run", ""])
    page = "\n\n".join([*sections, _LEGEND, run])
    out.mkdir(parents=True, exist_ok=True)
    (out / "padding.md").write_text(page + "\n", encoding="utf-8")
    return page


if __name__ == "__main__":
    main()
