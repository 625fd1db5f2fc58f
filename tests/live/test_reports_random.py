"""Generated reports, through a foreign table and through the command, against plain SQL."""

import os
import random
from collections.abc import Iterator
from dataclasses import replace

import psycopg
import pytest

from harness import OPEN, Database, Rows
from report_cases import CHANGES, INDEX, NAMES, STATISTICS, TABLES, Case, cases, exposures, sales
from reporting import Reporter, reporter

SEEDS = range(int(os.environ.get("PSI_SEEDS", "1")))
REPORTS = f"'{{count,sum}}', '{{spend,items}}', dimensions => '{{{NAMES}}}'"
MIN_COUNT = 4


@pytest.fixture(params=SEEDS)
def rng(request: pytest.FixtureRequest) -> random.Random:
    return random.Random(request.node.name)


@pytest.fixture
def partner(db: Database, rng: random.Random) -> Iterator[Reporter]:
    db.sql(TABLES)
    db.insert(sales(rng, is_busy_key_everywhere=True))
    db.sql(INDEX)
    with reporter(db) as partner:
        partner.hold(exposures(rng))
        yield partner


def amid_changes(partner: Reporter, rng: random.Random, count: int) -> Iterator[Case]:
    """The first quarter meet a fresh index, the next half pending changes, and the rest a merge."""
    for number, case in enumerate(rng.sample(list(cases(rng, count)), count)):
        if number == count // 4:
            partner.db.sql(CHANGES)
        if number == count - count // 4:
            partner.db.sql("SELECT psi.merge('members')")
        print(case.sql("far.members"), case.options(), sep="\n")
        yield case


def answers(partner: Reporter, case: Case) -> list[Rows]:
    printed = partner.command(case.options())
    assert printed.rows[0][len(case.labels) :] == [each.heading for each in case.statistics]
    return [partner.typed(printed, case.sql("t")), partner.local.rows(case.sql("far.members"))]


def test_exact_reports_equal_plain_sql(partner: Reporter, rng: random.Random) -> None:
    partner.grant(f"{REPORTS}, {OPEN}")
    for case in amid_changes(partner, rng, 32):
        assert answers(partner, case) == [partner.local.rows(case.sql("t"))] * 2
        by_command, by_table = partner.audit()
        for record in (by_command, by_table):
            assert record["query"] in ("count", "sum", "count,sum")
            assert bool(record["groupings"]) == bool(case.groupings)
        assert bool(by_command["conditions"]) == bool(case.conditions)
        assert bool(by_table["conditions"]) == bool(case.conditions) or case.tests_its_groups


def test_repeated_local_rows_multiply_as_in_sql(partner: Reporter, rng: random.Random) -> None:
    """Or the query is refused, with a hint that shows how to have each key once."""
    answered = 0
    for queries in ("count,sum", "count,sum,weighted_sum"):
        partner.grant(f"{REPORTS.replace('count,sum', queries)}, {OPEN}")
        for case in cases(rng, 12):
            if rng.random() < 0.4:
                case = replace(case, statistics=STATISTICS[:1])
            print(sql := case.sql("far.members", repeats=True))
            try:
                found = partner.local.rows(sql)
            except psycopg.DatabaseError as error:
                hint = str(error.diag.message_hint)
                assert "min(" in hint if case.window else "DISTINCT" in hint
                assert case.window or "weighted" not in queries
                assert case.window or case.statistics != STATISTICS[:1]
            else:
                assert found == partner.local.rows(case.sql("t", repeats=True))
                answered += 1
    assert answered >= 8


def test_a_partner_who_may_join_keeps_its_conditions(partner: Reporter, rng: random.Random) -> None:
    partner.grant(f"'{{intersect,join,count,sum}}', dimensions => '{{{NAMES}}}'")
    for case in amid_changes(partner, rng, 16):
        assert answers(partner, case) == [partner.local.rows(case.sql("t"))] * 2
        records = partner.audit()
        assert len(records) == 2
        for part in ("conditions", "groupings", "window_column", "window_days", "partner_groups"):
            assert [record[part] for record in records] == [None, None]


def every_group(partner: Reporter, case: Case) -> Rows:
    """Whatever matches: the partner's groups, with each value that each column has in the table."""
    columns = ["(SELECT DISTINCT campaign, channel FROM seen) l"]
    for number, by in enumerate(case.groupings):
        name = by.dimension.name
        tests = ["k IS NOT NULL", *(test for test in case.conditions if test.startswith(name))]
        columns += [f"(SELECT DISTINCT {name} FROM t WHERE {' AND '.join(tests)}) c{number}"]
    every = f"{columns[0]}, (SELECT * FROM {', '.join(['(SELECT) c', *columns[1:]])}) s"
    return partner.local.rows(case.select([], every)) if case.labels else [()]


def test_min_count_blanks_small_and_empty_groups(partner: Reporter, rng: random.Random) -> None:
    partner.grant(f"{REPORTS}, min_count => {MIN_COUNT}")
    sizes: set[int] = set()
    for case in amid_changes(partner, rng, 16):
        width, figures = len(case.labels), [each.sql for each in case.statistics]
        plain = partner.local.rows(case.select([*figures, "count(DISTINCT s.k)"], case.source("t")))
        large = {row[:width]: row[width:-1] for row in plain if row[-1] >= MIN_COUNT}
        sizes |= {row[-1] for row in plain}
        if not width and not large:
            refused = partner.command(case.options())
            assert (refused.status, refused.stdout) == (3, "")
            assert "withheld" in refused.stderr
            with pytest.raises(psycopg.DatabaseError, match="withheld"):
                partner.local.rows(case.sql("far.members"))
            continue
        listed = every_group(partner, case)
        expected = [labels + large.get(labels, (None,) * len(figures)) for labels in listed]
        assert answers(partner, case) == [expected] * 2
        is_noticed = any("withheld" in notice for notice in partner.local.notices)
        assert is_noticed if len(large) < len(listed) else not is_noticed or case.tests_its_groups
        if len(plain) < len(listed):
            sizes.add(0)
    assert sizes >= {0, MIN_COUNT - 1, MIN_COUNT}
