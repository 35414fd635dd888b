import dataclasses

import jax
import pytest

import jax_dotopt
from jax_dotopt.ops import fused
from support.cases import Case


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
