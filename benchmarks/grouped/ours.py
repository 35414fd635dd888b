"""One product in stock JAX, under the flag, through `ragged_dot`, and on other tilings."""

import dataclasses
import functools
from typing import Any

import jax

import jax_dotopt
from benchmarks.grouped import data, programs
from benchmarks.grouped.cases import Case
from benchmarks.grouped.variant import Variant, Variants, starter
from jax_dotopt import config
from jax_dotopt.cli import timing
from jax_dotopt.cli.checks import fused_calls
from jax_dotopt.ops.fused import fused_p
from jax_dotopt.plan.layout import Layout
from jax_dotopt.plan.search import family_of, kernel_microseconds
from jax_dotopt.plan.tiling import Tiling
from jax_dotopt.rewrite.lowering import default_target
from jax_dotopt.rewrite.nesting import nested_equations
from jax_dotopt.rewrite.scope import Scope
from jax_dotopt.rewrite.walk import Rewriter

LONGEST_TUNED_FLOPS = 10**12  # XLA's autotuner would run a masked dot hundreds of times


def stock(case: Case) -> Variant:
    dot = functools.partial(programs.in_plain_jax, case)
    chain = _chain(dot, case, data.masked_dot_count(case), flag=False)
    if fused_calls(chain):
        raise RuntimeError("the flag is off, but the program holds a fused call")
    return Variant(starter(chain, case))


def flag_on(case: Case) -> Variant:
    return _fused(functools.partial(programs.in_plain_jax, case), case, flag=True)


def explicit(case: Case) -> Variant:
    return _fused(functools.partial(programs.with_weights, case), case, flag=False)


def tilings(case: Case, count: int) -> Variants:
    """The planner's choice, then the candidates that it estimates to be next."""
    chosen = _layout(case)
    candidates = family_of(chosen.target).candidates
    layouts = sorted(candidates(chosen.problem, chosen.target), key=kernel_microseconds)
    # The planner widens the buffers of side values only once it has chosen.
    ranked = dict.fromkeys(_with_side_words(each, chosen.tiling) for each in (chosen, *layouts))
    forced = {describe(tiling): tiling for tiling in list(ranked)[1:count]}
    named = {f"{describe(chosen.tiling)} (chosen)": None, **forced}
    return {name: functools.partial(_tiled, case, tiling) for name, tiling in named.items()}


def describe(tiling: Tiling) -> str:
    """As the arguments of `Tiling`."""
    return ", ".join(
        str(value) if field.default is dataclasses.MISSING else f"{field.name}={value}"
        for field in dataclasses.fields(tiling)
        if (value := getattr(tiling, field.name)) != field.default
    )


def _chain(dot: timing.Dot, case: Case, dots: int, *, flag: bool) -> jax.stages.Compiled:
    with jax_dotopt.enabled(flag):
        lowered = timing.lower_chain(dot, *programs.shapes(case), dots)
    is_long = case.experts * case.flops > LONGEST_TUNED_FLOPS
    return timing.compile_chain(lowered, **(data.UNTUNED_CUBLAS if is_long else {}))


def _fused(dot: timing.Dot, case: Case, *, flag: bool, **facts: Any) -> Variant:
    dots = data.dot_count(case)
    chain = _chain(dot, case, dots, flag=flag)
    # What the timed program holds decides, not what the plan promises.
    if (calls := fused_calls(chain)) % dots:
        raise RuntimeError(f"the timed program has {calls} fused calls for {dots} dots")
    # A gradient comes after the forward product, which is traced and then dropped.
    for report in jax_dotopt.explain(dot, *programs.shapes(case)).dots[-1:]:
        facts["reason"] = report.reason
        if calls:
            facts |= {"kernel": report.kernel, "swapped": report.swapped}
    return Variant(starter(chain, case), facts | {"fused": calls > 0})


def _tiled(case: Case, tiling: Tiling | None) -> Variant:
    with config.overrides(force=True, tiling=tiling):
        # A forced tiling gets the first form of the problem that it fits, which may be another.
        layout = _layout(case)
        dot = functools.partial(programs.in_plain_jax, case)
        facts = {"estimate": kernel_microseconds(layout), "moved": layout.problem.moves_scales}
        return _fused(dot, case, flag=True, **facts)


def _layout(case: Case) -> Layout:
    """Of the case's kernel, even where the cost model prefers XLA."""
    jaxpr = jax.make_jaxpr(functools.partial(programs.in_plain_jax, case))(*programs.shapes(case))
    overrides = dataclasses.replace(config.current_overrides(), force=True)
    rewriter = Rewriter(default_target(), overrides)
    equations = list(nested_equations(rewriter.rewrite(jaxpr, Scope())))
    if refusals := [dot.reason for dot in rewriter.report.dots[-1:] if not dot.fused]:
        raise RuntimeError(f"the dot is not fused: {refusals[0]}")
    return [eqn.params["plan"].layout for eqn in equations if eqn.primitive is fused_p][-1]


def _with_side_words(layout: Layout, like: Tiling) -> Tiling:
    wider = dataclasses.replace(layout.tiling, side_words=like.side_words)
    return wider if dataclasses.replace(layout, tiling=wider).fits else layout.tiling
