"""What an index costs its owner: WAL, waiting, and work that one index makes for another."""

import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from psycopg import errors

from harness import OPEN, Database, control, wait_until

WAL = "SELECT pg_current_wal_insert_lsn() - '0/0'"
WORKERS = "FROM pg_stat_activity WHERE backend_type = 'psi merge' AND datname = current_database()"


def wait_for_merges(db: Database) -> None:
    busy = f"SELECT EXISTS (SELECT {WORKERS}) OR EXISTS (SELECT FROM psi.log)"
    with db.connect("postgres") as watcher:
        wait_until(lambda: watcher.execute(busy).fetchall() == [(False,)], "the log is merged")


def wait_until_blocked(db: Database, statement: str) -> None:
    waits = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query = %s"
    wait_until(lambda: db.sql(waits, statement), "the statement waits")


def assert_sound(db: Database) -> None:
    assert db.sql("SELECT fault FROM psi.indexes, psi.verify(index)") == []


def test_steady_updates_write_little_wal_and_psi_merge_leaves_no_run(db: Database) -> None:
    keys, step = 1 << 15, 1024
    db.offer("k bigint, spend int", ((k, 0) for k in range(keys)), "(k) INCLUDE (spend)")
    total = f"SELECT psi.sum('members', ARRAY(SELECT generate_series(0, {keys}, 7)), 'spend')"
    plain = "SELECT sum(spend) FROM t WHERE k % 7 = 0"
    runs = "SELECT count(DISTINCT part) FROM psi.blocks WHERE part >= 8"
    db.sql("CHECKPOINT", user="postgres")
    start = db.value(WAL)
    # Half of the keys, in which the bins are rewritten twice and the entries once.
    for number in range(17):
        db.sql(f"UPDATE t SET spend = k + 1 WHERE k % {keys // step} = {number}")
        wait_for_merges(db)
    assert (db.value(WAL) - start) / (17 * step) < 3000
    assert db.value(runs, user="postgres") == 1
    assert db.value(total) == db.value(plain)
    assert_sound(db)
    db.sql("SELECT psi.merge('members')")
    assert db.value(runs, user="postgres") == 0
    assert db.value(total) == db.value(plain)


@pytest.mark.parametrize(
    ("mode", "use"),
    [("fast", "SELECT psi.count('members', '{1}'::int[])"), ("immediate", "INSERT INTO t SELECT")],
)
def test_after_a_restart_the_next_use_starts_the_merge(db: Database, mode: str, use: str) -> None:
    db.offer("k bigint", [], "(k) WITH (store = 'filter')")
    blocker = db.connect("postgres")
    blocker.execute("BEGIN; LOCK psi.blocks")
    db.sql("INSERT INTO t SELECT generate_series(1, 3000)")
    halted = f"SELECT {WORKERS} AND wait_event = 'relation'"
    wait_until(lambda: db.sql(halted, user="postgres"), "the worker has begun")
    control("stop", "--mode", mode)
    blocker.close()
    control("start")
    assert db.value("SELECT pending FROM psi.indexes") == 3000
    db.sql(use)
    wait_for_merges(db)
    assert_sound(db)


def test_a_concurrent_build_that_waits_for_one_writer_holds_up_no_other(db: Database) -> None:
    create = "CREATE INDEX CONCURRENTLY members ON t USING psi (k)"
    db.sql("CREATE TABLE t (k bigint)")
    with ThreadPoolExecutor(1) as pool, db.connect() as first:
        first.execute("BEGIN; INSERT INTO t VALUES (1)")
        building = pool.submit(db.sql, create)
        wait_until_blocked(db, create)
        db.sql("SET lock_timeout = '100ms'; INSERT INTO t VALUES (2)")
        first.execute("COMMIT")
        building.result()
    assert db.value("SELECT psi.count('members', '{1,2,3}'::int[])") == 2


def test_a_concurrent_build_takes_turns_with_writers_that_overlap(db: Database) -> None:
    create = "CREATE INDEX CONCURRENTLY members ON t USING psi (k)"
    db.sql("CREATE TABLE t (k bigint)")
    with ThreadPoolExecutor(1) as pool, db.connect() as first, db.connect() as second:
        first.execute("BEGIN; INSERT INTO t VALUES (1)")
        building = pool.submit(db.sql, create)
        wait_until_blocked(db, create)
        second.execute("BEGIN; INSERT INTO t VALUES (2)")
        first.execute("COMMIT")
        # It now queues for the lock, in vain. Had it stayed there, these would never end.
        for key in range(3, 8):
            first.execute(f"SET lock_timeout = '5s'; INSERT INTO t VALUES ({key})")
            time.sleep(0.02)
        second.execute("COMMIT")
        building.result()
    assert db.value("SELECT keys FROM psi.indexes") == 7
    assert_sound(db)


def test_a_concurrent_build_heeds_lock_timeout_on_a_table_that_is_never_free(db: Database) -> None:
    db.sql("CREATE TABLE t (k bigint)")
    with ThreadPoolExecutor(1) as pool, db.connect() as first, db.connect() as second:
        first.execute("BEGIN; INSERT INTO t VALUES (1)")
        with db.connect() as builder:
            builder.execute("SET lock_timeout = '700ms'")
            building = pool.submit(builder.execute, "CREATE INDEX CONCURRENTLY ON t USING psi (k)")
            # No single wait is that long: each writer ends soon after the next has begun.
            for older, newer in itertools.cycle([(first, second), (second, first)]):
                newer.execute("BEGIN; INSERT INTO t VALUES (1)")
                older.execute("COMMIT")
                time.sleep(0.1)
                if building.done():
                    break
            with pytest.raises(errors.LockNotAvailable):
                building.result()


