"""Index maps, as sums of mixed-radix digits of a dot's coordinates.

Reshapes, transposes and broadcasts only regroup digits, so a chain of them that amounts to a plain
strided read simplifies to one, however it was spelled.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from jax_dotopt.ir.integers import ceil_div


@dataclass(frozen=True)
class Axis:
    """One of a dot's coordinates."""

    name: str
    size: int

    @property
    def index(self) -> Index:
        return Index.sum([(Digit(self, 1, self.size), 1)])


@dataclass(frozen=True)
class Digit:
    """`source // divisor % radix`. The source is an Index only where nothing simpler is right."""

    source: Axis | Index
    divisor: int
    radix: int

    @property
    def is_leading(self) -> bool:
        """Whether the remainder changes nothing."""
        return self.divisor * self.radix >= self.source.size


@dataclass(frozen=True)
class Index:
    """`offset + sum(digit * weight)`, with nothing negative in it."""

    terms: tuple[tuple[Digit, int], ...] = ()
    offset: int = 0

    @staticmethod
    def sum(terms: Iterable[tuple[Digit, int]], offset: int = 0) -> Index:
        """Build the simplest form: adjacent digits joined, constant ones dropped."""
        weights: dict[Digit, int] = defaultdict(int)
        for digit, weight in terms:
            radix = min(digit.radix, ceil_div(digit.source.size, digit.divisor))
            if radix > 1 and weight:
                weights[Digit(digit.source, digit.divisor, radix)] += weight
        ordered = sorted(weights.items(), key=lambda term: (term[1], repr(term[0])))
        for low, weight in ordered:
            others = [term for term in ordered if term[0] != low]
            if isinstance(low.source, Index) and low.divisor == 1 and low.is_leading:
                return Index(tuple(others), offset) + low.source * weight
            for high, high_weight in others:
                follows = high.source == low.source and high.divisor == low.divisor * low.radix
                if follows and high_weight == weight * low.radix:
                    joined = Digit(low.source, low.divisor, low.radix * high.radix)
                    rest = [term for term in others if term[0] != high]
                    return Index.sum([*rest, (joined, weight)], offset)
        return Index(tuple(ordered), offset)

    @property
    def size(self) -> int:
        """A bound that every value is below."""
        return self.offset + sum((digit.radix - 1) * weight for digit, weight in self.terms) + 1

    @property
    def nesting(self) -> int:
        inner = [digit.source for digit, _ in self.terms if isinstance(digit.source, Index)]
        return max((1 + index.nesting for index in inner), default=0)

    def __add__(self, other: Index) -> Index:
        return Index.sum(self.terms + other.terms, self.offset + other.offset)

    def __mul__(self, factor: int) -> Index:
        scaled = [(digit, weight * factor) for digit, weight in self.terms]
        return Index.sum(scaled, self.offset * factor)

    def __divmod__(self, base: int) -> tuple[Index, Index]:
        high, low = [], []
        for digit, weight in self.terms:
            room, uneven = divmod(base, weight)
            if weight % base == 0:
                high.append((digit, weight // base))
            elif not uneven and (digit.is_leading or digit.radix % room == 0):
                low.append((Digit(digit.source, digit.divisor, room), weight))
                high.append(
                    (Digit(digit.source, digit.divisor * room, ceil_div(digit.radix, room)), 1)
                )
            else:
                low.append((digit, weight))
        quotient = Index.sum(high, self.offset // base)
        remainder = Index.sum(low, self.offset % base)
        if remainder.size <= base:
            return quotient, remainder
        carry = Index.sum([(Digit(remainder, base, remainder.size), 1)])
        return quotient + carry, Index.sum([(Digit(remainder, 1, base), 1)])

    def axis_digits(self) -> Iterator[Digit]:
        """Every digit that is taken straight from an axis, nested ones included."""
        for digit, _ in self.terms:
            if isinstance(digit.source, Index):
                yield from digit.source.axis_digits()
            else:
                yield digit

    def span(self, axis: Axis) -> int:
        """The index is constant over aligned runs of this many along `axis`; 0 means all of it."""
        return math.gcd(*(digit.divisor for digit in self.axis_digits() if digit.source == axis))

    def strides(self) -> dict[Axis, int] | None:
        """The step along each axis, or None unless each has just one."""
        strides = {}
        for digit, weight in self.terms:
            if not (isinstance(digit.source, Axis) and digit.divisor == 1 and digit.is_leading):
                return None
            strides[digit.source] = weight
        return strides


Coordinates = tuple[Index, ...]


def flatten(coordinates: Sequence[Index], shape: Sequence[int]) -> Index:
    """The position of an element in a row-major array."""
    position = Index()
    for coordinate, size in zip(coordinates, shape, strict=True):
        position = position * size + coordinate
    return position


def unflatten(position: Index, shape: Sequence[int]) -> Coordinates:
    coordinates = []
    for size in reversed(shape[1:]):
        position, coordinate = divmod(position, size)
        coordinates.append(coordinate)
    if shape:
        coordinates.append(position if shape[0] > 1 else Index())
    return tuple(reversed(coordinates))
