"""One query as Spark's jobs: hash and deal the keys, size the buckets, start, run the parts.

Parts that show their matches take two jobs. Opening an answer takes longer the more keys match, and
the owner sees when the next part begins. So the first job only receives, and the second opens.

The driver collects counts, the labels of the caller's groups, and shares, but no key or digest.
"""

import functools
import logging
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import BinaryType, StructField, StructType

from .. import _native
from ._tasks import PARCEL, Batches, Dealer, Kind, Opener, Owner, Question, Runner

# A task holds a part's distinct keys in memory; in a report, each once for each of its groups.
PART_KEYS = 1 << 20
MOST_PARTS = 1 << 16
# The owner allows so many parts of any query, and otherwise about four for each PART_KEYS keys.
FREE_PARTS = 16
# The most groups that one key can be in.
MOST_SEATS = 1 << 10
# A report's own limit is lower. This one only spares the driver.
MOST_GROUPS = 1 << 15

# Spark's default is 64 MB, and a task holds two such batches of parcels.
BATCH_SETTING, BATCH_BYTES = "spark.sql.execution.arrow.maxBytesPerBatch", str(4 << 20)

# Spark gives up a job, or runs finished tasks again, if a task that it repeats shuffles other bytes
# than before. Ours do, though they mean the same: a parcel's rows come in any order, and an
# unopened answer is random. So the tasks compare checksums of the keys themselves.
CHECKSUM_SETTINGS = (
    "spark.sql.shuffle.orderIndependentChecksum.enabled",
    "spark.sql.shuffle.orderIndependentChecksum.enableFullRetryOnMismatch",
)
_SETTING_CHECKSUMS = threading.Lock()

Warnings = list[tuple[str, str]]


