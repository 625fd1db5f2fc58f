"""What every section works with."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from . import peers
from .data import Data
from .peers import Apsi, Peer
from .product import Database, Product
from .report import Report

CHANGES = 1000


@dataclass
class Bench:
    data: Data
    runs: int
    scratch: Path
    database: Database
    report: Report
    apsi: Apsi | None
    # The hardware and the versions.
    setting: str
    writes_docs: bool

    @cached_property
    def openmined(self) -> Peer:
        return peers.openmined(self.data, self.runs)

    def measure_apsi(self, *, labeled: bool) -> Peer | None:
        if self.apsi is None:
            return None
        return self.apsi.measure(self.data, self.runs, self.scratch, labeled=labeled)

    def product(self) -> Product:
        return Product(self.database, self.data, self.scratch)
