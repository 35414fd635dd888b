import subprocess
import sys
import threading
from dataclasses import replace

import pytest
from cuda.bindings import nvrtc as bindings
from cuda.pathfinder import load_nvidia_dynamic_lib

from jax_dotopt.codegen.source import KernelSource
from jax_dotopt.runtime import compiler, nvrtc
from jax_dotopt.runtime.compiler import (
    CompileError,
    CompilerUnavailableError,
    compile_kernel,
    compile_kernels,
    compiler_version,
)

pytestmark = pytest.mark.usefixtures("cache_path")


def kernel(body: str = "", parameters: str = "float* x", preamble: str = "") -> KernelSource:
    text = f'{preamble}\nextern "C" __global__ void entry({parameters}) {{ {body} }}'
    return KernelSource("entry", text, "sm_90a")


def forget_all_but_the_disk() -> None:
    compile_kernel.cache_clear()
    compiler.read_headers.cache_clear()


@pytest.fixture(autouse=True)
def headers(tmp_path, monkeypatch):
    """An empty folder that stands in for ffi/kernels."""
    directory = tmp_path / "kernels"
    (directory / "ptx").mkdir(parents=True)
    monkeypatch.setattr(compiler, "kernel_directory", lambda: directory)
    forget_all_but_the_disk()
    return directory


@pytest.fixture
def compiled(monkeypatch):
    """The sources that have reached NVRTC."""
    sources = []
    compile_code = nvrtc.compile_code

    def recording(source, *arguments):
        sources.append(source)
        return compile_code(source, *arguments)

    monkeypatch.setattr(nvrtc, "compile_code", recording)
    return sources


def test_the_result_is_a_cubin_with_its_report():
    code = compile_kernel(kernel("*x = 1;"))
    assert code.name == "entry"
    assert code.image.startswith(b"\x7fELF")
    assert "0 bytes spill stores" in code.log
    assert code.key != compile_kernel(kernel("*x = 2;")).key


@pytest.mark.parametrize(
    ("parameters", "sizes"),
    [
        ("", ()),
        ("const float* __restrict__ a, bool b, short c, int d, double e", (8, 1, 2, 4, 8)),
        ("const __grid_constant__ Map map, Table table", (128, 24)),
    ],
)
def test_parameter_sizes_are_known(parameters, sizes):
    types = "struct alignas(64) Map { char opaque[128]; }; struct Table { int* at[3]; };"
    assert compile_kernel(kernel("", parameters, types)).parameter_bytes == sizes


def test_a_product_is_rounded_before_it_is_added():
    written = compile_kernel(kernel("x[0] = x[1] * x[2] + x[3];"))
    rounded = compile_kernel(kernel("x[0] = __fadd_rn(__fmul_rn(x[1], x[2]), x[3]);"))
    assert written.image == rounded.image


def test_headers_are_found_by_their_path(headers):
    (headers / "ptx/one.cuh").write_text("#pragma once\nconsteval int One() { return 1; }")
    (headers / "two.cuh").write_text('#include "ptx/one.cuh"\nint Two() { return 2 * One(); }')
    preamble = '#include "two.cuh"\n#include "ptx/one.cuh"\nstatic_assert(One() == 1);'
    assert compile_kernel(kernel("*x = Two();", preamble=preamble)).image


def test_a_kernel_compiles_once(compiled):
    first = compile_kernel(kernel())
    assert compile_kernel(kernel()) is first
    forget_all_but_the_disk()
    assert compile_kernel(kernel()) == first
    assert len(compiled) == 1


@pytest.mark.parametrize("changed", ["text", "architecture", "header", "options", "compiler"])
def test_whatever_affects_the_code_is_in_the_key(compiled, headers, monkeypatch, changed):
    source = kernel()
    (headers / "a.cuh").write_text("// before")
    compile_kernel(source)
    forget_all_but_the_disk()
    match changed:
        case "text":
            source = kernel("*x = 1;")
        case "architecture":
            source = replace(source, architecture="sm_80")
        case "header":
            (headers / "a.cuh").write_text("// after")
        case "options":
            options = (*nvrtc.options(source.architecture), "-lineinfo")
            monkeypatch.setattr(nvrtc, "options", lambda _: options)
        case "compiler":
            monkeypatch.setattr(compiler, "compiler_version", lambda _: "NVRTC 99.0")
    compile_kernel(source)
    assert len(compiled) == 2


def test_a_corrupt_entry_is_compiled_again_and_repaired(compiled, cache_path):
    image = compile_kernel(kernel()).image
    [entry] = cache_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    for _ in range(2):
        forget_all_but_the_disk()
        assert compile_kernel(kernel()).image == image
    assert len(compiled) == 2


def test_distinct_sources_compile_once_and_keep_their_order(compiled):
    a, b = kernel("*x = 1;"), kernel("*x = 2;")
    assert compile_kernels([a, b, a]) == [compile_kernel(source) for source in (a, b, a)]
    assert len(compiled) == 2
    assert compile_kernels([]) == []


def test_sources_compile_at_the_same_time(monkeypatch):
    both_started = threading.Barrier(2, timeout=30)
    monkeypatch.setattr(compiler.os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(compiler, "compile_kernel", lambda _: both_started.wait())
    assert sorted(compile_kernels([kernel("*x = 1;"), kernel("*x = 2;")])) == [0, 1]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (kernel("*x = nonsense;"), r'(?s)entry does not compile.*"nonsense" is undefined'),
        (replace(kernel(), name="other"), "no .* function named other"),
        (replace(kernel(), architecture="compute_90"), "compute_90 gives no cubin"),
    ],
)
def test_a_refusal_says_why(source, message):
    with pytest.raises(CompileError, match=message):
        compile_kernels([source])


def test_the_version_names_the_compiler():
    _, major, minor = bindings.nvrtcVersion()
    assert compiler_version() == f"NVRTC {major}.{minor}"


def test_a_missing_compiler_names_the_cause_and_the_fix(monkeypatch):
    def not_found():
        raise RuntimeError("no libnvrtc.so")

    monkeypatch.setattr(bindings, "nvrtcVersion", not_found)
    nvrtc.version.cache_clear()
    with pytest.raises(CompilerUnavailableError, match=r"no libnvrtc\.so.*cuda12 or cuda13"):
        compile_kernel(kernel())


def test_nvrtc_works_when_something_else_loaded_it_first():
    """JAX's CUDA plugin does."""
    script = f"""
import ctypes
ctypes.CDLL({load_nvidia_dynamic_lib("nvrtc").abs_path!r})
from jax_dotopt.codegen.source import KernelSource
from jax_dotopt.runtime.compiler import compile_kernel
compile_kernel({kernel()!r})
"""
    subprocess.run([sys.executable, "-c", script], check=True)
