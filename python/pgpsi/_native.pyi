from collections.abc import Callable, Iterator
from typing import final

from ._client import _Query
from ._link import Link

__all__ = [
    "Answer",
    "Chunk",
    "Description",
    "Found",
    "Gathered",
    "Question",
    "Relay",
    "SparkQuery",
    "Table",
    "__version__",
    "ask",
    "build_info",
    "describe",
    "describe_on_primary",
    "indexes",
    "use_libpq",
]

__version__: str

def build_info() -> str:
    """The arithmetic that this build uses on this processor."""

def describe(link: Link, name: str, protocol: str) -> Description: ...
def indexes(link: Link) -> list[str]: ...
def use_libpq(path: str) -> None: ...

@final
class Description:
    name: str
    key_columns: list[tuple[str, str]]
    key_types: list[str]
    columns: list[tuple[str, str]]
    dimensions: list[tuple[str, str]]
    labels: list[tuple[str, list[str]]]
    sample_size: int | None
    queries: list[str]
    keys_left: int | None
    epsilon: float | None
    epsilon_left: float | None
    bounds: list[tuple[str, str, str]]

@final
class Question:
    def __new__(
        cls,
        query: _Query,
        parts: list[str | None],
        width: int,
        columns: list[str],
        country_codes: bool,
    ) -> Question: ...

def ask(
    link: Link,
    name: str,
    protocol_and_jobs: tuple[str, int],
    threads: int | None,
    keeps_filters: bool,
    cache_dir: str | None,
    prepare: Callable[[Description], Question],
) -> Answer: ...

@final
class Answer:
    positions: list[int]
    columns: list[tuple[str, str]]
    rows: list[list[str | None]]
    totals: list[tuple[str, str | None]]
    table: Table | None
    warnings: list[tuple[str, str]]
    cost: tuple[str, int, int, int, int]

@final
class Table:
    names: list[str]
    sources: list[str | int]
    rows: list[list[str | None]]
    positions: list[int]

@final
class Relay:
    """`src/driver/libpq/relay.rs` and `allowance.rs` describe its methods."""

    def __new__(cls, socket: int) -> Relay: ...
    def __enter__(self) -> Relay: ...
    def __exit__(self, *_exception: object) -> None: ...
    def fileno(self) -> int: ...
    def send(self) -> bool: ...
    def feed(self) -> bool: ...
    def holds_input(self) -> bool: ...
    def parse(self, is_busy: Callable[[], int]) -> bool: ...
    def settle(self, value_bytes: int, text_bytes: int) -> None: ...
    def require_quiet(self) -> None: ...

# `src/spark/` describes the rest. The objects are those of `spark/_tasks.py`, which needs Spark.

_Labels = list[str | None]
_Texts = tuple[bytes, bytes, bytes]
_Sizes = tuple[int, int | None, int]
_Warnings = list[tuple[str, str]]

def describe_on_primary(owner: object) -> tuple[Description, bytes]: ...

@final
class SparkQuery:
    def __new__(cls, question: object) -> SparkQuery: ...
    def own_columns(self) -> list[tuple[int, bool]]: ...
    def deal(self, keys: list[_Texts], own: list[_Texts], buckets: int) -> Chunk: ...
    def findings(self, tallies: list[bytes]) -> _Warnings: ...
    def check_groups(self, groups: list[_Labels]) -> None: ...
    def gather(self, groups: list[int]) -> Gathered: ...
    def shows_matches(self) -> bool: ...
    def checksum(self, names: bytes) -> int: ...
    def sizes(self, keys: Gathered) -> _Sizes: ...
    def start(self, owner: object, sizes: list[_Sizes], parts: int) -> tuple[bytes, int]: ...
    def share(self, part: object, keys: Gathered) -> bytes: ...
    def receive(self, part: object, keys: Gathered, keep: Callable[[bytes], None]) -> None: ...
    def find(self, spread: bytes, pieces: Iterator[bytes]) -> Found: ...
    def share_of_rows(self, spread: bytes, pieces: Iterator[bytes]) -> bytes: ...
    def total(
        self, owner: object, spread: bytes, shares: list[bytes]
    ) -> tuple[list[tuple[str, str | None]], _Warnings]: ...
    def report(
        self, owner: object, spread: bytes, shares: list[bytes], groups: list[_Labels]
    ) -> tuple[Table, _Warnings]: ...

@final
class Chunk:
    tally: bytes
    groups: list[tuple[int, int, _Labels]]
    def keys(self, bucket: int) -> bytes: ...
    def names(self, bucket: int) -> bytes: ...
    def order(self) -> tuple[bytes, list[int]]: ...

@final
class Gathered:
    @property
    def checksum(self) -> int: ...
    def add(self, keys: bytes) -> None: ...

@final
class Found:
    def piece(self, names: bytes, start: int) -> tuple[int, bytes, list[_Texts]]: ...
