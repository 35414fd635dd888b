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

HANDLERS = {"cuda": _launcher.cuda_handlers(), "rocm": _launcher.hip_handlers()}


class FakeDriver:
    """The controls of libcuda.cc or libamdhip64.cc."""

    def __init__(self, library: ctypes.CDLL, adapter: ctypes.CDLL):
        self.library, self.adapter = library, adapter
        library.fake_take_log.restype = ctypes.c_char_p
        library.fake_thread_is_untouched.restype = ctypes.c_bool

    def take_calls(self) -> list[dict]:
        return [json.loads(line) for line in self.library.fake_take_log().splitlines()]

    def fail(self, call: str) -> None:
        self.library.fake_fail(call.encode())

    def use_device(self, ordinal: int) -> None:
        ctypes.c_int.in_dll(self.adapter, "adapter_device").value = ordinal

    def connect(self, handlers: dict) -> None:
        """Have XLA:CPU call `handlers`, with this driver's streams."""
        capsule_pointer = ctypes.pythonapi.PyCapsule_GetPointer
        capsule_pointer.restype = ctypes.c_void_p
        for stage, capsule in handlers.items():
            self._point(f"real_{stage}", capsule_pointer(ctypes.py_object(capsule), None))
        for name in ("stream", "thread_is_untouched"):
            self._point(name, ctypes.cast(self.library[f"fake_{name}"], ctypes.c_void_p).value)

    def _point(self, name: str, address: int) -> None:
        ctypes.c_void_p.in_dll(self.adapter, f"adapter_{name}").value = address


def load(path: Path) -> ctypes.CDLL:
    """Builds the source of that name. Whoever opens a library of that name then gets this one."""
    includes = [find_nvidia_header_directory("cudart"), jax.ffi.include_dir()]
    subprocess.run(
        [
            *("c++", "-std=c++20", "-shared", "-fPIC", "-w", f"-Wl,-soname,{path.name}"),
            *(f"-I{directory}" for directory in includes),
            Path(__file__).with_name(f"{path.name.partition('.')[0]}.cc"),
            *("-ldl", "-o", path),
        ],
        check=True,
    )
    return ctypes.CDLL(str(path))


@pytest.fixture(scope="session")
def library_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lib")


@pytest.fixture(scope="session")
def drivers(library_folder):
    adapter = load(library_folder / "cpu_adapter.so")
    names = {"cuda": "libcuda.so.1", "rocm": "libamdhip64.so.7"}
    fakes = {key: FakeDriver(load(library_folder / name), adapter) for key, name in names.items()}
    fakes["cuda"].connect(HANDLERS["cuda"])  # Registration asks a handler for its metadata.
    stages = {
        stage: jax.ffi.pycapsule(adapter[f"adapter_{stage}"])
        for stage in ("instantiate", "execute")
    }
    jax.devices()  # XLA:CPU takes a bundle of stages only once it has started.
    jax.ffi.register_ffi_target(CALL_TARGET, stages, platform="cpu")
    return fakes


@pytest.fixture
def platform():
    return "cuda"


@pytest.fixture
def driver(drivers, platform):
    driver = drivers[platform]
    driver.connect(HANDLERS[platform])
    driver.fail("")
    driver.use_device(0)
    driver.take_calls()
    yield driver
    # Nothing may leave its context current or its capture mode set, even when it fails.
    assert ctypes.c_int.in_dll(driver.adapter, "adapter_threads_left_changed").value == 0
    assert driver.library.fake_thread_is_untouched()
