"""Puts a call of the model in the place of each generated wgmma, going by its text alone."""

import re

from support.gpu_model.errors import ModelError

_STATEMENT = re.compile(r'asm volatile\(((?:\s*"[^"]*")+)\s*:([^:;]*):([^:;]*)\);')
_OPERAND = re.compile(r'"([^"]*)"\((.*?)\)\s*(?:,|$)')
_WGMMA = re.compile(
    r"\{ \.reg \.pred (?P<predicate>\w+); setp\.ne\.u32 (?P=predicate), (?P<accumulate>%\d+), 0;\s*"
    r"wgmma\.mma_async(?P<sparse>\.sp)?\.sync\.aligned\.m64n(?P<columns>\d+)k(?P<depth>\d+)"
    r"\.(?P<types>[\w.]+) \{(?P<sums>[^}]*)\}, \{(?P<left>[^}]*)\}, (?P<right>%\d+)"
    r"(?(sparse), (?P<positions>%\d+), (?P<lane_pair>%\d+)), (?P=predicate)"
    r"(?P<options>(?:, -?\d+)*); \}"
)

_NUMBERS = {
    name.lower(): f"model::Number::k{name}" for name in ("Bf16", "F16", "E4M3", "E5M2", "S8", "U8")
}
_SIGNS = "(, -?1){2}"
_INTEGER_COLUMNS = (8, 24, *range(16, 257, 16))
# For each pattern of types: the depth, the widths, and the immediate operands.
_FORMS = {
    r"f32\.(bf16|f16)\.\1": (16, range(8, 257, 8), _SIGNS + ", [01]"),
    r"f32(\.e4m3|\.e5m2){2}": (32, range(8, 257, 8), _SIGNS),
    r"s32(\.[su]8){2}": (32, _INTEGER_COLUMNS, ""),
}


def without_assembly(source):
    return _STATEMENT.sub(_call, source)


def _call(statement):
    text = "".join(re.findall(r'"([^"]*)"', statement[1]))
    wgmma = _WGMMA.fullmatch(text)
    if not wgmma or not _exists(wgmma):
        raise ModelError(f"the model has no instruction {text}")
    operands = [*_OPERAND.findall(statement[2]), *_OPERAND.findall(statement[3])]

    def values(part, constraint, count):
        found = [operands[int(number)] for number in re.findall(r"%(\d+)", wgmma[part])]
        if [each for each, _ in found] != [constraint] * count:
            raise ModelError(f'{text} needs {count} "{constraint}" operands for `{part}`')
        return [value for _, value in found]

    sum_type, left_type, right_type = wgmma["types"].split(".")
    sums = values("sums", "+f" if sum_type == "f32" else "+r", int(wgmma["columns"]) // 2)
    array = sums[0].removesuffix("[0]")
    if sums != [f"{array}[{i}]" for i in range(len(sums))]:
        raise ModelError(f"the model needs a wgmma's sums to start an array, and got {sums}")
    options = wgmma["options"].split(", ")[1:]
    negates, is_transposed = options.count("-1") == 1, options[2:] == ["1"]
    sparsity = f", 1, {values('lane_pair', 'n', 1)[0]}" if wgmma["sparse"] else ""
    instruction = (
        f"{{{wgmma['columns']}, {_NUMBERS[left_type]}, {_NUMBERS[right_type]},"
        f" {negates:d}, {is_transposed:d}{sparsity}}}"
    )
    left = "{" + ", ".join(values("left", "r", 4)) + "}"
    arguments = [instruction, array, left, *values("right", "l", 1), *values("accumulate", "r", 1)]
    arguments += values("positions", "r", 1) if sparsity else []
    # As many lines as before, so that a report's line numbers are those of the source.
    return f"model::wgmma({', '.join(arguments)});" + "\n" * statement[0].count("\n")


def _exists(wgmma):
    return any(
        re.fullmatch(types, wgmma["types"])
        and int(wgmma["depth"]) == depth * (2 if wgmma["sparse"] else 1)
        and not (wgmma["sparse"] and depth > 16)  # 8-bit ones have other positions
        and int(wgmma["columns"]) in widths
        and re.fullmatch(options, wgmma["options"])
        for types, (depth, widths, options) in _FORMS.items()
    )
