"""A partitioned table as a partner sees it, and through dumps, replicas and background work."""

import subprocess
from collections.abc import Callable

import pytest

from by_hand import Partner
from harness import Database, lines, wait_until
from partitioned import ASKED, CHANGES, assert_exact, assert_follows_changes, offer
from servers import catch_up, copy_of

KEYS = 6000


def test_a_key_in_two_partitions_is_one_key_to_every_query(db: Database) -> None:
    offer(db)
    db.sql("TRUNCATE t1")
    rows = db.sql("SELECT k, v::text FROM t WHERE k = ANY (%s)", ASKED)
    keys = sorted({key for key, _ in rows})
    expected = {
        "intersect": [[key] for key in keys],
        "join": sorted(map(list, rows)),
        "count": [[str(len(keys))]],
        "sum": [[str(sum(int(value) for _, value in rows))]],
    }
    assert (len(rows), expected["count"]) == (5, [["4"]])
    protocols = {"intersect": "filter", "join": "bins", "count": "shares", "sum": "shares"}
    for query, answer in expected.items():
        columns = "--columns v" if query in ("join", "sum") else ""
        arguments = f"{query} members --protocol {protocols[query]} {columns}"
        assert sorted(db.pgpsi(arguments, lines(ASKED)).rows) == answer


def test_a_cache_outlasts_a_partition(db: Database) -> None:
    offer(db, KEYS, "WITH (store = 'filter')")
    query = "intersect members --protocol filter --stats"
    download = db.pgpsi(query, "k1\n").stats["bytes_received"]
    for change in (
        """CREATE TABLE t3 AS SELECT 3 AS year, 'new' AS k, 1 AS v;
           ALTER TABLE t ATTACH PARTITION t3 FOR VALUES IN (3)""",
        "DROP TABLE t3",
    ):
        db.sql(change)
        outcome = db.pgpsi(query, lines(ASKED))
        assert outcome.answer == db.plain_intersect(ASKED)
        assert outcome.stats["bytes_received"] < download / 4


def test_one_budget_and_one_audit_outlast_every_change(db: Database) -> None:
    offer(db)
    budget = len(ASKED) * (1 + len(CHANGES))
    db.sql("SELECT psi.grant('members', 'partner', '{intersect}', keys_per_day => %s)", budget)
    assert_follows_changes(db)
    assert "is used up" in db.pgpsi("intersect members", "k1\n").error
    assert db.sql("SELECT name, sum(keys) FROM psi.audit GROUP BY 1") == [("members", budget)]
    # Nor is a partition's index a way round them.
    assert "permission denied" in db.pgpsi("intersect t1_k_v_idx", "k1\n").error


def test_the_worker_merges_what_partitions_bring_and_take(db: Database) -> None:
    offer(db, index="")
    for change in (
        f"INSERT INTO t SELECT n % 3, 'n' || n, n FROM generate_series(1, {KEYS}) n",
        "ALTER TABLE t DETACH PARTITION t2 CONCURRENTLY",
        "ALTER TABLE t ATTACH PARTITION t2 FOR VALUES IN (2)",
        "TRUNCATE t1",
    ):
        db.sql(change)
        pending = "SELECT pending FROM psi.indexes WHERE name = 'members'"
        wait_until(lambda: db.value(pending) == 0, "the log is merged")  # noqa: B023
        assert_exact(db)


def test_a_running_query_keeps_its_snapshot(db: Database) -> None:
    db.sql("""CREATE TABLE t (k text) PARTITION BY LIST (k);
              CREATE TABLE t0 PARTITION OF t DEFAULT; INSERT INTO t VALUES ('a');
              CREATE INDEX members ON t USING psi (k)""")
    db.sql("SELECT psi.grant('members', 'partner', '{intersect}')")
    with Partner(db) as before, Partner(db) as during, Partner(db) as after:
        before.start(1)
        during.start(1)
        shards = before.fetch_shards()
        db.sql("TRUNCATE t0")
        db.sql("REINDEX TABLE t")
        db.sql("VACUUM (TRUNCATE false) psi.blocks, psi.log, psi.secrets", user="postgres")
        after.start(1)
        assert during.fetch_shards() == shards != after.fetch_shards()


def test_a_detach_that_is_cut_short_is_exact_before_and_after_finalize(db: Database) -> None:
    offer(db)
    with db.connect() as reader, db.connect() as detacher, reader.transaction():
        reader.execute("SELECT FROM ONLY t")
        detach = "ALTER TABLE t DETACH PARTITION t2 CONCURRENTLY"
        detacher.pgconn.send_query(detach.encode())
        wait_until(lambda: db.sql("SELECT 1 FROM pg_inherits WHERE inhdetachpending"), "it waits")
        db.sql("SELECT pg_terminate_backend(%s, 60000)", detacher.info.backend_pid)
        detacher.close()
    for change in (
        "INSERT INTO t2 VALUES (1, 'new', 2)",
        "REINDEX INDEX members",
        "TRUNCATE t2a",
        "ALTER TABLE t DETACH PARTITION t2 FINALIZE",
    ):
        db.sql(change)
        assert_exact(db)
        assert "k2" not in db.plain_intersect(ASKED)
    assert db.sql("SELECT * FROM psi.verify('t2_k_v_idx')") == []


@pytest.mark.parametrize("option", ["--single-transaction", "--jobs=4"])
def test_restore(db: Database, create_database: Callable[..., Database], option: str) -> None:
    offer(db, index="WITH (store = 'filter')")
    db.sql("""CREATE INDEX numbers ON t USING psi (v) WITH (store = 'filter') WHERE v > 10;
              CREATE INDEX own ON t2 USING psi (upper(k)) WITH (store = 'filter');
              CREATE INDEX ON t (k)""")
    dump, copy = db.scratch / "dump", create_database(extension=False)
    subprocess.run(["pg_dump", "--format=custom", f"--file={dump}", db.name], check=True)
    restore = ["pg_restore", option, "--exit-on-error", f"--dbname={copy.name}", str(dump)]
    assert subprocess.run(restore, check=True, capture_output=True).stderr == b""

    listing = "SELECT name, keys, needs_reindex FROM psi.indexes ORDER BY 1"
    assert copy.sql(listing) == db.sql(listing)
    assert copy.value("SELECT count(*) FROM psi.builds", user="postgres") == 3
    assert_follows_changes(copy)
    assert copy.sql("SELECT name, fault FROM psi.indexes, psi.verify(index)") == []


def test_a_standby_follows_and_takes_over(db: Database) -> None:
    with copy_of(db, "primary") as primary, copy_of(primary.db, "standby", standby=True) as standby:
        offer(primary.db)
        for change in CHANGES:
            primary.db.sql(change)
            catch_up(primary, standby)
            assert standby.db.plain_intersect(ASKED) == primary.db.plain_intersect(ASKED)
            assert_exact(standby.db)
        standby.control("promote")
        standby.db.sql("INSERT INTO t VALUES (1, 'k1', 1); TRUNCATE t2a")
        assert_exact(standby.db)
