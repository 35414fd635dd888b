import doctest
import inspect

import jax
import pytest

import jax_dotopt
from jax_dotopt.plan.target import TARGET_NAMES
from support.cases import Case
from support.programs import Q, S, X, dequantize


def model(x, q, s):
    hidden = x @ dequantize(q, s)
    return hidden.astype("float32") @ hidden.T


def test_each_dot_has_a_row_with_its_source_line():
    structs = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in (X, Q, S)]
    report = jax_dotopt.explain(model, *structs, target="sm_90")
    first, second = report.dots
    line = inspect.getsourcelines(model)[1]
    assert (first.source, second.source) == (f"{__file__}:{line + 1}", f"{__file__}:{line + 2}")
    assert (first.fused, first.swapped, second.fused, second.swapped) == (True, True, False, False)
    title, _, _, *rows = str(report).splitlines()
    assert "1 of 2 dots fused for sm_90" in title
    assert first.kernel in rows[0]
    assert second.reason in rows[1]


@pytest.mark.parametrize("target", TARGET_NAMES)
def test_every_target_has_its_kernel_and_amd_an_order_of_results(target):
    structs = Case(k=4096, n=14336).abstract_arguments()
    (dot,) = jax_dotopt.explain(Case(k=4096, n=14336).fn, *structs, target=target).dots
    is_amd = target.startswith("gfx")
    assert dot.kernel.split("_")[1] == (
        "mfma" if is_amd else "wgmma" if target == "sm_90" else "mma"
    )
    assert dot.result_order in (("row-major", "column-major") if is_amd else (None,))


def test_an_unknown_target_is_an_error_that_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'h100'.*sm_90"):
        jax_dotopt.explain(model, X, Q, S, target="h100")


def test_the_example_in_the_docstring_runs():
    results = doctest.testmod(inspect.getmodule(jax_dotopt.explain))
    assert results.attempted
    assert not results.failed
