"""The same work on a table sixteen times as large."""

from dataclasses import dataclass

from .context import CHANGES, Bench
from .data import Data
from .product import Product, Query, median
from .report import megabytes, seconds

FACTOR = 16
# What a build may take besides maintenance_work_mem.
BUILD_OVERHEAD_MB = 128


@dataclass(frozen=True)
class Figures:
    build: float
    build_memory: int
    stored: int
    bins: Query
    bins_memory: int
    download: Query
    cached: Query
    changed: Query
    count: Query
    total: Query
    total_memory: int


def measure(bench: Bench, keys: int) -> Figures:
    ours = Product(bench.database, Data(keys, bench.data.client_keys), bench.scratch)

    def query(kind: str, protocol: str) -> Query:
        return median(bench.runs, lambda: ours.query(kind, protocol))

    build, build_memory = ours.build_sampled("(email) WITH (normalize = 'email')")
    stored = ours.state("bytes")
    bins, bins_memory = query("intersect", "bins"), ours.backend_memory("intersect", "bins")
    count = query("count", "shares")
    ours.forget_cache()
    download, cached = ours.query("intersect", "filter"), query("intersect", "filter")
    ours.change(CHANGES)
    changed = ours.query("intersect", "filter")
    options = "normalize = 'email', store = 'bins', max_join_bytes = 0"
    ours.build(f"(email) INCLUDE (spend) WITH ({options})", threads=2)
    total, total_memory = query("sum", "shares"), ours.backend_memory("sum", "shares")
    return Figures(
        build,
        build_memory,
        stored,
        bins,
        bins_memory,
        download,
        cached,
        changed,
        count,
        total,
        total_memory,
    )


def scale_section(bench: Bench) -> None:
    report, keys = bench.report, bench.data.server_keys
    small, large = measure(bench, keys), measure(bench, FACTOR * keys)

    def sizes(name: str, large: int, small: int, at_most_mb: float | None = None) -> None:
        if at_most_mb is None:
            report.figure(name, megabytes(large), f"small {megabytes(small)}")
        else:
            report.size(name, large, at_most_mb, f"small {megabytes(small)}")

    def plain(name: str, large: Query, small: Query) -> None:
        report.figure(name, seconds(large.seconds), f"small {seconds(small.seconds)}")
        sizes("    traffic", large.bytes, small.bytes)

    setting = "SELECT pg_size_bytes(current_setting('maintenance_work_mem'))"
    allowed = round(bench.database.column(setting)[0] / 1e6) + BUILD_OVERHEAD_MB
    report.costs("build, filter and bins", large.build, "small", small.build, 20)
    sizes("    backend's private memory", large.build_memory, small.build_memory, allowed)
    sizes("    stored", large.stored, small.stored)
    report.costs("bins", large.bins.seconds, "small", small.bins.seconds, 20)
    sizes("    traffic", large.bins.bytes, small.bins.bytes, 7)
    sizes("    backend's private memory", large.bins_memory, small.bins_memory, 400)
    plain("filter, first query", large.download, small.download)
    report.costs("filter, cached", large.cached.seconds, "small", small.cached.seconds, 2)
    plain(f"filter, after {CHANGES:,} changes", large.changed, small.changed)
    plain("shares, count", large.count, small.count)
    plain("shares, sum", large.total, small.total)
    sizes("    backend's private memory", large.total_memory, small.total_memory)
