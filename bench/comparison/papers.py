"""The traffic that the papers report, and ours at their sizes."""

from dataclasses import dataclass

from ..context import Bench
from ..data import Data
from ..product import Product
from .protocols import FILTER, LINKS_BINS, VBF, VBF_LINKS, build


@dataclass(frozen=True)
class Traffic:
    source: str
    what: str
    data: Data
    # As the paper prints it.
    published_mb: str
    our_bytes: int


def resende_and_aranha(product: Product) -> list[Traffic]:
    build(product, f"{FILTER}, false_match_bits = 13")
    # At that precision some stranger would often match, so all the client's keys are members.
    product.ask_about(product.data.server[: product.data.client_keys])
    product.forget_cache()
    first, cached = (product.query("intersect", "filter").bytes for _ in range(2))
    product.ask_about(product.data.client)
    return [
        Traffic(
            "Resende, Aranha, table 1", "filter: download", product.data, "3.00", first - cached
        ),
        Traffic("Resende, Aranha, table 2", "filter: query", product.data, "0.34", cached),
    ]


def wu_and_yuen(product: Product) -> list[Traffic]:
    rows = []
    for name, options, published in [
        ("links", LINKS_BINS, "3.13"),
        ("vbf", VBF, "5.30"),
        ("vbf_links", VBF_LINKS, "3.85"),
    ]:
        build(product, options)
        ours, what = product.query("count", "bins").bytes, f"bins, {name}: count"
        rows.append(Traffic("Wu, Yuen, table 6", what, product.data, published, ours))
    return rows


def mahdavi_et_al(product: Product) -> list[Traffic]:
    build(product, f"{FILTER}, max_join_bytes = 0", "INCLUDE (spend)")
    ours = product.query("sum", "pepsi").bytes
    return [Traffic("Mahdavi et al., table 7", "pepsi: sum", product.data, "27.6", ours)]


def measure(bench: Bench) -> list[Traffic]:
    product = Product(bench.database, Data(2**20, 5535), bench.scratch)
    rows = resende_and_aranha(product) + wu_and_yuen(product)
    return rows + mahdavi_et_al(Product(bench.database, Data(2**18, 1024), bench.scratch))
