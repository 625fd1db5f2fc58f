"""What Spark's tasks run: functions from Arrow batches to Arrow batches.

Between tasks travel *parcels*, each with many keys or rows, so that Spark shuffles few values.

Spark repeats a task that fails, and the owner would see the part come again. So a task hands its
error on as a value, and the driver raises it once all parts have run.
"""

import enum
import itertools
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pyspark import TaskContext

from .. import _native, _report
from .._errors import Error
from . import _arrow

Batches = Iterable[pa.RecordBatch]

# So many of the caller's rows are hashed and dealt together.
CHUNK_ROWS = 1 << 18
CHUNK_BYTES = 16 << 20
# The most that one batch of the answer has of the caller's values, about.
ANSWER_BYTES = 8 << 20

PARCEL = pa.schema(
    [("place", pa.int64()), ("kind", pa.int8()), ("data", pa.binary()), ("rows", pa.binary())]
)


class Kind(enum.IntEnum):
    """Of a parcel. A task gets those of one place in this order."""

    EMPTY = 0
    """Makes sure that a bucket or a part is run, though it may have no key."""
    KEYS = 1
    ROWS = 2
    """The caller's rows, with the names of their keys as its data."""
    GROUP = 3
    """One of the caller's groups, whose identity is its place."""
    RESULT = 4
    """For the driver: a chunk's tally, a bucket's sizes, or a part's share."""
    ERROR = 5


Parcel = tuple[int, int, bytes | None, bytes | None]


@dataclass(frozen=True)
class Owner:
    conninfo: str = field(repr=False)
    name: str


@dataclass(frozen=True, kw_only=True)
class Question:
    description: bytes
    kind: str
    columns: list[str]
    epsilon: float | None
    report: _report.Request | None
    country_codes: bool


@dataclass(frozen=True)
class Part:
    owner: Owner
    spread: bytes = field(repr=False)
    number: int
    threads: int


