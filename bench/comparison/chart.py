"""The comparison on logarithmic axes: in characters for the terminal, and drawn for the docs."""

import math
from collections.abc import Callable
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from .protocols import LINKS, ROUND_TRIP_SECONDS, WAYS, Result, Results
from .tables import power

MEASURES: dict[str, Callable[[Result], float]] = {
    "seconds": lambda row: row.query.seconds,
    "MB": lambda row: row.query.bytes / 1e6,
}
DECADE_COLUMNS = 9
MARKS = ".o*#"


def text_panel(results: Results, unit: str) -> list[str]:
    """A title, a line for each way with a mark for each size, and the axis."""
    logs = {row: math.log10(MEASURES[unit](row)) for row in results.rows}
    decades = range(math.floor(min(logs.values())), math.ceil(max(logs.values())) + 1)
    lines = [f"{unit}, measured"]
    for way in WAYS:
        cells = list((":".ljust(DECADE_COLUMNS) * len(decades)).rstrip())
        for row in results.of(way):
            column = round((logs[row] - decades[0]) * DECADE_COLUMNS)
            cells[column] = MARKS[results.sizes.index(row.server_keys)]
        lines.append("".join(cells))
    lines.append("".join(f"{10.0**decade:<{DECADE_COLUMNS}g}" for decade in decades).rstrip())
    return [line.ljust(max(map(len, lines))) for line in lines]


def as_text(results: Results) -> str:
    names = [f"{name:<16}" for name in ["", *(way.name for way in WAYS), ""]]
    panels = (text_panel(results, unit) for unit in MEASURES)
    lines = ["   ".join(parts).rstrip() for parts in zip(names, *panels, strict=True)]
    marks = zip(MARKS, results.sizes, strict=False)
    legend = "   ".join(f"{mark} n = {power(size)}" for mark, size in marks)
    return "\n".join([*lines, f"{names[0]}   {legend}   (the larger hides the smaller)"])


def draw(results: Results, path: Path) -> None:
    figure = Figure(figsize=(13, 5.2), layout="constrained")
    *by_size, by_link = figure.subplots(1, 3)
    protocols = list(dict.fromkeys(way.protocol for way in WAYS))
    # The links are compared at the largest size that no protocol refuses.
    common = max(
        (size for size in results.sizes if len(results.at(size)) == len(WAYS)),
        default=results.sizes[0],
    )
    for way in WAYS:
        variant = [other for other in WAYS if other.protocol == way.protocol].index(way)
        colour = protocols.index(way.protocol)
        style = f"C{colour}{'osD^v<>phX'[colour]}{['-', '--', ':'][variant]}"
        rows = results.of(way)
        for axes, measure in zip(by_size, MEASURES.values(), strict=True):
            points = [row.server_keys for row in rows], list(map(measure, rows))
            axes.loglog(*points, style, markersize=4, label=way.name)
        for row in set(rows) & set(results.at(common)):
            times = [row.seconds_over(rate) for rate in LINKS.values()]
            by_link.loglog(list(LINKS.values()), times, style, markersize=4)

    for axes, what, unit in zip(by_size, ["Time", "Traffic"], MEASURES, strict=True):
        axes.set(title=f"{what}, measured", ylabel=unit)
        axes.set_xlabel(f"the server's keys, against {results.client_keys:,}")
        axes.set_xticks(results.sizes, list(map(power, results.sizes)))
    by_link.set(title=f"Time over a link at n = {power(common)}, computed", ylabel="seconds")
    by_link.set_xlabel(f"with {ROUND_TRIP_SECONDS * 1e3:g} ms a round trip")
    by_link.set_xticks(list(LINKS.values()), list(LINKS))
    for axes in figure.axes:
        axes.minorticks_off()
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    figure.legend(*by_size[0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    # The same figures give the same file, and its words stay text.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "pg_psi"}):
        figure.savefig(path, metadata={"Date": None})
