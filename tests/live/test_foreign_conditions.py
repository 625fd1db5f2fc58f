"""Which of a report's conditions go to the owner: those of its own WHERE, and no others."""

import re
from collections.abc import Iterator

import psycopg
import pytest

from foreign_sales import sales_and_exposures, use_epsilon
from harness import Database
from loopback import Loopback

NOVEMBER = "sold_on BETWEEN '2026-11-01' AND '2026-11-30'"
BUYERS = "SELECT sold_on, count(DISTINCT s.email) AS buyers FROM far.sales s"
BY_DAY = BUYERS + ", exposures l WHERE s.email = l.email {} GROUP BY 1"


@pytest.fixture
def both(db: Database) -> Iterator[Loopback]:
    with sales_and_exposures(db) as both:
        yield both


def told(connection: psycopg.Connection, query: str) -> list[str]:
    lines = connection.execute(f"EXPLAIN {query}").fetchall()
    return [line.split(": ")[1] for (line,) in lines if "Remote Conditions" in line]


def assert_refused(both: Loopback, query: str) -> None:
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="MATERIALIZED CTE"):
        both.run(query)
    assert both.audit() == []


def assert_applied_here(both: Loopback, query: str) -> None:
    plan = "".join(line for (line,) in both.run(f"EXPLAIN {query}"))
    assert re.findall(r"Remote (Conditions|Groups|Window)", plan) == ["Groups"], query
    assert both.same(query) != []
    assert len(both.audit()) == 1


def sell_both_ways(both: Loopback) -> None:
    """Under epsilon, with each key in both groups of the dimension `online`."""
    both.owner.sql("""ALTER TABLE near.sales ADD online boolean DEFAULT true;
        INSERT INTO near.sales SELECT email, spend, region, sold_on, false FROM near.sales;
        DROP INDEX near.sales_keys""")
    both.run("DROP FOREIGN TABLE far.sales")
    both.offer("sales", "(email) INCLUDE (spend, region, sold_on, online)")
    use_epsilon(both, ", dimensions => '{online,region}'")


def test_first_statement_of_a_session_tells_no_more(both: Loopback) -> None:
    """It loads the library too late to be seen as it was written."""

    def first(query: str) -> list[str]:
        with both.partner.connect("postgres") as connection:
            return told(connection, query)

    keys = "FROM far.sales WHERE email IN (SELECT email FROM exposures)"
    late = "sold_on >= '2026-11-01'"
    homes = """SELECT count(*) FROM (SELECT email, 'north' AS home FROM exposures) l
               JOIN far.sales USING (email)"""
    assert first(f"SELECT count(*) {keys} AND region = 'north'") == ["region = 'north'"]
    assert first(f"SELECT count(*) {keys} GROUP BY region HAVING region = 'north'") == []
    by_day = f"SELECT count(*) {keys} AND {late} GROUP BY sold_on"
    assert first(f"{by_day} HAVING count(*) > 1") == [late]
    for query in [
        """SELECT count(*) FROM (VALUES ('e1', date '2026-11-02')) l (email, day)
           JOIN far.sales USING (email) WHERE sold_on BETWEEN day AND day + 14""",
        """SELECT count(*) FROM far.sales
           WHERE (email, region) IN (SELECT email, 'north' FROM exposures)""",
        f"{homes} WHERE region = home",
        f"{homes} WHERE region NOT IN (home, 'south')",
        f"{homes} WHERE home = 'south' OR region = 'south'",
        f"{homes} WHERE CASE WHEN home = 'north' THEN region = 'a' ELSE region = 'b' END",
    ]:
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="a local column's value"):
            first(query)

    with both.partner.connect("postgres") as connection:
        connection.execute("""PREPARE viewed AS SELECT count(DISTINCT s.email)
            FROM (TABLE exposures) l JOIN far.sales s USING (email) WHERE region = 'north'""")
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="run the statement again"):
            connection.execute("EXECUTE viewed")
        assert connection.execute("EXECUTE viewed").fetchall() == [(20,)]


