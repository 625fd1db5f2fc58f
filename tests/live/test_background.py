"""The background worker keeps the log short and the storage small, and stays out of the way."""

import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from harness import Database, control, wait_until

THRESHOLD = 1024
WORKERS = "FROM pg_stat_activity WHERE backend_type = 'psi merge' AND datname = current_database()"
KEYS = itertools.count()


def insertion(rows: int, table: str = "t") -> str:
    first = next(KEYS) * 100_000
    return f"INSERT INTO {table} (k) SELECT generate_series({first + 1}, {first + rows})"


def pending(db: Database) -> int:
    return int(db.value("SELECT sum(pending) FROM psi.indexes"))


def wait_for_rest(db: Database) -> None:
    wait_until(lambda: pending(db) < THRESHOLD, "the log is merged")
    wait_until(lambda: not db.sql(f"SELECT 1 {WORKERS}", user="postgres"), "the worker has left")


def assert_sound(db: Database) -> None:
    assert db.sql("SELECT fault FROM psi.indexes, psi.verify(index)") == []


@pytest.fixture(params=["plain", "partitioned"])
def table(db: Database, request: pytest.FixtureRequest) -> Database:
    if request.param == "plain":
        db.sql("CREATE TABLE t (k bigint)")
    else:
        db.sql("CREATE TABLE t (k bigint) PARTITION BY RANGE (k)")
        db.sql("CREATE TABLE leaf PARTITION OF t DEFAULT")
    db.sql("CREATE INDEX members ON t USING psi (k) WITH (store = 'filter')")
    return db


only_plain = pytest.mark.parametrize("table", ["plain"], indirect=True)


@contextmanager
def worker_slots(count: int) -> Iterator[None]:
    options = f"-c max_worker_processes={count} -c max_logical_replication_workers=0"
    control("restart", "--options", options)
    try:
        yield
    finally:
        control("stop")
        control("start")


def meet_in_mid_merge(db: Database, start: str, act: Callable[[], object], waits: str) -> None:
    """Halts a worker after its snapshot, writes one more row, and lets it go on once `act` has
    taken or wanted the lock that `waits` describes. Only a second try would merge that row."""
    halted = f"SELECT 1 {WORKERS} AND wait_event = 'relation'"
    with ThreadPoolExecutor(1) as pool:
        with db.connect("postgres") as blocker, psycopg.connect(autocommit=True) as watcher:
            blocker.execute("BEGIN; LOCK psi.blocks")
            db.sql(start)
            wait_until(lambda: db.sql(halted, user="postgres"), "the worker has begun")
            db.sql(insertion(1))
            acting = pool.submit(act)
            seen = f"SELECT 1 FROM pg_locks WHERE {waits}"
            wait_until(lambda: watcher.execute(seen).fetchall(), "the statement waits")
            # The worker looks for waiters every tenth of a second.
            time.sleep(0.15)
        acting.result()


WAITS_FOR_WORKER = """NOT granted AND pg_blocking_pids(pid) &&
    ARRAY(SELECT pid FROM pg_stat_activity WHERE backend_type = 'psi merge')"""


@pytest.mark.parametrize(
    ("table", "ddl"),
    [
        ("plain", "ALTER TABLE t ADD v int"),
        ("plain", "CREATE INDEX CONCURRENTLY ON t (k)"),
        ("partitioned", "CREATE TABLE negative PARTITION OF t FOR VALUES FROM (-9) TO (0)"),
    ],
    indirect=["table"],
)
def test_merge_gives_way_to_ddl_and_starts_again(table: Database, ddl: str) -> None:
    meet_in_mid_merge(table, insertion(2000), lambda: table.sql(ddl), WAITS_FOR_WORKER)
    wait_for_rest(table)
    assert pending(table) == 0
    assert_sound(table)


@only_plain
def test_merge_gives_way_to_a_copy_of_its_database(
    table: Database, create_database: Callable[..., Database]
) -> None:
    copy = create_database(extension=False)
    with psycopg.connect(autocommit=True) as administrator:
        administrator.execute(f"DROP DATABASE {copy.name}")
        statement = f"CREATE DATABASE {copy.name} TEMPLATE {table.name} OWNER owner"
        holds = "classid = 'pg_database'::regclass AND mode = 'ShareLock'"
        meet_in_mid_merge(table, insertion(2000), lambda: administrator.execute(statement), holds)
    assert pending(copy) == 2001


@only_plain
def test_ddl_that_keeps_coming_cannot_starve_merges(table: Database) -> None:
    def lock_and_look() -> bool:
        locker.execute("BEGIN; LOCK t; COMMIT")
        return not locker.execute("SELECT FROM psi.log LIMIT 1").fetchall()

    # The slower curve makes a merge outlast many turns.
    table.sql("ALTER INDEX members SET (curve = 'ristretto255'); REINDEX INDEX members")
    table.sql(insertion(8000))
    with table.connect("postgres") as locker:
        wait_until(lock_and_look, "a merge gets through")


