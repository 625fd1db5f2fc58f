"""Generated reports under epsilon, against the clamped truth that plain SQL gives."""

import math
import os
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import pytest

from harness import Database, Rows
from noisy import FAR
from report_cases import (
    CHANGES,
    DIMENSIONS,
    INDEX,
    MOST_PER_KEY,
    NAMES,
    STATISTICS,
    TABLES,
    Case,
    Dimension,
    Grouping,
    Window,
    cases,
    exposures,
    literal,
    sales,
)
from reporting import Reporter, reporter

SEEDS = range(int(os.environ.get("PSI_SEEDS", "1")))
BOUNDS = {"spend": (-20, 70), "items": (0, 5), "*": (0, 3)}
# At this epsilon a count has no noise, so that a figure that is off by one key shows.
SHARP = 30_000
GRANT = f"""'{{count,sum}}', dimensions => '{{{NAMES}}}', epsilon => {SHARP},
    epsilon_per_month => 1000000, groups_per_key => {MOST_PER_KEY}, days_per_key => {MOST_PER_KEY},
    bounds => '{{{", ".join(f'"{name}": {list(pair)}' for name, pair in BOUNDS.items())}}}'"""
# What is totalled for one key in one group and day, and whose bounds hold that.
PARTS = {
    "rows": ("count(*)", "*"),
    **{f"count_{name}": (f"count(s.{name})", "*") for name in ("spend", "items")},
    **{f"sum_{name}": (f"coalesce(sum(s.{name}), 0)", name) for name in ("spend", "items")},
}

Labels = tuple[Any, ...]


@pytest.fixture(params=SEEDS)
def rng(request: pytest.FixtureRequest) -> random.Random:
    return random.Random(request.node.name)


@pytest.fixture
def partner(db: Database, rng: random.Random) -> Iterator[Reporter]:
    db.sql(TABLES)
    db.insert(sales(rng, is_busy_key_everywhere=False))
    db.sql(INDEX)
    with reporter(db) as partner:
        partner.hold(exposures(rng))
        partner.grant(GRANT)
        db.sql(CHANGES)
        yield partner


def public(dimension: Dimension) -> str:
    """The column, with NULL for a label that is not public."""
    column = f"s.{dimension.name}"
    if dimension.is_time or dimension.type == "tier":
        return column
    labels = ", ".join(map(literal, dimension.common))
    return f"CASE WHEN {column} IN ({labels}) THEN {column} END"


def truth(partner: Reporter, case: Case) -> dict[Labels, dict[str, Decimal]]:
    """Each figure of each group that has a match, by its heading."""
    labels = [f"l.{column}" for column in case.own]
    labels += [by.sql(public(by.dimension)) for by in case.groupings]
    day = [f"s.{case.window.dimension.name}::date"] if case.window else []
    clamped = [
        f"greatest({BOUNDS[bounds][0]}, least({BOUNDS[bounds][1]}, {total}))"
        for total, bounds in PARTS.values()
    ]
    cells = partner.local.rows(f"""
        SELECT {", ".join([*labels, "s.k", *clamped])} FROM {case.source("t")}
        GROUP BY {", ".join([*labels, "s.k", *day])}""")
    groups: dict[Labels, Rows] = {}
    for cell in cells:
        groups.setdefault(cell[: len(labels)], []).append(cell[len(labels) :])
    found = {}
    for group, rows in groups.items():
        keys, *parts = zip(*rows, strict=True)
        figures = {name: Decimal(sum(part)) for name, part in zip(PARTS, parts, strict=True)}
        figures["count"] = Decimal(len(set(keys)))
        for name in ("spend", "items"):
            if figures[f"count_{name}"]:
                figures[f"avg_{name}"] = figures[f"sum_{name}"] / figures[f"count_{name}"]
        found[group] = figures
    return found


@dataclass(frozen=True)
class Figure:
    group: Labels
    heading: str
    value: Decimal | None
    margin: Decimal | None


def by_command(partner: Reporter, case: Case) -> list[Figure]:
    printed = partner.command(case.options())
    width, headings = len(case.labels), [each.heading for each in case.statistics]
    assert printed.rows[0][width:] == [f"{h}{end}" for h in headings for end in ("", "_margin")]
    like = case.select(["0.0"] * 2 * len(headings), case.source("t"))
    return [
        Figure(row[:width], *figure)
        for row in partner.typed(printed, like)
        for figure in zip(headings, row[width::2], row[width + 1 :: 2], strict=True)
    ]


