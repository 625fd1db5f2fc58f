"""The figures as Markdown, which reads well in a terminal too."""

import re

from .papers import Traffic
from .protocols import LINKS, ROUND_TRIP_SECONDS, WAYS, Result, Results


def power(size: int) -> str:
    return f"2^{size.bit_length() - 1}"


def figure(value: float) -> str:
    """Three digits at most, unless it is 1,000 or more."""
    decimals = 3 if value < 0.1 else 2 if value < 10 else 1 if value < 100 else 0
    return f"{value:,.{decimals}f}"


def markdown(rows: list[list[str]], text_columns: int) -> str:
    """The first row is the heading. The columns after the first few hold numbers."""
    widths = [max(4, *map(len, column)) for column in zip(*rows, strict=True)]

    def line(cells: list[str]) -> str:
        padded = (
            cell.ljust(width) if at < text_columns else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        return f"| {' | '.join(padded)} |"

    rule = ["-" * (width - 1) + "-:"[at >= text_columns] for at, width in enumerate(widths)]
    return "\n".join(map(line, [rows[0], rule, *rows[1:]]))


def figures(row: Result) -> list[str]:
    measured = map(figure, [row.build_seconds, row.query.seconds, row.query.bytes / 1e6])
    computed = (figure(row.seconds_over(rate)) for rate in LINKS.values())
    return [*measured, str(row.query.round_trips), *computed]


def of_protocols(results: Results) -> str:
    heading = ["protocol", "n", "build, s", "query, s", "MB", "round trips"]
    heading += [f"{link} †" for link in LINKS]
    rows = [heading]
    for way in WAYS:
        measured = {row.server_keys: figures(row) for row in results.of(way)}
        for size in results.sizes:
            cells = [way.name if size == results.sizes[0] else "", power(size)]
            cells += measured.get(size, ["", "refused"])
            rows.append(cells + [""] * (len(heading) - len(cells)))
    return (
        f"{markdown(rows, 2)}\n\n"
        f"† Seconds, computed and not measured: query + {ROUND_TRIP_SECONDS * 1e3:g} ms a round "
        f"trip + traffic at that rate.\nThe client has {results.client_keys:,} keys. A size is "
        "refused if it is past the protocol's limit."
    )


def of_papers(traffic: list[Traffic]) -> str:
    rows = [["paper", "what", "keys", "its MB", "our MiB", "our MB"]]
    for row in traffic:
        keys = f"{power(row.data.server_keys)} by {row.data.client_keys:,}"
        ours = [figure(row.our_bytes / 2**20), figure(row.our_bytes / 1e6)]
        rows.append([row.source, row.what, keys, row.published_mb, *ours])
    return markdown(rows, 3)


def fill(page: str, parts: dict[str, str]) -> str:
    """Puts each part between the page's comments `<!-- bench: NAME -->` and `<!-- end -->`."""
    marked = re.compile(r"<!-- bench: (\w+) -->.*?<!-- end -->", re.DOTALL)
    if sorted(marked.findall(page)) != sorted(parts):
        raise ValueError(f"the page must mark one place for each of: {', '.join(parts)}")
    return marked.sub(
        lambda old: f"<!-- bench: {old[1]} -->\n\n{parts[old[1]]}\n\n<!-- end -->", page
    )