class Job:
    """The frames that it persists are freed when `held` is closed."""

    def __init__(self, owner: Owner, question: Question, held: ExitStack) -> None:
        self.query = _native.SparkQuery(question)
        self.warnings: Warnings = []
        self.labels: list[list[str | None]] = []
        """Those of each of the caller's groups."""
        self.values: list[list[Any]] = []
        """The same as the caller's own values."""
        self.columns, self.spread = question.columns, b""
        self._owner, self._question, self._held = owner, question, held
        self._groups: list[int] = []
        self._checksums: list[int] = []

    def start(
        self, df: DataFrame, keys: list[tuple[int, str]], with_rows: bool, parts: int | None
    ) -> None:
        """Reads the frame, and has the query charged. `keys` is as for a `Dealer`."""
        own = self.query.own_columns()
        read = sorted({at for at, _ in [*keys, *own]} | set(range(len(df.columns) * with_rows)))
        # By position, since names may repeat or have dots in them.
        df = df.toDF(*(f"c{at}" for at in range(len(df.columns))))
        df = df.select(*(f"c{at}" for at in read))
        # Spark knows what is persisted by its plan, so this one must be like no other.
        df = df.where(sql.lit(uuid.uuid4().hex).isNotNull())
        self._schema = df.schema.toNullable()
        self._rows = _in_arrow(df, self._schema) if with_rows else None
        at_once = df.sparkSession.sparkContext.defaultParallelism
        with ExitStack() as reading:
            # The number of buckets depends on that of the rows, which are to be computed only once.
            rows, seats = _persisted(df, reading).count(), MOST_SEATS if own else 1
            self._buckets = _enough(rows, seats, parts or at_once)
            dealer = Dealer(
                question=self._question,
                keys=[(read.index(at), key_type) for at, key_type in keys],
                own=[(read.index(at), is_date) for at, is_date in own],
                buckets=self._buckets,
                rows=self._rows,
            )
            self._parcels = _persisted(_mapped(df, dealer.deal), self._held)
            self.warnings += self.query.findings(_results(self._parcels))
        if own:
            self._number_groups()
        sized = self._run(self._buckets, Runner(self._question, self._groups))
        _, checksums, sizes = zip(*sorted(map(pickle.loads, sized)), strict=True)
        # The owner sees the number of parts, which must follow from what it is told anyway.
        distinct, _, most_seats = zip(*sizes, strict=True)
        wanted = _enough(0, 1, parts) if parts else _enough(sum(distinct), max(most_seats), at_once)
        self.spread, self._parts = self.query.start(self._owner, list(sizes), wanted)
        run = self._buckets // self._parts
        self._checksums = [sum(checksums[at : at + run]) for at in range(0, self._buckets, run)]

    def shares(self) -> list[bytes]:
        if not self.query.shows_matches():
            return self._run(self._parts, self._runner())
        shares = _mapped(_by_place(self._received(), self._parts), self._opener().shares)
        return _results(_without_checksums(shares, self._held))

    def matches(self, owners: pa.Schema) -> DataFrame:
        """The caller's rows that match, each followed by the owner's columns."""
        theirs = from_arrow_schema(owners, prefer_timestamp_ntz=True)
        fields = [*self._schema, *theirs, StructField("error", BinaryType())]
        schema = StructType(
            [StructField(f"c{at}", of.dataType, True, of.metadata) for at, of in enumerate(fields)]
        )
        run = functools.partial(
            self._opener().matches, self._rows, owners, _in_arrow(self._parcels, schema)
        )
        both = self._received().union(self._of_kind(Kind.ROWS, self._parts))
        answer = _mapped(_by_place(both, self._parts), run, schema)
        *columns, error = map(sql.col, _without_checksums(answer, self._held).columns)
        for (marker,) in answer.where(error.isNotNull()).select(error).collect():
            raise pickle.loads(marker)
        # Spark runs a part again if it loses its rows. If that fails, the reader must know.
        lost = "pgpsi could not run a part again after Spark had lost its answer; ask anew"
        is_whole = sql.when(error.isNull(), True).otherwise(sql.raise_error(lost).isNull())
        return answer.where(is_whole).select(*columns)

    def _runner(self) -> Runner:
        return Runner(self._question, self._groups, self._owner, self.spread, self._checksums)

    def _opener(self) -> Opener:
        return Opener(self._question, self.spread, self._checksums)

    def _run(self, places: int, runner: Runner) -> list[bytes]:
        results = _mapped(self._keys(places), runner.results)
        return _results(_without_checksums(results, self._held))

    def _received(self) -> DataFrame:
        """The unopened answers, once the owner has heard the last of every part."""
        unopened = _mapped(self._keys(self._parts), self._runner().results)
        _results(_without_checksums(unopened, self._held))
        return unopened

    def _number_groups(self) -> None:
        groups = self._parcels.where(sql.col("kind") == int(Kind.GROUP)).dropDuplicates(["place"])
        for group in groups.limit(MOST_GROUPS).collect():
            labels, values = pickle.loads(group.data)
            self._groups.append(group.place)
            self.labels.append(labels)
            self.values.append(values)
        self.query.check_groups(self.labels)

    def _keys(self, places: int) -> DataFrame:
        empty = self._parcels.sparkSession.range(places, numPartitions=1).select(
            sql.col("id").alias("place"), sql.lit(int(Kind.EMPTY)).cast("byte").alias("kind")
        )
        keys = self._of_kind(Kind.KEYS, places)
        return _by_place(keys.unionByName(empty, allowMissingColumns=True), places)

    def _of_kind(self, kind: Kind, places: int) -> DataFrame:
        """Those parcels, with one place for each run of buckets."""
        place = sql.shiftright("place", (self._buckets // places).bit_length() - 1)
        return self._parcels.where(sql.col("kind") == int(kind)).withColumn("place", place)


def _by_place(parcels: DataFrame, places: int) -> DataFrame:
    """With one partition for each place, in the order that a task needs."""
    kind = sql.col("kind")
    number = sql.when(kind == int(Kind.UNOPENED), sql.substring("data", 1, 4))
    shuffled = parcels.withColumn("number", number).repartitionById(
        places, sql.col("place").cast("int")
    )
    in_order = shuffled.sortWithinPartitions("place", kind != int(Kind.ERROR), kind, "number")
    return in_order.drop("number")


@contextmanager
def small_batches(spark: SparkSession) -> Iterator[None]:
    """Spark has this setting only for a whole session, where it changes no answer."""
    before = spark.conf.get(BATCH_SETTING, None)
    spark.conf.set(BATCH_SETTING, BATCH_BYTES)
    try:
        yield
    finally:
        if before is None:
            spark.conf.unset(BATCH_SETTING)
        # Or else another thread's query has set it, and will put it back.
        elif before != BATCH_BYTES:
            spark.conf.set(BATCH_SETTING, before)


def _enough(keys: int, seats: int, at_least: int) -> int:
    """A power of two of buckets or parts, for keys that are each in up to `seats` groups."""
    entries = min(keys * seats, max(4 * keys, FREE_PARTS * PART_KEYS))
    wanted = min(MOST_PARTS, max(at_least, -(-entries // PART_KEYS)))
    return 1 << (wanted - 1).bit_length()


def _in_arrow(any_frame: DataFrame, schema: StructType) -> pa.Schema:
    return any_frame.sparkSession.createDataFrame([], schema).limit(0).toArrow().schema


def _persisted(df: DataFrame, held: ExitStack) -> DataFrame:
    held.callback(df.unpersist)
    return df.persist(StorageLevel.DISK_ONLY)


def _without_checksums(df: DataFrame, held: ExitStack) -> DataFrame:
    """Persists a frame that shuffles parcels. Spark computes it with this moment's settings."""
    conf = df.sparkSession.conf
    with _SETTING_CHECKSUMS, ExitStack() as restoring:
        for name in CHECKSUM_SETTINGS:
            if (before := conf.get(name, None)) is None:
                restoring.callback(conf.unset, name)
            else:
                restoring.callback(conf.set, name, before)
            conf.set(name, "false")
        return _persisted(df, held)


def _mapped(
    df: DataFrame,
    run: Callable[[Batches], Iterator[pa.RecordBatch]],
    schema: StructType | None = None,
) -> DataFrame:
    # Spark shows a function's name, but would show all of another callable.
    def pgpsi(batches: Batches) -> Iterator[pa.RecordBatch]:
        yield from run(batches)

    with _unlogged():
        return df.mapInArrow(pgpsi, schema or from_arrow_schema(PARCEL))


@contextmanager
def _unlogged() -> Iterator[None]:
    """Py4J logs all that it hands to Java, and a task's function has the connection string."""
    thread = threading.get_ident()

    def is_of_others(record: logging.LogRecord) -> bool:
        return record.thread != thread

    with ExitStack() as filters:
        for logger in map(logging.getLogger, ("py4j.clientserver", "py4j.java_gateway")):
            logger.addFilter(is_of_others)
            filters.callback(logger.removeFilter, is_of_others)
        yield


def _results(parcels: DataFrame) -> list[bytes]:
    rows: list[Row] = parcels.where(sql.col("kind") >= int(Kind.RESULT)).collect()
    for row in rows:
        if row.kind == Kind.ERROR:
            raise pickle.loads(row.data)
    return [bytes(row.data) for row in rows]
