"""pgpsi.spark on a real Spark. The right answer is that of Spark's own join of the plain tables."""

import base64
import datetime
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import pytest
from pyspark import TaskContext
from pyspark.errors import SparkRuntimeException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

import pgpsi
from harness import wait_until
from noisy import FAR
from pgpsi.spark import Index, _job, _tasks
from spark_owner import DIMENSIONS, PASSWORD, Owner

pytest_plugins = ["spark_fixtures"]

# Enough for four parts of an intersection.
KEYS = 56_000
WINDOW = ("sold_on", "seen_on", 0, 3)


@pytest.fixture(scope="module")
def leads(spark: SparkSession) -> DataFrame:
    """Keys repeat, in two spellings and across campaigns, and some are missing."""
    email = f"concat(if(id % 5 = 0, ' U', 'u'), id % {KEYS}, '@x.org')"
    return spark.range(KEYS + 3000, numPartitions=2).selectExpr(
        "id",
        f"if(id >= {KEYS} AND id % 50 = 0, NULL, {email}) AS email",
        "nullif(cast(id % 3 AS smallint), 2S) AS campaign",
        "date'2026-10-20' + cast(id % 19 AS int) AS seen_on",
    )


@pytest.fixture(scope="module")
def table(spark: SparkSession, servers: Owner) -> DataFrame:
    schema = "k string, region string, sold_on date, spend decimal(12,2), items int"
    return spark.createDataFrame(servers.primary.db.sql("SELECT * FROM t"), schema).cache()


def joined(leads: DataFrame, table: DataFrame, how: str = "inner") -> DataFrame:
    return leads.join(table, sql.lower(sql.trim("email")) == sql.col("k"), how)


def plain_totals(leads: DataFrame, table: DataFrame) -> tuple[Any, ...]:
    matched = joined(table, leads, "semi")
    return tuple(matched.selectExpr("count(DISTINCT k)", "sum(spend)", "count(*)").collect()[0])


def rows(df: DataFrame) -> Counter[tuple[Any, ...]]:
    return Counter(map(tuple, df.collect()))


def stored(spark: SparkSession) -> int:
    """How many frames are persisted."""
    return int(spark.sparkContext._jsc.getPersistentRDDs().size())


def test_an_intersection_is_paid_once_and_uses_every_host(
    spark: SparkSession, owner: Owner, leads: DataFrame, table: DataFrame
) -> None:
    expected = rows(joined(leads, table, "semi"))
    index, served, frames = owner.index(), owner.served(), stored(spark)
    with owner.paying() as paid:
        answer = index.intersect(leads, parts=4)
        assert answer.dtypes == leads.dtypes
        assert rows(answer) == expected
        assert answer.count() == expected.total() > 5000
    assert (paid.keys, paid.starts, paid.repeats) == (KEYS, [("intersect", KEYS, 4)], [])
    assert all(after > before for before, after in zip(served, owner.served(), strict=True))
    assert stored(spark) > frames
    answer.unpersist()
    assert stored(spark) == frames


def test_a_join_is_an_inner_join(owner: Owner, leads: DataFrame, table: DataFrame) -> None:
    mine = leads.withColumn(
        "Region", sql.struct(sql.timestamp_seconds("id"), sql.array("campaign"))
    ).withColumn("Stored_Region", sql.lit(1))
    with owner.paying() as paid:
        answer = owner.index().join(mine, on="EMAIL")
    theirs = table.withColumnRenamed("region", "stored_stored_region")
    expected = joined(mine, theirs).drop("k")
    assert answer.dtypes == expected.dtypes
    assert Counter(map(repr, answer.collect())) == Counter(map(repr, expected.collect()))
    assert (paid.starts, paid.repeats) == ([("join", KEYS, 2)], [])
    answer.unpersist()


def test_counts_and_sums(
    spark: SparkSession, owner: Owner, leads: DataFrame, table: DataFrame
) -> None:
    few = leads.where("id % 7000 < 500")
    keys, (count, spend, matches) = 4000, plain_totals(few, table)
    index, frames = owner.index(), stored(spark)
    with owner.paying() as paid:
        assert index.count(few, parts=4) == count
        assert index.sum(few.select(sql.col("email").alias("a.b")), ["spend", "*"]) == [
            spend,
            matches,
        ]
    assert (paid.keys, paid.repeats) == (2 * keys, [])
    assert paid.starts == [("count", keys, 4), ("sum", keys, 2)]
    assert stored(spark) == frames