def by_table(partner: Reporter, case: Case, printed: list[Figure]) -> list[Figure]:
    """It must list the `printed` groups that pass the conditions, with the same margins."""
    rows, width = partner.local.rows(case.sql("far.members")), len(case.labels)
    notice = next(text for text in partner.local.notices if "the answer has noise" in text)
    announced = set(map(Decimal, re.findall(r"± ([\d.]+)", notice)))
    assert {each.margin for each in printed if not each.heading.startswith("avg")} <= announced
    printed = [each for each in printed if not case.drops(each.group)]
    values = [(row[:width], value) for row in rows for value in row[width:]]
    assert [group for group, _ in values] == [each.group for each in printed]
    return [
        Figure(group, each.heading, value, each.margin)
        for (group, value), each in zip(values, printed, strict=True)
    ]


@dataclass
class Errors:
    """The distances of independent figures from the truth, each with its margin."""

    all: list[tuple[Decimal, Decimal]] = field(default_factory=list)

    def require_margins_to_hold(self) -> None:
        outside = sum(error > margin for error, margin in self.all)
        assert chance_of_at_least(outside, len(self.all), 0.05) > 1e-8, (outside, len(self.all))

    def require_margins_to_be_tight(self) -> None:
        """Laplace noise is within a third of its margin 63 times in 100; rounding adds to that."""
        wide = [(error, margin) for error, margin in self.all if margin >= 20]
        near = sum(3 * error <= margin for error, margin in wide)
        assert len(wide) > 200
        assert chance_of_at_least(near, len(wide), 0.68) > 1e-8, (near, len(wide))


def chance_of_at_least(hits: int, tries: int, chance: float) -> float:
    """Chernoff's bound on it."""
    share = hits / tries
    if share <= chance:
        return 1
    pairs = [(share, chance), (1 - share, 1 - chance)]
    return math.exp(-tries * sum(seen * math.log(seen / due) for seen, due in pairs if seen))


@pytest.mark.parametrize("epsilon", [SHARP, 5])
def test_figures_are_within_their_margins(
    partner: Reporter, rng: random.Random, epsilon: float
) -> None:
    partner.db.sql(f"SELECT psi.alter_grant('members', %s, epsilon => {epsilon})", partner.role)
    totals, averages = Errors(), Errors()
    for case in cases(rng, 16, is_noisy=True):
        print(case.sql("far.members"), case.options(), sep="\n")
        expected, printed = truth(partner, case), by_command(partner, case)
        assert set(expected) <= {figure.group for figure in printed}
        # In SQL such a range stays here, so the owner has more groups, and other margins.
        selected = [] if case.tests_its_groups else by_table(partner, case, printed)
        for figure in printed + selected:
            true = expected.get(figure.group, {}).get(figure.heading)
            if not figure.heading.startswith("avg"):
                assert figure.value is not None
                assert figure.margin is not None
                error = abs(figure.value - (true or 0))
                is_sharp = epsilon == SHARP and not figure.heading.startswith("sum")
                assert error <= (0 if is_sharp else FAR * max(figure.margin, Decimal(1))), figure
                totals.all.append((error, figure.margin))
            elif true is not None and figure.value is not None and figure.margin is not None:
                averages.all.append((abs(figure.value - true), figure.margin))
            elif epsilon == SHARP:
                assert (figure.value, true) == (None, None), figure
    totals.require_margins_to_hold()
    if epsilon == SHARP:
        averages.require_margins_to_hold()
    else:
        totals.require_margins_to_be_tight()


def test_a_key_counts_in_no_more_groups_or_days_than_granted(partner: Reporter) -> None:
    partner.db.sql(
        "SELECT psi.alter_grant('members', %s, groups_per_key => 1, days_per_key => 1)",
        partner.role,
    )
    count, rows = STATISTICS[:2]
    region, sold_on = DIMENSIONS[:2]
    whole = Case([count], [], [], [], None)
    keys = truth(partner, whole)[()]["count"]
    for own, theirs in [(["campaign"], []), ([], [Grouping(region, None)])]:
        case = Case([count], own, theirs, [], None)
        uncut, printed = truth(partner, case), by_command(partner, case)
        assert sum(figures["count"] for figures in uncut.values()) > keys
        for figures in (printed, by_table(partner, case, printed)):
            assert sum(figure.value or 0 for figure in figures) == keys
            assert all((f.value or 0) <= uncut.get(f.group, {}).get("count", 0) for f in figures)

    # Each key has one row on each of its days, and the window takes in all of them.
    partner.db.sql(
        """DELETE FROM t WHERE ctid NOT IN (SELECT min(ctid) FROM t GROUP BY k, sold_on)"""
    )
    case = Case([count, rows], [], [], [], Window(sold_on, -14, 22))
    uncut_days, printed = truth(partner, case)[()], by_command(partner, case)
    assert uncut_days["rows"] > uncut_days["count"]
    for figures in (printed, by_table(partner, case, printed)):
        assert [figure.value for figure in figures] == [uncut_days["count"]] * 2
