"""The client, and its handle on one index."""

import functools
import operator
import os
import threading
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, TypeVar, overload

import psycopg

from . import _frames, _native, _report, _rows, _values
from ._errors import WARNINGS, InvalidArgument
from ._link import Link
from ._noisy import NoisyCount, NoisySum

K = TypeVar("K")


@dataclass(frozen=True, kw_only=True)
class Stats:
    """What one query cost, as `pgpsi --stats` reports it."""

    protocol: str
    bytes_sent: int
    bytes_received: int
    round_trips: int
    seconds: float
    parts: int = 1


@dataclass(frozen=True)
class _Query:
    """What is asked about the keys."""

    kind: str
    columns: Sequence[str] | None = ()
    """`None` is all that are granted."""
    weights: list[str | None] | None = None
    epsilon: float | None = None
    sample_size: int = 0
    report: _report.Request | None = None
    on: Sequence[str] = ()
    """The names of the caller's key columns, if they are not the index's."""


class Client:
    """Asks psi indexes over a psycopg 3 connection, which stays the caller's to use and to close.

    Every call needs the connection idle, and leaves it idle. Threads that share a client take
    turns.

    `threads` is the most to compute on; by default, one a core. `cache_dir` is where downloaded
    filters are kept: by default `$XDG_CACHE_HOME/pgpsi`, and with `False` nowhere.

    Some queries need further connections: those with `jobs`, and those to a standby under a budget,
    which the primary must charge. `hosts` lists the primary and any standbys for them, as in
    `"host=db1,db2 port=5432"`; the connection's other settings apply. By default they are those of
    `PGHOST`, or else the connection's own.
    """

    def __init__(
        self,
        connection: psycopg.Connection[Any],
        *,
        threads: int | None = None,
        cache_dir: str | os.PathLike[str] | Literal[False] | None = None,
        hosts: str = "",
    ) -> None:
        if not isinstance(connection, psycopg.Connection):
            raise TypeError(f"pgpsi needs a psycopg.Connection, not {type(connection).__name__}")
        if threads is not None and threads < 1:
            raise InvalidArgument("threads must be at least 1")
        self._connection, self._turn = connection, threading.RLock()
        self._threads, self._keeps_filters = threads, cache_dir is not False
        self._cache_dir = os.path.abspath(cache_dir) if cache_dir else None
        self._hosts = hosts
        self.last_stats: Stats | None = None
        """What the latest answer cost."""

    def indexes(self) -> list[str]:
        """The names of the indexes that the role may ask, each with its schema."""
        with self._turn, Link.over(self._connection) as link:
            return _native.indexes(link)

    def index(
        self, name: str, *, protocol: str = "auto", country_codes: bool = False, jobs: int = 1
    ) -> "Index":
        """Looks up an index by its SQL name, which may have a schema.

        `protocol` names the one to use; by default, the cheapest that the grant allows.
        `country_codes` says that telephone numbers begin with theirs, even without a plus.
        `jobs` runs each query but a sample in up to so many parts at once, by `vole`, on further
        connections that are spread over the client's `hosts`.
        """
        if not 1 <= operator.index(jobs) < 2**32:
            raise InvalidArgument("jobs must be at least 1, and less than 2**32")
        with self._turn, Link.over(self._connection) as link:
            description = _native.describe(link, name, protocol)
        return Index(self, description, protocol, country_codes, jobs)