@pytest.mark.parametrize("queries", ["count,sum", "join"])
def test_a_report(owner: Owner, leads: DataFrame, table: DataFrame, queries: str) -> None:
    owner.grant("sales", queries, f"exact => true, {DIMENSIONS}")
    few = leads.where(f"id % {KEYS} < 1500").withColumn(
        "seen_on", sql.expr("nullif(seen_on, '2026-10-21')")
    )
    first = few.groupBy(sql.lower(sql.trim("email")).alias("email"), "campaign")
    first_seen = first.agg(sql.min("seen_on").alias("seen_on"))
    matched = joined(first_seen, table).where("sold_on BETWEEN seen_on AND seen_on + 3")
    month = sql.trunc("sold_on", "month").alias("sold_on_month")
    expected = matched.groupBy("campaign", "region", month).agg(
        sql.count_distinct("k").alias("count"), sql.sum("spend").alias("sum_spend")
    )
    by = ["campaign", "region", "sold_on:month"]
    if queries == "join":
        # A time counts by its day in UTC, though in the session's zone it is on the day before.
        few = few.withColumn("seen_on", sql.timestamp_seconds(sql.unix_date("seen_on") * 86400))
    with owner.paying() as paid, pytest.warns(pgpsi.SkippedKeysWarning, match="have no date"):
        answer = owner.index().report(few, count=True, sum="spend", by=by, window=WINDOW)
    assert answer.dtypes[:4] == expected.dtypes[:4]
    assert rows(answer) == rows(expected)
    assert len(rows(answer)) > 10
    assert (len(paid.starts), paid.repeats) == (1, [])


def test_noise_is_added_once(owner: Owner, leads: DataFrame, table: DataFrame) -> None:
    bounds = """bounds => '{"spend": [-100, 200]}'"""
    owner.grant("sales", "count,sum", f"epsilon => 1, {bounds}, groups_per_key => 3")
    few, index = leads.where("id < 2000"), owner.index()
    count, spend, _ = plain_totals(few, table)
    with owner.paying() as paid, pytest.warns(pgpsi.NoisyAnswerWarning) as notices:  # noqa: PT031
        noisy_count = index.count(few, parts=4)
        noisy_sum = index.sum(few, "spend", epsilon=0.5)
        report = index.report(few, by="campaign").collect()
    assert isinstance(noisy_count, pgpsi.NoisyCount)
    assert isinstance(noisy_sum, pgpsi.NoisySum)
    # It is the margin of one draw, as on one connection.
    assert noisy_count.margin == 3
    assert abs(noisy_count - count) <= FAR * noisy_count.margin
    assert abs(noisy_sum - spend) <= FAR * noisy_sum.margin
    counts = dict(rows(joined(few, table, "semi").groupBy("campaign").count()).keys())
    assert [row.campaign for row in report] == [0, 1, None]
    for campaign, figure, margin in report:
        assert abs(figure - counts[campaign]) <= FAR * margin
    assert {notice.filename for notice in notices if "noise" in str(notice.message)} == {__file__}
    assert [parts for _, _, parts in paid.starts] == [4, 2, 2]


