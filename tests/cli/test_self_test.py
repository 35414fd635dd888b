"""What `doctor` does on a GPU, with the CPU in its place."""

import contextlib
from unittest import mock

import pytest

from jax_dotopt import config
from jax_dotopt.cli import doctor
from jax_dotopt.cli.self_test import TRIALS
from jax_dotopt.ir.region import Refusal
from jax_dotopt.plan.target import named_target
from jax_dotopt.rewrite import padding
from jax_dotopt.rewrite.self_check import padding as tried_padding
from jax_dotopt.runtime import launcher
from support import gpu_model, host
from support.padding_model import padding_on_the_model
from support.self_check import unproven_gpu


@pytest.fixture
def report(capsys, tmp_path):
    def lines_for(name, run=host.run_plan, target="sm_90"):
        with contextlib.ExitStack() as stack:
            enter = stack.enter_context
            enter(unproven_gpu(tmp_path))
            calls, launches = (
                enter(host.fusing_with(run, flag=False)),
                enter(padding_on_the_model(1)),
            )
            enter(mock.patch.object(tried_padding, "lower_steps", padding.lower_steps))
            enter(mock.patch.object(tried_padding, "compile_kernel", padding.compile_kernel))
            enter(mock.patch.multiple(launcher, launch_count=lambda _: len(calls) + len(launches)))
            enter(mock.patch.object(doctor, "_gpu_target", return_value=named_target(target)))
            enter(mock.patch.multiple(doctor, _INSTALLATION=(), TRIALS={name: TRIALS[name]}))
            status = doctor.doctor()
        return status, *capsys.readouterr().out.splitlines()[:2]

    return lines_for


@pytest.mark.exhaustive
@pytest.mark.kernels
@pytest.mark.parametrize("name", TRIALS)
def test_every_family_runs_and_is_right(report, name):
    status, _, line = report(name, gpu_model.run_plan)
    assert status == 0
    assert line.startswith("ok")


def test_a_kept_verdict_does_not_hide_a_fault(report):
    def reversed_result(*arguments):
        call = host.run_plan(*arguments)
        return call._replace(result=call.result[::-1].copy())

    status, support, line = report("int8")
    assert (status, support[:2], line[:2]) == (0, "ok", "ok")
    assert "dotopt_" in line
    status, _, line = report("int8", reversed_result)
    assert status == 1
    assert line.startswith("PROBLEM")
    assert "failed its check" in line


def test_a_family_with_no_kernel_is_a_note(report):
    refusing = mock.patch("jax_dotopt.rewrite.dots.plan_region", side_effect=Refusal("no room"))
    with config.overrides(plans_for="sm_80"), refusing:
        status, support, line = report("int8")
    assert status == 0
    assert "sm_80 (on sm_90) are not tested on hardware" in support
    assert line.startswith("note")
    assert line.endswith("no room")
