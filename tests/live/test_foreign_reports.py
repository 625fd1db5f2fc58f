"""Reports through a foreign table under each protection, and what their owner sees."""

import re
from collections.abc import Iterator
from decimal import Decimal

import psycopg
import pytest

from harness import Database
from loopback import Loopback, loopback
from noisy import FAR

REPORT = """
    SELECT l.campaign, s.region, count(DISTINCT s.email), sum(s.spend), avg(s.spend)
    FROM (SELECT campaign, email, min(seen_on) AS seen_on FROM exposures GROUP BY 1, 2) l
    JOIN far.sales s ON s.email = l.email AND s.sold_on BETWEEN l.seen_on AND l.seen_on + 14
    WHERE s.sold_on >= date '2026-11-01'
    GROUP BY 1, 2"""
DIMENSIONS = ", dimensions => '{region,sold_on}'"


@pytest.fixture
def both(db: Database) -> Iterator[Loopback]:
    """Each key has one sale and one campaign. Only two buyers have heard the radio."""
    with loopback(db) as both:
        db.sql("""
            CREATE TABLE near.sales AS
            SELECT 'e' || n AS email, (n % 50 - 5)::numeric(6, 2) AS spend,
                (ARRAY['north', 'south'])[n % 2 + 1] AS region,
                date '2026-10-29' + n % 23 AS sold_on
            FROM generate_series(1, 120) n""")
        both.offer("sales", "(email) INCLUDE (spend, region, sold_on)")
        both.grant("sales", "count,sum", DIMENSIONS)
        both.run("""
            CREATE TABLE exposures AS
            SELECT CASE WHEN n IN (4, 6) THEN 'radio' WHEN n % 3 = 0 THEN 'tv' END AS campaign,
                'e' || n AS email, date '2026-10-28' + n % 5 + later AS seen_on
            FROM generate_series(1, 40) n, unnest('{0,9}'::int[]) later""")
        yield both


def notices(both: Loopback) -> list[str]:
    heard: list[str] = []
    both.connection.add_notice_handler(lambda notice: heard.append(str(notice.message_primary)))
    return heard


def test_min_count_withholds_a_small_or_empty_group_and_answers_the_rest(both: Loopback) -> None:
    both.owner.sql(f"""SELECT psi.grant('near.sales_keys', 'partner', '{{count,sum}}',
                       min_count => 3 {DIMENSIONS})""")
    heard = notices(both)
    large = {row for row in both.plain(REPORT) if row[2] >= 3}
    withheld = {("radio", region, None, None, None) for region in ("north", "south")}
    assert (set(both.run(REPORT)), len(large)) == (large | withheld, 4)
    assert ["withheld" in notice for notice in heard] == [True]


def use_epsilon(both: Loopback, dimensions: str = DIMENSIONS) -> None:
    """So much that a count has no noise."""
    agency = f"{both.owner.name}_agency"
    both.owner.sql("SELECT psi.create_partner(%s)", agency, user="postgres")
    both.owner.sql(f"""SELECT psi.grant('near.sales_keys', '{agency}', '{{count,sum}}',
        epsilon => 600, epsilon_per_month => 60000,
        bounds => '{{"spend": [-5, 50], "*": [0, 1]}}' {dimensions})""")
    both.run(f"ALTER USER MAPPING FOR CURRENT_USER SERVER acme OPTIONS (SET user '{agency}')")


def test_epsilon_lists_every_group_within_its_margins(both: Loopback) -> None:
    use_epsilon(both)
    assert "Epsilon: 600" in [line.strip() for (line,) in both.run(f"EXPLAIN {REPORT}")]
    heard = notices(both)
    found = {row[:2]: row[2:] for row in both.run(REPORT)}
    assert both.owner.sql("SELECT epsilon FROM psi.audit") == [(600,)]

    (notice,) = heard
    margins = {name: Decimal(size) for name, size in re.findall(r"(\w+) ± ([\d.]+)", notice)}
    truth = {row[:2]: row[2:] for row in both.plain(REPORT)}
    campaigns, regions = ["radio", "tv", None], ["north", "south", None]
    assert set(found) == {(campaign, region) for campaign in campaigns for region in regions}
    for group, (count, total, _) in found.items():
        true_count, true_total, _ = truth.get(group, (0, 0, None))
        assert abs(count - true_count) <= FAR * margins["count"], group
        assert abs(total - true_total) <= FAR * margins["spend"] < 50, group


