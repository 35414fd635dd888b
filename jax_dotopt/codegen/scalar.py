"""The general path: any expression, one element at a time. It targets ffi/kernels/numeric.cuh."""

import struct
from collections.abc import Mapping

from jax_dotopt.ir.dtypes import BF16, E2M1, E4M3, E4M3FNUZ, E5M2, E5M2FNUZ, E8M0, F16, F32, DType
from jax_dotopt.ir.expr import BITCAST, CONVERT, IN_RANGE, Apply, Constant, Expr, Load, Position
from jax_dotopt.ir.index import Axis, Computed, Digit, Index, Table, Window
from jax_dotopt.ir.sparsity import KEPT_PLACE, KEPT_PLACE_WORDS

PAIR_TYPES = {BF16: "Bf16", F16: "F16"}
_FP8_TYPES = {E4M3: "E4M3", E5M2: "E5M2", E4M3FNUZ: "E4M3FNUZ", E5M2FNUZ: "E5M2FNUZ"}
FP8_DECODERS = {dtype: f"{name}::to_f16" for dtype, name in _FP8_TYPES.items()}

_NARROW_FLOATS = {**_FP8_TYPES, E8M0: "E8M0", E2M1: "E2M1"}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^"}
# The results of these need no rounding.
_EXACT_FUNCTIONS = {
    **{name: name for name in ("sign", "is_finite")},
    **{name: f"{name}f" for name in ("floor", "ceil")},
    "max": "maximum",
    "min": "minimum",
    "rem": "remainder_of",
}
_FUNCTIONS = {
    **{name: f"{name}f" for name in ("exp", "exp2", "log")},
    "expm1": "exp_minus_one",
    "tanh": "hyperbolic_tangent",
    "erf": "error_function",
    "rsqrt": "inverse_root",
    "abs": "magnitude",
    "shift_left": "shift_left",
    "log1p": "log_one_plus",
    "pow": "power",
    "div": "divide",
    "sqrt": "square_root",
}
_WITH_PARAMETERS = ("round", "reduce_precision")
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def value_type(dtype: DType) -> str:
    return {"float": "float", "signed": "i32"}.get(dtype.kind, "u32")


def storage_type(dtype: DType) -> str:
    return f"u{max(dtype.bits, 8)}"


def decode(code: str, dtype: DType) -> str:
    """The value of a stored code, which is in the low bits of a word with anything above it."""
    if dtype in _NARROW_FLOATS:
        return f"{_NARROW_FLOATS[dtype]}::decode({code})"
    if dtype in PAIR_TYPES:
        return f"{PAIR_TYPES[dtype]}::low({code})"
    return from_word(code, dtype) if dtype == F32 else _fit(code, dtype)


def before_packing(expr: Expr) -> Expr:
    """Packing or encoding a float rounds it, so a last conversion from a float can be left out."""
    if isinstance(expr, Apply) and expr.operation == CONVERT and expr.dtype.is_float:
        return expr.operands[0] if expr.operands[0].dtype.is_float else expr
    return expr


def encode(value: str, dtype: DType) -> str:
    """The stored code of a value, in the low bits of a word with zeros above it."""
    if dtype in _NARROW_FLOATS:
        return f"{_NARROW_FLOATS[dtype]}::encode({value})"
    if dtype in PAIR_TYPES:
        return f"{PAIR_TYPES[dtype]}::pack({value}, 0.0f)"
    return to_word(value, dtype) if dtype == F32 else f"wrap_unsigned<{dtype.bits}>({value})"


def to_word(value: str, dtype: DType) -> str:
    return f"as_bits({value})" if dtype.is_float else f"u32({value})"


def from_word(word: str, dtype: DType) -> str:
    return f"as_float({word})" if dtype.is_float else f"{value_type(dtype)}({word})"