def test_composite_keys_and_the_owners_types(spark: SparkSession, owner: Owner) -> None:
    owner.grant("typed_keys")
    ann, bo = datetime.date(1990, 5, 17), datetime.date(1985, 11, 2)
    given = [
        (b"\x00\xff", 1, ann, Decimal("1.50")),
        (b"", 2, bo, Decimal(20)),
        (b"\x00", 1, ann, Decimal("1.5")),
        (None, 2, bo, Decimal(20)),
    ]
    df = spark.createDataFrame(given, "token binary, id int, born date, price decimal(9,2)")
    index = owner.index("typed_keys")
    answer = index.join(df, ["yes", "raw", "small", "ratio", "at", "local", "note"])
    types = "boolean binary smallint double timestamp timestamp_ntz string"
    assert [kind for _, kind in answer.dtypes[4:]] == types.split()
    at = datetime.datetime(2026, 1, 2, 1, 4, 5, 678000, datetime.UTC).astimezone()
    times = (at.replace(tzinfo=None), datetime.datetime(2026, 1, 2, 3, 4, 5))
    assert sorted(map(tuple, answer.collect())) == [
        (*given[1], False, b"", 4, 0.1, None, None, ""),
        (*given[0], True, b"\xfe\x00", -3, float("-inf"), *times, "Zoë"),
    ]
    # Rows that can be neither read nor asked for again are an error, and not an empty answer.
    answer.unpersist()
    owner.grant("typed_keys", "join,count")
    with pytest.raises(SparkRuntimeException, match="could not run a part again"):
        answer.count()

    # A task that failed would be repeated, and the owner would learn that the key had matched.
    with owner.paying() as paid, pytest.raises(pgpsi.Unsupported, match='"until"') as refusal:
        index.join(df, "until")
    assert (len(paid.starts), paid.repeats) == (1, [])
    assert "infinity" not in str(refusal.value)

    with owner.paying() as paid, pytest.raises(pgpsi.InvalidKey, match="for type integer"):
        index.count(df.withColumn("id", sql.lit("one")))
    assert paid.starts == []


def test_frames_without_keys(owner: Owner, leads: DataFrame) -> None:
    index = owner.index()
    assert index.count(leads.where("email IS NULL")) == 0
    answer = index.join(leads.limit(0), "spend")
    assert (answer.columns, answer.collect()) == ([*leads.columns, "spend"], [])
    answer.unpersist()
    assert index.report(leads.limit(0), by="campaign").collect() == []


def test_a_key_that_is_repeated_past_what_a_task_holds(spark: SparkSession, owner: Owner) -> None:
    often = spark.range(1_500_000, numPartitions=2).selectExpr(
        "if(id < 3, 'u14@x.org', 'u7@x.org')"
    )
    with owner.paying() as paid:
        answer = owner.index().intersect(often.toDF("email"), parts=1)
    assert rows(answer.groupBy("email").count()) == Counter(
        [("u14@x.org", 3), ("u7@x.org", 1_499_997)]
    )
    assert paid.starts == [("intersect", 2, 1)]
    answer.unpersist()


def test_a_frame_is_computed_once(spark: SparkSession, owner: Owner) -> None:
    calls = spark.sparkContext.accumulator(0)

    def email(number: int) -> tuple[str]:
        calls.add(1)
        return (f"u{number}@x.org",)

    df = spark.createDataFrame(spark.sparkContext.range(70, numSlices=2).map(email), "email string")
    answer = owner.index().intersect(df)
    assert (answer.count(), calls.value) == (10, 70)
    answer.unpersist()


def test_queries_on_one_frame_share_nothing(
    spark: SparkSession, owner: Owner, tmp_path: Path
) -> None:
    owner.grant("sales", "intersect,count", "exact => true, keys_per_day => NULL")
    source, index, frames = tmp_path / "source", owner.index(), stored(spark)
    read = spark.sparkContext.range(1, numSlices=1).map(lambda _: (source.read_text(),))
    df = spark.createDataFrame(read, "email string")
    source.write_text("u7@x.org")
    first = index.intersect(df)
    source.write_text("u14@x.org")
    second = index.intersect(df)
    assert (rows(first), rows(second)) == ({("u7@x.org",): 1}, {("u14@x.org",): 1})
    of_each = (stored(spark) - frames) // 2
    first.unpersist()
    assert stored(spark) == frames + of_each
    second.unpersist()

    # The very plan that a query would otherwise persist, and then free.
    cached = df.toDF("c0").select("c0").cache()
    assert (cached.count(), index.count(df)) == (1, 1)
    assert (cached.storageLevel.useMemory, stored(spark)) == (True, frames + 1)
    cached.unpersist()


