import jax
from hypothesis import settings

# Enough devices to test sharded programs, on any machine.
jax.config.update("jax_num_cpu_devices", 8)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--plans-for", metavar="TARGET", help="run tests/gpu on another GPU's kernels, like sm_80's"
    )