@pytest.mark.parametrize(
    "form",
    [BY_DAY, BUYERS + " WHERE email IN (SELECT email FROM exposures) {} GROUP BY 1"],
    ids=["join", "in"],
)
def test_first_statement_tells_a_range_only_from_its_own_where(both: Loopback, form: str) -> None:
    whole, november, secret = form.format(""), form.format(f"AND {NOVEMBER}"), "'2026-11-07'"
    both.run(f"CREATE VIEW by_day AS {whole}")
    both.run(f"CREATE VIEW late AS {whole} HAVING sold_on >= {secret}")
    own = ["sold_on >= '2026-11-01' AND sold_on <= '2026-11-30'"]
    for query, wanted in {
        f"{whole} HAVING sold_on >= {secret}": [],
        f"SELECT * FROM ({whole}) r WHERE sold_on >= {secret}": [],
        f"SELECT sum(buyers) FROM by_day WHERE sold_on >= {secret} GROUP BY sold_on": [],
        f"WITH r AS ({whole}) SELECT max(buyers) FROM r WHERE sold_on < {secret}": [],
        "TABLE late": [],
        f"{november} HAVING sold_on >= {secret}": own,
        f"SELECT sum(buyers) FROM ({november}) r WHERE sold_on < {secret}": own,
    }.items():
        with both.partner.connect("postgres") as connection:
            assert [told(connection, query) for _ in ("first", "second")] == [wanted] * 2, query


def test_having_stays_here_if_the_group_is_cast(both: Loopback) -> None:
    both.run("CREATE DOMAIN day AS date; CREATE DOMAIN label AS text")
    report = "SELECT {}, count(DISTINCT email) FROM far.sales JOIN exposures USING (email) GROUP BY"
    for query in [
        report.format("region::varchar") + " 1 HAVING region::varchar = 'north'",
        report.format("sold_on::day") + " 1 HAVING sold_on::day >= '2026-11-07'",
        f"SELECT * FROM ({report.format('region::label AS r')} 1) x WHERE r IN ('north', 'west')",
        f"SELECT * FROM ({report.format('region::varchar AS r')} 1) x WHERE r LIKE 'n%'",
        report.format("sold_on, seen_on::day")
        + " 1, 2 HAVING sold_on BETWEEN seen_on::day AND seen_on::day + 3",
    ]:
        assert_applied_here(both, query)


def test_having_under_another_collation_stays_here(both: Loopback) -> None:
    """Only older minor versions of PostgreSQL vouch that equal char(n) values are the same."""
    both.owner.sql("CREATE TABLE near.codes AS SELECT email, region::char(6) FROM near.sales")
    both.offer("codes", "(email) INCLUDE (region)")
    both.grant("codes", "count", ", dimensions => '{region}'")
    report = """SELECT region, count(DISTINCT email) FROM far.codes JOIN exposures USING (email)
                GROUP BY 1"""
    both.run("CREATE EXTENSION pageinspect; CREATE INDEX regions ON near.codes (region)")
    [(vouches,)] = both.run("SELECT allequalimage FROM bt_metap('near.regions')")
    north = """region COLLATE "C" = 'north'"""
    for query in (f"{report} HAVING {north}", f"SELECT * FROM ({report}) r WHERE {north}"):
        (assert_applied_here if vouches else assert_refused)(both, query)
    assert_applied_here(both, f"WITH r AS MATERIALIZED ({report}) SELECT * FROM r WHERE {north}")


def test_window_in_having_stays_here_if_its_date_follows_from_a_key(both: Loopback) -> None:
    """PostgreSQL 15 drops such a date from the groups, even if it is listed."""
    both.run("ALTER TABLE exposures ADD id serial PRIMARY KEY")
    window = "sold_on BETWEEN seen_on + 2 AND seen_on + 6"
    counts = "count(DISTINCT email) FROM far.sales JOIN exposures USING (email) GROUP BY"
    assert_refused(both, f"SELECT sold_on, id, {counts} 1, 2 HAVING {window}")

    report = f"SELECT sold_on, id, seen_on, {counts} 1, 2, 3"
    is_dropped = both.connection.info.server_version < 160000
    for query in (f"{report} HAVING {window}", f"SELECT * FROM ({report}) r WHERE {window}"):
        (assert_refused if is_dropped else assert_applied_here)(both, query)
    assert_applied_here(both, f"WITH r AS MATERIALIZED ({report}) SELECT * FROM r WHERE {window}")


