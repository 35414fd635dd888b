"""Compiles the model's runtime, and kernels against it."""

import ctypes
import functools
import itertools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from jax_dotopt.codegen.source import definitions
from jax_dotopt.plan.target import TARGET_NAMES
from jax_dotopt.runtime.compiler import kernel_directory
from support.gpu_model.assembly import without_assembly
from support.host.compiler import TWINS, compile_library

_HERE = Path(__file__).parent
_RUNTIME_FLAGS = (
    "-O2 -march=native -fcf-protection=none -fno-strict-aliasing -fno-semantic-interposition"
    " -Wl,-Bsymbolic-functions"
)
# The sanitisers only insert calls, which the runtime answers in the place of their libraries.
_KERNEL_FLAGS = (
    "-gdwarf-4 -g1 -march=native -fno-exceptions -fno-strict-aliasing -fno-plt"
    " -fvisibility-inlines-hidden -fno-gnu-unique"  # kernels share names, but not constants
    " -fsanitize=kernel-address,integer-divide-by-zero,bounds,shift-exponent"
    " --param=asan-instrumentation-with-call-threshold=0 --param=asan-stack=0"
    " --param=asan-globals=0 -nodefaultlibs -Wl,--no-as-needed"
)
_CORE_REGISTERS, _MOST_REGISTERS, _MOST_THREADS = 65536, 248, 1024


class _Entry(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("call", "image", "image_end")),
        ("parameter_bytes", ctypes.POINTER(ctypes.c_uint32)),
    )


class Kernel(NamedTuple):
    entry: _Entry
    library: Path
    target: str  # the name of the GPU that the source is for
    most_threads: int
    registers: int  # that a thread starts with, if it takes all that its launch bounds allow

    @property
    def parameter_bytes(self):
        return tuple(itertools.takewhile(bool, self.entry.parameter_bytes))

    def with_source_lines(self, report):
        """The runtime gives the calls that led to a fault as offsets into the library."""

        @functools.cache
        def lines(offsets):
            command = [
                "addr2line",
                "--inlines",
                "--basenames",
                "-e",
                self.library,
                *offsets.split(),
            ]
            found = subprocess.run(command, capture_output=True, text=True, check=True).stdout
            places = re.findall(r"^(?!entry\.h|builtins\.h)\S+:\d+", found, re.MULTILINE)
            return f" ({' < '.join(places)})" if places else ""

        return re.sub(r" <calls ([^>]*)>", lambda calls: lines(calls[1]), report)


@functools.cache
def _workspace():
    """Holds the kernels' headers with twins in the place of some."""
    workspace = tempfile.TemporaryDirectory()
    shutil.copytree(kernel_directory(), workspace.name, dirs_exist_ok=True)
    for twins in (TWINS, _HERE / "device"):
        shutil.copytree(twins, workspace.name, dirs_exist_ok=True)
    return workspace


def _compile(source, flags, libraries=""):
    includes = _workspace().name, _HERE, kernel_directory().parent
    return compile_library(source, [*flags.split(), *libraries.split()], includes)


@functools.cache
def runtime():
    parts = sorted((_HERE / "runtime").glob("*.cc"))
    source = "".join(f'#include "runtime/{part.name}"\n' for part in parts)
    library = ctypes.CDLL(str(_compile(source, _RUNTIME_FLAGS)), ctypes.RTLD_GLOBAL)
    library.model_run.restype = ctypes.c_char_p
    return library


@functools.cache
def compile_kernel(source):
    runtime()
    target = next(
        (name for name in TARGET_NAMES if definitions(name)[0] in source.text.splitlines()), "sm_90"
    )
    lines = [
        *definitions(target),
        '#include "builtins.h"',
        '#include "entry.h"',
        '#line 1 "kernel.cu"',
    ]
    lines += [without_assembly(source.text), f"MODEL_ENTRY({source.name})"]
    library = _compile("\n".join(lines), _KERNEL_FLAGS, "-lm -lc -lgcc")
    bounds = re.search(r"__launch_bounds__\((\d+)(?:, (\d+))?\)", source.text)
    threads, blocks = map(int, bounds.groups("1")) if bounds else (_MOST_THREADS, 1)
    registers = min(_CORE_REGISTERS // (threads * blocks) // 8 * 8, _MOST_REGISTERS)
    entry = _Entry.in_dll(ctypes.CDLL(str(library)), "model_entry")
    return Kernel(entry, library, target, threads, registers)
