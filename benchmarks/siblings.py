"""Times dots that share an activation, apart and in one launch: `python -m benchmarks.siblings`."""

import itertools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

import jax_dotopt
from benchmarks.environment import describe_environment
from benchmarks.options import timing_parser
from benchmarks.table import markdown_table
from jax_dotopt import config
from jax_dotopt.cli import timing
from jax_dotopt.cli.checks import TOLERANCE, fused_calls
from jax_dotopt.cli.programs import Format, Layer, Order, random_activations
from jax_dotopt.ops.weight import stored_bytes

# K, and each N. Two are a gate and its up projection.
MODELS = {
    "Llama-3-8B": (4096, 4096, 1024, 1024),
    "Llama-3-8B MLP": (4096, 14336, 14336),
    "Llama-3-70B": (8192, 8192, 1024, 1024),
    "Qwen2.5-7B": (3584, 3584, 512, 512),
    "Qwen2.5-7B MLP": (3584, 18944, 18944),
    "Llama-3.2-1B": (2048, 2048, 512, 512),
    "Llama-3.2-1B MLP": (2048, 8192, 8192),
    "tiny": (256, 128, 64, 64),
}
_MOST_CALLS = 32  # in one program


class Row(NamedTuple):
    model: str
    order: Order
    m: int

    @property
    def layers(self) -> list[Layer]:
        k, *widths = MODELS[self.model]
        return [Layer(Format.INT4, k, n, self.order) for n in widths]

    def fn(self, x: jax.Array, weights: Any) -> list[jax.Array]:
        results = [layer.dot(x, each) for layer, each in zip(self.layers, weights, strict=True)]
        return [jax.nn.silu(results[0]) * results[1]] if len(results) == 2 else results

    def compile(self, siblings: bool) -> jax.stages.Compiled:
        arguments = [layer.abstract_arguments(self.m) for layer in self.layers]
        x, weights = arguments[0][0], [each for _, each in arguments]
        calls = min(timing.copy_count(stored_bytes(weights)), _MOST_CALLS)
        with jax_dotopt.enabled(True), config.overrides(siblings=siblings):
            return timing.compile_chain(timing.lower_chain(self.fn, x, weights, calls))


def _measure(row: Row, chains: Sequence[jax.stages.Compiled], options: Any) -> list[str]:
    x = random_activations(row.m, row.layers[0].k)
    copies = timing.cold_copies([layer.random_weights(i) for i, layer in enumerate(row.layers)])
    workloads = [timing.JitWorkload(chain, x, copies) for chain in chains]
    times = timing.interleave(dict(enumerate(workloads)), options.rounds, rest_seconds=options.rest)
    apart, joined = (np.float32(np.hstack(each.result())) for each in workloads)
    if not np.linalg.norm(joined - apart) <= TOLERANCE * np.linalg.norm(apart):
        raise RuntimeError(f"{row} gives another result in one launch.")
    launches = fused_calls(chains[1]) // workloads[1].dots
    figures = (
        *(f"{times[i].median:.1f}" for i in (0, 1)),
        f"{times[0].median / times[1].median:.2f}×",
    )
    return [row.model, row.order.label, str(row.m), *figures, str(launches)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = timing_parser("python -m benchmarks.siblings", __doc__, rounds=5)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS)[:-1])
    parser.add_argument("--m", type=int, nargs="+", default=[1, 16, 48])
    options = parser.parse_args(arguments)
    rows = list(itertools.starmap(Row, itertools.product(options.models, Order, options.m)))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        chains = list(pool.map(lambda row: [row.compile(each) for each in (False, True)], rows))
    lines = [_measure(*each, options) for each in zip(tqdm(rows), chains, strict=True)]
    headers = "int4 layer", "stored", "M", "apart, µs", "as planned", "speed-up", "fused calls"
    run = markdown_table(describe_environment(()).items(), ["Run", ""])
    page = f"{markdown_table(lines, headers)}\n\n{run}\n"
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "siblings.md").write_text(page, encoding="utf-8")
    print(page)


if __name__ == "__main__":
    main()
