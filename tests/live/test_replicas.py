"""Hot standbys, a failover, and a logical subscriber."""

import os
from collections.abc import Callable, Iterator

import pytest

from by_hand import Partner
from harness import Database, lines, wait_until
from servers import Server, catch_up, copy_of

KEYS = 20_000
# Fingerprints have over 40 bits, so a download takes more than this.
DOWNLOAD = 5 * KEYS
ASKED = ["k1", "k2", "k3", "kept", "lost", "new"]


@pytest.fixture
def pair(db: Database) -> Iterator[tuple[Server, Server]]:
    """A primary, and a standby that has its index through the WAL alone."""
    with copy_of(db, "primary") as primary, copy_of(primary.db, "standby", standby=True) as standby:
        primary.db.offer_keys(f"k{number}" for number in range(KEYS))
        catch_up(primary, standby)
        yield primary, standby


def received(answering: Server, *hosts: Server, wanted: str = "any") -> int:
    """The bytes that a cached query took, once its answer is checked against that server."""
    outcome = answering.db.pgpsi(
        f"intersect members --protocol filter --stats -d target_session_attrs={wanted}",
        lines(ASKED),
        PGHOST=",".join(str(host.directory) for host in hosts or [answering]),
    )
    assert outcome.answer == answering.db.plain_intersect(ASKED)
    return int(outcome.stats["bytes_received"])


def test_a_standby_follows_writes_merges_and_rebuilds(pair: tuple[Server, Server]) -> None:
    primary, standby = pair
    for change in (
        "INSERT INTO t VALUES ('new'); DELETE FROM t WHERE k = 'k1'",
        "SELECT psi.merge('members')",
        "DELETE FROM t WHERE length(k) > 3; REINDEX INDEX members",
        "INSERT INTO t VALUES ('kept')",
    ):
        primary.db.sql(change)
        catch_up(primary, standby)
        plain = primary.db.plain_intersect(ASKED)
        assert standby.db.pgpsi("intersect members", lines(ASKED)).answer == plain
    for protocol in ("filter", "bins", "pepsi", "ot", "vole"):
        outcome = standby.db.pgpsi(f"intersect members --protocol {protocol}", lines(ASKED))
        assert outcome.answer == plain
    assert standby.db.pgpsi("count members --protocol shares", lines(ASKED)).answer == "4\n"
    assert standby.db.sql("SELECT * FROM psi.verify('members')") == []
    assert standby.db.value("SELECT psi.count('members', %s::text[])", ASKED) == 4


def test_a_standby_serves_a_partitioned_table(pair: tuple[Server, Server]) -> None:
    primary, standby = pair
    for change, count in [
        (
            """CREATE TABLE p (k text, n int) PARTITION BY LIST (n);
               CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
               CREATE TABLE p2 PARTITION OF p DEFAULT;
               INSERT INTO p VALUES ('k1', 1), ('k1', 2), ('k2', 1), ('k3', 2);
               CREATE INDEX parted ON p USING psi (k);
               SELECT psi.grant('parted', 'partner', '{intersect,count}', keys_per_day => NULL)""",
            3,
        ),
        ("ALTER TABLE p DETACH PARTITION p1", 2),
        ("REINDEX INDEX parted", 2),
    ]:
        primary.db.sql(change)
        catch_up(primary, standby)
        assert standby.db.pgpsi("count parted", lines(ASKED)).answer == f"{count}\n"


def test_a_standby_audits_to_its_log_and_inherits_the_budget(pair: tuple[Server, Server]) -> None:
    primary, standby = pair
    assert standby.db.pgpsi("count members --protocol bins", lines(ASKED)).answer == "3\n"
    line = 'psi audit: role="partner" login="partner" granted_to="partner" schema="public" '
    assert f'{line}name="members" query=count columns=[] keys=6 protocol=bins\n' in standby.log
    with Partner(standby.db) as partner:
        partner.start(77)
        assert " keys=77 " in standby.log
    assert primary.db.sql("TABLE psi.audit") == []

    primary.db.sql("SELECT psi.grant('members', 'partner', '{intersect}', keys_per_day => 6)")
    catch_up(primary, standby)
    assert "without the primary" in standby.db.pgpsi("intersect members", "k1\n").error
    received(primary, standby, primary, wanted="primary")
    catch_up(primary, standby)
    primary.control("stop", "--mode=immediate")
    standby.control("promote")
    assert "0 are left" in standby.db.pgpsi("intersect members", "k1\n").error