def test_epsilon_lists_no_group_that_fails_a_condition(both: Loopback) -> None:
    both.owner.sql("UPDATE near.sales SET region = 'rare' WHERE email IN ('e1', 'e2', 'e3')")
    use_epsilon(both)
    report = """SELECT region, count(DISTINCT email) FROM far.sales
                WHERE email IN (SELECT email FROM exposures) {} GROUP BY 1"""
    whole = report.format("")
    north, south, rare = ("north", 19), ("south", 18), (None, 3)
    assert set(both.run(whole)) == {north, south, rare}
    passing: dict[str, set[tuple[str | None, int]]] = {
        "region IS NOT NULL": {north, south},
        "region = 'rare'": set(),
        "region <> 'north'": {south},
        "region IS NULL": {rare},
    }
    for condition, rows in passing.items():
        assert set(both.run(f"{whole} HAVING {condition}")) == rows
        assert set(both.run(f"SELECT * FROM ({whole}) r WHERE {condition}")) == rows
        own = both.run(report.format(f"AND {condition}"))
        assert {row[0] for row in own} == {row[0] for row in rows}


def test_first_statement_of_a_session_tells_no_more(both: Loopback) -> None:
    """It loads the library too late to be seen as it was written."""

    def told(query: str) -> list[str]:
        with both.partner.connect("postgres") as connection:
            lines = connection.execute(f"EXPLAIN {query}").fetchall()
        return [line.split(": ")[1] for (line,) in lines if "Remote Conditions" in line]

    keys = "FROM far.sales WHERE email IN (SELECT email FROM exposures)"
    late = "sold_on >= '2026-11-01'"
    homes = """SELECT count(*) FROM (SELECT email, 'north' AS home FROM exposures) l
               JOIN far.sales USING (email)"""
    assert told(f"SELECT count(*) {keys} AND region = 'north'") == ["region = 'north'"]
    assert told(f"SELECT count(*) {keys} GROUP BY region HAVING region = 'north'") == []
    assert told(f"SELECT count(*) {keys} AND {late} GROUP BY sold_on HAVING count(*) > 1") == [late]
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
            told(query)

    with both.partner.connect("postgres") as connection:
        connection.execute("""PREPARE viewed AS SELECT count(DISTINCT s.email)
            FROM (TABLE exposures) l JOIN far.sales s USING (email) WHERE region = 'north'""")
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="run the statement again"):
            connection.execute("EXECUTE viewed")
        assert connection.execute("EXECUTE viewed").fetchall() == [(20,)]


NOVEMBER = "sold_on BETWEEN '2026-11-01' AND '2026-11-30'"
BUYERS = "SELECT sold_on, count(DISTINCT s.email) AS buyers FROM far.sales s"
BY_DAY = BUYERS + ", exposures l WHERE s.email = l.email {} GROUP BY 1"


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
    for query, told in {
        f"{whole} HAVING sold_on >= {secret}": [],
        f"SELECT * FROM ({whole}) r WHERE sold_on >= {secret}": [],
        f"SELECT sum(buyers) FROM by_day WHERE sold_on >= {secret} GROUP BY sold_on": [],
        f"WITH r AS ({whole}) SELECT max(buyers) FROM r WHERE sold_on < {secret}": [],
        "TABLE late": [],
        f"{november} HAVING sold_on >= {secret}": own,
        f"SELECT sum(buyers) FROM ({november}) r WHERE sold_on < {secret}": own,
    }.items():
        with both.partner.connect("postgres") as connection:
            for _ in ("first", "second"):
                lines = connection.execute(f"EXPLAIN {query}").fetchall()
                found = [line.split(": ")[1] for (line,) in lines if "Remote Conditions" in line]
                assert found == told, query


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
        plan = "".join(line for (line,) in both.run(f"EXPLAIN {query}"))
        assert re.findall(r"Remote (Conditions|Groups|Window)", plan) == ["Groups"], query
        assert sorted(both.run(query)) == sorted(both.plain(query)) != []


def test_having_that_cannot_be_applied_here_is_refused(both: Loopback) -> None:
    """PostgreSQL drops a group that follows from a primary key, and a char(n) may end in blanks."""
    both.owner.sql("CREATE TABLE near.codes AS SELECT email, region::char(6) FROM near.sales")
    both.offer("codes", "(email) INCLUDE (region)")
    both.grant("codes", "count", ", dimensions => '{region}'")
    both.run("ALTER TABLE exposures ADD id serial PRIMARY KEY")
    count, join = "count(DISTINCT email)", "JOIN exposures USING (email) GROUP BY"
    for report, condition in {
        f"SELECT sold_on, id, seen_on, {count} FROM far.sales {join} 1, 2, 3": (
            "sold_on BETWEEN seen_on + 2 AND seen_on + 6"
        ),
        f"SELECT region, {count} FROM far.codes {join} 1": """region COLLATE "C" = 'north'""",
    }.items():
        for query in (
            f"{report} HAVING {condition}",
            f"SELECT * FROM ({report}) r WHERE {condition}",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege, match="MATERIALIZED CTE"):
                both.run(query)
        assert both.audit() == []
        both.same(f"WITH r AS MATERIALIZED ({report}) SELECT * FROM r WHERE {condition}")
        assert len(both.audit()) == 1


