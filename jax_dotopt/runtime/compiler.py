"""Kernel source to code objects, compiling each distinct kernel once."""

import functools
import hashlib
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path

from jax_dotopt.codegen.source import KernelSource
from jax_dotopt.plan.target import Target
from jax_dotopt.runtime import cache, clang, nvrtc
from jax_dotopt.runtime.code_object import CodeObject, CompileError, CompilerUnavailableError

__all__ = [
    "CodeObject",
    "CompileError",
    "CompilerUnavailableError",
    "compile_kernel",
    "compile_kernels",
    "compiler_version",
    "kernel_directory",
    "read_headers",
]

_ENTRY_FORMAT = 1  # Raise this when CodeObject.to_bytes changes.


def compiler_version(architecture: str = "sm_90") -> str:
    """The name and version of the compiler for this GPU, such as "NVRTC 13.0"."""
    if Target(architecture).is_amd:
        return clang.version()
    major, minor = nvrtc.version()
    return f"NVRTC {major}.{minor}"


def kernel_directory() -> Path:
    """The folder of device headers: inside the package when installed, else in the checkout."""
    here = Path(__file__).resolve().parent
    installed = here / "kernels"
    return installed if installed.is_dir() else here.parents[1] / "ffi" / "kernels"


@functools.cache
def compile_kernel(source: KernelSource) -> CodeObject:
    """The code for `source`: from memory, else from the disk cache, else from the compiler."""
    headers = read_headers(kernel_directory())
    compiler = clang if Target(source.architecture).is_amd else nvrtc
    version, options = compiler_version(source.architecture), compiler.options(source.architecture)
    inputs = [_ENTRY_FORMAT, version, options, headers, astuple(source)]
    key = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()
    if entry := cache.read_entry(key):
        return CodeObject.from_bytes(entry)
    code: CodeObject = compiler.compile_code(source, headers, options)
    cache.write_entry(key, code.to_bytes())
    return code


def compile_kernels(sources: Sequence[KernelSource]) -> list[CodeObject]:
    """The code for each source, in order. Distinct sources compile in parallel."""
    distinct = list(dict.fromkeys(sources))
    with ThreadPoolExecutor(max_workers=len(os.sched_getaffinity(0))) as pool:
        codes = dict(zip(distinct, pool.map(compile_kernel, distinct), strict=True))
    return [codes[source] for source in sources]


@functools.cache
def read_headers(directory: Path) -> dict[str, str]:
    return {
        path.relative_to(directory).as_posix(): path.read_text(encoding="utf-8")
        for path in sorted(directory.rglob("*.cuh"))
    }