def test_own_condition_goes_to_the_owner_beside_having(both: Loopback) -> None:
    both.run("CREATE FUNCTION is_north(text) RETURNS boolean IMMUTABLE RETURN $1 = 'north'")
    for rows in [
        "far.sales s, exposures l WHERE is_north(region) AND",
        "(SELECT * FROM far.sales WHERE region = 'north') s, exposures l WHERE",
    ]:
        plan = both.run(f"""EXPLAIN SELECT region, count(DISTINCT s.email) FROM {rows}
                            s.email = l.email GROUP BY 1 HAVING count(DISTINCT s.email) > 0""")
        assert "Remote Conditions: region = 'north'" in [line.strip() for (line,) in plan], rows


def test_own_condition_goes_to_the_owner_beside_an_outer_join(both: Loopback) -> None:
    """From PostgreSQL 16 on, that makes the planner move a subquery's WHERE into the report's."""
    both.run("CREATE TABLE campaigns AS SELECT DISTINCT campaign FROM exposures")
    north = "SELECT * FROM far.sales WHERE region = 'north'"
    local = "exposures l LEFT JOIN campaigns USING (campaign)"
    report = f"""SELECT region, count(DISTINCT s.email) AS buyers FROM {{}} s, {local}
                 WHERE s.email = l.email GROUP BY 1"""
    having, secret = "HAVING count(DISTINCT s.email) > 0 AND", "region <> 'west'"
    both.run(f"CREATE VIEW north AS {north}")
    both.run(f"CREATE VIEW named AS WITH x AS ({north}) {report.format('x')}")
    own = ["region = 'north'"]
    for query in [
        f"{report.format(f'({north})')} {having} {secret}",
        f"WITH x AS ({north}) {report.format('x')} {having} {secret}",
    ]:
        with both.partner.connect("postgres") as connection:
            assert [told(connection, query) for _ in ("first", "second")] == [own, own], query
    for query in [
        f"{report.format('north')} {having} {secret}",
        f"WITH x AS ({north}), r AS ({report.format('x')}) SELECT * FROM r WHERE {secret}",
        f"WITH x AS (SELECT * FROM named WHERE {secret}) TABLE x",
    ]:
        assert told(both.connection, query) == own, query
        assert both.run(query) == [("north", 20)]


def test_condition_of_a_cte_that_reads_the_report_stays_here(both: Loopback) -> None:
    report = BY_DAY.format("")
    later = f"WITH r AS ({report}), x AS (SELECT * FROM r WHERE sold_on >= '2026-11-07')"
    for query in [
        f"{later} TABLE x",
        f"{later} SELECT max(buyers) FROM x",
        f"SELECT max(buyers) FROM ({later} TABLE x) y",
    ]:
        with both.partner.connect("postgres") as connection:
            assert [told(connection, query) for _ in ("first", "second")] == [[], []], query
        assert both.same(query) != []


def test_own_window_goes_to_the_owner_beside_having(both: Loopback) -> None:
    """None of these is still the condition that was written."""
    both.run("""
        CREATE TABLE firsts AS
            SELECT 'e' || n AS email, date '2026-10-29' + n % 5 AS seen_on
            FROM generate_series(1, 40) n;
        CREATE TABLE calendar AS SELECT DISTINCT seen_on AS day FROM firsts;
        CREATE FUNCTION within(date, date) RETURNS boolean IMMUTABLE
            RETURN $1 BETWEEN $2 AND $2 + 14""")
    pairs = "SELECT * FROM far.sales JOIN firsts USING (email)"
    soon = "sold_on BETWEEN seen_on AND seen_on + 14"
    for rows in [
        f"(SELECT *, {soon} AS is_soon FROM ({pairs}) p) s WHERE is_soon",
        f"({pairs}) s WHERE within(sold_on, seen_on)",
        """firsts l JOIN calendar c ON l.seen_on = c.day
           JOIN far.sales s ON s.email = l.email AND s.sold_on = c.day""",
    ]:
        query = f"""SELECT sold_on, count(DISTINCT s.email) FROM {rows}
                    GROUP BY 1 HAVING count(DISTINCT s.email) > 0"""
        assert "Remote Window" in "".join(line for (line,) in both.run(f"EXPLAIN {query}")), rows
        assert both.same(query) != []


