"""The handle on one index, for Spark's DataFrames."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from typing import Any, overload

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StructField, StructType

from .. import _frames, _native, _report, _rows, _values
from .._client import _key_names, _names
from .._errors import WARNINGS, InvalidArgument
from .._noisy import NoisyCount, NoisySum
from . import _arrow
from ._job import MOST_PARTS, Job, Warnings, small_batches
from ._tasks import Owner, Question


class Index:
    """An index that the role may ask, on the primary and the standbys that `conninfo` lists.

    The methods are those of `pgpsi.Index`. In each, `on` names the key's columns in `df`, if they
    are not named like the index's. `parts` is the number of tasks to spread the query over,
    if the owner allows so many; by default it is Spark's parallelism.

    `country_codes` says that telephone numbers begin with theirs, even without a plus.
    """

    def __init__(self, conninfo: str, name: str, *, country_codes: bool = False) -> None:
        self._owner, self._country_codes = Owner(conninfo, name), country_codes
        self._describe()
        self._owner = Owner(conninfo, self.name)

    def __repr__(self) -> str:
        return f"<pgpsi.spark.Index {self.name!r}>"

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

    def intersect(
        self, df: DataFrame, *, on: Sequence[str] = (), parts: int | None = None
    ) -> DataFrame:
        """The rows of `df` whose key matches, in no order.

        The query runs now, and its answer is persisted until `unpersist()` is called on it.
        """
        return self._matches("intersect", df, on, (), parts)

    def join(
        self,
        df: DataFrame,
        columns: Sequence[str] | None = None,
        *,
        on: Sequence[str] = (),
        parts: int | None = None,
    ) -> DataFrame:
        """The inner join: the columns of `df`, and then `columns`, by default all that are granted.

        The query runs now, and its answer is persisted until `unpersist()` is called on it.
        """
        return self._matches("join", df, on, columns, parts)

    def count(
        self,
        df: DataFrame,
        *,
        on: Sequence[str] = (),
        epsilon: float | None = None,
        parts: int | None = None,
    ) -> int:
        """How many distinct keys match. Under a grant with epsilon it is a `NoisyCount`."""
        ((count, margin),) = self._totals("count", df, on, (), epsilon, parts)
        return int(count) if margin is None else NoisyCount(int(count), int(margin))

    @overload
    def sum(
        self,
        df: DataFrame,
        columns: str,
        *,
        on: Sequence[str] = (),
        epsilon: float | None = None,
        parts: int | None = None,
    ) -> Decimal: ...

    @overload
    def sum(
        self,
        df: DataFrame,
        columns: list[str] | tuple[str, ...],
        *,
        on: Sequence[str] = (),
        epsilon: float | None = None,
        parts: int | None = None,
    ) -> list[Decimal]: ...

    def sum(
        self,
        df: DataFrame,
        columns: Sequence[str],
        *,
        on: Sequence[str] = (),
        epsilon: float | None = None,
        parts: int | None = None,
    ) -> Decimal | list[Decimal]:
        """The total of a column, or of each in a list, over the owner's rows that match.

        A key that `df` repeats counts once. Under a grant with epsilon a total is a `NoisySum`.
        """
        totals = [
            Decimal(total) if margin is None else NoisySum(total, margin)
            for total, margin in self._totals("sum", df, on, columns, epsilon, parts)
        ]
        return totals[0] if isinstance(columns, str) else totals

    def report(
        self,
        df: DataFrame,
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
        parts: int | None = None,
    ) -> DataFrame:
        """Counts, sums and averages by group, as `pgpsi.Index.report` describes them."""
        _require_frame(df)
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
            own_names=df.columns,
            # The tasks read the columns themselves.
            own_texts=lambda position, is_date: [],
        )
        with self._started("count", df, on, (), parts, epsilon, request) as (job, _):
            table, notices = job.query.report(self._owner, job.spread, job.shares(), job.labels)
        _warn(job.warnings + notices, stacklevel=3)
        return _table(df, job, table)

    def _totals(
        self,
        kind: str,
        df: DataFrame,
        on: Sequence[str],
        columns: Sequence[str],
        epsilon: float | None,
        parts: int | None,
    ) -> list[tuple[str, str | None]]:
        with self._started(kind, df, on, columns, parts, epsilon) as (job, _):
            totals, notices = job.query.total(self._owner, job.spread, job.shares())
        _warn(job.warnings + notices, stacklevel=4)
        return totals

    def _matches(
        self,
        kind: str,
        df: DataFrame,
        on: Sequence[str],
        columns: Sequence[str] | None,
        parts: int | None,
    ) -> DataFrame:
        with self._started(kind, df, on, columns, parts) as (job, held):
            names, types = list(df.columns), self.columns
            for name in job.columns:
                names.append(_unused(name, names))
            owners = pa.schema([(name, _arrow.owners_type(types[name])) for name in job.columns])
            answer = job.matches(owners).toDF(*names)
            _warn(job.warnings, stacklevel=4)
            kept = held.pop_all()

        # What is persisted is the frame that this one is selected from, with its errors.
        def unpersist(blocking: bool = False) -> DataFrame:
            kept.close()
            return type(answer).unpersist(answer, blocking)

        vars(answer)["unpersist"] = unpersist
        return answer

    @contextmanager
    def _started(
        self,
        kind: str,
        df: DataFrame,
        on: Sequence[str],
        columns: Sequence[str] | None,
        parts: int | None,
        epsilon: float | None = None,
        report: _report.Request | None = None,
    ) -> Iterator[tuple[Job, ExitStack]]:
        _require_frame(df)
        if parts is not None and not 1 <= parts <= MOST_PARTS:
            raise InvalidArgument(f"parts must be from 1 to {MOST_PARTS}")
        question = Question(
            description=self._describe(),
            kind=kind,
            columns=_names(list(self.columns) if columns is None else columns),
            epsilon=epsilon,
            report=report,
            country_codes=self._country_codes,
        )
        keys = list(zip(self._places(df, _names(on)), self._description.key_types, strict=True))
        with small_batches(df.sparkSession), ExitStack() as held:
            job = Job(self._owner, question, held)
            job.start(df, keys, kind in ("intersect", "join"), parts)
            yield job, held

    def _describe(self) -> bytes:
        """Afresh for each query, so that a handle outlives changes to the index and its grant."""
        self._description, encoded = _native.describe_on_primary(self._owner)
        return encoded

    def _places(self, df: DataFrame, on: list[str]) -> list[int]:
        """Where the key's columns are: found by name, or else all that there are, in order."""
        key_names = _key_names(self._description)
        if on and len(on) != len(key_names):
            raise InvalidArgument(f"on names {len(on)} column(s), but the key has {len(key_names)}")
        if places := _values._places(tuple(df.columns), tuple(on) or key_names):
            return places
        if not on and len(df.columns) == len(key_names):
            return list(range(len(key_names)))
        raise InvalidArgument(
            f"your data does not have one column for each of {on or list(key_names)}",
            f"Its columns are {df.columns}.",
            None if on else "Name the key's columns with on=.",
        )


