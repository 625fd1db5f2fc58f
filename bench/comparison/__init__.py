"""Every protocol on the same data, and the papers' own traffic beside ours."""

from pathlib import Path

from ..context import Bench
from . import chart, papers, protocols, tables

PROJECT = Path(__file__).parents[2]
PAGE = PROJECT / "docs/comparison.md"


def comparison_section(bench: Bench) -> None:
    results = protocols.measure(bench)
    parts = {
        "setting": f"Measured on {bench.setting}.",
        "protocols": tables.of_protocols(results),
    }
    print(f"\n{parts['protocols']}\n\n{chart.as_text(results)}", flush=True)
    if bench.data.is_full_size:
        parts["papers"] = tables.of_papers(papers.measure(bench))
        print(f"\n{parts['papers']}")
    else:
        print("\nThe papers' figures are for the full size, so none was compared.")
    if bench.writes_docs:
        chart.draw(results, PAGE.with_suffix(".svg"))
        PAGE.write_text(tables.fill(PAGE.read_text(), parts))
        print(f"\nRewrote the figures in {PAGE.relative_to(PROJECT)}, and its chart.")