def _fit(text: str, dtype: DType) -> str:
    """Round a float, or wrap the bits of an integer, to the written type."""
    if dtype in _NARROW_FLOATS:
        return decode(encode(text, dtype), dtype)
    if dtype.is_float:
        return f"round_to<{PAIR_TYPES[dtype]}>({text})" if dtype.is_half else text
    if dtype.kind == "bool":
        return f"wrap_unsigned<1>({text})"
    return f"wrap_{dtype.kind}<{dtype.bits}>({text})"


def _constant(constant: Constant) -> str:
    if constant.dtype.is_float:
        (bits,) = struct.unpack("I", struct.pack("f", constant.value))
        return f"as_float({bits:#x}u)"
    return f"{value_type(constant.dtype)}({int(constant.value)}ll)"


def _convert(value: str, source: DType, dtype: DType) -> str:
    if dtype.kind == "bool":
        return f"{value} != 0"
    if dtype.holds(source):
        return f"{value_type(dtype)}({value})"
    if dtype.is_float:
        return _fit(f"float({value})", dtype)
    return _saturate("truncated", value, dtype) if source.is_float else _fit(value, dtype)


def _saturate(rounding: str, value: str, dtype: DType) -> str:
    """A float as an integer, as XLA makes it: the nearest in range, and 0 for NaN."""
    low, high = (_constant(Constant.of(bound, dtype)) for bound in dtype.bounds)
    return f"minimum(maximum({rounding}_{value_type(dtype)}({value}), {low}), {high})"


def _before_rounding(expr: Expr, given: Mapping[Expr, str]) -> Expr | None:
    """What gives `expr` when it is rounded to even. Clipping to integers commutes with that."""
    if expr in given:
        return None
    match expr:
        case Constant() if expr.value.is_integer():
            return expr
        case Apply("round", _, (value, Constant(value=1))):
            return value
        case Apply("max" | "min" | "clamp" as name, dtype, operands):
            unrounded = tuple(filter(None, (_before_rounding(part, given) for part in operands)))
            return Apply(name, dtype, unrounded) if len(unrounded) == len(operands) else None
    return None


def _parameters(expr: Apply) -> list[int]:
    return [int(operand.value) for operand in expr.operands[1:] if isinstance(operand, Constant)]


def _operation(expr: Apply, operands: list[str]) -> str:
    dtype, source = expr.dtype, expr.operands[0].dtype
    match expr.operation, operands:
        case name, [a] if name == CONVERT:
            return _convert(a, source, dtype)
        case name, [a] if name == BITCAST:
            return decode(encode(a, source), dtype)
        case name, [a, size] if name == IN_RANGE:
            return f"u32({a}) < u32({size})"
        case name, [code, place] if name == KEPT_PLACE:
            words = ", ".join(f"{word:#x}u" for word in KEPT_PLACE_WORDS)
            return f"pick<{words}>({place}) >> 2 * ({code} & 15) & 3"
        case name, [a, b] if name in _COMPARISONS:
            return f"{a} {_COMPARISONS[name]} {b}"
        case name, _ if name in _EXACT_FUNCTIONS:
            return f"{_EXACT_FUNCTIONS[name]}({', '.join(operands)})"
        case "abs", [a] if dtype.is_float:
            return f"fabsf({a})"
        case "round", [a]:
            return f"rintf({a})" if _parameters(expr) == [1] else f"roundf({a})"
        case "reduce_precision", [a]:
            return f"reduce_precision<{', '.join(map(str, _parameters(expr)))}>({a})"
        case "clamp", [low, a, high]:
            return f"minimum(maximum({a}, {low}), {high})"
        case "select_n", [which, *cases, last]:
            return "".join(f"{which} <= {i} ? {case} : " for i, case in enumerate(cases)) + last
    return _fit(_unfitted(expr.operation, dtype, operands), dtype)


