"""Steps as the 64-bit words that the launcher reads. ffi/steps.h gives the grammar."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from jax_dotopt.plan.steps import Address, Argument, Launch, PointerTable, Scalar, Step, TensorMap
from jax_dotopt.runtime.code_object import CodeObject

_WORD_BYTES = 8
_POINTER_BYTES = 8
_TENSOR_MAP_BYTES = 128


class _StepKind(IntEnum):
    LAUNCH = 1
    MEMSET = 2


class _ArgumentKind(IntEnum):
    POINTERS = 1
    SCALAR = 2
    TENSOR_MAP = 3


def encode_steps(steps: Sequence[Step], codes: Sequence[CodeObject]) -> np.ndarray:
    """The words for `steps`. A launch names its kernel by its position in `codes`."""
    words: list[int] = []
    for step in steps:
        if isinstance(step, Launch):
            words += _encode_launch(step, codes)
        else:
            words += [_StepKind.MEMSET, *_encode_address(step.address), step.size, step.value]
    return np.array(words, np.int64)


def _encode_launch(launch: Launch, codes: Sequence[CodeObject]) -> list[int]:
    matches = [index for index, code in enumerate(codes) if code.name == launch.kernel]
    if len(matches) != 1:
        raise ValueError(
            f"a launch of {launch.kernel} needs one code object of that name, "
            f"but got {[code.name for code in codes]}."
        )
    [kernel] = matches
    arguments = [_encode_argument(argument) for argument in launch.arguments]
    # The driver copies what the kernel declares, so it would not notice a mismatch.
    sizes = tuple(size for size, _ in arguments)
    if sizes != codes[kernel].parameter_bytes:
        raise ValueError(
            f"{launch.kernel} takes parameters of {codes[kernel].parameter_bytes} bytes, "
            f"but its launch passes {sizes}."
        )
    return [
        _StepKind.LAUNCH,
        kernel,
        *launch.grid,
        *launch.block,
        *launch.cluster,
        launch.shared_bytes,
        launch.dependent,
        len(arguments),
        *(word for _, words in arguments for word in words),
    ]


def _encode_argument(argument: Argument) -> tuple[int, list[int]]:
    """The argument's size as the kernel sees it, and its words."""
    match argument:
        case Address():
            return _encode_argument(PointerTable((argument,)))
        case PointerTable(addresses):
            words = [word for address in addresses for word in _encode_address(address)]
            return _POINTER_BYTES * len(addresses), [_ArgumentKind.POINTERS, len(addresses), *words]
        case Scalar(data):
            words = np.frombuffer(data + bytes(-len(data) % _WORD_BYTES), np.int64).tolist()
            return len(data), [_ArgumentKind.SCALAR, len(data), *words]
        case TensorMap():
            return _TENSOR_MAP_BYTES, _encode_tensor_map(argument)


def _encode_tensor_map(tensor_map: TensorMap) -> list[int]:
    _check_tensor_map(tensor_map)
    return [
        _ArgumentKind.TENSOR_MAP,
        *_encode_address(tensor_map.address),
        tensor_map.element_bytes,
        tensor_map.swizzle_bytes,
        tensor_map.l2_promotion_bytes,
        len(tensor_map.shape),
        *tensor_map.shape,
        *tensor_map.byte_strides,
        *tensor_map.box,
    ]


def _check_tensor_map(tensor_map: TensorMap) -> None:
    """Apply the driver's limits now, as it would only say "invalid value", and only on a GPU."""
    rank, box, strides = len(tensor_map.shape), tensor_map.box, tensor_map.byte_strides
    if not 1 <= rank <= 5 or len(box) != rank or len(strides) != rank - 1:
        raise ValueError(f"{tensor_map} needs 1 to 5 dimensions, as many in box, one stride fewer.")
    row_bytes = box[0] * tensor_map.element_bytes
    if any(size % 16 for size in (tensor_map.address.offset, row_bytes, *strides)):
        raise ValueError(f"{tensor_map} needs its offset, strides and box rows in 16-byte units.")
    if not all(1 <= extent <= 256 for extent in box):
        raise ValueError(f"{tensor_map} needs a box with extents of 1 to 256.")
    if 0 < tensor_map.swizzle_bytes < row_bytes:
        raise ValueError(f"{tensor_map} needs box rows that are no wider than its swizzle.")


def _encode_address(address: Address) -> list[int]:
    return [address.buffer, address.offset]
