"""Time jax_dotopt against stock JAX, the GPU's limits and other projects' kernels.

    python -m benchmarks --out=build/benchmarks
    python -m benchmarks --suites=headline --shapes=4096x4096 --m=1,16
    python -m benchmarks --redraw=results.json

Writes results.json after every row, then results.md and results.png. Exits with 1 if a contender
failed; a missed goal is reported, and is no failure.
"""

import dataclasses
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from absl import app, flags, logging

from benchmarks import floor, plot, table
from benchmarks.contenders import CONTENDERS
from benchmarks.environment import describe_environment
from benchmarks.harness import Harness
from benchmarks.results import Results, Status
from benchmarks.suites import SUITES, Case
from jax_dotopt.cli import timing
from jax_dotopt.cli.comparison import has_gpu
from jax_dotopt.cli.programs import Format


def _list_flag(
    name: str, default: Iterable[str], summary: str, pattern: str
) -> flags.FlagHolder[list[str]]:
    holder = flags.DEFINE_list(name, list(default), summary)
    flags.register_validator(
        holder,
        lambda items: all(re.fullmatch(pattern, item) for item in items),
        f"give a comma-separated list. {summary}",
    )
    return holder


def _choices_flag(
    name: str, default: Iterable[str], summary: str, choices: Iterable[str]
) -> flags.FlagHolder[list[str]]:
    return _list_flag(name, default, f"{summary}: {', '.join(choices)}.", "|".join(choices))


_SUITES = _choices_flag("suites", SUITES, "The suites to run", SUITES)
_FORMATS = _choices_flag("formats", [], "Keep only rows of these formats", Format)
_SHAPES = _list_flag("shapes", [], "Keep only rows of these KxN, such as 4096x4096.", r"\d+x\d+")
_ROW_COUNTS = _list_flag("m", [], "Keep only rows with these M, such as 16.", r"\d+")
_CONTENDERS = _choices_flag("contenders", [], "Time these in place of a suite's own", CONTENDERS)
_ROUNDS = flags.DEFINE_integer("rounds", timing.ROUNDS, "Interleaved rounds.", lower_bound=2)
_REST = flags.DEFINE_float(
    "rest", timing.REST_SECONDS, "Idle seconds before a round; 0 is unbroken load.", lower_bound=0
)
_OUT = flags.DEFINE_string("out", "build/benchmarks", "The folder for the results.")
_REDRAW = flags.DEFINE_string("redraw", None, "Time nothing: draw this results.json again.")


def main(argv: Sequence[str]) -> int:
    if len(argv) > 1:
        raise app.UsageError(f"unexpected arguments {argv[1:]}; lists take commas, as in --m=1,16.")
    out = Path(_OUT.value)
    results = _load(Path(_REDRAW.value)) if _REDRAW.value else _measure(out / "results.json")
    out.mkdir(parents=True, exist_ok=True)
    (out / "results.md").write_text(table.markdown(results), encoding="utf-8")
    print(table.summary(results), flush=True)
    plot.draw(results, out / "results.png")
    print(f"\nThe results are in {out}.")
    statuses = {outcome.status for row in results.rows for outcome in row.outcomes.values()}
    return int(Status.FAILED in statuses)


def _load(path: Path) -> Results:
    try:
        return Results.load(path)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise app.UsageError(f"--redraw={path} is not a run's results.json: {error}") from error


def _measure(path: Path) -> Results:
    suites = {suite: cases for suite in _SUITES.value if (cases := _selected(SUITES[suite]))}
    if not suites:
        raise app.UsageError("no row matches the filters; benchmarks/suites.py lists the rows.")
    # XLA would take most of the memory at its start, and leave too little for PyTorch.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not has_gpu():
        sys.exit("JAX sees no GPU, so nothing can be timed. Only --redraw works without one.")
    logging.set_verbosity(logging.WARNING)  # absl would show JAX's chatter

    path.parent.mkdir(parents=True, exist_ok=True)
    method = {"rounds": str(_ROUNDS.value), "rest": f"{_REST.value} s"}
    results = Results(describe_environment() | method)
    if any("floor" in case.contenders for cases in suites.values() for case in cases):
        results.cublas_flops_per_second = floor.cublas_flops_per_second()
    harness = Harness(_ROUNDS.value, _REST.value)
    for suite, cases in suites.items():
        for row in harness.run(suite, cases):
            results.rows.append(row)
            results.save(path)
    return results


def _selected(cases: Sequence[Case]) -> list[Case]:
    def passes(value: object, allowed: flags.FlagHolder[list[str]]) -> bool:
        return not allowed.value or str(value) in allowed.value

    contenders = tuple(dict.fromkeys(_CONTENDERS.value))
    return [
        dataclasses.replace(case, contenders=contenders or case.contenders)
        for case in cases
        if passes(case.format, _FORMATS)
        and passes(f"{case.k}x{case.n}", _SHAPES)
        and passes(case.m, _ROW_COUNTS)
    ]


if __name__ == "__main__":
    app.run(main)