def test_new_sessions_do_not_retry_a_merge_that_has_failed(db: Database) -> None:
    def failures() -> int:
        return Path(os.environ["PSI_LOG"]).read_text().count('could not merge index "broken"')

    db.sql("CREATE TABLE t (k bigint); CREATE INDEX broken ON t USING psi (k)")
    db.sql("UPDATE psi.blocks SET data = data || 'x' WHERE part = 0", user="postgres")
    db.sql("INSERT INTO t SELECT generate_series(1, 1100)")
    wait_until(failures, "the merge has failed")
    for _ in range(5):
        db.sql("INSERT INTO t VALUES (1)")
        time.sleep(0.05)
    assert failures() == 1


def test_a_query_reads_nothing_of_another_indexs_log(db: Database) -> None:
    db.offer("k bigint", ([key] for key in range(5)))
    db.sql("CREATE TABLE other (k bigint); CREATE INDEX ON other USING psi (k)")
    read = """SELECT seq_tup_read + coalesce(idx_tup_fetch, 0) FROM pg_stat_xact_all_tables
              WHERE relid = 'psi.log'::regclass"""
    with db.connect() as session:
        session.execute("BEGIN; INSERT INTO other SELECT generate_series(1, 5000)")
        session.execute("INSERT INTO t VALUES (5)")
        assert session.execute("SELECT psi.count('members', '{4,5,6}'::int[])").fetchone() == (2,)
        assert 0 < session.execute(read).fetchall()[0][0] < 10
        session.execute("ROLLBACK")


@pytest.mark.parametrize("partitioning", ["", "PARTITION BY RANGE (k)"])
def test_readers_go_on_while_an_enum_label_is_renamed(db: Database, partitioning: str) -> None:
    db.sql("CREATE TYPE tier AS ENUM ('gold', 'silver')")
    db.sql(f"CREATE TABLE t (k bigint, tier tier) {partitioning}")
    if partitioning:
        db.sql("CREATE TABLE leaf PARTITION OF t DEFAULT")
    db.sql("INSERT INTO t VALUES (1, 'gold'), (2, 'silver')")
    db.sql("CREATE INDEX members ON t USING psi (k) INCLUDE (tier)")
    db.sql(f"SELECT psi.grant('members', 'partner', '{{join}}', {OPEN})")
    drawn = db.value("SELECT secret_drawn_at FROM psi.indexes")

    def joined() -> list[list[str]]:
        return db.pgpsi("join members - --columns tier", "1\n").rows[-1:]

    with db.connect() as renamer, db.connect() as reader:
        renamer.execute("BEGIN; ALTER TYPE tier RENAME VALUE 'gold' TO 'first'")
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL lock_timeout = '100ms'")
        assert reader.execute("SELECT tier::text FROM t WHERE k = 1").fetchall() == [("gold",)]
        assert joined() == [["1", "gold"]]
        renamer.execute("COMMIT")
        # Its snapshot sees the old label in the index, and the new one in the table.
        with pytest.raises(errors.SerializationFailure):
            reader.execute("SELECT psi.count('members', '{1}'::int[])")
        reader.execute("ROLLBACK")
    assert joined() == [["1", "first"]]
    assert (db.value("SELECT secret_drawn_at FROM psi.indexes") == drawn) == (not partitioning)
    db.sql("DELETE FROM t WHERE k = 1")
    assert_sound(db)


@pytest.mark.parametrize("concurrently", ["", "CONCURRENTLY"])
def test_writers_do_not_deadlock_with_a_partitioned_reindex(
    db: Database, concurrently: str
) -> None:
    db.sql("CREATE TABLE t (k bigint) PARTITION BY HASH (k)")
    for number in range(2):
        bounds = f"FOR VALUES WITH (MODULUS 2, REMAINDER {number})"
        db.sql(f"CREATE TABLE leaf{number} PARTITION OF t {bounds}")
    db.sql("CREATE INDEX members ON t USING psi (k) WITH (store = 'filter')")
    db.sql(f"ALTER DATABASE {db.name} SET deadlock_timeout = '50ms'", user="postgres")
    done = threading.Event()
    insert = "INSERT INTO t SELECT k FROM (SELECT (random() * 1e9)::bigint AS k"
    insert += " FROM generate_series(1, 4)) drawn"
    if concurrently:
        # PostgreSQL first locks the partitions' indexes in order. A writer that takes them in
        # another order can deadlock with that, whatever the kind of index.
        insert += " ORDER BY satisfies_hash_partition('t'::regclass, 2, 1, k)"

    def write() -> None:
        with db.connect() as writer:
            while not done.is_set():
                writer.execute(insert)

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write) for _ in range(2)]
        try:
            # A rebuild that changes the options must also stop the writers of all partitions.
            for bits in (41, 41, 42, 43, 43, 44):
                db.sql(f"ALTER INDEX members SET (false_match_bits = {bits})")
                db.sql(f"REINDEX INDEX {concurrently} members")
                assert db.value("SELECT false_match_bits FROM psi.indexes") == bits
        finally:
            done.set()
        for writer in writers:
            writer.result()
    assert_sound(db)


def test_statement_timeout_stops_the_rebuild_of_a_partitioned_index(db: Database) -> None:
    db.sql("CREATE TABLE t (k bigint) PARTITION BY RANGE (k)")
    db.sql("CREATE TABLE leaf PARTITION OF t DEFAULT; CREATE INDEX members ON t USING psi (k)")
    with db.connect() as merger, db.connect() as builder:
        # Only the rebuild of the whole waits for a merge.
        merger.execute("BEGIN; SELECT psi.merge('members')")
        builder.execute("SET statement_timeout = '500ms'; SET lock_timeout = '20s'")
        with pytest.raises(errors.QueryCanceled, match="statement timeout"):
            builder.execute("REINDEX INDEX members")
