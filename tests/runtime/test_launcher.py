"""The call's attributes, as far as XLA:GPU's compiler. fake_driver/ runs them."""

from dataclasses import replace
from unittest import mock

import jax
import jax.numpy as jnp
import pytest

from jax_dotopt.plan.steps import Address, Launch, Scalar, TensorMap
from jax_dotopt.runtime import _launcher, launcher
from jax_dotopt.runtime.compiler import CodeObject
from jax_dotopt.runtime.launcher import CALL_TARGET, call_attributes, register
from support.xla_gpu import compile_for_h100

CODE = CodeObject("my_kernel", bytes(range(256)) * 400, "", parameter_bytes=(8, 128))
TILE = TensorMap(Address(0), 2, shape=(64, 32), byte_strides=(128,), box=(64, 8))
LAUNCH = Launch("my_kernel", (1, 1, 1), (32, 1, 1), (Address(1), TILE))


def chain_of_calls(count: int, **options):
    def program(x):
        for index in range(count):
            attributes = call_attributes([LAUNCH], [CODE], carry_code=index == 0)
            x = jax.ffi.ffi_call(CALL_TARGET, x)(x, **attributes)
        return x

    register("cuda")
    return compile_for_h100(program, jax.ShapeDtypeStruct((32, 64), jnp.bfloat16), **options)


def test_xla_accepts_the_call_and_shows_the_kernel():
    hlo = chain_of_calls(1).as_text()
    assert f'custom_call_target="{CALL_TARGET}"' in hlo
    assert f"my_kernel@{CODE.key}" in hlo


def test_xla_puts_the_calls_in_a_command_buffer(tmp_path):
    chain_of_calls(8, xla_dump_to=str(tmp_path))
    [thunks] = tmp_path.glob("*thunk_sequence_after_thunk_passes.txt")
    assert "kCommandBuffer" in thunks.read_text()


def test_calls_that_do_not_carry_the_code_are_small():
    growth = len(chain_of_calls(21).as_text()) - len(chain_of_calls(1).as_text())
    assert growth < len(CODE.image)


@pytest.mark.parametrize(
    "codes", [[], [replace(CODE, name="other")], [CODE, replace(CODE, image=b"other")]]
)
def test_a_launch_needs_exactly_one_code_object(codes):
    with pytest.raises(ValueError, match="a launch of my_kernel needs one code object"):
        call_attributes([LAUNCH], codes, carry_code=False)


def test_a_repeated_code_object_is_carried_once():
    once, twice = (call_attributes([LAUNCH], [CODE] * n, carry_code=True) for n in (1, 2))
    assert once["code"] == twice["code"]


@pytest.mark.parametrize(
    "arguments",
    [(Address(1),), (Scalar(b"1234"), TILE), (TILE, Address(1)), (Address(1), TILE) * 2],
)
def test_arguments_must_match_the_parameters(arguments):
    with pytest.raises(ValueError, match=r"my_kernel takes parameters of \(8, 128\) bytes"):
        call_attributes([replace(LAUNCH, arguments=arguments)], [CODE], carry_code=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"box": (64,)}, "as many in box"),
        ({"byte_strides": (2, 128)}, "one stride fewer"),
        ({"address": Address(0, 8)}, "16-byte units"),
        ({"byte_strides": (136,)}, "16-byte units"),
        ({"box": (4, 8)}, "16-byte units"),
        ({"box": (64, 257)}, "1 to 256"),
        ({"swizzle_bytes": 64}, "no wider than its swizzle"),
    ],
)
def test_a_tensor_map_must_be_one_that_the_driver_accepts(change, message):
    launch = replace(LAUNCH, arguments=(Address(1), replace(TILE, **change)))
    with pytest.raises(ValueError, match=message):
        call_attributes([launch], [CODE], carry_code=False)


@pytest.mark.parametrize(
    ("platform", "name", "handlers"),
    [("cuda", "CUDA", "cuda_handlers"), ("rocm", "ROCM", "hip_handlers")],
)
def test_each_platform_gets_its_own_handlers(platform, name, handlers):
    with (
        mock.patch.object(_launcher, handlers) as made,
        mock.patch.object(jax.ffi, "register_ffi_target") as registered,
    ):
        launcher.register.__wrapped__(platform)
    registered.assert_called_once_with(CALL_TARGET, made.return_value, platform=name)
