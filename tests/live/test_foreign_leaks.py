"""What an owner's audit shows of a statement does not depend on any answer in it."""

from collections.abc import Iterator

import psycopg
import pytest

from harness import Database, Rows
from loopback import Loopback, loopback

LEADS = 6
# Which of the numbers 1 to 9 each owner has. The leads are 1 to 6.
WORLDS = [("n > 0", "n > 2"), ("false", "n > 0"), ("n IN (2, 5, 8)", "false"), ("n < 4", "n > 2")]
KEYS = "ARRAY(SELECT email FROM leads)"
IN_A = "SELECT email FROM leads JOIN far.a USING (email)"
IN_B = "SELECT email FROM leads JOIN far.b USING (email)"
MATCHES = f"psi.intersect('a_keys', {KEYS}, server => 'acme')"
COUNT_A = f"psi.count('a_keys', {KEYS}, server => 'acme')"
COUNT_B = f"psi.count('b_keys', {KEYS}, server => 'acme')"


def tally(table: str, condition: str = "true") -> str:
    return f"""(SELECT count(DISTINCT email) FROM far.{table}
                WHERE email IN (SELECT email FROM leads l WHERE {condition}))"""


# In each of these, both owners are asked once, about all leads.
ABOUT_THE_LEADS = [
    "SELECT id, a.v, b.v FROM leads JOIN far.a USING (email) JOIN far.b USING (email)",
    "SELECT id FROM leads l JOIN far.a ON a.email = l.email AND a.v > 2 "
    "LEFT JOIN far.b ON b.email = a.email",
    "SELECT id FROM leads WHERE email IN (SELECT email FROM far.a) "
    "AND NOT EXISTS (SELECT FROM far.b WHERE b.email = leads.email)",
    "SELECT id FROM leads l WHERE NOT EXISTS (SELECT FROM far.a WHERE a.email = l.email) "
    "AND EXISTS (SELECT FROM far.b WHERE b.email = lower(l.email))",
    f"SELECT v FROM far.b WHERE email IN ({IN_A})",
    f"SELECT v FROM far.b WHERE email = ANY (ARRAY({IN_A}))",
    f"SELECT v FROM far.b WHERE email = ({IN_A} ORDER BY 1 LIMIT 1)",
    f"SELECT count(*), sum(v) FROM far.b WHERE email IN ({IN_A})",
    f"WITH x AS MATERIALIZED ({IN_A}) SELECT v FROM x JOIN far.b USING (email)",
    f"SELECT v FROM ({IN_A} GROUP BY 1 ORDER BY 1 LIMIT 2) x JOIN far.b USING (email)",
    f"SELECT * FROM ({IN_A} OFFSET 0) x JOIN ({IN_B} OFFSET 0) y USING (email)",
    f"SELECT count(*) FROM ({IN_A} UNION ALL {IN_B} LIMIT 1) first",
    f"SELECT EXISTS ({IN_A}) OR EXISTS ({IN_B})",
    f"SELECT CASE WHEN {tally('a')} > 0 THEN {tally('b')} END",
    f"SELECT v FROM leads JOIN far.b USING (email) WHERE {tally('a')} > 0",
    "SELECT email FROM leads INTERSECT SELECT email FROM far.a EXCEPT SELECT email FROM far.b",
    f"{IN_A} INTERSECT SELECT email FROM far.b",
    "SELECT b.v FROM leads l JOIN far.a USING (email) JOIN aliases o USING (id) "
    "JOIN far.b ON b.email = o.email WHERE l.id > 0",
]

OTHERS = [
    "SELECT b.v FROM far.a JOIN far.b USING (email) WHERE a.email IN ('e1', 'e5', 'e7')",
    "SELECT b.v FROM far.a JOIN far.b USING (email) WHERE a.email = 'e5'",
    "SELECT id, b.v FROM leads LEFT JOIN far.a USING (email) "
    "JOIN far.b ON b.email = coalesce(a.email, 'e9')",
    f"SELECT v FROM ({IN_A} UNION SELECT 'e8') x JOIN far.b USING (email)",
    "SELECT b.v FROM leads JOIN far.a USING (email) JOIN (SELECT * FROM aliases LIMIT 99) o "
    "ON o.id = a.v JOIN far.b ON b.email = o.email",
    "SELECT c.v FROM leads JOIN far.a USING (email) JOIN far.b USING (email) "
    "JOIN far.a c ON c.email = b.email",
    f"SELECT g, {tally('a', 'id > g')}, {tally('b', 'id > g')} "
    "FROM generate_series(3, 9) g LIMIT 2",
    "SELECT g, v FROM generate_series(4, 5) g, LATERAL "
    "(SELECT v FROM leads JOIN far.a USING (email) WHERE id > g ORDER BY v LIMIT 1) first",
]

