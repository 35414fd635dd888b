import re
from dataclasses import replace

import pytest

from jax_dotopt.codegen.source import KernelSource, definitions
from jax_dotopt.runtime import _launcher, clang
from jax_dotopt.runtime.compiler import CompileError, CompilerUnavailableError, compile_kernel
from support.amd import amd_assembly, amd_code, amd_resources, require_amd_compiler

pytestmark = pytest.mark.usefixtures("cache_path")


def kernel(body="", parameters="float* x", architecture="gfx942"):
    lines = [*definitions(architecture), '#include "types.cuh"', "using namespace dotopt;"]
    entry = f'extern "C" __global__ void entry({parameters}) {{ {body} }}'
    return KernelSource("entry", "\n".join([*lines, entry]), architecture)


def forget_the_compiler():
    for function in (compile_kernel, clang.executable, clang.version):
        function.cache_clear()


@pytest.fixture(autouse=True)
def compiler():
    require_amd_compiler()
    forget_the_compiler()
    yield
    forget_the_compiler()


@pytest.mark.parametrize(
    ("architecture", "machine"), [("gfx90a", 0x3F), ("gfx942", 0x4C), ("gfx950", 0x4F)]
)
def test_the_image_is_linked_and_suits_any_mode_of_its_gpu(architecture, machine):
    """The numbers are those of the ELF header in LLVM's "User Guide for AMDGPU Backend"."""
    image = amd_code(kernel(architecture=architecture)).image
    hsa, version_5, shared_object, any_xnack, any_sramecc = 64, 3, 3, 0x100, 0x400
    assert (image[:4], image[7], image[8], image[16]) == (b"\x7fELF", hsa, version_5, shared_object)
    assert int.from_bytes(image[48:52], "little") == machine | any_xnack | any_sramecc


def test_parameter_sizes_leave_out_the_hidden_ones():
    parameters = "u32* __restrict__ x, bool b, short c, double d, const Vector<u64, 3, 8> table"
    code = amd_code(kernel("*x = blockDim.x;", parameters))
    assert "hidden_group_size_x" in code.log
    assert code.parameter_bytes == (8, 1, 2, 8, 24)


def test_a_product_is_rounded_before_it_is_added_and_subnormals_are_kept():
    source = kernel("x[0] = x[1] * x[2] + x[3]; x[4] = __builtin_canonicalizef(0x1p-140f);")
    assembly = amd_assembly(source)
    assert re.findall(r"v_(mul|add|fma|mac|mad)\w*_f32", assembly) == ["mul", "add"]
    assert ", 0x200\n" in assembly  # the bits of that subnormal


def test_the_report_shows_scratch_memory():
    body = "volatile float local[100]; local[threadIdx.x] = 1; *x = local[blockIdx.x];"
    assert amd_resources(kernel(body))["private_segment_fixed_size"] >= 400


def test_a_kernel_compiles_once_for_each_clang_and_to_the_same_image(monkeypatch, cache_path):
    first = compile_kernel(kernel())
    forget_the_compiler()
    with monkeypatch.context() as patch:
        patch.delattr(clang, "compile_code")
        assert compile_kernel(kernel()) == first
    forget_the_compiler()
    with monkeypatch.context() as patch:
        patch.setattr(clang, "version", lambda: "clang version 99")
        assert compile_kernel(kernel()) == first
    assert len(list(cache_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (kernel("*x = nonsense;"), r"(?s)entry does not compile.*undeclared identifier 'nonsense'"),
        (replace(kernel(), name="other"), "no .* function named other"),
    ],
)
def test_a_refusal_says_why(source, message):
    with pytest.raises(CompileError, match=message):
        compile_kernel(source)


@pytest.mark.parametrize(
    ("chosen", "cause"), [("", "JAX has not loaded ROCm"), ("no-such-clang", "no-such-clang")]
)
def test_a_missing_compiler_names_the_cause_and_the_fix(monkeypatch, chosen, cause):
    monkeypatch.setenv("JAX_DOTOPT_CLANG", chosen)
    monkeypatch.setattr(_launcher, "hip_library_path", lambda: None)
    with pytest.raises(CompilerUnavailableError, match=f"{cause}.*set JAX_DOTOPT_CLANG"):
        compile_kernel(kernel())
