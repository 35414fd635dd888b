"""The handlers' HIP half, over the fake libamdhip64."""

import struct

import jax.numpy as jnp
import pytest
from runtime.fake_driver.calls import (
    BUFFER_BYTES,
    RESULT,
    TILE,
    calls_of,
    fails_with,
    launch_of,
    new_code,
    run,
)

from jax_dotopt.plan.steps import Address, Launch, Memset, PointerTable, Scalar
from jax_dotopt.runtime import clang
from jax_dotopt.runtime.launcher import launch_count

pytestmark = pytest.mark.usefixtures("driver")


@pytest.fixture
def platform():
    return "rocm"


def test_a_launch_reaches_hip_as_written(driver):
    code = new_code(1, 8, 11, 16)
    operand = jnp.zeros(BUFFER_BYTES, jnp.uint8)
    table = PointerTable((Address(0, 1), RESULT))
    arguments = Scalar(b"\xfe"), Address(1, 48), Scalar(b"eleven byte"), table
    result = run([Launch(code.name, (6, 9, 8), (64, 2, 4), arguments, 65536)], [code], operand)
    x, y = operand.unsafe_buffer_pointer(), result.unsafe_buffer_pointer()
    values = b"\xfe", struct.pack("P", y + 48), b"eleven byte", struct.pack("2P", x + 1, y)
    assert calls_of(driver, "launch") == [
        {
            "call": "launch",
            "kernel": code.name,
            "device": 0,
            "grid": [6, 9, 8],
            "block": [64, 2, 4],
            "shared_bytes": 65536,
            "arguments": [value.hex() for value in values],
        }
    ]


@pytest.mark.parametrize(
    ("arguments", "options", "problem"),
    [
        ((TILE,), {}, "AMD GPUs have no tensor maps"),
        ((), {"cluster": (1, 2, 1)}, "AMD GPUs have no clusters"),
        ((), {"dependent": True}, "AMD GPUs have no dependent launches"),
        ((), {"shared_bytes": 65537}, "hipModuleLaunchKernel failed with hipErrorInvalidValue"),
    ],
)
def test_what_amd_lacks_is_an_error(driver, arguments, options, problem):
    code = new_code(*[128] * len(arguments))
    with fails_with(f"step 0: kernel {code.name}: {problem}"):
        run([launch_of(code, *arguments, **options)], [code])
    assert calls_of(driver, "launch") == []


@pytest.mark.parametrize(
    "hip_call",
    [
        "hipStreamGetDevice",
        "hipGetDevice",
        "hipSetDevice",
        "hipMemsetAsync",
        "hipModuleLoadData",
        "hipModuleGetFunction",
        "hipModuleLaunchKernel",
    ],
)
def test_an_error_of_hips_names_the_call(driver, hip_call):
    code = new_code()
    steps = [Memset(RESULT, 4), launch_of(code)]
    driver.use_device(1)
    driver.fail(hip_call)
    with fails_with(f"{hip_call} failed with hipErrorUnknown.*{code.name}"):
        run(steps, [code])
    driver.fail("")
    run(steps, [code])
    assert launch_count(code.name) == 1


def test_the_compiler_is_that_of_the_loaded_rocm(library_folder, monkeypatch):
    monkeypatch.delenv("JAX_DOTOPT_CLANG", raising=False)
    assert clang.executable() == str(library_folder / "llvm/bin/amdclang")
