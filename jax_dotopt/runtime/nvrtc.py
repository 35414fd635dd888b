"""CUDA source to a cubin, through NVRTC."""

import ctypes
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jax_dotopt.codegen.source import KernelSource
from jax_dotopt.runtime.code_object import CodeObject, CompileError, CompilerUnavailableError


@functools.cache
def version() -> tuple[int, int]:
    try:
        from cuda.bindings import nvrtc

        major, minor = _call(nvrtc.nvrtcVersion)
        _load_builtins(major, minor)
    except (ImportError, OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise CompilerUnavailableError(
            f"NVRTC cannot be loaded ({cause}); install jax-dotopt with its cuda12 or cuda13 "
            "extra, whichever matches JAX, or with its nvrtc extra on a machine with no GPU."
        ) from error
    return major, minor


def options(architecture: str) -> tuple[str, ...]:
    return (
        f"--gpu-architecture={architecture}",
        "-std=c++20",
        "--fmad=false",  # Contraction would skip a rounding that the user's program has.
        "-default-device",
        "--ptxas-options=-v",
        # A hit in NVRTC's own cache would skip ptxas, and so its report.
        *(["--no-cache"] if version() >= (12, 9) else []),
    )


def compile_code(
    source: KernelSource, headers: Mapping[str, str], flags: Sequence[str]
) -> CodeObject:
    from cuda.bindings import nvrtc

    [program] = _call(
        nvrtc.nvrtcCreateProgram,
        source.text.encode(),
        f"{source.name}.cu".encode(),
        len(headers),
        [text.encode() for text in headers.values()],
        [path.encode() for path in headers],
    )
    try:
        [status] = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        log = _text(_output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
        if status:
            raise CompileError(f"{source.name} does not compile ({status.name}):\n{log}")
        image = _output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        ptx = _text(_output(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    if not image:
        raise CompileError(f"{source.architecture} gives no cubin; name a real GPU, like sm_90a.")
    return CodeObject(source.name, image, log, _parameter_bytes(ptx, source.name))


def _load_builtins(major: int, minor: int) -> None:
    """Load the library that NVRTC opens by bare name, and that a wheel keeps off the search path.

    cuda.bindings does so only if it is first to load NVRTC, but JAX's CUDA plugin usually is.
    """
    from cuda.pathfinder import load_nvidia_dynamic_lib

    if library := load_nvidia_dynamic_lib("nvrtc").abs_path:
        builtins = Path(library).with_name(f"libnvrtc-builtins.so.{major}.{minor}")
        if builtins.exists():
            ctypes.CDLL(str(builtins))


def _parameter_bytes(ptx: str, name: str) -> tuple[int, ...]:
    entry = re.search(rf"\.entry {re.escape(name)}\((.*?)\)", ptx, re.DOTALL)
    if entry is None:
        raise CompileError(f'the source has no extern "C" __global__ function named {name}.')
    parameters = re.findall(r"\.[bfsu](\d+) [^,\[]*(?:\[(\d+)\])?", entry[1])
    return tuple(int(bits) // 8 * int(length or 1) for bits, length in parameters)


def _call(function: Callable[..., Any], *arguments: object) -> list[Any]:
    status, *results = function(*arguments)
    if status:
        raise CompileError(f"{function.__name__} failed with {status.name}.")
    return results


def _output(program: object, get_size: Callable[..., Any], get: Callable[..., Any]) -> bytes:
    [size] = _call(get_size, program)
    output = bytearray(size)
    if size:
        _call(get, program, output)
    return bytes(output)


def _text(output: bytes) -> str:
    return output.rstrip(b"\0").decode(errors="replace")