def test_a_cache_stays_good_across_hosts_and_timelines(pair: tuple[Server, Server]) -> None:
    primary, standby = pair
    assert received(primary, primary, standby, wanted="primary") > DOWNLOAD
    assert received(standby, primary, standby, wanted="standby") < DOWNLOAD / 10
    assert received(standby) < DOWNLOAD / 10
    assert received(primary) < DOWNLOAD / 10

    # The primary goes on alone. The standby will then make as many changes and merges,
    # but of other keys.
    standby.control("stop")
    change = "INSERT INTO t VALUES ('{}'); DELETE FROM t WHERE k = '{}'"
    primary.db.sql(change.format("lost", "k1"))
    primary.db.sql("SELECT psi.merge('members')")
    assert received(primary, primary, standby) < DOWNLOAD / 10
    primary.control("stop", "--mode=immediate")
    standby.control("start")
    assert received(standby, primary, standby) < DOWNLOAD / 10

    primary.control("start")
    standby.control("promote")
    assert received(primary, primary, standby) < DOWNLOAD / 10
    primary.control("stop", "--mode=immediate")
    standby.db.sql(change.format("kept", "k2"))
    standby.db.sql("SELECT psi.merge('members')")
    assert received(standby, primary, standby, wanted="primary") < DOWNLOAD / 10
    assert standby.db.sql("SELECT 1 FROM psi.audit WHERE asked_at > pg_postmaster_start_time()")


def test_a_foreign_server_moves_to_the_host_that_is_left(
    db: Database, pair: tuple[Server, Server]
) -> None:
    primary, standby = pair
    ask = "SELECT psi.count('members', '{k1,none}', server => 's')"
    with db.connect("postgres") as local:
        local.execute(f"""
            CREATE SERVER s FOREIGN DATA WRAPPER psi OPTIONS (dbname '{db.name}',
                host '{primary.directory},{standby.directory}');
            CREATE USER MAPPING FOR CURRENT_USER SERVER s OPTIONS (user 'partner')""")
        assert local.execute(ask).fetchall() == [(1,)]
        assert "psi audit" not in standby.log
        primary.control("stop", "--mode=immediate")
        assert local.execute(ask).fetchall() == [(1,)]
        assert "psi audit" in standby.log


def test_a_subscriber_keeps_its_own_index_grants_and_audit(
    db: Database, create_database: Callable[..., Database]
) -> None:
    local = create_database()
    local.offer("k text PRIMARY KEY", [])
    db.offer("k text PRIMARY KEY", [["k1"], ["k2"], ["k3"]])
    db.sql("SELECT psi.grant('members', 'stranger', '{intersect}', keys_per_day => 100)")

    with copy_of(db, "publisher", "wal_level = logical") as publisher:

        def follow(change: str, expected: list[str]) -> None:
            publisher.db.pgpsi("intersect members", "k1\n", PGUSER="stranger")
            with Partner(publisher.db, "owner") as owner:
                owner.pay_for_a_part()
            publisher.db.sql(change)
            wait_until(lambda: local.plain_intersect(ASKED) == lines(expected), "it is applied")
            assert local.pgpsi("intersect members", lines(ASKED)).answer == lines(expected)

        publisher.db.sql("CREATE PUBLICATION p FOR ALL TABLES", user="postgres")
        source = f"host={publisher.directory} dbname={db.name} user={os.environ['PGUSER']}"
        local.sql(f"CREATE SUBSCRIPTION s CONNECTION '{source}' PUBLICATION p", user="postgres")
        try:
            copying = "SELECT 1 FROM pg_subscription_rel WHERE srsubstate NOT IN ('s', 'r')"
            wait_until(lambda: not local.sql(copying), "the tables are copied")
            follow("UPDATE t SET k = 'new' WHERE k = 'k1'", ["k2", "k3", "new"])
            publisher.db.sql("SELECT psi.merge('members'), psi.prune_audit('infinity')")
            follow("REINDEX INDEX members; DELETE FROM t WHERE k = 'k2'", ["k3", "new"])
            follow("TRUNCATE t; INSERT INTO t VALUES ('kept')", ["kept"])
        finally:
            local.sql("DROP SUBSCRIPTION s", user="postgres")
    assert local.sql("SELECT * FROM psi.verify('members')") == []
    assert local.sql("SELECT role FROM psi.grants") == [("partner",)]
    assert local.sql("SELECT role FROM psi.audit") == [("partner",)] * 3
    assert local.sql("TABLE psi.passes", user="postgres") == []