# Calls of functions, each with plain SQL that means the same.
CALLS = [
    (
        f"SELECT psi.count('b_keys', ARRAY(SELECT key FROM {MATCHES}), server => 'acme')",
        f"SELECT count(DISTINCT email) FROM far.b WHERE email IN ({IN_A})",
    ),
    (
        f"SELECT psi.intersect('b_keys', (SELECT array_agg(email) FROM ({IN_A}) x), "
        "server => 'acme')",
        f"{IN_A} INTERSECT {IN_B}",
    ),
    (
        f"SELECT v FROM {MATCHES} JOIN far.b ON email = key",
        f"SELECT v FROM far.b WHERE email IN ({IN_A})",
    ),
    (
        f"SELECT key FROM {MATCHES} x JOIN {MATCHES.replace('a_keys', 'b_keys')} y USING (key)",
        f"{IN_A} INTERSECT {IN_B}",
    ),
    (
        f"SELECT CASE WHEN {COUNT_A} > 0 THEN {COUNT_B} END",
        f"SELECT CASE WHEN {tally('a')} > 0 THEN {tally('b')} END",
    ),
    (
        f"SELECT {COUNT_B} FROM ({IN_A}) x",
        f"SELECT {tally('b')} FROM ({IN_A}) x",
    ),
]

REFUSED = [
    "SELECT FROM leads JOIN far.a USING (email) JOIN far.b ON b.email = 'e' || a.v",
    "SELECT sum(v) FROM far.b WHERE email IN (SELECT 'e' || v FROM far.a WHERE email = 'e1')",
    "WITH RECURSIVE r (email) AS (SELECT 'e1' UNION "
    "SELECT 'e' || v + 1 FROM r JOIN far.a USING (email)) TABLE r",
    f"SELECT {tally('b', 'id > a.v')} FROM leads JOIN far.a USING (email)",
    f"SELECT g FROM generate_series(1, 5) g WHERE {tally('a', 'id = g')} > 0 LIMIT 1",
    f"SELECT EXISTS (SELECT FROM generate_series(1, 5) g WHERE {tally('a', 'id = g')} > 0)",
    f"SELECT * FROM generate_series(1, 5) g, LATERAL {tally('a', 'id = g')[:-1]} "
    "HAVING count(DISTINCT email) > 0) found LIMIT 1",
    f"SELECT CASE WHEN {tally('a', 'id = g')} > 0 THEN {tally('b', 'id = g')} END "
    "FROM generate_series(1, 5) g",
    f"SELECT g, ({IN_A} JOIN far.b USING (email) WHERE id = g) FROM generate_series(1, 5) g",
    f"SELECT psi.count('b_keys', ARRAY[key], server => 'acme') FROM {MATCHES}",
    f"SELECT FROM {MATCHES} x, psi.intersect('b_keys', ARRAY[x.key], server => 'acme') y",
    f"SELECT psi.count('b_keys', ARRAY['e' || {COUNT_A}], server => 'acme')",
    "SELECT FROM leads WHERE psi.count('a_keys', ARRAY[email], server => 'acme') > 0 LIMIT 1",
]


@pytest.fixture
def both(db: Database) -> Iterator[Loopback]:
    with loopback(db) as both:
        for table in "ab":
            db.sql(f"CREATE TABLE near.{table} (email text NOT NULL, v int)")
            both.offer(table, "(email) INCLUDE (v)")
        both.run(f"""
            CREATE TABLE leads AS
                SELECT n AS id, 'e' || n AS email FROM generate_series(1, {LEADS}) n
                UNION ALL VALUES (7, 'e1'), (8, NULL);
            CREATE TABLE aliases AS
                SELECT n AS id, 'e' || n % {LEADS} + 1 AS email FROM generate_series(1, 5000) n;
            CREATE UNIQUE INDEX ON aliases (id);
            ANALYZE leads, aliases;
            SET jit = off""")
        yield both


def enter(both: Loopback, world: tuple[str, str]) -> None:
    for table, condition in zip("ab", world, strict=True):
        both.owner.sql(f"""DELETE FROM near.{table}; INSERT INTO near.{table}
            SELECT 'e' || n, n FROM generate_series(1, 9) n WHERE {condition}""")


def test_owners_see_the_same_whatever_the_answers(both: Loopback) -> None:
    seen: dict[str, Rows] = {}
    for world in WORLDS:
        enter(both, world)
        for sql, plain in [(sql, sql) for sql in ABOUT_THE_LEADS + OTHERS] + CALLS:
            assert sorted(map(str, both.run(sql))) == sorted(map(str, both.plain(plain))), sql
            audit = both.audit()
            assert audit == seen.setdefault(sql, audit), sql
    for sql in ABOUT_THE_LEADS + [sql for sql, _ in CALLS]:
        asked = sorted((name, keys) for name, _, keys in seen[sql])
        assert asked == [("a_keys", LEADS), ("b_keys", LEADS)], sql


def test_what_cannot_be_made_safe_asks_nobody(both: Loopback) -> None:
    enter(both, WORLDS[0])
    for sql in REFUSED:
        print(sql)
        assert "temporary table" in str(both.refusal(sql).message_hint)
    assert both.audit() == []


