"""`jax-dotopt demo`: a quantised MLP in plain jax.numpy, with the flag off and on."""

import time

import jax
import jax.numpy as jnp
from tabulate import tabulate

import jax_dotopt
from jax_dotopt.cli.checks import Reference
from jax_dotopt.cli.comparison import compare, describe_method, has_gpu
from jax_dotopt.cli.programs import GROUP_SIZE, Arrays, Format, Layer, random_activations
from jax_dotopt.cli.timing import cold_copies
from jax_dotopt.codegen.source import KernelSource
from jax_dotopt.runtime import compiler


def dequantize(values: jax.Array, scales: jax.Array, dtype: jnp.dtype) -> jax.Array:
    groups = values.astype(dtype).reshape(len(scales), GROUP_SIZE, -1)
    return (groups * scales[:, None, :].astype(dtype)).reshape(values.shape)


def mlp(x: jax.Array, weights: list[Arrays]) -> jax.Array:
    """The user's side of the demo: nothing in it knows about the plugin."""
    gate, up, down = (dequantize(values, scales, x.dtype) for values, scales in weights)
    hidden = jax.nn.silu(x @ gate)
    hidden = hidden * (x @ up)
    return hidden @ down


def demo(tokens: int, width: int, hidden: int) -> int:
    widening, narrowing = Layer(Format.INT4, width, hidden), Layer(Format.INT4, hidden, width)
    weights = [layer.random_weights(i) for i, layer in enumerate([widening, widening, narrowing])]
    x = random_activations(tokens, width)
    print(f"A gated MLP, {width} → {hidden} → {width}, {Format.INT4.label}, {tokens} tokens.\n")
    report = jax_dotopt.explain(mlp, x, weights)
    print(report, end="\n\n")
    if has_gpu():
        _time_off_and_on(x, weights)
    else:
        print(f"JAX sees no GPU, so that is the plan for {report.target}, and nothing is timed.")
        _compile([dot.code for dot in report.dots if dot.code])
        _run_reference_path(x, weights)
    print("\nTo do the same to your own program: JAX_DOTOPT=1 python program.py")
    return 0


def _time_off_and_on(x: jax.Array, weights: list[Arrays]) -> None:
    result = compare(mlp, x, cold_copies(weights))
    rows = [
        ["flag off", result.off.timing, result.off.error, ""],
        ["flag on", result.on.timing, result.on.error, result.verdict],
    ]
    print(tabulate(rows, ["", "time", "error against float32", "speed-up"], floatfmt=".1e"))
    print(f"\n{describe_method(weights)}")


def _compile(sources: list[KernelSource]) -> None:
    for source in dict.fromkeys(sources):
        start = time.perf_counter()
        try:
            code = compiler.compile_kernel(source)
        except compiler.CompilerUnavailableError as error:
            print(f"Its kernels were not compiled: {error}")
            return
        print(
            f"Compiled {code.name} for {source.architecture}: "
            f"{len(code.image) / 1000:.0f} kB in {time.perf_counter() - start:.2f} s."
        )


def _run_reference_path(x: jax.Array, weights: list[Arrays]) -> None:
    with jax_dotopt.enabled(True):
        y = jax.jit(mlp)(x, weights)
    error = Reference(mlp, x, weights).check(y, x, weights)
    print(
        f"With the flag on, the {jax.default_backend().upper()} ran the reference path, which is "
        f"the program as written. Error against float32: {error:.1e}."
    )
