"""The types in which the tensor cores can multiply a dot's operands."""

from collections.abc import Container, Iterator
from dataclasses import dataclass

from jax_dotopt.ir.dtypes import BF16, E4M3, E4M3FNUZ, E5M2, E5M2FNUZ, F16, F32, I8, I32, U8, DType
from jax_dotopt.ir.expr import Expr, largest_sum
from jax_dotopt.ir.region import Refusal
from jax_dotopt.plan.exact import is_exact_in, narrowed

FP8 = (E4M3, E5M2, E4M3FNUZ, E5M2FNUZ)
INSTRUCTION_BITS = 256  # of each operand, along K


@dataclass(frozen=True)
class Factor:
    """How one operand goes in: as `dtype`, or, from float32, as a sum of several bf16 terms."""

    dtype: DType
    terms: int = 1

    @property
    def values(self) -> int:
        """In one register."""
        return 32 // self.dtype.bits

    def of(self, expr: Expr) -> Expr:
        return narrowed(expr, self.dtype if self.terms == 1 else F32)


@dataclass(frozen=True)
class Arithmetic:
    left: Factor
    right: Factor

    @property
    def sum_dtype(self) -> DType:
        return F32 if self.left.dtype.is_float else I32

    @property
    def depth(self) -> int:
        """Of one instruction."""
        return INSTRUCTION_BITS // self.left.dtype.bits

    @property
    def products(self) -> int:
        return self.left.terms * self.right.terms

    @property
    def loses_bits(self) -> bool:
        """fp8 instructions keep a short sum, which has to be moved to float32 now and then."""
        return self.left.dtype in FP8


def arithmetics(
    left: Expr, right: Expr, depth: int, byte_types: Container[DType], *, precise: bool
) -> Iterator[Arithmetic]:
    """Those that meet the contract for sums of `depth` products, the fastest first."""
    if not (left.dtype.is_float or right.dtype.is_float):
        yield from _for_integers(left, right, depth, byte_types)
        return
    if (
        all(each.dtype in FP8 and each.dtype in byte_types for each in (left, right))
        and not precise
    ):
        yield Arithmetic(Factor(left.dtype), Factor(right.dtype))
    # fp8 codes become f16 in one instruction. But gfx90a flushes f16's subnormals, as which the
    # least values of e5m2fnuz would go in.
    prefers_f16 = left.dtype in FP8 and E5M2FNUZ not in (left.dtype, right.dtype)
    for half in (F16, BF16) if prefers_f16 else (BF16, F16):
        if is_exact_in(left, half) and is_exact_in(right, half):
            yield Arithmetic(Factor(half), Factor(half))
            return
    # Two terms have 16 bits, where TF32 has 11. Three have all 24.
    left_terms = 1 if is_exact_in(left, BF16) else 2
    right_terms = 1 if is_exact_in(right, BF16) else 3 if precise else 2
    if precise and left_terms > 1:
        raise Refusal("precision= asks for all the bits of a float32 weight")
    yield Arithmetic(Factor(BF16, left_terms), Factor(BF16, right_terms))


def _for_integers(
    left: Expr, right: Expr, depth: int, byte_types: Container[DType]
) -> Iterator[Arithmetic]:
    types = [next((t for t in (I8, U8) if is_exact_in(expr, t)), None) for expr in (left, right)]
    if types[0] is None or types[1] is None:
        raise Refusal("an integer operand may need more than 8 bits")
    if is_native := all(each in byte_types for each in types):
        yield Arithmetic(Factor(types[0]), Factor(types[1]))
    if F32.covers(0, largest_sum(left, right, depth)):
        yield Arithmetic(Factor(BF16), Factor(BF16))
    elif not is_native:
        raise Refusal("this GPU cannot multiply unsigned bytes, and float32 cannot hold their sums")