def test_one_worker_slot_serves_every_index(db: Database) -> None:
    names = ["a", "b", "c"]
    for name in names:
        db.sql(f"CREATE TABLE {name} (k bigint)")
        db.sql(f"CREATE INDEX ON {name} USING psi (k) WITH (store = 'filter')")
    with worker_slots(1):
        db.sql(";".join(insertion(2000, name) for name in names))
        wait_until(lambda: pending(db) == 0, "every log is merged")
    assert_sound(db)


def test_without_any_worker_slot_writers_keep_the_log_short(table: Database) -> None:
    warnings: list[str] = []
    with worker_slots(0), table.connect() as writer:
        writer.add_notice_handler(lambda notice: warnings.append(str(notice.message_primary)))
        for level in ("READ COMMITTED", "REPEATABLE READ"):
            for _ in range(20):
                writer.execute(f"BEGIN ISOLATION LEVEL {level}; {insertion(1000)}; COMMIT")
                assert pending(table) < 8 * THRESHOLD
        assert_sound(table)
        assert warnings == []

        # A merge that fails, in the core or in PostgreSQL, costs the writer nothing.
        with table.connect("postgres") as blocker:
            blocker.execute("BEGIN; LOCK psi.blocks")
            writer.execute("SET lock_timeout = 1")
            for _ in range(9):
                writer.execute(insertion(1000))
        table.sql("UPDATE psi.blocks SET data = data || 'x' WHERE part = 0", user="postgres")
        writer.execute("RESET lock_timeout")
        for _ in range(9):
            writer.execute(insertion(1000))
    assert [warning.split(": ")[:2] for warning in warnings] == [
        ['could not merge index "members"', "canceling statement due to lock timeout"],
        ['could not merge index "members"', "psi index is damaged"],
    ]
    assert table.value("SELECT count(*) FROM t") == 58_000
    assert table.sql("SELECT fault FROM psi.verify('members')") == [("damaged block",)]


@pytest.mark.parametrize("opening", ["SELECT", "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT"])
def test_log_is_merged_again_and_again_while_writes_never_pause(
    table: Database, opening: str
) -> None:
    before = drops = 0

    def write_and_look() -> bool:
        nonlocal before, drops
        writer.execute(insertion(20))
        ((now,),) = writer.execute("SELECT pending FROM psi.indexes").fetchall()
        before, drops = now, drops + int(now < before)
        return drops == 4

    with table.connect() as other, table.connect() as writer:
        other.execute(opening)
        wait_until(write_and_look, "the log has shrunk four times")
    wait_for_rest(table)
    assert_sound(table)


def test_prepared_transactions_alone_get_the_log_merged(table: Database) -> None:
    with table.connect() as writer:
        for _ in range(3):
            writer.execute(f"BEGIN; {insertion(1100)}; PREPARE TRANSACTION 'merged'")
            writer.execute("COMMIT PREPARED 'merged'")
    wait_until(lambda: pending(table) <= 1100, "all but the last is merged")


def test_storage_stays_small_and_an_old_snapshot_does_not_stop_merges(db: Database) -> None:
    def churn(merges: int) -> int:
        for _ in range(merges):
            db.sql("UPDATE t SET k = -k")
            wait_for_rest(db)
        return int(db.value("SELECT pg_table_size('psi.blocks') + pg_table_size('psi.log')"))

    db.offer("k bigint", ([key] for key in range(1, 601)))
    live = db.value("SELECT bytes FROM psi.indexes")
    assert churn(16) < 6 * live
    with db.connect() as old:
        old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM t")
        pinned = churn(9)
        assert pinned > 8 * live
        assert old.execute("SELECT psi.count('members', '{1,2,-3}'::int[])").fetchall() == [(2,)]
    assert churn(12) < pinned + 3 * live
    assert_sound(db)


def test_merges_are_spaced_out_while_an_old_snapshot_pins_much(db: Database) -> None:
    def merges() -> int:
        return int(db.value("SELECT merges FROM psi.builds", user="postgres"))

    rows = ((key, 0, 0) for key in range(-3000, 0))
    db.offer("k bigint, a numeric(60), b numeric(60)", rows, "(k) INCLUDE (a, b)")
    with db.connect() as old:
        old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM t")
        while db.value("SELECT pg_table_size('psi.blocks')") < 300 << 20:
            db.sql("UPDATE t SET k = -k WHERE abs(k) <= 20; SELECT psi.merge('members')")
        before = merges()
        db.sql(insertion(THRESHOLD + 100))
        time.sleep(0.3)
        db.sql(insertion(THRESHOLD - 50))
        wait_for_rest(db)
        assert (merges(), pending(db)) == (before + 1, 0)