@pytest.mark.parametrize("changes", ["before the parts talk", "before they are opened"])
def test_a_frame_that_is_another_when_computed_again_is_an_error(
    spark: SparkSession, owner: Owner, tmp_path: Path, changes: str
) -> None:
    source = tmp_path / "source"
    source.write_text("u7@x.org")
    read = spark.sparkContext.range(1, numSlices=1).map(lambda _: (source.read_text(),))
    step = "_runner" if "talk" in changes else "_of_kind"
    original = getattr(_job.Job, step)

    def after_a_loss(job: _job.Job, *arguments: Any) -> Any:
        if step == "_runner" or arguments[0] == _tasks.Kind.ROWS:
            source.write_text("u14@x.org")
            job._parcels.unpersist(blocking=True)
        return original(job, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_job.Job, step, after_a_loss)
        with pytest.raises(pgpsi.InvalidArgument, match="other keys"):
            owner.index().intersect(spark.createDataFrame(read, "email string"))


def test_a_reports_parts_follow_from_its_keys_and_the_most_groups_of_one(
    spark: SparkSession, owner: Owner, monkeypatch: pytest.MonkeyPatch
) -> None:
    owner.grant("sales", "count")
    monkeypatch.setattr(_job, "PART_KEYS", 1500)
    # Of 1,400 keys, one is in 4 groups.
    df = spark.range(1403, numPartitions=2).selectExpr(
        "concat('u', if(id < 1400, id, 7), '@x.org') AS email", "greatest(id - 1399, 0) AS campaign"
    )
    with owner.paying() as paid:
        answer = owner.index().report(df, by="campaign")
    assert rows(answer) == Counter([(0, 200), (1, 1), (2, 1), (3, 1)])
    assert paid.starts == [("count", 1400, 4)]


@contextmanager
def in_each_task(act: Callable[[str, str, int], None]) -> Iterator[None]:
    """Calls `act` on the workers with "talk" or "open", "start" or "end", and the part."""
    mapped = _job._mapped

    def observed(df: DataFrame, run: Any, *schema: Any) -> DataFrame:
        worker = getattr(run, "func", run).__self__
        if not getattr(worker, "spread", None):
            return mapped(df, run, *schema)
        step = "open" if isinstance(worker, _tasks.Opener) else "talk"

        def run_and_act(batches: _tasks.Batches) -> Iterator[Any]:
            task = TaskContext.get()
            assert task is not None
            act(step, "start", task.partitionId())
            yield from run(batches)
            act(step, "end", task.partitionId())

        return mapped(df, run_and_act, *schema)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_job, "_mapped", observed)
        yield


@pytest.mark.parametrize("kind", ["join", "report"])
def test_no_part_is_opened_before_the_last_has_talked(
    spark: SparkSession, owner: Owner, leads: DataFrame, tmp_path: Path, kind: str
) -> None:
    index, few, log = owner.index(), leads.where("id < 20000"), tmp_path / "log"

    def note(step: str, moment: str, _: int) -> None:
        with log.open("a") as file:
            file.write(f"{step}\n" if (step, moment) != ("open", "end") else "")

    with in_each_task(note), owner.paying() as paid:
        if kind == "report":
            answer = index.report(few, by="campaign", parts=4)
            assert sum(row["count"] for row in answer.collect()) == 2858
        else:
            answer = index.join(few, "spend", parts=4)
        assert log.read_text().split() == ["talk"] * 8 + ["open"] * 4
        if kind == "join":
            # What was opened is lost, and is opened again for nothing.
            expected, persisted = rows(answer), spark.sparkContext._jsc.getPersistentRDDs()
            persisted[max(persisted)].unpersist(True)
            assert rows(answer) == expected
            assert log.read_text().split()[12:] == ["open"] * 4
    assert (len(paid.starts), paid.repeats) == (1, [])
    answer.unpersist()


