"""The padding benchmark: that it runs, and that its programs hold the work that it times."""

import re

import jax
import pytest

from benchmarks import padding
from jax_dotopt.cli.timing import Timing
from support.sampling import exhaustive
from support.xla_gpu import compile_for_h100

TINY = "--tensors 2 --small-tensors 2 --megabytes 0.001 --columns 8 --calls 1 --rounds 2 --rest 0"


@pytest.mark.parametrize(
    ("options", "heading", "lines"),
    [("", "Small tensors", 8), exhaustive("--sweep --threads 256 --loads 4", "Shapes of block", 6)],
)
def test_it_runs(options, heading, lines, tmp_path):
    padding.main([*TINY.split(), *options.split(), f"--out={tmp_path}"])
    page = (tmp_path / "padding.md").read_text()
    assert heading in page
    assert len(re.findall(r"^\| (list|groups) ", page, re.MULTILINE)) == lines


def test_the_copy_is_a_copy_on_the_device():
    x = jax.ShapeDtypeStruct((2**20,), padding.DTYPE)
    assert compile_for_h100(padding.overwriting_call, x).as_text().count(" copy(") == 1


@pytest.mark.parametrize(
    ("ours", "copy", "expected"),
    [
        ((100, 1), (86, 1), "met"),
        ((100, 1), (84, 1), "missed"),
        ((100, 99), (84, 1), "unknown"),
        ((100, 1), (86, 85), "unknown"),
    ],
)
def test_a_goal_is_judged_only_by_the_device_s_times(ours, copy, expected):
    timings = (Timing((wall, wall), host) for wall, host in (ours, copy))
    assert padding.verdict(*timings) == expected
