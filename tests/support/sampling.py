"""Long lists of like cases, of which CI has time for only some."""

import pytest


def exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def sampled(cases, step=3):
    """All but one in `step` are marked `exhaustive`. An odd step takes both storage orders."""
    return [
        pytest.param(case, marks=[pytest.mark.exhaustive] * bool(number % step))
        for number, case in enumerate(cases)
    ]


def on_targets(names, **usual):
    """Parametrises `name` and `target`. Each target's `usual` names are not `exhaustive`."""
    cases = [
        pytest.param(name, target, marks=[pytest.mark.exhaustive] * (name not in chosen))
        for name in names
        for target, chosen in usual.items()
    ]
    assert all(name in names for chosen in usual.values() for name in chosen)
    return pytest.mark.parametrize(("name", "target"), cases)
