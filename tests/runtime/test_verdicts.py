import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from jax_dotopt.runtime.verdicts import fault_of


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("JAX_DOTOPT_CACHE_DIR", str(tmp_path))


def test_a_check_that_ends_its_process_is_not_run_again():
    dying = "import os, jax_dotopt.runtime.verdicts as v; v.fault_of([1], lambda: os._exit(9))"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    child = subprocess.run([sys.executable, "-c", dying], env=environment, check=False)
    assert child.returncode == 9
    assert "an earlier process ended" in fault_of([1], pytest.fail)
    assert fault_of([1], str, afresh=True) == fault_of([1], pytest.fail) == ""


def test_a_check_that_is_still_running_is_waited_for():
    started, may_end = threading.Event(), threading.Event()

    def slow():
        started.set()
        may_end.wait()
        return "wrong"

    with ThreadPoolExecutor(2) as pool:
        pool.submit(fault_of, [1], slow)
        started.wait()
        second = pool.submit(fault_of, [1], pytest.fail)
        threading.Timer(0.1, may_end.set).start()
        assert second.result() == "wrong"


def test_a_cache_that_cannot_be_written_keeps_nothing(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("JAX_DOTOPT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert [fault_of([1], lambda: "wrong"), fault_of([1], str)] == ["wrong", ""]
