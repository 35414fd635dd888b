"""The real handlers, called by XLA:CPU, over a fake driver: CUDA's, unless it says otherwise."""

import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cuda.bindings import driver as cuda
from runtime.fake_driver.calls import (
    BUFFER_BYTES,
    OPERAND,
    RESULT,
    TILE,
    call,
    calls_of,
    fails_with,
    launch_of,
    new_code,
    run,
    run_attributes,
)

from jax_dotopt.plan.steps import Address, Launch, Memset, PointerTable, Scalar, TensorMap
from jax_dotopt.runtime import _launcher
from jax_dotopt.runtime.launcher import call_attributes, launch_count

pytestmark = pytest.mark.usefixtures("driver")

on_both = pytest.mark.parametrize("platform", ["cuda", "rocm"])


@pytest.fixture
def as_if_restored(monkeypatch):
    """Lowering tells this process nothing, as when another process did it."""
    monkeypatch.setattr(_launcher, "add_kernel", lambda *_: None)


def test_a_launch_reaches_the_driver_as_written(driver):
    code = new_code()
    launch = Launch(code.name, (6, 9, 8), (32, 2, 4), (), 231424, (2, 3, 1), dependent=True)
    run([launch], [code])
    assert calls_of(driver, "launch") == [
        {
            "call": "launch",
            "kernel": code.name,
            "device": 0,
            "grid": [6, 9, 8],
            "block": [32, 2, 4],
            "shared_bytes": 231424,
            "arguments": [],
            "cluster": [2, 3, 1],
            "dependent": 1,
        }
    ]


def test_a_plain_launch_has_no_attributes(driver):
    code = new_code()
    run([launch_of(code)], [code])
    [launch] = calls_of(driver, "launch")
    assert not launch.keys() & {"cluster", "dependent"}


def test_every_kind_of_argument_has_the_right_bytes(driver):
    code = new_code(1, 128, 8, 11, 24, 8, 128)
    operand = jnp.zeros(BUFFER_BYTES, jnp.uint8)
    launch = launch_of(
        code,
        Scalar(b"\xfe"),
        TILE,
        Address(1, 48),
        Scalar(b"eleven byte"),
        PointerTable((Address(0, 1), RESULT, Address(0, BUFFER_BYTES))),
        Scalar(struct.pack("q", -(2**63))),
        TensorMap(Address(1, 32), 1, shape=(16,), byte_strides=(), box=(16,)),
    )
    result = run([launch], [code], operand)
    x, y = operand.unsafe_buffer_pointer(), result.unsafe_buffer_pointer()
    [recorded] = calls_of(driver, "launch")
    assert [bytes.fromhex(argument) for argument in recorded["arguments"]] == [
        b"\xfe",
        struct.pack("P", x) * 16,
        struct.pack("P", y + 48),
        b"eleven byte",
        struct.pack("3P", x + 1, y, x + BUFFER_BYTES),
        struct.pack("q", -(2**63)),
        struct.pack("P", y + 32) * 16,
    ]


@pytest.mark.parametrize(
    ("element_bytes", "swizzle", "promotion"), [(1, 0, 256), (2, 32, 128), (4, 64, 0), (8, 128, 64)]
)
def test_a_tensor_map_is_encoded_as_written(driver, element_bytes, swizzle, promotion):
    shape, strides, box = (16, 2, 3, 1, 4), (128, 256, 2**33, 768), (16, 1, 2, 3, 4)
    tensor_map = TensorMap(OPERAND, element_bytes, shape, strides, box, swizzle, promotion)
    code = new_code(128)
    run([launch_of(code, tensor_map)], [code])
    [encoded] = calls_of(driver, "tensor_map")
    assert [tuple(encoded[key]) for key in ("shape", "strides", "box")] == [shape, strides, box]
    assert cuda.CUtensorMapDataType(encoded["type"]).name.endswith(f"_UINT{8 * element_bytes}")
    assert cuda.CUtensorMapSwizzle(encoded["swizzle"]).name.endswith(
        f"_{swizzle}B" if swizzle else "_NONE"
    )
    assert cuda.CUtensorMapL2promotion(encoded["promotion"]).name.endswith(
        f"_{promotion}B" if promotion else "_NONE"
    )


@on_both
def test_memsets_fill_their_ranges():
    steps = [Memset(RESULT, BUFFER_BYTES), Memset(Address(1, 5), 3, 255), Memset(RESULT, 0, 9)]
    expected = np.zeros(BUFFER_BYTES, np.uint8)
    expected[5:8] = 255
    np.testing.assert_array_equal(run(steps, []), expected)


@on_both
def test_steps_run_in_order_and_are_counted(driver):
    first, second = new_code(), new_code(8)
    before = launch_count()
    steps = [launch_of(second, RESULT), Memset(RESULT, 4), launch_of(first), launch_of(first)]
    run(steps, [first, second])
    order = [call.get("kernel", call["call"]) for call in driver.take_calls()]
    assert order == ["load", second.name, "memset", "load", first.name, first.name]
    assert (launch_count(first.name), launch_count(second.name)) == (2, 1)
    assert launch_count() == before + 3


def test_kernels_of_one_name_are_told_apart_by_their_code(driver):
    short = new_code(1)
    long = replace(new_code(2), name=short.name)
    run([launch_of(short, Scalar(b"\x01"))], [short])
    run([launch_of(long, Scalar(b"\x01\x02"))], [long])
    assert [launch["arguments"] for launch in calls_of(driver, "launch")] == [["01"], ["0102"]]