def test_outer_join_does_not_make_a_window_of_having_the_reports_own(both: Loopback) -> None:
    both.run("CREATE TABLE calendar (day date PRIMARY KEY)")
    report = """SELECT sold_on, seen_on, count(DISTINCT email)
        FROM far.sales JOIN exposures USING (email)
        LEFT JOIN calendar ON day = sold_on AND day = seen_on + 1 GROUP BY 1, 2"""
    assert_applied_here(both, f"{report} HAVING sold_on = seen_on + 1")
    assert_applied_here(both, f"SELECT * FROM ({report}) r WHERE sold_on = seen_on + 1")


def test_own_condition_in_doubt_never_lowers_a_figure_under_epsilon(both: Loopback) -> None:
    """Each key gets a second group, so a condition that stayed here would lose half of them."""
    both.owner.sql("""INSERT INTO near.sales SELECT email, spend,
        CASE region WHEN 'north' THEN 'south' ELSE 'north' END, sold_on FROM near.sales""")
    use_epsilon(both)
    north = "SELECT * FROM far.sales WHERE region = 'north'"
    both.run(f"""
        CREATE TABLE campaigns AS SELECT DISTINCT campaign FROM exposures;
        CREATE FUNCTION north() RETURNS SETOF far.sales STABLE LANGUAGE sql AS $${north}$$""")
    report = """SELECT region, count(DISTINCT s.email)
        FROM {} s, exposures l LEFT JOIN campaigns USING (campaign) WHERE s.email = l.email {}
        GROUP BY 1"""
    having = " HAVING count(DISTINCT s.email) > 0"
    own, shared = (
        report.format("far.sales", "AND region = 'north'"),
        report.format("x", "") + having,
    )
    flagged = "(SELECT *, region = 'north' AS is_north FROM far.sales)"
    refused = [
        f"{own} UNION ALL {report.format('north()', '')}",
        f"{own} UNION ALL {report.format('north()', '')} {having}",
        f"{own} UNION ALL {report.format(flagged, 'AND is_north')}",
        f"{own} UNION ALL {report.format(flagged, 'AND is_north')} {having}",
    ]
    right = [f"{own} UNION ALL {own} {having}"]
    # Only from 16 on does the planner move the CTE's WHERE into the report's.
    (right if both.connection.info.server_version < 160000 else refused).append(
        f"WITH x AS NOT MATERIALIZED ({north}) {shared} UNION ALL {shared}"
    )
    for query in refused:
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="column or a CTE"):
            both.run(query)
    assert both.audit() == []
    for query in right:
        assert both.run(query) == [("north", 40)] * 2


@pytest.mark.parametrize(
    ("group", "rows", "condition"),
    [
        ("online", "viewed", "wanted(online, true)"),
        ("online", "viewed", "online === true"),
        ("online", "viewed", "CASE WHEN 1 = 1 THEN online ELSE true END"),
        ("online", "viewed", "CASE WHEN 1 = 2 THEN true ELSE NOT online END"),
        ("online", "viewed", "1 = 2 OR online AND campaign = 'tv'"),
        ("online", "(SELECT *, NOT online AS offline FROM far.sales) s", "offline"),
        ("online", "far.sales CROSS JOIN LATERAL (VALUES (NOT online)) v(offline)", "offline"),
        ("online", "flagged", "is_online"),
        ("region", "viewed", "is_north(region)"),
        ("region", "flagged", "in_north"),
        ("region", "flagged", "in_north = true"),
    ],
)
def test_own_condition_that_looks_like_havings_is_refused_under_epsilon(
    both: Loopback, group: str, rows: str, condition: str
) -> None:
    """All that the planner leaves of each is a bare boolean, or an equality from the catalog."""
    sell_both_ways(both)
    both.run("""
        CREATE VIEW viewed AS TABLE far.sales;
        CREATE VIEW flagged AS
            SELECT *, region = 'north' AS in_north, online AND true AS is_online FROM far.sales;
        CREATE FUNCTION wanted(boolean, boolean) RETURNS boolean IMMUTABLE
            RETURN $2 IS NULL OR $1 = $2;
        CREATE OPERATOR === (FUNCTION = wanted, LEFTARG = boolean, RIGHTARG = boolean);
        CREATE FUNCTION is_north(text) RETURNS boolean IMMUTABLE RETURN $1 = 'north'""")
    report = f"""SELECT {group}, count(DISTINCT email) AS n FROM {rows} JOIN exposures USING (email)
                 WHERE {condition} GROUP BY 1"""
    for query in [
        f"{report} HAVING count(DISTINCT email) > 0",
        f"SELECT * FROM ({report}) r WHERE n > 0",
    ]:
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="column or a CTE"):
            both.run(query)
    assert both.audit() == []


