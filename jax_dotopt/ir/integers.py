"""Rounding whole numbers upwards."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple
