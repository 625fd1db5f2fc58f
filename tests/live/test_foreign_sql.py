"""Where a foreign table could differ from the owner's table, it agrees or the query is refused."""

import re
from collections.abc import Callable, Iterator

import psycopg
import pytest

from harness import Database
from loopback import Loopback, loopback

ICU = "LOCALE_PROVIDER icu ICU_LOCALE 'en-US'"
WORDS = "('a', 'a'), ('B', 'B'), ('c', 'C'), ('Z', 'z10'), ('ä', 'z9')"
ALL_WORDS = "far.words WHERE k IN ('a', 'B', 'c', 'Z', 'ä')"
COMPARISONS = [
    f"SELECT k FROM {ALL_WORDS} AND t < 'b'",
    f"SELECT t FROM {ALL_WORDS} ORDER BY t",
    f"SELECT k FROM {ALL_WORDS} ORDER BY k",
    f"SELECT max(t) FROM {ALL_WORDS}",
    f"SELECT string_agg(t, ' ' ORDER BY t || '') FROM {ALL_WORDS}",
    f"SELECT rank() OVER (ORDER BY t), t FROM {ALL_WORDS} ORDER BY 1",
    f"WITH w AS MATERIALIZED (SELECT t FROM {ALL_WORDS}) SELECT t FROM w ORDER BY t",
    f"SELECT t FROM (SELECT t FROM {ALL_WORDS} UNION ALL SELECT 'b') w ORDER BY t",
]


@pytest.fixture
def both(db: Database) -> Iterator[Loopback]:
    with loopback(db) as both:
        db.sql("""CREATE TABLE near.m (k text, n int, v int); INSERT INTO near.m VALUES
            ('a', 1, 1), ('a', 1, -1), ('b', 2, NULL), ('c', 3, 0), ('d', 4, 8), ('d', 5, NULL)""")
        both.offer("m", "(k) INCLUDE (n, v)")
        both.run("""CREATE TABLE l (k varchar(9), n bigint); INSERT INTO l VALUES
            ('a', 1), ('a', 1), ('a', 1), ('b', 9), ('d', 4), ('z', 0), ('z', 0), (NULL, 1)""")
        yield both


def offer_words(both: Loopback, collate: str = "") -> None:
    both.owner.sql(f"CREATE TABLE near.words (k text {collate}, t text {collate})")
    both.owner.sql(f"INSERT INTO near.words VALUES {WORDS}")
    both.offer("words", "(k) INCLUDE (t)")


def assert_compared_as_at_the_owner(both: Loopback) -> None:
    for sql in COMPARISONS:
        found, expected = both.run(sql), both.plain(sql)
        assert found == expected if "ORDER" in sql else sorted(found) == sorted(expected), sql


@pytest.mark.parametrize("queries", ["count,sum", "join", "intersect,join,count,sum"])
def test_sum_of_no_matches_is_null(both: Loopback, queries: str) -> None:
    both.grant("m", queries)
    for keys, total in [("'z'", None), ("'a'", 0), ("'b', 'c'", 0), ("'b', 'd'", 8)]:
        assert both.same(f"SELECT sum(v) FROM far.m WHERE k IN ({keys})") == [(total,)]


def test_sum_of_only_nulls_is_null_or_comes_with_a_warning(both: Loopback) -> None:
    warnings: list[str] = []
    both.connection.add_notice_handler(lambda notice: warnings.append(str(notice.message_primary)))
    of_nulls = "SELECT sum(v) FROM far.m WHERE k = 'b'"
    assert both.same(of_nulls) == [(None,)]
    both.owner.sql("ALTER TABLE near.m ALTER n SET NOT NULL; UPDATE near.m SET n = 0")
    assert both.same("SELECT sum(n) FROM far.m WHERE k = 'b'") == [(0,)]
    assert (both.audit(), warnings) == ([("m_keys", "join", 1), ("m_keys", "sum", 1)], [])
    both.grant("m", "count,sum")
    assert (both.same(of_nulls), warnings) == ([(None,)], [])
    # Only vole counts a column's values, and any other sum takes NULL for 0.
    both.grant("m", "count,sum", ", protocols => '{shares}'")
    assert both.run(of_nulls) == [(0,)]
    assert warnings == ['the sum of column "v" is 0 or NULL']


@pytest.mark.usefixtures("_icu")
@pytest.mark.parametrize(
    ("owners", "partners", "collate"),
    [("", "", 'COLLATE "en-x-icu"'), (ICU, "", ""), ("", ICU, ""), (ICU, ICU, 'COLLATE "C"')],
)
def test_collations_are_imported(
    create_database: Callable[..., Database], owners: str, partners: str, collate: str
) -> None:
    with loopback(create_database(owners), create_database(partners)) as both:
        offer_words(both, collate)
        assert_compared_as_at_the_owner(both)
        both.run("CREATE TABLE l (k text); INSERT INTO l VALUES ('B'), ('b')")
        assert both.run("SELECT t FROM l JOIN far.words USING (k)") == [("B",)]


@pytest.mark.usefixtures("_icu")
def test_missing_collation_refuses_only_what_depends_on_it(
    create_database: Callable[..., Database],
) -> None:
    with loopback(create_database(), create_database()) as both:
        warnings: list[str] = []
        both.connection.add_notice_handler(lambda notice: warnings.append(str(notice.message_hint)))
        both.owner.sql("CREATE COLLATION near.natural (provider = icu, locale = 'en-u-kn')")
        offer_words(both, "COLLATE near.natural")
        assert "CREATE COLLATION" in warnings[0]
        both.same(f"SELECT DISTINCT k, t || '!' FROM {ALL_WORDS} AND t <> 'a' AND t LIKE '_'")
        both.same(f"SELECT k FROM {ALL_WORDS} AND t < 'b' COLLATE \"C\"")
        hints = [str(both.refusal(sql).message_hint) for sql in COMPARISONS]
        both.run("SET search_path = far")
        remedy = re.match(r"Run (.*), then (.*)\. Or", hints[0])
        assert remedy
        both.run(";".join(remedy.groups()))
        remedy = re.match(r"Run (ALTER.*)\. Or", str(both.refusal(COMPARISONS[2]).message_hint))
        assert remedy
        both.run(remedy[1])
        assert_compared_as_at_the_owner(both)


@pytest.mark.usefixtures("_icu")
def test_loose_equality_and_enums_are_the_owners_or_refused(
    create_database: Callable[..., Database],
) -> None:
    loose = """CREATE COLLATION far.loose
               (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"""
    mood = "CREATE TYPE public.mood AS ENUM ('low', 'high')"
    queries = [f"SELECT k FROM far.m WHERE k = 'a' AND {c}" for c in ("t = 'X'", "mood > 'low'")]
    with loopback(create_database(), create_database()) as both:
        both.owner.sql(f"""{loose.replace("far.", "near.")}; {mood};
            CREATE TABLE near.m (k text, t text COLLATE near.loose, mood mood);
            INSERT INTO near.m VALUES ('a', 'x', 'high')""")
        both.offer("m", "(k) INCLUDE (t, mood)")
        both.same("SELECT * FROM far.m WHERE k = 'a' AND mood = 'high'")
        for sql in queries:
            both.refusal(sql)
        both.run("""CREATE TYPE far.backwards AS ENUM ('high', 'low');
            ALTER FOREIGN TABLE far.m ALTER mood TYPE far.backwards""")
        assert "another order" in str(both.refusal(queries[1]).message_detail)
        both.run(f"""{loose}; {mood}; IMPORT FOREIGN SCHEMA near FROM SERVER acme INTO far;
            DROP FOREIGN TABLE far.m; ALTER FOREIGN TABLE far.m_keys RENAME TO m""")
        assert [both.same(sql) for sql in queries] == [[("a",)]] * 2


def test_set_operations_are_sqls(both: Loopback) -> None:
    for repeats in ("", "ALL"):
        for columns in ("k", "n, k"):
            local, foreign = f"SELECT {columns} FROM l", f"SELECT {columns} FROM far.m"
            for sql in [
                f"{local} INTERSECT {repeats} {foreign}",
                f"{foreign} INTERSECT {repeats} {local} ORDER BY k",
                f"{local} EXCEPT {repeats} {foreign} WHERE v > 0",
                f"({local} WHERE n = 1 UNION ALL {local} WHERE n > 1) EXCEPT {repeats} {foreign}",
                f"{local} EXCEPT {repeats} ({foreign} WHERE n = 1 UNION ALL {foreign})",
                f"SELECT count(*) FROM (({local} ORDER BY k LIMIT 4) INTERSECT {foreign}) s",
            ]:
                assert both.same(sql)
    # The library is not loaded when the first arm of a session's first query is planned.
    sql = "SELECT k FROM l INTERSECT SELECT k FROM far.m"
    both.grant("m", "intersect")
    both.audit()
    assert sorted(both.partner.sql(sql, user="postgres")) == [("a",), ("b",), ("d",)]
    assert both.audit() == [("m_keys", "intersect", 4)]
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="join"):
        both.run(sql.replace("INTERSECT", "INTERSECT ALL"))


def test_set_operations_that_would_list_the_table_are_refused(both: Loopback) -> None:
    for sql in [
        "SELECT k FROM far.m EXCEPT SELECT k FROM l",
        "SELECT k FROM l UNION SELECT k FROM far.m",
        "SELECT k FROM far.m INTERSECT SELECT k FROM far.m",
        "SELECT n FROM l INTERSECT SELECT n FROM far.m",
        "SELECT k FROM l INTERSECT (SELECT k FROM far.m LIMIT 1)",
        "SELECT k::char(3) FROM l INTERSECT SELECT k FROM far.m",
        "SELECT (SELECT k FROM l WHERE n = g INTERSECT SELECT k FROM far.m) "
        "FROM generate_series(4, 9) g",
    ]:
        assert both.refusal(sql).message_hint


def test_set_operations_match_null_with_null(both: Loopback) -> None:
    intersection = "SELECT k FROM l INTERSECT SELECT k FROM far.m"
    assert (None,) not in both.same(intersection)
    both.owner.sql("INSERT INTO near.m VALUES (NULL, 1, 1)")
    assert (None,) in both.same(intersection)
    assert (None,) not in both.same(intersection.replace("INTERSECT", "EXCEPT"))
    # The owner does not tell how many such rows it has, or what is in them.
    for sql in (intersection.replace("INTERSECT", "INTERSECT ALL"), intersection + " WHERE v = 1"):
        assert "k IS NOT NULL" in str(both.refusal(sql).message_hint)
        both.same(sql.replace("FROM l", "FROM l WHERE k IS NOT NULL"))


def test_many_joins_are_answered_or_name_the_limit(both: Loopback) -> None:
    both.run("CREATE TABLE o AS SELECT 1 AS n")
    between = " ".join(f"JOIN o o{number} ON o{number}.n = m.n" for number in range(7))
    sql = f"SELECT v FROM far.m {between} JOIN l ON l.k = m.k"
    assert "join_collapse_limit and from_collapse_limit to 9" in str(both.refusal(sql).message_hint)
    both.run("SET join_collapse_limit = 9; SET from_collapse_limit = 9")
    assert both.same(sql)
