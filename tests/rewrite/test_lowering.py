import dataclasses
from functools import partial
from types import SimpleNamespace

import jax
import pytest

import jax_dotopt
from jax_dotopt.ops import fused
from jax_dotopt.rewrite import hook, lowering
from support.cases import Case
from support.programs import Q, S, X, dot


def test_a_kernel_with_too_few_registers_to_share_out_is_never_launched(monkeypatch):
    case, compile_kernel = Case(m=128, k=8192, n=28672), fused.compile_kernel

    def stingy(source):
        code = compile_kernel(source)
        assert "Used 168 registers" in code.log
        return dataclasses.replace(code, log=code.log.replace("Used 168", "Used 160"))

    monkeypatch.setattr(fused, "compile_kernel", stingy)
    traced = jax.jit(case.fn).trace(*case.abstract_arguments())
    with jax_dotopt.enabled(True), pytest.warns(RuntimeWarning, match="168 registers"):
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "dotopt_launch" not in text


def gpu(capability, cores=0):
    return SimpleNamespace(device_kind="a GPU", compute_capability=capability, core_count=cores)


@pytest.mark.parametrize(
    ("platform", "devices", "name", "cores"),
    [
        ("rocm", [gpu("gfx942", 38)] * 2, "gfx942", 38),  # a partition of an MI300X
        (None, [gpu("gfx950", 32)], "gfx950", 32),
        ("rocm", [gpu("gfx1100", 48)], "gfx1100", 48),
        ("rocm", [gpu("gfx90a"), gpu("gfx942")], "a mix of different GPUs", None),
        ("rocm", [gpu("9.0")], "gfx942", None),
        ("cuda", [gpu("gfx942")], "sm_90", None),
    ],
)
def test_the_target_is_a_gpu_of_the_platform(platform, devices, name, cores):
    target = lowering.default_target(platform, SimpleNamespace(local_devices=lambda: devices))
    assert target.name == name
    assert cores in (None, target.cores)


@pytest.mark.parametrize(("platform", "name"), [("rocm", "sm_90"), ("cuda", "gfx942")])
def test_a_target_of_the_other_vendor_leaves_the_dot_to_xla(monkeypatch, platform, name):
    monkeypatch.setenv("JAX_DOTOPT_TARGET", name)
    hook.warn_once.cache_clear()
    traced = jax.jit(partial(dot)).trace(X, Q, S)
    with jax_dotopt.enabled(True), pytest.warns(RuntimeWarning, match=f"lowered for {platform}"):
        assert "dotopt_launch" not in traced.lower(lowering_platforms=(platform,)).as_text()