def test_conditions_on_a_report_under_epsilon_are_not_doubted(both: Loopback) -> None:
    sell_both_ways(both)
    report = "SELECT {0}, count(DISTINCT email) AS n FROM viewed JOIN exposures USING (email)"
    report += " GROUP BY {0}"
    both.run(f"""
        CREATE FUNCTION twice(bigint) RETURNS bigint IMMUTABLE RETURN 2 * $1;
        CREATE TABLE regions AS SELECT DISTINCT region FROM near.sales;
        CREATE TABLE flags AS SELECT true AS is_active;
        CREATE VIEW viewed AS TABLE far.sales;
        CREATE VIEW active AS SELECT email, is_active
            FROM (SELECT DISTINCT email FROM exposures) l, flags;
        CREATE VIEW by_region AS {report.format("region")};
        CREATE VIEW by_online AS {report.format("online")}""")
    for query in [
        f"{report.format('region')} HAVING region = 'north' AND twice(count(DISTINCT email)) > 0",
        f"{report.format('online')} HAVING online AND twice(count(DISTINCT email)) >= 0",
        "SELECT twice(n) FROM by_region JOIN regions USING (region) WHERE region = 'north'",
        "SELECT twice(n) FROM by_online WHERE NOT online",
        """SELECT count(DISTINCT email) FROM viewed JOIN active USING (email)
           WHERE is_active AND starts_with(active.email, 'e') GROUP BY online HAVING online""",
        """SELECT count(DISTINCT email) FROM viewed
           WHERE email IN (SELECT * FROM unnest('{e1,e2}'::text[]))
           GROUP BY online HAVING online""",
        """WITH x AS (SELECT * FROM by_region WHERE region <> 'south')
           SELECT n / (SELECT sum(n) FROM x) FROM x""",
    ]:
        assert told(both.connection, query) == [], query
        assert len(both.run(query)) == 1, query


@pytest.mark.parametrize(
    "condition",
    [
        "campaign IS DISTINCT FROM 'radio'",
        "NOT coalesce(campaign = 'radio', false)",
        "CASE WHEN saw_tv THEN true ELSE campaign IS NULL END",
        "is_tv(campaign)",
        "saw_tv",
        "is_late",
    ],
)
def test_condition_on_local_columns_casts_no_doubt(both: Loopback, condition: str) -> None:
    sell_both_ways(both)
    both.run("""
        CREATE FUNCTION is_tv(text) RETURNS boolean IMMUTABLE RETURN $1 = 'tv';
        CREATE TABLE regions AS SELECT DISTINCT region FROM near.sales;
        CREATE VIEW seen AS SELECT email, campaign, seen_on > '2026-11-08' AS is_late,
            bool_or(campaign = 'tv') AS saw_tv FROM exposures GROUP BY 1, 2, 3;
        CREATE VIEW joined AS SELECT * FROM far.sales JOIN seen USING (email)""")
    for rows in ["far.sales JOIN seen USING (email)", "joined"]:
        report = f"SELECT {{}}, count(DISTINCT email) FROM {rows} WHERE {condition} GROUP BY 1"
        for query in [
            f"{report.format('online')} HAVING online",
            f"SELECT * FROM ({report.format('online')}) r WHERE online",
            f"""SELECT * FROM ({report.format("region")}) r JOIN regions USING (region)
                WHERE region = 'north'""",
        ]:
            assert told(both.connection, query) == [], query
            assert len(both.run(query)) == 1, query