class Index:
    """An index that the connected role may ask. Each query sees the table as it is then.

    Keys are any iterable, or a pandas, Polars, NumPy or Arrow column. Composite keys are tuples,
    or the rows of a data frame, whose columns are found by name or else taken in order. `None`,
    `NaN`, `NA` and `NaT` match nothing.

    `Client.index` makes one; the constructor is not public.
    """

    def __init__(
        self,
        client: Client,
        description: _native.Description,
        protocol: str,
        country_codes: bool,
        jobs: int,
    ) -> None:
        self._client, self._description, self._protocol = client, description, protocol
        self._country_codes, self._jobs = country_codes, jobs

    def __repr__(self) -> str:
        keys, columns = ", ".join(self.key_columns), ", ".join(self.columns)
        return f"<pgpsi.Index {f'{self.name} ({keys}) INCLUDE ({columns})'!r}>"

    @property
    def name(self) -> str:
        """The index's name, with its schema."""
        return self._description.name

    @property
    def key_columns(self) -> dict[str, str]:
        """The name and the SQL type of each column of a key, in order."""
        return dict(self._description.key_columns)

    @property
    def columns(self) -> dict[str, str]:
        """The name and the SQL type of each column that the role may join or sum."""
        return dict(self._description.columns)

    @property
    def dimensions(self) -> dict[str, str]:
        """The name and the SQL type of each column that a report may group and filter by."""
        return dict(self._description.dimensions)

    @property
    def labels(self) -> dict[str, list[str]]:
        """Under `epsilon`, the labels that each dimension other than a date has in a report."""
        return dict(self._description.labels)

    @property
    def sample_size(self) -> int | None:
        """The most keys that `sample` may draw; `None` if the grant sets no limit."""
        return self._description.sample_size

    @property
    def queries(self) -> list[str]:
        """The queries that the role may ask, as `psi.grant` names them."""
        return self._description.queries

    @property
    def keys_left(self) -> int | None:
        """What is left of the grant's `keys_per_day` now; `None` if it has no limit."""
        return self._present().keys_left

    @property
    def epsilon(self) -> float | None:
        """The most that the grant lets one query spend; `None` if its answers are exact."""
        return self._description.epsilon

    @property
    def epsilon_left(self) -> float | None:
        """What is left of the grant's `epsilon_per_month` now."""
        return self._present().epsilon_left

    @property
    def bounds(self) -> dict[str, tuple[Decimal, Decimal]]:
        """Under `epsilon`, the least and the most that one key adds to each column's sum."""
        return {name: (Decimal(low), Decimal(high)) for name, low, high in self._description.bounds}

    def intersect(self, keys: Iterable[K]) -> list[K]:
        """The given keys that match, in their order and with their repeats."""
        asked = _values.Keys(keys)
        return [asked.given[at] for at in self._ask(_Query("intersect"), asked).positions]

    def sample(self, keys: Iterable[K], n: int) -> list[K]:
        """As `intersect`, for only `n` of the distinct keys that match, drawn at random."""
        if not 1 <= n < 2**63:
            raise InvalidArgument("n must be at least 1, and less than 2**63")
        asked = _values.Keys(keys)
        return [
            asked.given[at] for at in self._ask(_Query("sample", sample_size=n), asked).positions
        ]

    def count(self, keys: Iterable[Any], *, epsilon: float | None = None) -> int:
        """How many distinct keys match.

        Under a grant with epsilon it is a `NoisyCount`, and `epsilon` spends less than the grant
        allows a query. An exact grant ignores that argument.
        """
        ((count, margin),) = self._ask(_Query("count", epsilon=epsilon), _values.Keys(keys)).totals
        return int(count) if margin is None else NoisyCount(int(count), int(margin))

    @overload
    def sum(
        self,
        keys: Iterable[Any],
        columns: str,
        *,
        weights: Iterable[Any] | None = None,
        epsilon: float | None = None,
    ) -> Decimal: ...

    @overload
    def sum(
        self,
        keys: Iterable[Any],
        columns: list[str] | tuple[str, ...],
        *,
        weights: Iterable[Any] | None = None,
        epsilon: float | None = None,
    ) -> list[Decimal]: ...

    def sum(
        self,
        keys: Iterable[Any],
        columns: Sequence[str],
        *,
        weights: Iterable[Any] | None = None,
        epsilon: float | None = None,
    ) -> Decimal | list[Decimal]:
        """The total of a column, or of each in a list, over the rows that match.

        The column `"*"` counts those rows. `weights` pairs with `keys` by position and stays
        private too; as in an inner join, a key that is given twice counts with both its weights.

        A total is exact, unless the grant has epsilon. Then it is a `NoisySum`, and the columns
        share what the query spends: `epsilon`, or all that the grant allows a query.
        """
        given = _values.Keys(keys)
        texts = None if weights is None else _values.weight_texts(weights)
        answer = self._ask(_Query("sum", _names(columns), texts, epsilon), given)
        totals = [
            Decimal(total) if margin is None else NoisySum(total, margin)
            for total, margin in answer.totals
        ]
        return totals[0] if isinstance(columns, str) else totals

    @overload
    def join(
        self,
        keys: Iterable[Any],
        columns: Sequence[str] | None = None,
        *,
        as_frame: Literal[False] = False,
    ) -> _rows.Rows: ...

    @overload
    def join(
        self, keys: Any, columns: Sequence[str] | None = None, *, as_frame: Literal[True]
    ) -> Any: ...

    def join(
        self, keys: Any, columns: Sequence[str] | None = None, *, as_frame: bool = False
    ) -> Any:
        """The inner join: each given key in order, once with each row that it matches.

        A row has the key as it was given, under the names of the index's key columns, and then
        `columns`: by default, all that the role may ask for.

        With `as_frame`, the answer is a data frame of the library that `keys` is from: pandas,
        Polars or Arrow. It has all of the given columns, with their types, and then `columns`.
        """
        if as_frame and _frames.library_of(keys) is None:
            raise TypeError("as_frame needs keys in a frame or a column of pandas, Polars or Arrow")
        asked = _values.Keys(keys)
        answer = self._ask(_Query("join", None if columns is None else _names(columns)), asked)
        key_names = _key_names(self._description)
        if as_frame:
            name = key_names[0] if len(key_names) == 1 else "key"
            return _frames.joined(keys, name, answer.positions, answer.columns, answer.rows)
        parts = (asked.parts(position, key_names) for position in answer.positions)
        return _rows.joined(key_names, answer.columns, zip(parts, answer.rows, strict=True))

    def report(
        self,
        keys: Any,
        *,
        count: bool = False,
        rows: bool = False,
        count_of: Sequence[str] = (),
        sum: Sequence[str] = (),
        avg: Sequence[str] = (),
        by: Sequence[str] = (),
        where: _report.Where = (),
        window: _report.Window | None = None,
        on: Sequence[str] = (),
        epsilon: float | None = None,
    ) -> Any:
        """Counts, sums and averages by group, as a data frame of the library that `keys` is from.

        Its columns are the groups, then `count` (of distinct keys), `rows`, `count_x`, `sum_x` and
        `avg_x`. Under a grant with epsilon each is followed by its margin, such as `count_margin`.
        If `keys` is not from pandas, Polars or Arrow, the answer is a list of dictionaries.

        `by` names columns of `keys`, which stay private, and the index's dimensions;
        `"sold_on:month"` cuts a date to its month. `where` has conditions on dimensions, as text
        such as `"region IN ('north', 'south')"` or as a dictionary of values or lists of them.
        `window=("sold_on", "seen_on", 0, 14)` takes the rows whose `sold_on` is 0 to 14 days after
        the key's `seen_on`. A key counts once in a group, from its earliest date.

        `on` names the key's columns in `keys`, if they are not named like the index's.
        """
        if isinstance(keys, Mapping):
            raise TypeError("report takes a data frame or rows, not a dictionary of columns")
        asked = _values.Keys(keys)
        asked.require_columns(_names(on))
        request = _report.Request(
            count=count,
            rows=rows,
            count_of=_names(count_of),
            sum=_names(sum),
            avg=_names(avg),
            by=_names(by),
            conditions=[] if isinstance(where, Mapping) else _names(where),
            among=_report.among(where) if isinstance(where, Mapping) else [],
            window=_report.window_text(window),
            own_names=asked.column_names(),
            own_texts=functools.partial(_report.own_texts, asked),
        )
        query = _Query("count", epsilon=epsilon, report=request, on=_names(on))
        table = self._ask(query, asked).table
        assert table is not None
        return _report.answer(keys, asked, table)

    def _present(self) -> _native.Description:
        with self._client._turn, Link.over(self._client._connection) as link:
            return _native.describe(link, self.name, self._protocol)

    def _ask(self, query: _Query, keys: _values.Keys) -> _native.Answer:
        client, started = self._client, time.perf_counter()

        def prepare(present: _native.Description) -> _native.Question:
            self._description = present
            key_names = _key_names(present)
            if query.on and len(query.on) != len(key_names):
                message = f"on names {len(query.on)} column(s), but the key has {len(key_names)}"
                raise InvalidArgument(message)
            return _native.Question(
                query,
                keys.texts(tuple(query.on) or key_names, present.key_types),
                len(present.key_types),
                list(self.columns if query.columns is None else query.columns),
                self._country_codes,
            )

        with client._turn, Link.over(client._connection, client._hosts) as link:
            answer = _native.ask(
                link,
                self.name,
                (self._protocol, self._jobs),
                client._threads,
                client._keeps_filters,
                client._cache_dir,
                prepare,
            )
            protocol, sent, received, round_trips, parts = answer.cost
            client.last_stats = Stats(
                protocol=protocol,
                bytes_sent=sent,
                bytes_received=received,
                round_trips=round_trips,
                seconds=time.perf_counter() - started,
                parts=parts,
            )
        for cause, message in answer.warnings:
            warnings.warn(message, WARNINGS[cause], stacklevel=3)
        return answer


def _key_names(description: _native.Description) -> tuple[str, ...]:
    return tuple(name for name, _ in description.key_columns)


def _names(columns: Sequence[str]) -> list[str]:
    names = [columns] if isinstance(columns, str) else list(columns)
    if not all(isinstance(name, str) for name in names):
        raise TypeError("columns are given by their names, as strings")
    return names
