import gc

import jax
import pytest
from hypothesis import settings

# Enough devices to test sharded programs, on any machine.
jax.config.update("jax_num_cpu_devices", 8)

# Tracing makes many small objects, and a collection after every 700 takes a twentieth of the time.
gc.set_threshold(100_000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--plans-for", metavar="TARGET", help="run tests/gpu on another GPU's kernels, like sm_80's"
    )


@pytest.fixture(autouse=True, scope="module")
def _cheap_compilation(request):
    """Most programs here run once on little data, so optimising them costs more than it saves."""
    is_cheap = jax.default_backend() == "cpu" and not request.node.get_closest_marker("optimised")
    jax.config.update("jax_disable_most_optimizations", is_cheap)
