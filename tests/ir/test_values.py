"""What the IR claims about values, against the values themselves."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jax_dotopt.ir.dtypes import BOOL, DTYPES, I32, U8
from jax_dotopt.ir.evaluate import evaluate
from jax_dotopt.ir.expr import CONVERT, IN_RANGE, Apply, Constant, Load, Position, integer_range
from jax_dotopt.ir.index import Axis, Computed, Index, look_up, window

AXIS = Axis("i", 8)
AXES = {AXIS: np.arange(8)}


def test_a_type_holds_another_exactly_when_it_has_all_its_values():
    def values_of(dtype):
        codes = np.arange(2 if dtype == BOOL else 2**dtype.bits, dtype=f"u{dtype.numpy.itemsize}")
        with np.errstate(invalid="ignore"):
            values = codes.view(dtype.numpy).astype(np.float64)
        return set(map(float.hex, values[~np.isnan(values)].tolist()))  # -0.0 is not 0.0

    values = {dtype: values_of(dtype) for dtype in DTYPES.values() if dtype.bits <= 16}
    for a, b in itertools.product(values, repeat=2):
        assert a.holds(b) == (values[b] <= values[a]), (a.name, b.name)


@pytest.mark.parametrize(
    ("stored", "name", "expected"),
    [
        (np.array([0x7654F210], np.uint32), "int4", [0, 1, 2, -1, 4, 5, 6, 7]),
        (np.array([0b11100100, 0b00011011], np.uint8), "uint2", [0, 1, 2, 3, 3, 2, 1, 0]),
        (np.arange(-8, 8).astype("int4"), "uint8", [152, 186, 220, 254, 16, 50, 84, 118]),
    ],
)
def test_a_load_reads_an_input_at_another_width(stored, name, expected):
    assert evaluate(Load(0, DTYPES[name], AXIS.index), AXES, [stored]).tolist() == expected


def test_an_index_may_hold_a_table_a_window_and_a_given_value():
    code = Load(0, I32, AXIS.index)
    parts = look_up([1, 0] * 4, AXIS.index), window(AXIS.index, 2, 3), Index.of(Computed(code, 5))
    position = Position(parts[0] + parts[1] * 10 + parts[2] * 100)
    values = evaluate(position, AXES, given={code: np.arange(-1, 7)})
    assert values.tolist() == [1, 0, 101, 210, 321, 420, 421, 420]


_BITWISE = ["and", "or", "xor", "max", "min"]
_SHIFTS = ["shift_left", "shift_right_logical", "shift_right_arithmetic"]
_INTEGERS = [DTYPES[name] for name in ("int4", "uint4", "int8", "uint8", "int32")]


@st.composite
def _exprs(draw, dtype, depth):
    def of(name, *types):
        return Apply(name, dtype, tuple(draw(_exprs(t, depth - 1)) for t in types))

    if depth == 0:
        low, high = max(dtype.bounds[0], -8), min(dtype.bounds[1], 9)
        constant = Constant.of(draw(st.integers(low, high)), dtype)
        varying = Position(
            AXIS.index * draw(st.integers(1, 3)) + Index(offset=draw(st.integers(0, 4)))
        )
        return draw(st.sampled_from([Apply(CONVERT, dtype, (varying,)), constant]))
    other = draw(st.sampled_from(_INTEGERS))
    binary = _BITWISE if dtype == BOOL else [*_BITWISE, *_SHIFTS, "add", "sub", "mul", "div", "rem"]
    forms = [(name, dtype, dtype) for name in binary]
    forms += [("not", dtype), (CONVERT, other), ("clamp", dtype, dtype, dtype)]
    forms += [("select_n", BOOL, dtype, dtype), ("select_n", I32, dtype, dtype, dtype)]
    if dtype == BOOL:
        forms += [(name, other, other) for name in ("eq", "ne", "lt", "le", "gt", "ge", IN_RANGE)]
    return of(*draw(st.sampled_from(forms)))


@settings(max_examples=400)
@given(st.data(), st.sampled_from([*_INTEGERS, BOOL]), st.integers(1, 3))
def test_every_value_is_in_its_integer_range(data, dtype, depth):
    expr = data.draw(_exprs(dtype, depth))
    (low, high), values = integer_range(expr), evaluate(expr, AXES).astype(np.int64)
    assert low <= values.min() <= values.max() <= high


def test_a_masked_code_is_known_to_be_inside_its_table():
    code = Apply("shift_right_logical", U8, (Load(0, U8, AXIS.index), Constant.of(4, U8)))
    index = Apply(CONVERT, I32, (code,))
    is_negative = Apply("lt", BOOL, (index, Constant.of(0, I32)))
    wrapped = Apply("add", I32, (index, Constant.of(16, I32)))
    chosen = Apply("select_n", I32, (is_negative, index, wrapped))
    assert integer_range(Apply(IN_RANGE, BOOL, (chosen, Constant.of(16, I32)))) == (1, 1)
    assert integer_range(Apply(IN_RANGE, BOOL, (chosen, Constant.of(15, I32)))) == (0, 1)
