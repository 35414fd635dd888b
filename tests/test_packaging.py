"""A wheel, built from the sdist as pip would, and used away from the checkout."""

import os
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]

PRINT_KERNEL_DIRECTORY = """
from jax_dotopt.runtime import compiler, launcher
launcher.register("cuda")
print(compiler.kernel_directory())
"""


def build(kind: str, source: Path, destination: Path) -> Path:
    script = f"from scikit_build_core import build; build.build_{kind}({str(destination)!r})"
    unoptimised = os.environ | {"SKBUILD_CMAKE_BUILD_TYPE": "None"}  # which builds sooner
    subprocess.run([sys.executable, "-c", script], cwd=source, env=unoptimised, check=True)
    [archive] = destination.iterdir()
    return archive


def headers_in(directory: Path) -> dict[Path, bytes]:
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.cuh")}


def test_a_wheel_holds_the_launcher_and_the_kernel_headers(tmp_path):
    with tarfile.open(build("sdist", ROOT, tmp_path / "sdist")) as sdist:
        sdist.extractall(tmp_path / "source", filter="data")
    [source] = (tmp_path / "source").iterdir()
    installed = tmp_path.resolve() / "installed"
    with zipfile.ZipFile(build("wheel", source, tmp_path / "wheel")) as wheel:
        wheel.extractall(installed)

    # -S skips the hook of an editable install, which would import the checkout instead.
    output = subprocess.check_output(
        [sys.executable, "-S", "-c", PRINT_KERNEL_DIRECTORY],
        cwd=installed,
        env=os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")},
        text=True,
    )
    kernels = Path(output.strip())
    assert kernels.is_relative_to(installed)
    assert headers_in(kernels) == headers_in(ROOT / "ffi" / "kernels") != {}
    assert (installed / "jax_dotopt" / "py.typed").exists()
