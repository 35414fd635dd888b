import os
import subprocess
import sys
from pathlib import Path


def test_launcher_and_device_queries_against_a_fake_driver(tmp_path):
    """A process keeps the first libcuda that it loads, so these checks need their own."""
    checks = sorted((Path(__file__).parent / "fake_driver").glob("check_*.py"))
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'checks'}"]
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_DOTOPT_CACHE_DIR": str(tmp_path / "cache"),
    }
    subprocess.run([sys.executable, "-m", "pytest", *options, *checks], env=environment, check=True)