def test_unreadable_keys_are_judged_over_all_tasks(spark: SparkSession, owner: Owner) -> None:
    def bad_below(least: int) -> DataFrame:
        email = f"if(id < {least}, 'nobody', concat('u', id, '@x.org')) AS email"
        return spark.range(100, numPartitions=4).selectExpr(email)

    index = owner.index()
    with pytest.warns(pgpsi.SkippedKeysWarning, match="^30 keys could not be normalized"):
        assert index.count(bad_below(30)) == 10
    owner.grant("numbers")
    abroad = spark.range(100, numPartitions=2).selectExpr("442079460900 + id AS phone")
    with owner.paying() as paid:
        with pytest.raises(pgpsi.InvalidKey, match=r"^60 of 100 keys could not be read"):
            index.count(bad_below(60))
        with pytest.raises(pgpsi.InvalidKey, match="country_codes=True"):
            owner.index("numbers").count(abroad)
    assert paid.starts == []
    assert Index(owner.conninfo(), "numbers", country_codes=True).count(abroad) == 1


def test_refusals_are_pgpsis_own(spark: SparkSession, owner: Owner, leads: DataFrame) -> None:
    index, few, frames = owner.index(), leads.where("id < 1000"), stored(spark)
    with pytest.raises(pgpsi.Denied):
        owner.index("nothing")
    with pytest.raises(pgpsi.InvalidArgument, match="one column for each of"):
        index.count(few, on="mail")
    with pytest.raises(pgpsi.InvalidArgument, match="parts must be"):
        index.count(few, parts=0)
    with pytest.raises(pgpsi.InvalidArgument, match="nothing"):
        index.join(few, "nothing")
    with pytest.raises(TypeError, match="needs a Spark DataFrame"):
        index.count(["u7@x.org"])  # type: ignore[arg-type]
    with (
        after_the_start(lambda: owner.grant("sales", "count")),
        pytest.raises(pgpsi.Changed) as error,
    ):
        index.count(few)
    assert error.value.sqlstate == "40001"
    with pytest.raises(pgpsi.Denied):
        index.intersect(few)
    owner.grant("sales", "count", "exact => true, keys_per_day => 10")
    with pytest.raises(pgpsi.BudgetExceeded):
        index.count(few)
    assert stored(spark) == frames


def test_executors_may_have_their_own_passfile(
    owner: Owner, leads: DataFrame, tmp_path: Path
) -> None:
    passfile = tmp_path / "passfile"
    passfile.write_text(f"*:*:*:agency:{PASSWORD}\n")
    passfile.chmod(0o600)
    assert Index(owner.conninfo(f"passfile={passfile}"), "sales").count(leads.where("id < 8")) == 2


@contextmanager
def after_the_start(action: Callable[[], None]) -> Iterator[None]:
    """Acts once a query has been charged, and before any of its parts runs."""
    start = _job.Job.start

    def start_and_act(*arguments: Any) -> None:
        start(*arguments)
        action()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_job.Job, "start", start_and_act)
        yield


def executors(spark: SparkSession) -> list[int]:
    """The processes of this Spark's, which are children of its driver's Java."""
    gateway: Any = spark.sparkContext._gateway
    lists = Path(f"/proc/{gateway.proc.pid}/task").glob("*/children")
    return [int(pid) for children in lists for pid in children.read_text().split()]


@contextmanager
def killing(spark: SparkSession, owner: Owner) -> Iterator[None]:
    """Holds the query's first two parts at the standbys, and kills a standby and an executor."""
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    everywhere = [server.db for server in [owner.primary, *owner.standbys]]

    def kill() -> None:
        with locked:
            wait_until(
                lambda: [db.value(waiting, user="postgres") for db in everywhere] == [0, 1, 1],
                "a part waits at each standby",
            )
            os.kill(executors(spark)[0], signal.SIGKILL)
            owner.standbys[0].control("stop", "--mode=immediate")

    def hold() -> None:
        connection = locked.enter_context(owner.primary.db.connect())
        connection.execute("BEGIN; LOCK TABLE t")
        owner.catch_up()
        killed.append(pool.submit(kill))

    locked, killed = ExitStack(), list[Any]()
    with ThreadPoolExecutor(1) as pool, after_the_start(hold):
        yield
    (outcome,) = killed
    outcome.result()
    owner.standbys[0].control("start")


def test_a_sum_outlives_an_executor_and_a_standby(
    spark: SparkSession, owner: Owner, leads: DataFrame, table: DataFrame
) -> None:
    few = leads.where("id < 4000")
    _, spend, _ = plain_totals(few, table)
    with owner.paying() as paid, killing(spark, owner):
        assert owner.index().sum(few, "spend", parts=4) == spend
    assert (paid.keys, paid.starts, paid.repeats) == (4000, [("sum", 4000, 4)], [])