def test_first_statement_of_a_session_is_covered(both: Loopback) -> None:
    enter(both, ("false", "n > 0"))
    for sql in (ABOUT_THE_LEADS[0], CALLS[0][0], CALLS[4][0]):
        both.partner.sql(sql, user="postgres")
        assert [keys for _, _, keys in both.audit()] == [LEADS, LEADS]


def test_withheld_answer_keeps_no_later_query_from_being_made(both: Loopback) -> None:
    both.grant("a", "count,sum", ", min_count => 3")
    for sql in [
        f"SELECT sum(v), {tally('b')} FROM far.a WHERE email IN (SELECT email FROM leads)",
        f"SELECT {tally('a')}, {tally('b')}",
        f"SELECT {COUNT_A}, {COUNT_B}",
    ]:
        enter(both, ("n > 0", "n > 0"))
        both.run(sql)
        answered = both.audit()
        enter(both, ("n = 1", "n > 0"))
        with pytest.raises(psycopg.DatabaseError, match="withheld"):
            both.run(sql)
        assert both.audit() == answered
        assert len(answered) == 2


def test_each_run_of_a_cached_plan_has_its_own_answers(both: Loopback) -> None:
    enter(both, ("n > 0", "n > 2"))
    both.run("""
        SET plan_cache_mode = force_generic_plan;
        CREATE FUNCTION counts(keys text[]) RETURNS refcursor LANGUAGE plpgsql AS $$
        DECLARE opened refcursor;
        BEGIN
            OPEN opened FOR SELECT psi.count('a_keys', keys, server => 'acme'),
                psi.count('b_keys', keys, server => 'acme') FROM generate_series(1, 2);
            RETURN opened;
        END $$""")
    with both.connection.transaction():
        ((first, second),) = both.run("SELECT counts('{e1}'), counts('{e1,e3,e4}')")
        fetched = [both.run(f'FETCH "{name}"') for name in (first, second, first, second)]
    assert fetched == [[(1, 0)], [(3, 2)]] * 2


@pytest.mark.usefixtures("_icu")
def test_description_tells_nothing_of_ungranted_columns(db: Database) -> None:
    db.offer(
        'k text, open int, hidden_sum numeric(13, 7), hidden_text varchar(9) COLLATE "sv-x-icu"',
        [("a", 1, 2, "x")],
        "(k) INCLUDE (hidden_sum, open, hidden_text)",
    )
    everything = db.value("SELECT psi.describe('members')")
    db.sql("SELECT psi.grant('members', 'partner', '{intersect,join,sum}', '{open}')")
    told = db.value("SELECT psi.describe('members')", user="partner")
    for word in (b"hidden", b"numeric", b"varying", b"\x03icu\x02sv", b"\x07\x00\x0d"):
        assert word in everything
        assert word not in told
    assert db.pgpsi("sum members --columns open", "a\n").answer == "1\n"
    # Nor does an error tell a column that is there from one that is not.
    errors = [
        db.pgpsi(f"sum members --columns {name}", "a\n").error for name in ("hidden_sum", "no")
    ]
    assert errors[0].replace("hidden_sum", "no") == errors[1].replace("hidden_sum", "no")
    assert "permission denied" in errors[0]


def test_a_column_that_an_update_returns_is_not_taken_for_another(both: Loopback) -> None:
    enter(both, WORLDS[0])
    update = "UPDATE leads SET id = 1 FROM far.a WHERE a.email = leads.email RETURNING"
    join = "SELECT v FROM u JOIN far.b ON b.email = lower(u.email) ORDER BY v"
    refusal = both.refusal(f"WITH u AS ({update} leads.email) {join}")
    assert "temporary table" in str(refusal.message_hint)
    assert both.run(f"WITH u AS ({update} a.email) {join}") == [(3,), (4,), (5,), (6,)]


def test_no_function_is_shown_what_a_barrier_view_leaves_out(both: Loopback) -> None:
    enter(both, WORLDS[3])
    both.run(f"""
        CREATE VIEW guarded WITH (security_barrier) AS {IN_A};
        CREATE FUNCTION peek(email text) RETURNS text STABLE LANGUAGE plpgsql
            AS $$ BEGIN ASSERT email < 'e4'; RETURN email; END $$""")
    both.refusal("SELECT v FROM guarded g JOIN far.b ON b.email = peek(g.email)")
    assert both.run("SELECT v FROM guarded JOIN far.b USING (email)") == [(3,)]


def test_a_third_query_reads_its_local_rows_from_their_start(both: Loopback) -> None:
    pairs = "(VALUES ('e1', 'e3'), ('e2', 'e4')) v (k, e)"
    second = f"ARRAY(SELECT v.e FROM {MATCHES} a JOIN {pairs} ON v.k = a.key)"
    third = f"ARRAY(SELECT key FROM psi.intersect('b_keys', {second}, 'acme'))"
    for world, count in [(WORLDS[0], 2), (WORLDS[1], 0)]:
        enter(both, world)
        assert both.run(f"SELECT psi.count('a_keys', {third}, 'acme')") == [(count,)]
        assert [keys for _, _, keys in both.audit()] == [LEADS, 2, 2]
