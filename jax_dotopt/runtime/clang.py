"""HIP source to an AMD code object, through the clang that comes with ROCm.

Unlike hipRTC it runs in processes of its own, so a crash cannot end the user's program.
"""

import functools
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from jax_dotopt.codegen.source import KernelSource
from jax_dotopt.runtime.code_object import CodeObject, CompileError, CompilerUnavailableError

_CODE_OBJECT_VERSION = "-mcode-object-version=5"  # Every ROCm from 6.0 loads it.
_ADVICE = "install ROCm's rocm-llvm package, or set JAX_DOTOPT_CLANG to a clang with lld beside it."


@functools.cache
def executable() -> str:
    """JAX_DOTOPT_CLANG, else the clang of the ROCm that JAX has loaded."""
    if chosen := os.environ.get("JAX_DOTOPT_CLANG"):
        return chosen
    from jax_dotopt.runtime import _launcher

    if library := _launcher.hip_library_path():
        return str(Path(library).parent / "llvm" / "bin" / "amdclang")
    raise CompilerUnavailableError(f"JAX has not loaded ROCm, whose clang is needed; {_ADVICE}")


@functools.cache
def version() -> str:
    try:
        banner = subprocess.check_output([executable(), "--version"], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise CompilerUnavailableError(f"clang cannot be run ({error}); {_ADVICE}") from error
    return banner.partition("\n")[0]


def options(architecture: str) -> tuple[str, ...]:
    return (
        f"--offload-arch={architecture}",  # without suffixes: for any mode of xnack and sramecc
        _CODE_OBJECT_VERSION,
        *("-std=c++20", "-O3", "-Wall"),
        "-ffp-contract=off",  # Contraction would skip a rounding that the user's program has.
        "-fno-gpu-flush-denormals-to-zero",
        *("--cuda-device-only", "--no-gpu-bundle-output", "-nogpuinc", "-nogpulib"),
        "-fuse-cuid=none",  # or the image would depend on where it was compiled
    )


def compile_code(
    source: KernelSource, headers: Mapping[str, str], flags: Sequence[str]
) -> CodeObject:
    """Goes by way of assembly, which ends with the kernel's parameters and registers as text."""
    with tempfile.TemporaryDirectory(prefix="jax_dotopt-") as directory:
        folder = Path(directory)
        for path, text in {**headers, "kernel.hip": source.text}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")
        warnings = _run(source, folder, *flags, "-I.", "-S", "kernel.hip", "-o", "kernel.s")
        target = "--target=amdgcn-amd-amdhsa", f"-mcpu={source.architecture}", _CODE_OBJECT_VERSION
        _run(source, folder, *target, "-nogpulib", "kernel.s", "-o", "kernel.co")
        report = _report((folder / "kernel.s").read_text(encoding="utf-8"), source.name)
        image = (folder / "kernel.co").read_bytes()
    return CodeObject(source.name, image, warnings + report, _parameter_bytes(report))


def _run(source: KernelSource, folder: Path, *arguments: str) -> str:
    command = [executable(), "--no-default-config", "-fno-crash-diagnostics", *arguments]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise CompileError(f"{source.name} does not compile ({version()}):\n{finished.stderr}")
    return finished.stderr


def _report(assembly: str, name: str) -> str:
    """The kernel's entry in the code object's metadata."""
    _, _, kernels = assembly.partition("\namdhsa.kernels:\n")
    for entry in re.findall(r"^  - .*\n(?:    .*\n)*", kernels, re.MULTILINE):
        if re.search(rf"\.symbol: +{re.escape(name)}\.kd\n", entry):
            return str(entry)
    raise CompileError(f'the source has no extern "C" __global__ function named {name}.')


def _parameter_bytes(report: str) -> tuple[int, ...]:
    """HIP itself fills in the hidden parameters."""
    parameters = re.findall(r"\.size: +(\d+)\n +\.value_kind: +(\w+)", report)
    return tuple(int(size) for size, kind in parameters if not kind.startswith("hidden_"))
