"""Which reader of ffi/kernels/dot/readers.cuh takes a payload from its tile to the lanes."""

from enum import Enum

from jax_dotopt.plan.feed import Feed
from jax_dotopt.plan.payload import Payload
from jax_dotopt.plan.target import Target


class Reader(Enum):
    ANY_LAYOUT = "kAnyLayout"
    ACROSS_ROWS = "kAcrossRows"
    WHOLE_WORDS = "kWholeWords"
    SHARED_WORDS = "kSharedWords"
    WORD_PAIRS = "kWordPairs"
    POSITIONS = "kPositions"


def choose_reader(payload: Payload, feed: Feed, target: Target, *, reorders: bool) -> Reader:
    """The fastest that suits the payload."""
    if payload == feed.positions:
        return Reader.POSITIONS
    if payload.rows_served > 1 and payload.bits < 32:
        return Reader.ANY_LAYOUT
    if payload.depth_contiguous != feed.payloads[0].depth_contiguous:
        return Reader.ANY_LAYOUT  # the first payload decides the twist
    narrowest = 8 if target.is_amd else 4  # nibbles take a transposing load
    if payload.is_plain_across_rows and payload.bits >= narrowest:
        return Reader.ACROSS_ROWS
    if payload.bits == 32:
        return Reader.WORD_PAIRS
    if payload.has_words_along_depth and (reorders or payload.bits == feed.factor.dtype.bits):
        return Reader.WHOLE_WORDS
    is_plain = payload.depth_contiguous and payload.has_words_along_depth
    shares_words = is_plain and payload.bits == 4 and feed.factor.values == 2
    return Reader.SHARED_WORDS if shares_words else Reader.ANY_LAYOUT
