import jax
import pytest


@pytest.fixture(autouse=True, scope="session")
def _hopper():
    if getattr(jax.devices()[0], "compute_capability", None) != "9.0":
        pytest.skip("needs a Hopper GPU")