def _table(df: DataFrame, job: Job, table: _native.Table) -> DataFrame:
    own = [position for position, _ in job.query.own_columns()]
    fields: list[StructField] = []
    columns: list[list[Any]] = []
    for at, (name, source) in enumerate(zip(table.names, table.sources, strict=True)):
        if isinstance(source, int):
            fields.append(StructField(name, df.schema[source].dataType))
            columns.append([job.values[group][own.index(source)] for group in table.positions])
        else:
            typed = _frames.typed_column(pa, source, [row[at] for row in table.rows])
            fields.append(StructField(name, from_arrow_type(typed.type, prefer_timestamp_ntz=True)))
            columns.append(typed.to_pylist())
    rows = df.sparkSession.sparkContext.parallelize(list(zip(*columns, strict=True)), 1)
    return df.sparkSession.createDataFrame(rows, StructType(fields))


def _unused(name: str, taken: list[str]) -> str:
    """Spark's names ignore case."""
    lowered = name.lower()
    unused = _rows.unused(lowered, [other.lower() for other in taken])
    return unused.removesuffix(lowered) + name


def _require_frame(df: object) -> None:
    if not isinstance(df, DataFrame):
        raise TypeError(f"pgpsi.spark needs a Spark DataFrame, not {type(df).__name__}")
    if df.isStreaming:
        raise InvalidArgument("cannot ask about a stream", hint="Ask in its foreachBatch.")


def _warn(all_of: Warnings, stacklevel: int) -> None:
    for cause, message in all_of:
        warnings.warn(message, WARNINGS[cause], stacklevel=stacklevel)
