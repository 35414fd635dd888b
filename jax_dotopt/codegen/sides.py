"""Side values in generated code: how they are staged as words, and how they are read back."""

from dataclasses import dataclass

from jax_dotopt.codegen.scalar import PAIR_TYPES, Body, before_packing, from_word, to_word
from jax_dotopt.ir.expr import Expr
from jax_dotopt.ir.index import Axis
from jax_dotopt.plan.feed import Feed
from jax_dotopt.plan.problem import QUAD_ROWS

Word = tuple[Expr, ...]


@dataclass(frozen=True)
class Staged:
    values: tuple[str, ...]  # at each depth of a register
    pair: str  # the first two in one word, if they are 16-bit floats


def staged_word(body: Body, word: Word, given: dict[Expr, str], axes: dict[Axis, str]) -> str:
    """A 16-bit float that has a word to itself fills both halves, and so is a pair already."""
    if not word[0].dtype.is_half:
        return to_word(body.scalar(word[0], given, axes), word[0].dtype)
    low, high = (body.scalar(before_packing(word[i]), given, axes) for i in (0, -1))
    if word[0].dtype == word[-1].dtype:
        return f"{PAIR_TYPES[word[0].dtype]}::pack({low}, {high})"
    first, second = (
        f"{PAIR_TYPES[v.dtype]}::pack({x}, 0.0f)" for v, x in zip(word, (low, high), strict=True)
    )
    return f"pick_bytes({first}, {second}, 0x5410)"


def read_words(word: Word, texts: list[str]) -> dict[Expr, Staged]:
    """`texts` name the word at each depth of a register."""
    if not word[0].dtype.is_half:
        return {word[0]: Staged(tuple(from_word(text, word[0].dtype) for text in texts), "")}
    staged = {}
    for value, half, selector in zip(word, ("low", "high"), (0x5410, 0x7632), strict=False):
        is_pair = len(word) == 1 and texts[0] == texts[1]
        pair = texts[0] if is_pair else f"pick_bytes({texts[0]}, {texts[1]}, {selector:#x})"
        staged[value] = Staged(
            tuple(f"{PAIR_TYPES[value.dtype]}::{half}({t})" for t in texts), pair
        )
    return staged


def staged_values(feed: Feed) -> dict[Expr, Staged]:
    """As `SideValues` in dot/prologue.cuh has them."""
    sides, numbers = feed.sides, range(feed.factor.values)
    staged: dict[Expr, Staged] = {}
    for i, word in enumerate(sides.of_rows.words):
        # Saying that a quad's rows agree lets the compiler share work between them.
        is_shared = all(value.span(feed.operand.free) % QUAD_ROWS == 0 for value in word)
        slot = "0" if is_shared else "slot"
        staged |= read_words(
            word, [f"sides.of_rows[{n if sides.gather else 0}][{i}][{slot}]" for n in numbers]
        )
    for i, word in enumerate(sides.of_depths.words):
        if i > 0 or not sides.gather:  # that word is a place in the table
            staged |= read_words(word, [f"sides.of_depths[{i}][{n}]" for n in numbers])
    return staged
