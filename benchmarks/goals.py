"""Judge a row against its goal. What was not measured is never counted as met."""

from benchmarks.results import Row
from benchmarks.suites import Goal
from jax_dotopt.ops.weight import stored_bytes


def describe(goal: Goal, row: Row) -> str:
    limits = [f"{goal.microseconds:g} µs"] if goal.microseconds else []
    return ", ".join(limits + [_label(row, name) for name in goal.no_slower_than])


def verdict(goal: Goal, row: Row) -> str:
    times = {
        name: outcome.timing.median for name, outcome in row.outcomes.items() if outcome.timing
    }
    misses = [
        miss for name in goal.subjects if name in times for miss in _misses(goal, row, name, times)
    ]
    ours = [times[name] for name in goal.subjects if name in times]
    if goal.order_gap and ours and (gap := max(ours) / min(ours) - 1) > goal.order_gap:
        misses.append(f"the orders are {gap:.0%} apart")
    if misses:
        return f"missed: {'; '.join(misses)}"
    if absent := [_label(row, n) for n in (*goal.subjects, *goal.no_slower_than) if n not in times]:
        return f"unknown: no time for {', '.join(absent)}"
    return "met"


def _misses(goal: Goal, row: Row, name: str, times: dict[str, float]) -> list[str]:
    outcome = row.outcomes[name]
    if outcome.fell_back:
        return [f"{outcome.label} is not fused"]
    misses = []
    if goal.microseconds and times[name] > goal.microseconds:
        misses.append(f"{outcome.label} is {times[name] - goal.microseconds:.1f} µs over")
    misses += [
        f"{outcome.label} is behind {_label(row, rival)}"
        for rival in goal.no_slower_than
        if rival in times and times[name] > times[rival]
    ]
    values, *_ = row.case.layer().abstract_arguments(row.case.m)[1]
    if outcome.facts["temp_bytes"] >= stored_bytes(values):
        misses.append(f"{outcome.label} has a weight-sized temporary")
    return misses


def _label(row: Row, name: str) -> str:
    return row.outcomes[name].label if name in row.outcomes else name
