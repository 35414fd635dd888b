"""`jax-dotopt bench`: time one shape of the user's choice with the flag off and on."""

import sys
from collections.abc import Sequence

from tabulate import tabulate
from tqdm import tqdm

import jax_dotopt
from jax_dotopt.cli.comparison import compare, describe_method, has_gpu
from jax_dotopt.cli.programs import Layer, random_activations
from jax_dotopt.cli.timing import cold_copies


def bench(layer: Layer, row_counts: Sequence[int]) -> int:
    print(f"K={layer.k}, N={layer.n}, {layer.format.label}, stored {layer.order.label}")
    for m in row_counts:
        print(f"\nM={m}\n{jax_dotopt.explain(layer.dot, *layer.abstract_arguments(m))}")
    if not has_gpu():
        print("\nJAX sees no GPU, so nothing was timed; see `jax-dotopt doctor`.", file=sys.stderr)
        return 1

    copies = cold_copies(layer.random_weights())
    rows = []
    for m in tqdm(row_counts, "timing", leave=False, disable=None):
        result = compare(layer.dot, random_activations(m, layer.k), copies)
        off, on = result.off, result.on
        rows.append([m, off.timing, on.timing, result.verdict, off.error, on.error])
    headers = ["M", "flag off", "flag on", "speed-up", "error off", "error on"]
    print(f"\n{tabulate(rows, headers, floatfmt='.1e')}\n\n{describe_method(copies[0])}")
    return 0