@dataclass(frozen=True, kw_only=True)
class Dealer:
    """Hashes the caller's keys, and deals them into buckets."""

    question: Question
    keys: list[tuple[int, str]]
    """The position of each of the key's columns, and the type that the index reads it as."""
    own: list[tuple[int, bool]]
    """Likewise for a report's columns, with whether they are of dates."""
    buckets: int
    rows: pa.Schema | None
    """That of the caller's rows, if they go along."""

    def deal(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        query = _native.SparkQuery(self.question)
        try:
            for chunk in _chunks(batches):
                yield _packed(self._parcels(query, chunk))
        except Error as error:
            yield _packed([(0, Kind.ERROR, _marker(error), None)])

    def _parcels(self, query: _native.SparkQuery, rows: pa.RecordBatch) -> Iterator[Parcel]:
        keys = [_arrow.key_texts(rows.column(at), key_type) for at, key_type in self.keys]
        own = [_arrow.label_texts(rows.column(at), is_date) for at, is_date in self.own]
        chunk = query.deal(keys, own, self.buckets)
        yield 0, Kind.RESULT, chunk.tally, None
        for identity, first, labels in chunk.groups:
            values = [rows.column(at)[first].as_py() for at, _ in self.own[: len(labels)]]
            yield identity, Kind.GROUP, pickle.dumps((labels, values)), None
        order, counts = chunk.order()
        if self.rows is not None:
            rows = _as(self.rows, rows.take(_arrow.positions(order)).columns)
        for bucket, end in enumerate(itertools.accumulate(counts)):
            if count := counts[bucket]:
                yield bucket, Kind.KEYS, chunk.keys(bucket), None
                if self.rows is not None:
                    own_rows = rows.slice(end - count, count).serialize().to_pybytes()
                    yield bucket, Kind.ROWS, chunk.names(bucket), own_rows


@dataclass(frozen=True)
class Runner:
    """Takes the parcels of one bucket or part after those of another."""

    question: Question
    groups: list[int]
    owner: Owner | None = None
    spread: bytes = field(default=b"", repr=False)

    def results(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        """Each bucket's sizes; or, once the query has started, each part's share."""
        query = _native.SparkQuery(self.question)
        for place, parcels in _places(batches):
            try:
                keys, _ = self._gather(query, parcels)
                if self.owner is None:
                    result = pickle.dumps(query.sizes(keys))
                else:
                    result = query.share(self._part(place), keys)
            except BaseException as error:
                yield _packed([(place, Kind.ERROR, _marker(error), None)])
            else:
                yield _packed([(place, Kind.RESULT, result, None)])

    def matches(
        self, own: pa.Schema, owners: pa.Schema, answer: pa.Schema, batches: Batches
    ) -> Iterator[pa.RecordBatch]:
        """`answer` has the `own` columns, then the `owners`, and last one for an error."""
        query = _native.SparkQuery(self.question)
        for place, parcels in _places(batches):
            try:
                keys, others = self._gather(query, parcels)
                found = query.find(self._part(place), keys)
                for _, _, names, serialized in others:
                    assert names is not None
                    rows = pa.ipc.read_record_batch(pa.py_buffer(serialized), own)
                    for columns in _joined(found, names, rows, owners):
                        yield _as(answer, [*columns, pa.nulls(len(columns[0]))])
            except BaseException as error:
                marker = pa.array([_marker(error)])
                yield _as(answer, [*(pa.nulls(1, of.type) for of in list(answer)[:-1]), marker])

    def _gather(
        self, query: _native.SparkQuery, parcels: Iterator[Parcel]
    ) -> tuple[_native.Gathered, Iterator[Parcel]]:
        """The keys, and the parcels that follow them."""
        # Arrow would keep what this worker's earlier tasks have freed, and Rust cannot use it.
        pa.default_memory_pool().release_unused()
        keys = query.gather(self.groups)
        for parcel in parcels:
            _, kind, data, _ = parcel
            if kind > Kind.KEYS:
                return keys, itertools.chain([parcel], parcels)
            keys.add(data or b"")
        return keys, parcels

    def _part(self, number: int) -> Part:
        task = TaskContext.get()
        assert self.owner is not None
        return Part(self.owner, self.spread, number, max(1, int(task.cpus())) if task else 1)


def _joined(
    found: _native.Found, names: bytes, rows: pa.RecordBatch, owners: pa.Schema
) -> Iterator[list[pa.Array]]:
    start, step = 0, max(1, ANSWER_BYTES * rows.num_rows // max(1, rows.nbytes))
    while start < rows.num_rows:
        start, native, values = found.piece(names, start)
        positions = _arrow.positions(native)
        if not native:
            continue
        theirs = list(map(_arrow.owners_column, values, owners))
        for at in range(0, len(positions), step):
            mine = rows.take(positions.slice(at, step))
            yield [*mine.columns, *(column.slice(at, step) for column in theirs)]


def _marker(error: BaseException) -> bytes:
    """It raises again whatever means that the task is being ended."""
    if isinstance(error, GeneratorExit | KeyboardInterrupt | SystemExit):
        raise error
    if not isinstance(error, Error):
        # Its words might hold a value.
        error = Error(f"a part of the query failed with {type(error).__name__}")
    return pickle.dumps(error)


def _chunks(batches: Batches) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        held.append(batch)
        rows, size = rows + batch.num_rows, size + batch.nbytes
        if rows >= CHUNK_ROWS or size >= CHUNK_BYTES:
            chunk, held, rows, size = pa.concat_batches(held), [], 0, 0
            yield chunk
    if rows:
        yield pa.concat_batches(held)


def _places(batches: Batches) -> Iterator[tuple[int, Iterator[Parcel]]]:
    def parcels() -> Iterator[Any]:
        for batch in batches:
            values = ((value.as_py() for value in column) for column in batch.columns)
            yield from zip(*values, strict=True)

    return itertools.groupby(parcels(), lambda parcel: int(parcel[0]))


def _packed(parcels: Iterable[Parcel]) -> pa.RecordBatch:
    places, kinds, data, rows = zip(*parcels, strict=True)
    return pa.record_batch([places, kinds, _binary(data), _binary(rows)], schema=PARCEL)


def _binary(values: tuple[bytes | None, ...]) -> pa.Array:
    """With one copy, where Arrow's own builder makes several. `None` becomes empty."""
    present = [value or b"" for value in values]
    offsets = pa.array([0, *itertools.accumulate(map(len, present))], pa.int32())
    buffers = [None, offsets.buffers()[1], pa.py_buffer(b"".join(present))]
    return pa.Array.from_buffers(pa.binary(), len(present), buffers)


def _as(schema: pa.Schema, columns: list[pa.Array]) -> pa.RecordBatch:
    typed = [column.cast(of.type) for column, of in zip(columns, schema, strict=True)]
    return pa.record_batch(typed, schema=schema)
