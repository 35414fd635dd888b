"""Compiles for AMD GPUs as the product does, but with a clang that has no ROCm beside it."""

import os
import re
import shutil
import subprocess

import pytest

from jax_dotopt.runtime.compiler import compile_kernel

_CLANG = os.environ.setdefault("JAX_DOTOPT_CLANG", "clang-22")
_DISASSEMBLER = "llvm-objdump-22"


def require_amd_compiler():
    """Skips the test if a tool is missing, unless REQUIRE_AMD_COMPILER is set, as in CI."""
    for tool in (_CLANG, _DISASSEMBLER):
        if not shutil.which(tool):
            give_up = pytest.fail if os.environ.get("REQUIRE_AMD_COMPILER") else pytest.skip
            give_up(f"needs {tool}")


def amd_code(source):
    require_amd_compiler()
    code = compile_kernel(source)
    assert "warning:" not in code.log, code.log
    return code


def amd_assembly(source):
    """The code object's instructions, one a line, and then its metadata."""
    code = amd_code(source)
    listing = subprocess.check_output([_DISASSEMBLER, "--disassemble", "-"], input=code.image)
    return re.sub(r" *//.*", "", listing.decode()) + code.log


def amd_resources(source):
    """The metadata's numbers by name, such as "vgpr_count" and "vgpr_spill_count".

    "private_segment_fixed_size" is a lane's bytes of scratch memory.
    """
    numbers = re.findall(r"^  [ -] \.(\w+): +(\d+)$", amd_code(source).log, re.MULTILINE)
    return {name: int(value) for name, value in numbers}
