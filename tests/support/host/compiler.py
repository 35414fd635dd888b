"""Compiles device code for the CPU, with a twin in the place of each header of instructions."""

import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

from jax_dotopt.codegen.source import definitions
from jax_dotopt.runtime.compiler import kernel_directory

TWINS = Path(__file__).parent
_LIBRARIES = TWINS.parents[2] / "build" / "test-libraries"
_PORTABLE = ("*.cuh", "dot/tile.cuh", "hopper/boxes.cuh", "amd/arithmetic.cuh", "amd/scalar.cuh")
_FLAGS = (
    "-x c++ -std=c++20 -O1 -shared -fPIC -ffp-contract=off -D__device__= -D__forceinline__=inline"
)


@functools.cache
def _toolchain_digest():
    """Of the compiler, what it makes of this CPU, and every file that a source can include."""
    macros = ["c++", "-march=native", "-dM", "-E", "-x", "c++", os.devnull]
    digest = hashlib.sha256(subprocess.check_output(macros))
    for folder in (kernel_directory().parent, TWINS.parent):
        for path in sorted(folder.rglob("*")):
            if path.suffix in (".h", ".cuh", ".cc"):
                digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()


def compile_library(source, flags, includes):
    """Libraries are kept, since compiling them takes most of these tests' time."""
    options = [*_FLAGS.split(), "-", *flags]
    key = hashlib.sha256(repr((_toolchain_digest(), source, options)).encode()).hexdigest()
    library = _LIBRARIES / f"{key}.so"
    if not library.exists():
        _LIBRARIES.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        command = ["c++", *options, *(f"-I{folder}" for folder in includes), "-o", partial]
        subprocess.run(command, input=source, text=True, check=True)
        partial.replace(library)
    return library


def _with_arithmetic_of(target, source):
    """Everything but the arithmetic stays Hopper's."""
    layer = "amd" if target.startswith("gfx") else "ptx"
    macros = ("DOTOPT_SM", "DOTOPT_GFX", "DOTOPT_LAYER")
    lines = [
        '#include "types.cuh"',
        *(f'#pragma push_macro("{macro}")\n#undef {macro}' for macro in macros),
        *definitions(target),
        f"#define DOTOPT_LAYER(name) DOTOPT_QUOTED({layer}/name.cuh)",
        '#include "packed.cuh"',
        *(f'#pragma pop_macro("{macro}")' for macro in macros),
    ]
    return "\n".join([*lines, source])


def compile_for_host(source, arithmetic_of="sm_90"):
    source = _with_arithmetic_of(arithmetic_of, source)
    with tempfile.TemporaryDirectory() as folder:
        kernels = kernel_directory()
        for portable in _PORTABLE:  # away from ptx/
            for path in kernels.glob(portable):
                (copy := folder / path.relative_to(kernels)).parent.mkdir(exist_ok=True)
                shutil.copy(path, copy)
        return ctypes.CDLL(str(compile_library(source, [], [TWINS, folder])))
