"""Results as a picture: a panel for each suite, a line for each row, a mark for each contender."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from benchmarks.results import Results, Row, labels

_MARKERS = "oDsv^<>P*h"
_COLOURS = 10  # in matplotlib's default cycle
_ROW_INCHES = 0.4
_MARGIN_ROWS = 2.5


def draw(results: Results, path: Path) -> None:
    suites = results.by_suite()
    heights = [len(rows) + _MARGIN_ROWS for rows in suites.values()]
    figure = Figure(figsize=(11, _ROW_INCHES * sum(heights) + 0.4), layout="constrained")
    figure.suptitle(results.environment["device"])
    panels = figure.subplots(len(suites), squeeze=False, height_ratios=heights)
    # A contender looks the same in every panel.
    styles = {name: index for index, name in enumerate(labels(results.rows))}
    for (axes,), (suite, rows) in zip(panels, suites.items(), strict=True):
        axes.set_title(suite, loc="left")
        _draw_panel(axes, results, rows, styles)
    figure.savefig(path, dpi=130)


def _draw_panel(axes: Axes, results: Results, rows: list[Row], styles: dict[str, int]) -> None:
    columns = labels(rows)
    for position, (name, label) in enumerate(columns.items()):
        nudge = 0.6 * ((position + 0.5) / len(columns) - 0.5)  # keeps equal times apart
        colour = f"C{styles[name] % _COLOURS}"
        marker = _MARKERS[(styles[name] + styles[name] // _COLOURS) % len(_MARKERS)]
        for fell_back in (False, True):
            points = [
                (time, line + nudge)
                for line, row in enumerate(rows)
                if (time := results.microseconds(row, name))
                and row.outcomes[name].fell_back == fell_back
            ]
            if points:
                axes.scatter(
                    *zip(*points, strict=True),
                    marker=marker,
                    edgecolors=colour,
                    facecolors="none" if fell_back else colour,
                    label=f"{label}, left to XLA" if fell_back else label,
                )
    for line, row in enumerate(rows):
        if row.case.goal and row.case.goal.microseconds:
            axes.vlines(row.case.goal.microseconds, line - 0.45, line + 0.45, "k", label="limit")
        axes.axhline(line + 0.5, color="0.85", linewidth=0.6)
    axes.set_yticks(range(len(rows)), [str(row.case) for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    handles = dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
    if not handles:
        return  # nothing was timed, and a logarithmic axis needs a point
    axes.legend(handles.values(), handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("µs for one dot (less is better)")
    axes.grid(axis="x", color="0.92")
    axes.set_axisbelow(True)
