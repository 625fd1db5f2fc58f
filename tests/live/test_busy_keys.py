"""Joins beside keys of many rows, and what their order says of ungranted columns."""

import pytest

from harness import Database, lines, protocols_for

ORDERS = """INSERT INTO t SELECT %s, 'order ' || i, timestamp '2026-01-01' + i * interval '1 hour'
            FROM generate_series(1, %s) i"""
OVERSIZED = "SELECT oversized_keys FROM psi.indexes"


def offer_orders(db: Database) -> None:
    row = ("quiet", "only", "2026-05-05 00:00:00")
    db.offer("k text, note text, at timestamp", [row], "(k) INCLUDE (note, at)", "join")


def assert_joins(db: Database, keys: list[str], protocol: str = "auto") -> None:
    joined = db.pgpsi(f"join members --protocol {protocol}", lines(keys)).rows
    plain = db.sql("SELECT k, note, at::text FROM t WHERE k = ANY (%s)", keys)
    assert sorted(joined) == sorted(map(list, plain))


@pytest.mark.parametrize("protocol", protocols_for("join"))
def test_busy_keys_and_their_neighbours_are_joined(db: Database, protocol: str) -> None:
    offer_orders(db)
    db.sql(ORDERS, "forty", 40)
    db.sql(ORDERS, "thousands", 9000)
    db.sql("SELECT psi.merge('members')")
    db.sql(ORDERS, "pending", 600)
    db.sql("UPDATE t SET note = repeat('long', 5000) WHERE note = 'order 7'")
    assert_joins(db, ["quiet", "forty", "thousands", "pending", "stranger"], protocol)
    assert db.value(OVERSIZED) == 0
    assert db.sql("SELECT * FROM psi.verify('members')") == []


def test_key_past_the_limit_fails_only_its_own_joins_until_it_is_cut(db: Database) -> None:
    offer_orders(db)
    db.sql("INSERT INTO t SELECT 'big', lpad(i::text, 50), now() FROM generate_series(1, 100000) i")
    db.sql("REINDEX INDEX members")
    assert db.value(OVERSIZED) == 1
    assert_joins(db, ["quiet"])
    assert "a matching key is too large" in db.pgpsi("join members", "quiet\nbig\n").error
    assert len(db.pgpsi("join members --columns at", "big\n").rows) == 100_000

    # No worker can merge what this transaction has yet to commit.
    with db.connect() as connection, connection.transaction():
        connection.execute("DELETE FROM t WHERE k = 'big' AND note <> lpad('7', 50)")
        join = "SELECT trim(payload ->> 'note') FROM psi.join('members', '{big}', '{note}')"
        assert connection.execute(join).fetchall() == [("7",)]
        assert connection.execute(OVERSIZED).fetchall() == [(0,)]
    db.sql("SELECT psi.merge('members')")
    assert_joins(db, ["quiet", "big"])
    assert db.sql("SELECT * FROM psi.verify('members')") == []


@pytest.mark.parametrize("protocol", ["bins", "ot", "vole"])
def test_ungranted_column_does_not_show_in_the_order_of_rows(db: Database, protocol: str) -> None:
    rows = [("a", number % 7, 0) for number in range(30)]
    db.offer("k text, shown int, hidden float", rows, "(k) INCLUDE (shown, hidden)", "join")
    db.sql("SELECT psi.grant('members', 'partner', '{join}', '{shown}', keys_per_day => NULL)")
    query = f"join members --protocol {protocol}"
    before = db.pgpsi(query, "a\n").rows
    assert sorted(before) == sorted([key, str(shown)] for key, shown, _ in rows)
    for change in ("UPDATE t SET hidden = random()", "SELECT psi.merge('members')"):
        db.sql(change)
        assert db.pgpsi(query, "a\n").rows == before
