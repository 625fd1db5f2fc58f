"""vole against plain SQL, at sizes that take several slices, and what it is charged."""

import pytest

from harness import Database, lines

ASKED = range(20_000, 160_000)


@pytest.fixture
def db(db: Database) -> Database:
    """Keys of one row, of several, and with a long value; some of each are pending."""
    db.sql("""
        CREATE TABLE t (k int, v text, hidden text);
        INSERT INTO t SELECT k, CASE WHEN k % 97 = 0 THEN repeat('long', k % 300)
                                     WHEN k % 5 > 0 THEN 'v' || k END, 'h'
            FROM generate_series(1, 30000) k;
        INSERT INTO t SELECT 25000 + k % 50, 'more' || k, k FROM generate_series(1, 2000) k;
        CREATE INDEX members ON t USING psi (k) INCLUDE (v, hidden) WITH (store = 'filter');
        SELECT psi.grant('members', 'partner', '{intersect,join}', '{v}');
        DELETE FROM t WHERE k % 101 = 0;
        UPDATE t SET v = repeat('x', 5000) WHERE k = 22222;
        INSERT INTO t SELECT k, 'new', 'h' FROM generate_series(159990, 160010) k""")
    return db


def keys_left(db: Database) -> int:
    return int(db.value("SELECT keys_left FROM psi.grants WHERE role = 'partner'"))


def test_a_default_grant_answers_a_large_file_by_vole(db: Database) -> None:
    before, asked = keys_left(db), "k\n" + lines(ASKED)
    within = f"FROM t WHERE k >= {ASKED.start} AND k < {ASKED.stop}"
    outcome = db.pgpsi("intersect members --stats --threads 1", asked)
    assert outcome.stats["protocol"] == "vole"
    keys = db.sql(f"SELECT DISTINCT k {within} ORDER BY k")
    assert outcome.answer == "k\n" + lines(key for (key,) in keys)

    outcome = db.pgpsi("join members --stats --threads 2", asked)
    assert outcome.stats["protocol"] == "vole"
    plain = db.sql(f"SELECT k::text, coalesce(v, '') {within}")
    assert sorted(map(tuple, outcome.rows[1:])) == sorted(plain)
    assert before - keys_left(db) == 2 * len(ASKED)


def test_sql_joins_by_vole(db: Database) -> None:
    keys = "ARRAY(SELECT generate_series(22000, 26000))"
    joined = db.sql(
        f"SELECT key, payload->>'v' FROM psi.join('members', {keys}, '{{v}}', protocol => 'vole')"
    )
    plain = db.sql("SELECT k, v FROM t WHERE k BETWEEN 22000 AND 26000")
    assert sorted(map(repr, joined)) == sorted(map(repr, plain))


def test_a_small_query_pays_for_its_cells_and_auto_spares_it_that(db: Database) -> None:
    db.sql("SELECT psi.alter_grant('members', 'partner', keys_per_day => 81)")
    assert db.pgpsi("intersect members", "1\n").answer == "1\n"
    assert keys_left(db) == 80
    for left in (40, 0):
        assert db.pgpsi("intersect members --protocol vole", "1\n").answer == "1\n"
        assert keys_left(db) == left
    assert "is used up" in db.pgpsi("intersect members --protocol vole", "1\n").error


def test_exact_totals_by_vole_equal_plain_sql(db: Database) -> None:
    db.sql("""
        CREATE TABLE sales (k int, spend numeric(12, 2));
        INSERT INTO sales SELECT k % 30000, nullif(k % 1000 - 300, 0) / 100.0
            FROM generate_series(1, 45000) k;
        CREATE INDEX spending ON sales USING psi (k) INCLUDE (spend) WITH (store = 'filter');
        SELECT psi.grant('spending', 'partner', '{count,sum}', min_count => 100);
        DELETE FROM sales WHERE k % 101 = 0;
        INSERT INTO sales SELECT k, 1e9 FROM generate_series(159990, 160010) k""")
    within = f"FROM sales WHERE k >= {ASKED.start} AND k < {ASKED.stop}"
    outcome = db.pgpsi("sum spending --columns spend,* --stats", lines(ASKED))
    assert outcome.stats["protocol"] == "vole"
    assert outcome.answer == db.value(f"SELECT sum(spend) || ',' || count(*) {within}") + "\n"
    assert db.pgpsi("count spending", lines(range(1, 101))).answer == "100\n"
    assert "withheld" in db.pgpsi("count spending", lines(range(2, 102))).stderr
