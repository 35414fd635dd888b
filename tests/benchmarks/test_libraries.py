"""Qwix, AQT, Keras and Flax, unmodified."""

import pytest

from jax_dotopt import config
from support.gpu_model import fusing_on_the_model
from support.host import fusing_on_the_host
from support.libraries import (
    STORED_QUANTISED,
    VARIANTS,
    assert_runs_within_the_contract,
    fused_weight_dots,
)
from support.sampling import sampled


@pytest.mark.parametrize("name", sampled(VARIANTS, 2))
def test_a_layer_meets_the_contract_and_is_fused_if_stored_quantised(name):
    program = VARIANTS[name](16, 256, 384)
    fusing = fusing_on_the_model if "ragged" in name else fusing_on_the_host
    with config.overrides(force=True), fusing() as calls:
        dots = fused_weight_dots(program, k=256) if name in STORED_QUANTISED else ()
        assert_runs_within_the_contract(program)
    assert len(calls) >= len(dots)


@pytest.mark.parametrize("name", STORED_QUANTISED)
def test_every_dot_on_a_large_quantised_weight_is_fused_at_16_rows(name):
    assert fused_weight_dots(VARIANTS[name](16, 4096, 14336), k=4096)
