import dataclasses
import inspect
from functools import partial
from types import SimpleNamespace

import jax
import pytest
from jax._src.interpreters import mlir

import jax_dotopt
from jax_dotopt import config
from jax_dotopt.ops import fused
from jax_dotopt.rewrite import hook, lowering
from support.amd import require_amd_compiler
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


def rocm_text(fn):
    require_amd_compiler()
    return jax.jit(partial(fn)).trace(X, Q, S).lower(lowering_platforms=("rocm",)).as_text()


@pytest.mark.parametrize("way", ["flag", "fuse", "fuse without the hook"])
def test_a_dot_lowered_for_rocm_carries_amd_code(way, monkeypatch):
    if way == "fuse without the hook":
        lower = inspect.unwrap(mlir.lower_jaxpr_to_module)
        monkeypatch.setattr(mlir, "lower_jaxpr_to_module", lower)
    with jax_dotopt.enabled(way == "flag"), config.overrides(force=True):
        text = rocm_text(dot if way == "flag" else jax_dotopt.fuse(partial(dot)))
    assert text.count("@dotopt_launch") == 1
    assert "amdgcn-amd-amdhsa--gfx942" in text


@pytest.mark.filterwarnings("error")
def test_an_amd_gpu_with_no_kernels_keeps_its_dots(monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: [gpu("gfx1100", 48)])
    [report] = jax_dotopt.explain(dot, X, Q, S).dots
    assert not report.fused
    assert "gfx1100" in report.reason
