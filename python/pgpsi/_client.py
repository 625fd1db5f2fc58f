"""The client, and its handle on one index."""

import os
import threading
import time
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, TypeVar, overload

import psycopg

from . import _frames, _native, _rows, _values
from ._errors import InvalidArgument, NoisyAnswerWarning, SkippedKeysWarning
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


class Client:
    """Asks psi indexes over a psycopg 3 connection, which stays the caller's to use and to close.

    Every call needs the connection idle, and leaves it idle. Threads that share a client take
    turns.

    `threads` is the most to compute on; by default, one a core. `cache_dir` is where downloaded
    filters are kept: by default `$XDG_CACHE_HOME/pgpsi`, and with `False` nowhere.

    A standby serves a grant with a budget once the primary has charged the query. `primary` says
    where to look for that, as in `"host=db1,db2 port=5432"`; the connection's other settings apply.
    By default it is among the hosts of `PGHOST`.
    """

    def __init__(
        self,
        connection: psycopg.Connection[Any],
        *,
        threads: int | None = None,
        cache_dir: str | os.PathLike[str] | Literal[False] | None = None,
        primary: str = "",
    ) -> None:
        if not isinstance(connection, psycopg.Connection):
            raise TypeError(f"pgpsi needs a psycopg.Connection, not {type(connection).__name__}")
        if threads is not None and threads < 1:
            raise InvalidArgument("threads must be at least 1")
        self._connection, self._turn = connection, threading.RLock()
        self._threads, self._keeps_filters = threads, cache_dir is not False
        self._cache_dir = os.path.abspath(cache_dir) if cache_dir else None
        self._primary = primary
        self.last_stats: Stats | None = None
        """What the latest answer cost."""

    def indexes(self) -> list[str]:
        """The names of the indexes that the role may ask, each with its schema."""
        with self._turn, Link.over(self._connection) as link:
            return _native.indexes(link)

    def index(self, name: str, *, protocol: str = "auto", country_codes: bool = False) -> "Index":
        """Looks up an index by its SQL name, which may have a schema.

        `protocol` names the one to use; by default, the cheapest that the grant allows.
        `country_codes` says that telephone numbers begin with theirs, even without a plus.
        """
        with self._turn, Link.over(self._connection) as link:
            return Index(self, _native.describe(link, name, protocol), protocol, country_codes)


class Index:
    """An index that the connected role may ask. Each query sees the table as it is then.

    Keys are any iterable, or a pandas, Polars, NumPy or Arrow column. Composite keys are tuples,
    or the rows of a data frame, whose columns are found by name or else taken in order. `None`,
    `NaN`, `NA` and `NaT` match nothing.

    `Client.index` makes one; the constructor is not public.
    """

    def __init__(
        self, client: Client, description: _native.Description, protocol: str, country_codes: bool
    ) -> None:
        self._client, self._description, self._protocol = client, description, protocol
        self._country_codes = country_codes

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
        return [asked.given[position] for position in self._ask("intersect", asked).positions]

    def count(self, keys: Iterable[Any], *, epsilon: float | None = None) -> int:
        """How many distinct keys match.

        Under a grant with epsilon it is a `NoisyCount`, and `epsilon` spends less than the grant
        allows a query. An exact grant ignores that argument.
        """
        ((count, margin),) = self._ask("count", _values.Keys(keys), epsilon=epsilon).totals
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
        totals = [
            Decimal(total) if margin is None else NoisySum(total, margin)
            for total, margin in self._ask("sum", given, _names(columns), texts, epsilon).totals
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
        if as_frame:
            # Fails before any key is charged.
            _frames.library_of(keys)
        asked = _values.Keys(keys)
        answer = self._ask("join", asked, None if columns is None else _names(columns))
        key_names = _key_names(self._description)
        if as_frame:
            name = key_names[0] if len(key_names) == 1 else "key"
            return _frames.joined(keys, name, answer.positions, answer.columns, answer.rows)
        parts = (asked.parts(position, key_names) for position in answer.positions)
        return _rows.joined(key_names, answer.columns, zip(parts, answer.rows, strict=True))

    def _present(self) -> _native.Description:
        with self._client._turn, Link.over(self._client._connection) as link:
            return _native.describe(link, self.name, self._protocol)

    def _ask(
        self,
        query: str,
        keys: _values.Keys,
        columns: Sequence[str] | None = (),
        weights: list[str | None] | None = None,
        epsilon: float | None = None,
    ) -> _native.Answer:
        client, started = self._client, time.perf_counter()

        def prepare(present: _native.Description) -> _native.Question:
            self._description = present
            return _native.Question(
                query,
                keys.texts(_key_names(present), present.key_types),
                len(present.key_types),
                list(self.columns if columns is None else columns),
                weights,
                self._country_codes,
                epsilon,
            )

        with client._turn, Link.over(client._connection, client._primary) as link:
            answer = _native.ask(
                link,
                self.name,
                self._protocol,
                client._threads,
                client._keeps_filters,
                client._cache_dir,
                prepare,
            )
            protocol, sent, received, round_trips = answer.cost
            client.last_stats = Stats(
                protocol=protocol,
                bytes_sent=sent,
                bytes_received=received,
                round_trips=round_trips,
                seconds=time.perf_counter() - started,
            )
        for message in answer.skipped:
            warnings.warn(message, SkippedKeysWarning, stacklevel=3)
        if answer.noise is not None:
            warnings.warn(answer.noise, NoisyAnswerWarning, stacklevel=3)
        for message in answer.warnings:
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return answer


def _key_names(description: _native.Description) -> tuple[str, ...]:
    return tuple(name for name, _ in description.key_columns)


def _names(columns: Sequence[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns)
