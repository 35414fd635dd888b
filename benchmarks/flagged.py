"""The same jax.numpy program with the flag off, and with it on."""

import jax

import jax_dotopt
from benchmarks import data
from benchmarks.entry import Entry, lower_chain, starter
from jax_dotopt import config
from jax_dotopt.cli.checks import fused_calls
from jax_dotopt.cli.programs import Layer
from jax_dotopt.cli.timing import compile_chain


def flag_off(layer: Layer, m: int, **xla_options: bool) -> Entry:
    with jax_dotopt.enabled(False):
        chain = compile_chain(lower_chain(layer.dot, layer, m), **xla_options)
    if fused_calls(chain):
        raise RuntimeError("the flag is off, but the program holds a fused call")
    return Entry(starter(chain, layer, m))


def flag_on(layer: Layer, m: int, /, **overrides: bool | str) -> Entry:
    arguments = layer.abstract_arguments(m)
    with jax_dotopt.enabled(True), config.overrides(**overrides):
        (plan,) = jax_dotopt.explain(layer.dot, *arguments).dots
        # A chain's temporaries hold its dots' results, so one dot is compiled alone as well.
        alone = jax.jit(layer.dot).lower(*arguments).compile()
        chain = compile_chain(lower_chain(layer.dot, layer, m))
    # What the timed program holds decides, not what the plan promises.
    calls, dots = fused_calls(chain), data.dot_count(layer, m)
    if calls != dots * fused_calls(alone):
        raise RuntimeError(f"the timed program has {calls} fused calls for {dots} dots")
    memory = alone.memory_analysis()
    assert memory is not None
    facts = {"fused": calls > 0, "reason": plan.reason, "temp_bytes": memory.temp_size_in_bytes}
    if calls:
        facts |= {"kernel": plan.kernel, "swapped": plan.swapped}
    return Entry(starter(chain, layer, m), facts)