def test_generated_column_is_not_taken_for_a_condition_from_outside(both: Loopback) -> None:
    """From 18 on, the planner puts its expression in its place. Before, the owner lacks it."""
    sell_both_ways(both)
    is_virtual = both.connection.info.server_version >= 180000
    both.run(f"""ALTER FOREIGN TABLE far.sales ADD in_north boolean
        GENERATED ALWAYS AS (region = 'north') {"VIRTUAL" if is_virtual else "STORED"}""")
    with pytest.raises(psycopg.Error, match="column or a CTE" if is_virtual else "in_north"):
        both.run("""SELECT * FROM (SELECT region, count(DISTINCT email) AS n
            FROM far.sales JOIN exposures USING (email) WHERE in_north GROUP BY 1) r WHERE n > 0""")
    assert both.audit() == []


def test_any_test_of_a_views_boolean_goes_to_the_owner_beside_having(both: Loopback) -> None:
    sell_both_ways(both)
    both.run("CREATE VIEW viewed AS TABLE far.sales")
    for condition in ["$1 IS NULL OR online = $1", "online <> (NOT $1)", "NOT online <> $1"]:
        both.run(f"""PREPARE p (boolean) AS SELECT online, count(DISTINCT email)
            FROM viewed JOIN exposures USING (email) WHERE {condition}
            GROUP BY 1 HAVING count(DISTINCT email) > 0""")
        assert both.run("EXECUTE p (true)") == [(True, 40)], condition
        assert both.run("EXECUTE p (false)") == [(False, 40)], condition
        both.run("DEALLOCATE p")


def test_having_does_not_vouch_for_the_same_condition_on_a_local_column(both: Loopback) -> None:
    report = """SELECT region, count(DISTINCT email) FROM far.sales
        JOIN (SELECT email, 'north'::text AS home FROM exposures) l USING (email)
        WHERE region = home GROUP BY 1"""
    assert_applied_here(both, f"{report} HAVING region = 'north'")
    assert_applied_here(both, f"SELECT * FROM ({report}) r WHERE region = 'north'")


def test_inlined_report_under_epsilon_is_refused_beside_another(both: Loopback) -> None:
    """The other report has the statement marked, but not the function's body."""
    use_epsilon(both)
    north = BY_DAY.replace("sold_on", "region").format("AND region = 'north'")
    both.run(f"""CREATE FUNCTION north() RETURNS TABLE (region text, buyers bigint)
                 STABLE LANGUAGE sql AS $${north}$$""")
    query = """SELECT * FROM north() a,
        (SELECT count(DISTINCT email) FROM far.sales JOIN exposures USING (email)) total
        WHERE 'west' <> a.region"""
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="VOLATILE"):
        both.run(query)
    both.run("ALTER FUNCTION north VOLATILE")
    assert both.run(query) == [("north", 20, 40)]


def test_first_statement_under_epsilon_doubts_a_subquerys_boolean(both: Loopback) -> None:
    """All that is left of that condition is the subquery's own column."""
    sell_both_ways(both)
    report = """SELECT online, count(DISTINCT email) FROM (SELECT * FROM far.sales) s
        JOIN exposures USING (email) WHERE online GROUP BY 1 HAVING count(DISTINCT email) > 0"""
    for query in (report, f"SELECT true, 40 WHERE (true, 40) = ({report})"):
        with both.partner.connect("postgres") as connection:
            with pytest.raises(psycopg.errors.InsufficientPrivilege, match="statement again"):
                connection.execute(query)
            assert connection.execute(query).fetchall() == both.plain(query) == [(True, 40)]


