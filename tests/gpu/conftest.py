import contextlib
import warnings
from dataclasses import replace

import jax
import pytest

from jax_dotopt import config
from jax_dotopt.ir.region import Refusal
from jax_dotopt.plan import planner


@pytest.fixture(autouse=True, scope="session")
def _hopper():
    if getattr(jax.devices()[0], "compute_capability", None) != "9.0":
        pytest.skip("needs a Hopper GPU")


@pytest.fixture(autouse=True)
def _plans_for(request, monkeypatch):
    """Every dot is then fused, and a forced tiling that does not fit is left to the planner."""
    if (target := request.config.getoption("--plans-for")) is None:
        yield
        return
    choose = planner._choose_layout

    def choose_leniently(forms, target, overrides):
        with contextlib.suppress(Refusal):
            return choose(forms, target, overrides)
        return choose(forms, target, replace(overrides, tiling=None))

    monkeypatch.setattr(planner, "_choose_layout", choose_leniently)
    monkeypatch.setattr(planner, "check_gain", lambda *_: None)
    with config.overrides(plans_for=target), warnings.catch_warnings():
        warnings.filterwarnings("error", "jax_dotopt")  # such as that a kernel failed its check
        yield
