"""The element types that expressions can have."""

from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np


@dataclass(frozen=True)
class DType:
    name: str  # as NumPy spells it
    kind: Literal["float", "signed", "unsigned", "bool"]
    bits: int  # in memory
    significand_bits: int = 0  # of a float, with the implicit one

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_half(self) -> bool:
        return self.is_float and self.bits == 16

    @property
    def has_negative_zero(self) -> bool:
        """Then its top bit is nothing but a sign. In the fnuz kinds, that bit alone is NaN."""
        return self.is_float and self not in (E4M3FNUZ, E5M2FNUZ, E8M0)

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(self.name)

    @property
    def bounds(self) -> tuple[int, int]:
        """The widest range in which the type holds every integer."""
        if self == E8M0:  # it has no zero and no sign
            return 1, 2
        if self.kind == "float":
            return -(2**self.significand_bits), 2**self.significand_bits
        if self.kind == "signed":
            return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1
        return 0, 1 if self.kind == "bool" else 2**self.bits - 1

    def covers(self, low: int, high: int) -> bool:
        return self.bounds[0] <= low and high <= self.bounds[1]

    def holds(self, other: "DType") -> bool:
        """Whether converting from `other` never changes a value."""
        if not other.is_float:
            return self.covers(*other.bounds)
        if not self.is_float or self.significand_bits < other.significand_bits:
            return False
        if other.has_negative_zero and not self.has_negative_zero:
            return False
        mine, theirs = (ml_dtypes.finfo(dtype.numpy) for dtype in (self, other))
        reaches_down = float(mine.smallest_subnormal) <= float(theirs.smallest_subnormal)
        return reaches_down and float(mine.max) >= float(theirs.max)


F32 = DType("float32", "float", 32, 24)
BF16 = DType("bfloat16", "float", 16, 8)
F16 = DType("float16", "float", 16, 11)
E4M3 = DType("float8_e4m3fn", "float", 8, 4)
E5M2 = DType("float8_e5m2", "float", 8, 3)
E4M3FNUZ = DType("float8_e4m3fnuz", "float", 8, 4)
E5M2FNUZ = DType("float8_e5m2fnuz", "float", 8, 3)
E8M0 = DType("float8_e8m0fnu", "float", 8, 1)
E2M1 = DType("float4_e2m1fn", "float", 4, 2)
BOOL = DType("bool", "bool", 8)

_INTEGERS = [
    *(DType(f"int{bits}", "signed", bits) for bits in (2, 4, 8, 16, 32)),
    *(DType(f"uint{bits}", "unsigned", bits) for bits in (2, 4, 8, 16, 32)),
]
_FLOATS = (F32, BF16, F16, E4M3, E5M2, E4M3FNUZ, E5M2FNUZ, E8M0, E2M1)
DTYPES = {dtype.name: dtype for dtype in (*_FLOATS, BOOL, *_INTEGERS)}
I32, I8, U8 = (DTYPES[name] for name in ("int32", "int8", "uint8"))