def test_code_loads_while_a_stream_captures(driver, request):
    code = new_code()
    driver.library.fake_capture(True)
    request.addfinalizer(lambda: driver.library.fake_capture(False))
    run([launch_of(code)], [code])
    assert launch_count(code.name) == 1


@on_both
def test_each_device_loads_the_code_once(driver):
    code = new_code()
    for device in (0, 1, 0, 1):
        driver.use_device(device)
        run([launch_of(code)], [code])
    assert [(call["call"], call["device"]) for call in driver.take_calls()] == [
        *(("load", 0), ("launch", 0), ("load", 1), ("launch", 1)),
        *(("launch", 0), ("launch", 1)),
    ]


def test_threads_do_not_mix_their_arguments(driver):
    threads, runs, launches = 8, 20, 25
    code = new_code(1, 1)

    def work(thread: int) -> None:
        mark = Scalar(bytes([thread]))
        for _ in range(runs):
            run([launch_of(code, mark, mark)] * launches, [code])

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads)))
    arguments = sorted(launch["arguments"] for launch in calls_of(driver, "launch"))
    assert arguments == [[f"{i:02x}"] * 2 for i in range(threads) for _ in range(runs * launches)]
    assert launch_count(code.name) == threads * runs * launches


@pytest.mark.usefixtures("as_if_restored")
@on_both
def test_a_later_call_can_carry_the_code_for_an_earlier_one(driver):
    codes = [new_code(1), new_code(2)]
    steps = [launch_of(codes[0], Scalar(b"\x01")), launch_of(codes[1], Scalar(b"\x02\x03"))]

    @jax.jit
    def program(x):
        x = call(call_attributes(steps, codes, carry_code=False), x)
        return call(call_attributes(steps, codes, carry_code=True), x)

    program(jnp.zeros(4)).block_until_ready()
    assert [launch["arguments"] for launch in calls_of(driver, "launch")] == [["01"], ["0203"]] * 2


@pytest.mark.usefixtures("as_if_restored")
def test_missing_code_is_named():
    code = new_code()
    with fails_with(f"{code.name}@{code.key}.* is not in this process"):
        run([launch_of(code)], [code])


@pytest.mark.parametrize(
    "driver_call",
    [
        "cuStreamGetCtx",
        "cuCtxSetCurrent",
        "cuMemsetD8Async",
        "cuTensorMapEncodeTiled",
        "cuModuleLoadData",
        "cuModuleGetFunction",
        "cuFuncSetAttribute",
        "cuLaunchKernelEx",
    ],
)
def test_a_driver_error_names_the_kernel_and_the_call(driver, driver_call):
    code = new_code(128)
    steps = [Memset(RESULT, 4), launch_of(code, TILE)]
    driver.fail(driver_call)
    with fails_with(f"{driver_call} failed with CUDA_ERROR_UNKNOWN") as raised:
        run(steps, [code])
    assert code.name in str(raised.value)
    driver.fail("")
    run(steps, [code])
    assert launch_count(code.name) == 1


@pytest.mark.parametrize(
    ("argument", "size", "problem"),
    [
        (Address(2), 8, "there is no buffer 2 in a call with 2"),
        (Address(-1), 8, "buffer cannot be -1"),
        (Address(0, BUFFER_BYTES + 1), 8, "offset into this buffer cannot be 4097"),
        (replace(TILE, address=Address(0, 16)), 128, "reaches past the end"),
        (replace(TILE, shape=(64, 2**32), byte_strides=(2**62,)), 128, "reaches past the end"),
        (replace(TILE, swizzle_bytes=256), 128, "cannot have swizzle_bytes=256"),
        (Scalar(bytes(40000)), 40000, "too many or too large"),
    ],
)
def test_a_bad_argument_is_an_error(argument, size, problem):
    code = new_code(size)
    with fails_with(f"step 0: kernel {code.name}: .*{problem}"):
        run([launch_of(code, argument)], [code])


def test_too_many_arguments_are_an_error():
    code = new_code(*[8] * 513)
    with fails_with("too many or too large"):
        run([launch_of(code, *[OPERAND] * 513)], [code])


def test_a_four_bit_buffer_ends_at_half_a_byte_an_element():
    operand = jnp.zeros(64, jnp.int4)
    run([Memset(OPERAND, 32)], [], operand)
    with fails_with("size cannot be 33"):
        run([Memset(OPERAND, 33)], [], operand)


def test_a_damaged_step_list_is_an_error():
    code = new_code(16, 3, 128)
    launch = launch_of(code, PointerTable((OPERAND, RESULT)), Scalar(b"abc"), TILE)
    attributes = call_attributes([launch], [code], carry_code=False)
    words = attributes["steps"]
    scalar_word = words.tolist().index(int.from_bytes(b"abc", "little"))
    for index in range(1, len(words), 3):
        with fails_with("malformed step list: it ends early"):
            run_attributes(attributes | {"steps": words[:index]})
    for index in set(range(len(words))) - {scalar_word}:
        damaged = words.copy()
        damaged[index] = -1
        with fails_with("malformed step list"):
            run_attributes(attributes | {"steps": damaged})
    with fails_with("there is no kernel 0"):
        run_attributes(attributes | {"kernels": ""})
    assert launch_count(code.name) == 0


def test_truncated_code_is_an_error():
    code = new_code()
    attributes = call_attributes([launch_of(code)], [code], carry_code=True)
    with fails_with("the carried code ends early"):
        run_attributes(attributes | {"code": attributes["code"][:-1]})