def test_own_condition_goes_to_the_owner_beside_having(both: Loopback) -> None:
    both.run("CREATE FUNCTION is_north(text) RETURNS boolean IMMUTABLE RETURN $1 = 'north'")
    for rows in [
        "far.sales s, exposures l WHERE is_north(region) AND",
        "(SELECT * FROM far.sales WHERE region = 'north') s, exposures l WHERE",
    ]:
        plan = both.run(f"""EXPLAIN SELECT region, count(DISTINCT s.email) FROM {rows}
                            s.email = l.email GROUP BY 1 HAVING count(DISTINCT s.email) > 0""")
        assert "Remote Conditions: region = 'north'" in [line.strip() for (line,) in plan], rows


def test_first_statement_under_epsilon_doubts_a_subquerys_boolean(both: Loopback) -> None:
    """All that is left of that condition is the subquery's own column."""
    both.owner.sql("""ALTER TABLE near.sales ADD online boolean DEFAULT true;
        INSERT INTO near.sales SELECT email, spend, region, sold_on, false FROM near.sales;
        DROP INDEX near.sales_keys""")
    both.run("DROP FOREIGN TABLE far.sales")
    both.offer("sales", "(email) INCLUDE (spend, region, sold_on, online)")
    use_epsilon(both, ", dimensions => '{online}'")
    report = """SELECT online, count(DISTINCT email) FROM (SELECT * FROM far.sales) s
        JOIN exposures USING (email) WHERE online GROUP BY 1 HAVING count(DISTINCT email) > 0"""
    with both.partner.connect("postgres") as connection:
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="statement again"):
            connection.execute(report)
        assert connection.execute(report).fetchall() == both.plain(report) == [(True, 40)]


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


def test_owner_sees_the_same_whichever_key_has_which_group_or_date(both: Loopback) -> None:
    seen = []
    for change in [
        "seen_on = seen_on",
        "campaign = CASE email WHEN 'e1' THEN 'a' WHEN 'e2' THEN 'b' ELSE 'c' END",
        "seen_on = CASE WHEN email < 'e3' THEN seen_on + 1000 END",
    ]:
        both.run(f"UPDATE exposures SET {change}")
        lines = [line for (line,) in both.run(f"EXPLAIN ANALYZE {REPORT}")]
        traffic = [line for line in lines if re.search("Bytes|Round Trips", line)]
        record = both.owner.value("SELECT to_jsonb(a) - 'asked_at' - 'pid' FROM psi.audit a")
        seen.append((traffic, record, both.audit()))
    assert seen[0][2] == [("sales_keys", "count,sum", 40)]
    assert len(seen[0][0]) == 3
    assert seen == [seen[0]] * 3


def test_groups_of_rows_that_an_answer_picks_are_refused(both: Loopback) -> None:
    both.owner.sql("CREATE TABLE near.members AS SELECT email FROM near.sales LIMIT 9")
    both.offer("members", "(email)", "intersect")
    picked = """WITH l AS MATERIALIZED (
        SELECT DISTINCT email, campaign FROM exposures
        WHERE email IN (SELECT email FROM far.members))"""
    for query in (
        "SELECT count(DISTINCT s.email) FROM l JOIN far.sales s USING (email) GROUP BY campaign",
        "SELECT sum(spend) FROM l JOIN far.sales USING (email)",
    ):
        assert "temporary table" in str(both.refusal(f"{picked} {query}").message_hint)
    assert both.audit() == []
    both.same(f"""{picked} SELECT region, sum(spend) FROM far.sales
                  WHERE email IN (SELECT email FROM l) GROUP BY 1""")
    assert both.audit() == [("members_keys", "intersect", 40), ("sales_keys", "sum", 40)]


def test_protocols_that_cannot_count_and_sum_together_are_asked_twice(both: Loopback) -> None:
    both.grant("sales", "count,sum", ", protocols => '{circuit}'")
    both.run("ALTER FOREIGN TABLE far.sales OPTIONS (protocol 'circuit')")
    both.same("""SELECT sum(spend), count(DISTINCT email), count(*) FROM far.sales
                 WHERE email IN ('e7', 'e8', 'x')""")
    assert both.audit() == [("sales_keys", "count", 3), ("sales_keys", "sum", 3)]
