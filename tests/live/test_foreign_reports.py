"""Reports through a foreign table under each protection, and what their owner sees."""

import re
from collections.abc import Iterator
from decimal import Decimal

import pytest

from foreign_sales import DIMENSIONS, sales_and_exposures, use_epsilon
from harness import Database
from loopback import Loopback
from noisy import FAR

REPORT = """
    SELECT l.campaign, s.region, count(DISTINCT s.email), sum(s.spend), avg(s.spend)
    FROM (SELECT campaign, email, min(seen_on) AS seen_on FROM exposures GROUP BY 1, 2) l
    JOIN far.sales s ON s.email = l.email AND s.sold_on BETWEEN l.seen_on AND l.seen_on + 14
    WHERE s.sold_on >= date '2026-11-01'
    GROUP BY 1, 2"""


@pytest.fixture
def both(db: Database) -> Iterator[Loopback]:
    with sales_and_exposures(db) as both:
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
