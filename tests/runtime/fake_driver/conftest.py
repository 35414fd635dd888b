"""Fixtures for the check_*.py files, which test_fake_driver.py runs in a process of their own."""

import ctypes
import json
import subprocess
from pathlib import Path

import jax
import pytest
from cuda.pathfinder import find_nvidia_header_directory

from jax_dotopt.runtime import _launcher
from jax_dotopt.runtime.launcher import CALL_TARGET


class FakeDriver:
    """The controls of libcuda.cc."""

    def __init__(self, library: ctypes.CDLL):
        self.library = library
        library.fake_take_log.restype = ctypes.c_char_p
        library.fake_thread_is_untouched.restype = ctypes.c_bool

    def take_calls(self) -> list[dict]:
        return [json.loads(line) for line in self.library.fake_take_log().splitlines()]

    def fail(self, call: str) -> None:
        self.library.fake_fail(call.encode())

    def capture(self, on: bool) -> None:
        self.library.fake_capture(on)

    def use_device(self, ordinal: int) -> None:
        ctypes.c_int.in_dll(self.library, "adapter_device").value = ordinal


@pytest.fixture(scope="session")
def fake_library(tmp_path_factory):
    """Loaded under the real driver's name, so that whoever opens that gets this."""
    path = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    includes = [find_nvidia_header_directory("cudart"), jax.ffi.include_dir()]
    subprocess.run(
        [
            *("c++", "-std=c++20", "-shared", "-fPIC", "-w", f"-Wl,-soname,{path.name}"),
            *(f"-I{directory}" for directory in includes),
            *Path(__file__).parent.glob("*.cc"),
            *("-ldl", "-o", path),
        ],
        check=True,
    )
    library = ctypes.CDLL(str(path))
    capsule_pointer = ctypes.pythonapi.PyCapsule_GetPointer
    capsule_pointer.restype = ctypes.c_void_p
    for stage, capsule in _launcher.cuda_handlers().items():
        handler = capsule_pointer(ctypes.py_object(capsule), None)
        ctypes.c_void_p.in_dll(library, f"adapter_real_{stage}").value = handler
    stages = {
        stage: jax.ffi.pycapsule(library[f"adapter_{stage}"])
        for stage in ("instantiate", "execute")
    }
    jax.devices()  # XLA:CPU takes a bundle of stages only once it has started.
    jax.ffi.register_ffi_target(CALL_TARGET, stages, platform="cpu")
    return library


@pytest.fixture
def driver(fake_library):
    driver = FakeDriver(fake_library)
    driver.fail("")
    driver.capture(False)
    driver.use_device(0)
    driver.take_calls()
    yield driver
    # Nothing may leave its context current or its capture mode set, even when it fails.
    assert ctypes.c_int.in_dll(fake_library, "adapter_threads_left_changed").value == 0
    assert fake_library.fake_thread_is_untouched()
