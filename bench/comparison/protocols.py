"""Each protocol's time and traffic against the server's size."""

import sys
from dataclasses import dataclass
from functools import partial

from ..context import Bench
from ..data import Data
from ..product import PastLimitError, Product, Query, median

CLIENT_KEYS = 1024
# Each size is so many times the one before.
STEP = 8
SIZES = 4
# A query that takes longer is timed once.
REPEATED_SECONDS = 1.5

ROUND_TRIP_SECONDS = 0.08
LINKS = {"1 Mbit/s": 1e6, "10 Mbit/s": 1e7, "100 Mbit/s": 1e8, "1 Gbit/s": 1e9, "10 Gbit/s": 1e10}


@dataclass(frozen=True)
class Way:
    """One row of the comparison."""

    name: str
    protocol: str
    # Those of the index. Ways that follow one another with the same options share a build.
    options: str
    kind: str = "intersect"
    cached: bool = False


FILTER = "store = 'filter'"
LINKS_BINS = "store = 'bins'"
VBF = "store = 'bins', bin_encoding = 'vbf'"
VBF_LINKS = "store = 'bins', bin_encoding = 'vbf_links'"
BLOOM = "store = 'bloom'"

# A cached way follows the one that fills its cache.
WAYS = [
    Way("filter, first", "filter", FILTER),
    Way("filter, cached", "filter", FILTER, cached=True),
    Way("vole", "vole", FILTER),
    Way("ot", "ot", FILTER),
    Way("dh", "dh", FILTER),
    Way("garbled_bloom", "garbled_bloom", FILTER),
    Way("circuit", "circuit", FILTER),
    Way("pepsi", "pepsi", FILTER),
    Way("shares, count", "shares", LINKS_BINS, kind="count"),
    Way("bins, links", "bins", LINKS_BINS),
    Way("bins, vbf", "bins", VBF),
    Way("bins, vbf_links", "bins", VBF_LINKS),
    Way("bloom, first", "bloom", BLOOM),
    Way("bloom, cached", "bloom", BLOOM, cached=True),
]


@dataclass(frozen=True)
class Result:
    way: Way
    server_keys: int
    build_seconds: float
    query: Query

    def seconds_over(self, bits_per_second: float) -> float:
        """Computed as if nothing overlapped: not work and traffic, nor the two directions."""
        waiting = self.query.round_trips * ROUND_TRIP_SECONDS
        return self.query.seconds + waiting + 8 * self.query.bytes / bits_per_second


@dataclass(frozen=True)
class Results:
    sizes: list[int]
    client_keys: int
    # Without the sizes that a protocol refuses.
    rows: list[Result]

    def of(self, way: Way) -> list[Result]:
        return [row for row in self.rows if row.way == way]

    def at(self, size: int) -> list[Result]:
        return [row for row in self.rows if row.server_keys == size]


def build(product: Product, options: str, include: str = "") -> float:
    """Builds the index, grants every protocol, and returns the seconds of the build."""
    seconds = product.build(f"(email) {include} WITH (normalize = 'email', {options})")
    names = ",".join(sorted({way.protocol for way in WAYS}))
    product.database.run(
        f"SELECT psi.grant('members', 'partner', '{{intersect,count,sum}}', NULL, '{{{names}}}', "
        "exact => true, keys_per_day => NULL)"
    )
    return seconds


def ask(product: Product, way: Way) -> Query:
    if not way.cached:
        product.forget_cache()
    return product.query(way.kind, way.protocol)


def measure_size(bench: Bench, data: Data) -> list[Result]:
    product = Product(bench.database, data, bench.scratch)
    rows, built, build_seconds = [], "", 0.0
    for way in WAYS:
        try:
            if way.options != built:
                build_seconds, built = build(product, way.options), way.options
            query = ask(product, way)
        except PastLimitError:
            continue
        if query.seconds < REPEATED_SECONDS:
            query = median(bench.runs, partial(ask, product, way))
        rows.append(Result(way, data.server_keys, build_seconds, query))
    return rows


def measure(bench: Bench) -> Results:
    smaller = (bench.data.server_keys // STEP**steps for steps in range(SIZES))
    sizes = sorted(size for size in smaller if size > 0)
    client_keys, rows = min(CLIENT_KEYS, bench.data.client_keys), []
    for size in sizes:
        print(f"measuring {size:,} keys against {client_keys:,}", file=sys.stderr, flush=True)
        rows += measure_size(bench, Data(size, client_keys))
    return Results(sizes, client_keys, rows)
