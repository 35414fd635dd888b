"""Count shared-memory bank conflicts with Nsight Compute, with the swizzle on and off.

    python -m benchmarks.bank_conflicts --out=build/benchmarks

Profiles one int4 dot for each storage order, all in one child process.
"""

import csv
import itertools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from absl import app, flags
from tabulate import tabulate

import jax_dotopt
from jax_dotopt import config
from jax_dotopt.cli.programs import Format, Layer, Order, random_activations
from jax_dotopt.runtime.launcher import launch_count

# ldmatrix (ldsm) and wgmma's own reads (gmma) have counters of their own, and a kernel that is fed
# by them may do few other loads. The totals catch whatever the others leave out.
COUNTERS = {
    "load conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum",
    "load wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
    "ldmatrix conflicts": "sm__sass_l1tex_data_bank_conflicts_pipe_lsu_mem_shared_op_ldsm.sum",
    "ldmatrix wavefronts": "sm__sass_l1tex_data_pipe_lsu_wavefronts_mem_shared_op_ldsm.sum",
    "wgmma conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_gmma.sum",
    "all conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
    "all wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
}

_M = flags.DEFINE_multi_integer("m", [16], "Rows of activations; repeat for more.", lower_bound=1)
_K = flags.DEFINE_integer("k", 8192, "The weight's inputs.", lower_bound=1)
_N = flags.DEFINE_integer("n", 28672, "The weight's outputs.", lower_bound=1)
_OUT = flags.DEFINE_string("out", "build/benchmarks", "The folder for the results.")
_CHILD = flags.DEFINE_bool("child", False, "Run the dots: this is what the profiler starts.")


def main(argv: Sequence[str]) -> None:
    if len(argv) > 1:
        raise app.UsageError(f"unexpected arguments {argv[1:]}.")
    try:
        layers = [Layer(Format.INT4, _K.value, _N.value, order) for order in Order]
    except ValueError as error:
        raise app.UsageError(str(error)) from error
    if _CHILD.value:
        print(json.dumps(_run_dots(layers)))
        return

    out = Path(_OUT.value)
    log = out / "bank_conflicts.csv"
    dots = _profile_child(log)
    text = (
        f"Shared-memory counters for one dot: {layers[0].format.label}, "
        f"{_K.value} × {_N.value}.\n\n{table(dots, log.read_text(encoding='utf-8'))}\n\n"
        + "".join(f"- {label}: `{counter}`\n" for label, counter in COUNTERS.items())
    )
    (out / "bank_conflicts.md").write_text(text, encoding="utf-8")
    print(text)


def table(dots: Sequence[dict[str, Any]], log: str) -> str:
    """Share out the profiler's rows, one for each launch, among the dots that made them."""
    quoted = [line for line in log.splitlines() if line.startswith('"')]
    launches = [row for row in csv.DictReader(quoted) if row["ID"]]  # the first row holds units
    expected = sum(dot["launches"] for dot in dots)
    if len(launches) != expected:
        raise ValueError(f"ncu saw {len(launches)} of {expected} launches. Its log:\n{log}")
    remaining = iter(launches)
    lines = []
    for dot in dots:
        own = list(itertools.islice(remaining, dot["launches"]))
        kernels = ", ".join(row["Kernel Name"] for row in own) or "not fused"
        totals = [_total([row[counter] for row in own]) for counter in COUNTERS.values()]
        lines.append([dot["m"], dot["order"], "on" if dot["swizzle"] else "off", *totals, kernels])
    headers = ["M", "stored", "swizzle", *COUNTERS, "kernel"]
    return tabulate(lines, headers, tablefmt="github", disable_numparse=True)


def _total(cells: list[str]) -> str:
    if not cells or "n/a" in cells:
        return "n/a"
    return f"{sum(float(cell.replace(',', '')) for cell in cells):,.0f}"


def _profile_child(log: Path) -> list[dict[str, Any]]:
    if not shutil.which("ncu"):
        sys.exit("ncu is not on the PATH. It comes with Nsight Compute, in the CUDA toolkit.")
    log.parent.mkdir(parents=True, exist_ok=True)
    command = [
        *("ncu", "--clock-control", "none", "--kernel-name", "regex:^dotopt"),
        *("--metrics", ",".join(COUNTERS.values())),
        *("--csv", "--page", "raw", "--print-units", "base", "--log-file", str(log)),
        *(sys.executable, "-m", "benchmarks.bank_conflicts", "--child"),
        *(f"--k={_K.value}", f"--n={_N.value}", *(f"--m={m}" for m in _M.value)),
    ]
    # ncu saves device memory before it replays a kernel, so the child should hold little.
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    child = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False)
    if child.returncode:
        said = log.read_text(encoding="utf-8") if log.exists() else ""
        sys.exit(f"ncu exited with {child.returncode}.\n{child.stdout}{said}")
    (dots,) = (line for line in child.stdout.splitlines() if line.startswith("[{"))
    return json.loads(dots)


def _run_dots(layers: Sequence[Layer]) -> list[dict[str, Any]]:
    dots = []
    for m, layer, swizzle in itertools.product(_M.value, layers, (True, False)):
        x, weights = random_activations(m, layer.k), layer.random_weights()
        before = launch_count()
        with jax_dotopt.enabled(True), config.overrides(swizzle=swizzle, force=True):
            jax.jit(layer.dot)(x, weights).block_until_ready()
        launches = launch_count() - before
        dots.append({"m": m, "order": layer.order.label, "swizzle": swizzle, "launches": launches})
    return dots


if __name__ == "__main__":
    app.run(main)