def test_a_join_outlives_them_and_pays_for_each_part_that_is_repeated(
    spark: SparkSession, owner: Owner, leads: DataFrame, table: DataFrame
) -> None:
    expected = rows(joined(leads, table).select(*leads.columns, "spend"))
    with owner.paying() as paid:
        with killing(spark, owner):
            answer = owner.index().join(leads, "spend", parts=2)
        assert rows(answer) == expected
        # With them goes all that is persisted.
        for executor in executors(spark):
            os.kill(executor, signal.SIGKILL)
        assert rows(answer) == expected
    assert paid.starts == [("join", KEYS, 2)]
    assert {part for part, _ in paid.repeats} == {0, 1}
    assert paid.keys == KEYS + sum(keys for _, keys in paid.repeats)
    answer.unpersist()


def test_a_shuffled_frame_outlives_executors_that_die_after_some_parts_have_finished(
    spark: SparkSession, owner: Owner, leads: DataFrame, table: DataFrame, tmp_path: Path
) -> None:
    few = leads.where("id < 20000")
    expected = rows(joined(few, table).select(*few.columns, "spend"))
    # A shuffle gives its rows in any order. This one never gives the same twice.
    shuffled = few.repartition(2, "id").sortWithinPartitions(
        sql.expr("reflect('java.lang.Math', 'random')")
    )

    def kill_own_executor(step: str, moment: str, part: int) -> None:
        # With two slots, the last task of a job starts once two others have finished.
        started = tmp_path / f"{step}-{part}"
        if moment == "start" and not (tmp_path / step).exists():
            started.touch()
            if len(list(tmp_path.glob(f"{step}-*"))) == 4:
                (tmp_path / step).touch()
                daemon = Path(f"/proc/{os.getppid()}/stat").read_text()
                executor = int(daemon.rpartition(")")[2].split()[1])
                assert b"ExecutorBackend" in Path(f"/proc/{executor}/cmdline").read_bytes()
                os.kill(executor, signal.SIGKILL)
                os._exit(1)

    before = {name: spark.conf.get(name) for name in _job.CHECKSUM_SETTINGS}
    with in_each_task(kill_own_executor), owner.paying() as paid:
        answer = owner.index().join(shuffled, "spend", parts=4)
        assert rows(answer) == expected
    assert [(tmp_path / step).exists() for step in ("talk", "open")] == [True, True]
    assert paid.starts == [("join", 20_000, 4)]
    assert paid.keys == 20_000 + sum(keys for _, keys in paid.repeats)
    assert {name: spark.conf.get(name) for name in before} == before
    answer.unpersist()


def test_no_password_is_shown(home: Path, owner: Owner, leads: DataFrame) -> None:
    """It is the last to use Spark, and so reads the logs of all the others."""
    index = owner.index()
    answer = index.intersect(leads.where("id < 100"))
    plan = answer._jdf.queryExecution()
    shown = {"repr": repr([index, vars(index)]), "plan": plan.toString() + plan.analyzed().toJSON()}
    assert "MapInArrow" in shown["plan"]
    logs = [*home.glob("written/**/*"), *home.glob("work/**/std*")]
    shown |= {str(log): log.read_text(errors="replace") for log in logs if log.is_file()}
    for sign in ("Command to send", "SparkListenerSQLExecutionStart", "Running task"):
        assert any(sign in text for text in shown.values()), sign
    # Py4J sends bytes in base 64, where the password may begin at any of three places.
    encoded = [base64.b64encode(PASSWORD[skip:][:12].encode()).decode() for skip in range(3)]
    secret = re.compile("|".join(map(re.escape, [PASSWORD, *encoded])))
    assert [name for name, text in shown.items() if secret.search(text)] == []


def test_the_rest_of_the_package_needs_no_spark() -> None:
    code = "import sys; sys.modules['pyspark'] = None; import pgpsi; print(1); import pgpsi.spark"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout == "1\n"
    assert 'pip install "pgpsi[spark]"' in done.stderr