def test_first_statement_under_epsilon_is_right_or_refused_once(both: Loopback) -> None:
    """Each key gets a second group, so a condition that stayed here would lose half of them."""
    both.owner.sql("""INSERT INTO near.sales SELECT email, spend,
        CASE region WHEN 'north' THEN 'south' ELSE 'north' END, sold_on + 40 FROM near.sales""")
    use_epsilon(both)
    both.run("CREATE VIEW shown AS SELECT email FROM exposures")
    having = " HAVING count(DISTINCT s.email) > 0"
    by_region = BY_DAY.replace("sold_on", "region").format("AND region = 'north'")
    for report in [
        by_region + having,
        by_region.replace("exposures", "shown"),
        BY_DAY.format(f"AND {NOVEMBER}") + having,
        BY_DAY.format("AND sold_on IN ('2026-11-07', '2026-11-08')") + having,
        f"""{BUYERS} JOIN exposures l ON s.email = l.email AND sold_on > '2026-10-01'
            WHERE {NOVEMBER} GROUP BY 1 {having}""",
    ]:
        truth = sorted(both.plain(report))
        with both.partner.connect("postgres") as connection:
            assert sorted(connection.execute(report)) == truth != []
        assert len(both.audit()) == 1
        with both.partner.connect("postgres") as connection:
            connection.execute(f"PREPARE stored AS {report}")
            with pytest.raises(psycopg.errors.InsufficientPrivilege, match="statement again"):
                connection.execute("EXECUTE stored")
            assert sorted(connection.execute("EXECUTE stored")) == truth
        assert len(both.audit()) == 1


def test_first_statement_under_epsilon_may_filter_a_view_or_follow_the_remedy(
    both: Loopback,
) -> None:
    use_epsilon(both)
    both.run(f"CREATE VIEW by_region AS {BY_DAY.replace('sold_on', 'region').format('')}")
    both.run(f"CREATE VIEW by_day AS {BY_DAY.format(f'AND {NOVEMBER}')}")
    with both.partner.connect("postgres") as connection:
        north = connection.execute("SELECT buyers FROM by_region WHERE region = 'north'")
        assert north.fetchall() == [(20,)]
    with both.partner.connect("postgres") as connection:
        connection.execute("SELECT psi.normalize('', 'none')")
        found = connection.execute("SELECT * FROM by_day WHERE buyers > 0")
        assert sorted(found) == sorted(both.plain(BY_DAY.format(f"AND {NOVEMBER}")))


def test_first_statement_of_a_session_may_have_subqueries(both: Loopback) -> None:
    both.run("CREATE VIEW tv AS SELECT email FROM exposures WHERE campaign = 'tv'")
    count = "SELECT count(DISTINCT s.email) FROM"
    join = "JOIN far.sales s USING (email)"
    north = f"{count} tv {join} WHERE region = 'north'"
    for query in [
        north,
        f"WITH l AS (TABLE tv) {count} l {join} WHERE region IN ('north', 'west')",
        f"{count} (TABLE tv) l {join} WHERE sold_on BETWEEN '2026-11-01' AND date '2026-11-01' + 9",
        f"{count} tv JOIN far.sales s ON s.email = tv.email AND NOT region = 'north'",
        f"{count} tv JOIN (SELECT * FROM far.sales WHERE region IS NOT NULL) s USING (email)",
    ]:
        with both.partner.connect("postgres") as connection:
            assert connection.execute(query).fetchall() == both.plain(query) != [(0,)]

    with both.partner.connect("postgres") as connection:
        bound = connection.execute(north.replace("'north'", "%s"), ["north"])
        assert bound.fetchall() == both.plain(north)
    with both.partner.connect("postgres") as connection:
        connection.execute(f"SET TimeZone = 'UTC'; CREATE TABLE kept AS {north}")
    assert both.run("TABLE kept") == both.plain(north)


def test_first_statement_is_not_judged_by_the_text_of_another(both: Loopback) -> None:
    """The harmless condition is at the same place in its text as the one on a local column."""
    hidden = """SELECT count(*) FROM (SELECT email, 'north' AS home FROM exposures) l
                JOIN far.sales USING (email) WHERE region = home"""
    both.run(f"CREATE FUNCTION run() RETURNS bigint LANGUAGE sql AS $${hidden}$$")
    both.run(f"CREATE FUNCTION inlined() RETURNS SETOF bigint STABLE LANGUAGE sql AS $${hidden}$$")
    prepare = f"PREPARE p AS {hidden}"
    for start, text in [
        ("SELECT run() FROM", hidden),
        ("SELECT * FROM inlined(),", hidden),
        ("EXECUTE p; SELECT FROM", prepare),
    ]:
        padded = f"{start} lower('a') region WHERE region".ljust(text.index("= home"))
        with both.partner.connect("postgres") as connection:
            connection.execute(prepare)
            with pytest.raises(psycopg.errors.InsufficientPrivilege, match="local column's value"):
                connection.execute(f"{padded}= 'a'")
