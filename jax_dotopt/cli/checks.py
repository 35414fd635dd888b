"""Establish that a dot is right, and what runs it, before its time is believed."""

import re
from typing import Any, SupportsFloat

import jax
import jax.numpy as jnp

import jax_dotopt
from jax_dotopt.cli.timing import Dot, Weights

# Rounding to bf16 leaves about 0.003 for each dot in a row; a misplaced group of K leaves over 0.1.
TOLERANCE = 0.015

# The reference is never timed, and tuning it would take longer than running it.
UNTUNED: dict[str, Any] = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
_FUSED_CALL = re.compile(r'custom_call_target="[^"]*dotopt')


class WrongResultError(RuntimeError):
    """A result is further from the reference than rounding explains."""


class Reference:
    """`dot` in stock JAX, with float32 activations, weights, products and sums.

    `dot` must dequantise to the dtype of `x`. The constructor takes arrays or their shapes.
    """

    def __init__(self, dot: Dot, x: Any, weights: Weights) -> None:
        def relative_error(result: jax.Array, x: jax.Array, weights: Weights) -> jax.Array:
            reference = dot(x.astype(jnp.float32), weights)
            return jnp.linalg.norm(result - reference) / jnp.linalg.norm(reference)

        result = jax.eval_shape(dot, x, weights)
        with jax_dotopt.enabled(False), jax.default_matmul_precision("highest"):
            lowered = jax.jit(relative_error).lower(result, x, weights)
        self._relative_error = lowered.compile(dict(UNTUNED))

    def check(self, result: jax.Array, x: jax.Array, weights: Weights) -> float:
        """Return ‖result − reference‖ / ‖reference‖, or raise if it is too large or NaN."""
        return within_tolerance(self._relative_error(result, x, weights))


def within_tolerance(relative_error: SupportsFloat) -> float:
    if not (error := float(relative_error)) <= TOLERANCE:
        raise WrongResultError(f"the relative error is {error:.3g}, above {TOLERANCE}.")
    return error


def fused_calls(program: jax.stages.Compiled) -> int:
    """How many of the plugin's custom calls the optimised program holds."""
    return len(_FUSED_CALL.findall(program.as_text() or ""))