def _unfitted(operation: str, dtype: DType, operands: list[str]) -> str:
    """An operation whose result has yet to be rounded or wrapped."""
    # Unsigned arithmetic wraps, where signed overflow would be undefined.
    wrapping = operands if dtype.is_float else [f"u32({operand})" for operand in operands]
    match operation, operands:
        case name, _ if name in _ARITHMETIC:
            return f" {_ARITHMETIC[name]} ".join(wrapping)
        case "neg", _:
            return f"-{wrapping[0]}"
        case "not", _:
            return f"~{wrapping[0]}"
        case "div", [a, b] if dtype.is_half:
            return f"divide({PAIR_TYPES[dtype]}(), {a}, {b})"
        case name, _ if name in _FUNCTIONS:
            return f"{_FUNCTIONS[name]}({', '.join(operands)})"
        case "shift_right_logical", [a, count]:
            return f"shift_right(wrap_unsigned<{dtype.bits}>({a}), {count})"
        case "shift_right_arithmetic", [a, count]:
            return f"shift_right(wrap_signed<{dtype.bits}>({a}), {count})"
    raise NotImplementedError(f"no code for {operation}")


class Body:
    """The statements of one function, with each distinct value computed once."""

    def __init__(self) -> None:
        self.statements: list[str] = []
        self._names: dict[tuple[str, str], str] = {}

    def let(self, c_type: str, text: str) -> str:
        if (c_type, text) not in self._names:
            self._names[c_type, text] = name = f"v{len(self._names)}"
            self.statements.append(f"const {c_type} {name} = {text};")
        return self._names[c_type, text]

    def scalar(self, expr: Expr, given: Mapping[Expr, str], axes: Mapping[Axis, str]) -> str:
        """Name the value of `expr`. `given` has the text for parts that are computed elsewhere."""
        if expr in given:
            text = given[expr]
        elif isinstance(expr, Constant):
            text = _constant(expr)
        elif isinstance(expr, Load):
            array, index = f"buffers.input{expr.input}", self.index(expr.index, given, axes)
            text = decode(f"load_code<{expr.dtype.bits}>({array}, {index})", expr.dtype)
        elif isinstance(expr, Position):
            text = f"i32({self.index(expr.index, given, axes)})"
        elif isinstance(expr, Apply):
            text = self._apply(expr, given, axes)
        else:
            raise NotImplementedError(f"{expr} has no value here")
        return self.let(value_type(expr.dtype), text)

    def _apply(self, expr: Apply, given: Mapping[Expr, str], axes: Mapping[Axis, str]) -> str:
        first = expr.operands[0]
        is_saturation = first.dtype.is_float and expr.dtype.kind in ("signed", "unsigned")
        if expr.operation == CONVERT and is_saturation and (raw := _before_rounding(first, given)):
            return _saturate("nearest", self.scalar(raw, given, axes), expr.dtype)
        values = [first] if expr.operation in _WITH_PARAMETERS else expr.operands
        return _operation(expr, [self.scalar(part, given, axes) for part in values])

    def index(self, index: Index, given: Mapping[Expr, str], axes: Mapping[Axis, str]) -> str:
        terms = [f"i64({self._digit(d, given, axes)}) * {weight}" for d, weight in index.terms]
        return " + ".join([*terms, str(index.offset)])

    def _digit(self, digit: Digit, given: Mapping[Expr, str], axes: Mapping[Axis, str]) -> str:
        match digit.source:
            case Axis() as axis:
                text = axes[axis]
            case Index() as inner:
                text = f"u64({self.index(inner, given, axes)})"
            case Table(inner, values):
                text = f"pick<{', '.join(map(str, values))}>({self.index(inner, given, axes)})"
            case Window(inner, start, size):
                text = f"clamp_index<i64>({self.index(inner, given, axes)} - {start}, {size})"
            case Computed(expr, size):
                text = f"clamp_index({self.scalar(expr, given, axes)}, {size})"
        text += f" / {digit.divisor}" if digit.divisor > 1 else ""
        return text if digit.is_leading else f"{text} % {digit.radix}"
