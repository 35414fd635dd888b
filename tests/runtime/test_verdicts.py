import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from jax_dotopt.runtime.verdicts import CrashError, fault_of


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("JAX_DOTOPT_CACHE_DIR", str(tmp_path))


def passing(launching):
    with launching():
        return ""


def crashing(launching):
    with launching():
        raise CrashError("illegal address")


def die(*, in_a_launch):
    script = f"""if True:
        import contextlib, os, jax_dotopt.runtime.verdicts as verdicts
        def check(launching):
            with launching():
                if {in_a_launch}: os._exit(9)
            os._exit(9)
        verdicts.fault_of("gpu", "dying", check)"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    child = subprocess.run([sys.executable, "-c", script], env=environment, check=False)
    assert child.returncode == 9


def test_a_launch_that_ends_its_process_stops_new_kernels_until_a_file_is_deleted():
    assert fault_of("gpu", "old", passing) == ""
    die(in_a_launch=True)
    fault = fault_of("gpu", "new", pytest.fail)
    assert "an earlier process ended" in fault
    assert fault_of("gpu", "old", pytest.fail) == fault_of("another gpu", "new", passing) == ""
    Path(re.search(r"delete (.*) to try again", fault)[1]).unlink()
    assert fault_of("gpu", "dying", passing) == ""


def test_a_process_that_ends_between_launches_is_not_held_against_any_kernel():
    die(in_a_launch=False)
    assert fault_of("gpu", "dying", passing) == ""


def test_a_crash_stops_new_kernels_but_not_a_check_afresh():
    assert fault_of("gpu", 1, passing) == ""
    fault = fault_of("gpu", 1, crashing, afresh=True)
    assert "did not run: illegal address" in fault
    assert fault_of("gpu", 2, passing, afresh=True) == ""
    assert fault_of("gpu", 1, pytest.fail) == fault_of("gpu", 3, pytest.fail) == fault


def test_a_launch_that_is_still_running_is_waited_for():
    started, may_end = threading.Event(), threading.Event()

    def slow(launching):
        with launching():
            started.set()
            may_end.wait()
        return "wrong"

    with ThreadPoolExecutor(3) as pool:
        pool.submit(fault_of, "gpu", 1, slow)
        started.wait()
        same = pool.submit(fault_of, "gpu", 1, pytest.fail)
        other = pool.submit(fault_of, "gpu", 2, passing)
        threading.Timer(0.1, may_end.set).start()
        assert (same.result(), other.result()) == ("wrong", "")


def test_verdicts_are_remembered_where_the_cache_cannot_be_written(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("JAX_DOTOPT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    for kernel, check in enumerate((passing, lambda _: "wrong", crashing)):
        assert fault_of("gpu", kernel, check) == fault_of("gpu", kernel, pytest.fail)
