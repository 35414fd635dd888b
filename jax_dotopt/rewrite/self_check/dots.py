"""Compares a dot's kernels, at their real sizes, with the meaning of its Region."""

import jax
import numpy as np

from jax_dotopt.ir.region import Region
from jax_dotopt.ops.fused import fused_p
from jax_dotopt.plan.planner import Plan
from jax_dotopt.rewrite.self_check.device import (
    KernelFaultError,
    Runner,
    byte_array,
    differences_and_bytes,
)
from jax_dotopt.rewrite.self_check.inputs import RECIPES, Recipe, Repeating, synthetic_inputs
from jax_dotopt.rewrite.self_check.reference import result_count, sample_results
from jax_dotopt.rewrite.self_check.stacks import without_later_layers

# How many values of each operand are worked out.
_TO_CHOOSE_INPUTS, _TO_COMPARE = 2**15, 2**21
_TELLING_ENOUGH = 0.4  # after a ReLU, half of the results tell nothing


class InconclusiveError(RuntimeError):
    """A wrong kernel would pass too."""


def try_dot(plan: Plan, runner: Runner) -> None:
    """Raises KernelFaultError if a result is wrong."""
    region = plan.region
    (dot,), dtype = region.dots, region.outputs[0].expr.dtype
    result = byte_array(result_count(dot), dtype.bits)

    def launch(*arrays: jax.Array) -> list[jax.Array]:
        return [fused_p.bind(*arrays, plan=plan, carries_code=True, result=result)]

    # Groups that fill their axis reach its edge, and others leave results that have no tile.
    for fullness in (1, 0.7) if dot.groups else (1,):
        inputs = _telling_inputs(region, fullness)
        sample = sample_results(region, inputs, _TO_COMPARE)
        if not sample.is_telling.any():
            raise InconclusiveError("no inputs were found for which the results show the sums")
        (first,), (second,) = runner.run_twice(
            launch, without_later_layers(plan, inputs), plan.scratch_bytes
        )
        width = dtype.numpy.itemsize
        places = (sample.places[:, None] * width + np.arange(width)).ravel()
        with jax.enable_x64():
            differing, stored = jax.device_get(differences_and_bytes(first, second, places))
        del first, second  # the next inputs need the room
        if differing:
            raise KernelFaultError(
                f"{differing} bytes of its result are unwritten or not repeatable"
            )
        with np.errstate(invalid="ignore"):
            found = stored.view(dtype.numpy).astype(np.float64)
            (wrong,) = sample.wrong(found).nonzero()
        if wrong.size:
            one = wrong[0]
            raise KernelFaultError(
                f"{wrong.size} of {found.size} sampled results are wrong; element"
                f" {sample.places[one]} is {found[one]:g}, not {sample.values[one]:g}"
            )


def _telling_inputs(region: Region, fullness: float) -> list[Repeating]:
    """By the first recipe with which most wrong sums would show, or else by the best."""
    shares: dict[Recipe, float] = {}
    for recipe in RECIPES:
        inputs = synthetic_inputs(region, recipe, fullness)
        shares[recipe] = sample_results(region, inputs, _TO_CHOOSE_INPUTS).telling_share
        if shares[recipe] >= _TELLING_ENOUGH:
            return inputs
    return synthetic_inputs(region, max(shares, key=shares.__getitem__), fullness)
