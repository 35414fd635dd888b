"""AMD's dot kernels, with two warps for each wavefront. The model runs the same cases."""

import pytest

from support.gpu import compile_fused
from support.wavefront_shim import on_two_warps
from support.wavefronts import ESSENTIAL, FURTHER


@pytest.mark.parametrize("dot", [*ESSENTIAL, *FURTHER], ids=str)
def test_exact_on_integers_and_within_the_bound_on_reals(dot):
    def compile_for_amd(fn, *arguments):
        with on_two_warps(dot.target):
            return compile_fused(fn, *arguments)

    dot.check(compile_for_amd)
