"""Calls of the real handlers, made by XLA:CPU."""

import itertools

import jax
import jax.numpy as jnp
import pytest

from jax_dotopt.plan.steps import Address, Launch, TensorMap
from jax_dotopt.runtime.compiler import CodeObject
from jax_dotopt.runtime.launcher import CALL_TARGET, call_attributes

BUFFER_BYTES = 4096
OPERAND, RESULT = Address(0), Address(1)
TILE = TensorMap(OPERAND, 2, shape=(64, 32), byte_strides=(128,), box=(64, 8))
_serial = itertools.count()


def new_code(*parameter_bytes: int) -> CodeObject:
    """A kernel that this process has not seen. Its image has bytes that text would not survive."""
    image = " ".join(map(str, parameter_bytes)).encode() + bytes(range(256))
    return CodeObject(f"kernel{next(_serial)}", image, "", parameter_bytes)


def launch_of(code: CodeObject, *arguments, **options) -> Launch:
    return Launch(code.name, (1, 1, 1), (32, 1, 1), arguments, **options)


def call(attributes, operand):
    result = jax.ShapeDtypeStruct((BUFFER_BYTES,), jnp.uint8)
    return jax.ffi.ffi_call(CALL_TARGET, result)(operand, **attributes)


def run_attributes(attributes, operand=None):
    operand = jnp.zeros(BUFFER_BYTES, jnp.uint8) if operand is None else operand
    return call(attributes, operand).block_until_ready()


def run(steps, codes, operand=None):
    return run_attributes(call_attributes(steps, codes, carry_code=False), operand)


def calls_of(driver, kind: str) -> list[dict]:
    return [call for call in driver.take_calls() if call["call"] == kind]


def fails_with(pattern: str):
    return pytest.raises(jax.errors.JaxRuntimeError, match=pattern)
