"""What Spark's tasks run: functions from Arrow batches to Arrow batches.

Between tasks travel *parcels*, each with many keys or rows, so that Spark shuffles few values.

Spark repeats a task that fails, and the owner would see the part come again. So a task hands its
error on as a value, and the driver raises it once all parts have run.
"""

import enum
import itertools
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pyspark import TaskContext

from .. import _native, _report
from .._errors import Error, InvalidArgument
from . import _arrow

Batches = Iterable[pa.RecordBatch]

# So many of the caller's rows are hashed and dealt together.
CHUNK_ROWS = 1 << 18
CHUNK_BYTES = 16 << 20
# The most that one batch of the answer has of the caller's values, about.
ANSWER_BYTES = 8 << 20
# An unopened part that is larger waits in a file until Java takes it.
UNOPENED_BYTES = 32 << 20

PARCEL = pa.schema(
    [("place", pa.int64()), ("kind", pa.int8()), ("data", pa.binary()), ("rows", pa.binary())]
)


class Kind(enum.IntEnum):
    """Of a parcel. A task gets those of one place in this order, but any error first."""

    EMPTY = 0
    """Makes sure that a bucket or a part is run, though it may have no key."""
    KEYS = 1
    UNOPENED = 2
    """A piece of what a part has received. Its first four bytes put it in order."""
    ROWS = 3
    """The caller's rows, with the names of their keys as its data."""
    GROUP = 4
    """One of the caller's groups, whose identity is its place."""
    RESULT = 5
    """For the driver: a chunk's tally, a bucket's sizes, or a part's share."""
    ERROR = 6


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
    """Takes the keys of one bucket or part after those of another.

    The owner can time it, so it does nothing that depends on the matches.
    """

    question: Question
    groups: list[int]
    owner: Owner | None = None
    spread: bytes = field(default=b"", repr=False)
    checksums: Sequence[int] = ()
    """Those of each part's keys, as they were when the buckets were sized."""

    def results(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        """Each bucket's sizes; or, once the query has started, each part's share or answer."""
        query = _native.SparkQuery(self.question)

        def run(place: int, parcels: Iterator[Parcel]) -> Iterator[tuple[Kind, bytes]]:
            keys = query.gather(self.groups)
            for _, _, data, _ in parcels:
                keys.add(data or b"")
            if self.owner is None:
                yield Kind.RESULT, pickle.dumps((place, keys.checksum, query.sizes(keys)))
                return
            _require_same(keys.checksum, self.checksums[place])
            if query.shows_matches():
                yield from _received(query, self._part(place), keys)
            else:
                yield Kind.RESULT, query.share(self._part(place), keys)

        return _for_each_place(batches, run)

    def _part(self, number: int) -> Part:
        task = TaskContext.get()
        assert self.owner is not None
        return Part(self.owner, self.spread, number, max(1, int(task.cpus())) if task else 1)


@dataclass(frozen=True)
class Opener:
    """Takes the unopened answer of one part after that of another. It cannot reach the owner."""

    question: Question
    spread: bytes = field(repr=False)
    checksums: Sequence[int]

    def shares(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        """Those of a report that is worked out from rows."""
        query = _native.SparkQuery(self.question)

        def run(_: int, parcels: Iterator[Parcel]) -> Iterator[tuple[Kind, bytes]]:
            yield Kind.RESULT, query.share_of_rows(self.spread, _pieces(parcels, []))

        return _for_each_place(batches, run)

    def matches(
        self, own: pa.Schema, owners: pa.Schema, answer: pa.Schema, batches: Batches
    ) -> Iterator[pa.RecordBatch]:
        """`answer` has the `own` columns, then the `owners`, and last one for an error."""
        query = _native.SparkQuery(self.question)
        for place, parcels in _places(batches):
            try:
                first_rows: list[Parcel] = []
                checksum = 0
                found = query.find(self.spread, _pieces(parcels, first_rows))
                for _, _, names, serialized in itertools.chain(first_rows, parcels):
                    assert names is not None
                    checksum += query.checksum(names)
                    rows = pa.ipc.read_record_batch(pa.py_buffer(serialized), own)
                    for columns in _joined(found, names, rows, owners):
                        yield _as(answer, [*columns, pa.nulls(len(columns[0]))])
                _require_same(checksum, self.checksums[place])
            except BaseException as error:
                marker = pa.array([_marker(error)])
                yield _as(answer, [*(pa.nulls(1, of.type) for of in list(answer)[:-1]), marker])


def _require_same(checksum: int, expected: int) -> None:
    """Spark computes a frame again where it has lost an executor, and may get other rows."""
    if (checksum - expected) % 2**64:
        raise InvalidArgument(
            "the frame had other keys when Spark computed it again",
            hint="Write it out, or checkpoint() it, and ask about that.",
        )


def _for_each_place(
    batches: Batches, run: Callable[[int, Iterator[Parcel]], Iterator[tuple[Kind, bytes]]]
) -> Iterator[pa.RecordBatch]:
    for place, parcels in _places(batches):
        try:
            for kind, data in run(place, parcels):
                yield _packed([(place, kind, data, None)])
        except BaseException as error:
            yield _packed([(place, Kind.ERROR, _marker(error), None)])


def _received(
    query: _native.SparkQuery, part: Part, keys: _native.Gathered
) -> Iterator[tuple[Kind, bytes]]:
    with tempfile.SpooledTemporaryFile(UNOPENED_BYTES) as file:
        lengths: list[int] = []
        query.receive(part, keys, lambda piece: lengths.append(file.write(piece)))
        file.seek(0)
        for length in lengths:
            yield Kind.UNOPENED, file.read(length)


def _pieces(parcels: Iterator[Parcel], following: list[Parcel]) -> Iterator[bytes]:
    """Those of the unopened answer. It puts the parcel that comes after them in `following`."""
    for parcel in parcels:
        _, kind, data, _ = parcel
        if kind == Kind.ROWS:
            following.append(parcel)
            return
        assert data is not None
        if kind == Kind.ERROR:
            raise pickle.loads(data)
        yield data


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
    # Arrow would keep what this worker's earlier tasks have freed, and Rust cannot use it.
    pa.default_memory_pool().release_unused()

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
