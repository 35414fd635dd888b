"""What the launcher can be told to do. Nothing here knows about matmuls."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Address:
    """A byte inside one of the custom call's buffers: operands first, then results.

    Scratch memory is one more result, so a scratch offset is an Address too.
    """

    buffer: int
    offset: int = 0


@dataclass(frozen=True)
class PointerTable:
    """One argument that holds several pointers, by value."""

    addresses: tuple[Address, ...]


@dataclass(frozen=True)
class Scalar:
    """An argument that is known when the program is lowered."""

    data: bytes


@dataclass(frozen=True)
class TensorMap:
    """A tiled TMA descriptor, by value. Dimensions run from the contiguous one outwards."""

    address: Address
    element_bytes: int
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...]  # of every dimension but the first
    box: tuple[int, ...]
    swizzle_bytes: int = 0  # 0, 32, 64 or 128
    l2_promotion_bytes: int = 128  # 0, 64, 128 or 256


Argument = Address | PointerTable | Scalar | TensorMap


@dataclass(frozen=True)
class Launch:
    kernel: str  # the entry point's name
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    arguments: tuple[Argument, ...]
    shared_bytes: int = 0
    cluster: tuple[int, int, int] = (1, 1, 1)
    dependent: bool = False  # may start before the previous kernel has finished


@dataclass(frozen=True)
class Memset:
    address: Address
    size: int
    value: int = 0


Step = Launch | Memset
