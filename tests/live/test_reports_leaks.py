"""What each side of a report can see of the other: in the log, the audit and the messages."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path

import pytest

from harness import Database
from relay import Relay, relay
from report_cases import DIMENSIONS, STATISTICS, Case, Grouping, Row, Window
from reporting import Reporter, reporter

TABLES = """
    CREATE TABLE t (k text, spend numeric(12, 2), region text, sold_on date);
    INSERT INTO t SELECT 'k' || n % 150, n % 40, (ARRAY['north', 'south'])[n / 150 % 2 + 1],
        date '2026-11-01' + n % 7
    FROM generate_series(1, 400) n;
    CREATE INDEX members ON t USING psi (k) INCLUDE (spend, region, sold_on);
    CREATE TABLE seen (k text, campaign text, seen_on date)"""
REPORTS = "'{count,sum}', '{spend}', dimensions => '{region,sold_on}', keys_per_day => NULL"
PROTECTIONS = [
    "exact => true",
    "min_count => 5",
    """epsilon => 1, bounds => '{"spend": [0, 50]}', groups_per_key => 2""",
]
REGION, SOLD_ON = DIMENSIONS[:2]
FIGURES = [each for each in STATISTICS if each.heading in ("count", "sum_spend")]
BY_CAMPAIGN = Case(FIGURES, ["campaign"], [], [], None)
WHOLE = Case(
    FIGURES, ["campaign"], [Grouping(REGION, None)], ["region <> 'west'"], Window(SOLD_ON, 0, 2)
)
KEYS = 60


def day(number: int) -> date:
    return date(2026, 11, 1) + timedelta(number)


# Each has 60 keys and five groups, and no key is in more than two.
EVEN: list[Row] = [[f"k{n}", f"c{n % 5}", day(n % 3)] for n in range(KEYS)] + [["k0", "c1", day(0)]]
SKEWED: list[Row] = [[f"k{n}", "secret", day(-4000 * n)] for n in [*range(KEYS), 1, 2, 2]]
SKEWED += [[f"k{n}", (None, "b", "c", "d")[min(n, 3)], day(n % 2)] for n in range(KEYS)]
UNDATED_STRANGERS: list[Row] = [[f"other {key}", campaign, None] for key, campaign, _ in EVEN]
# The command refuses a file with no date at all.
UNDATED_STRANGERS[0][2] = day(9)


@dataclass(frozen=True)
class Seen:
    """By the owner. In the log, bytes that travel are replaced by their number."""

    log: list[str]
    audit: list[dict[str, object]]
    messages: list[object]


@pytest.fixture
def link() -> Iterator[Relay]:
    with relay() as link:
        yield link


@pytest.fixture
def partner(db: Database, link: Relay) -> Iterator[Reporter]:
    db.sql(TABLES)
    with reporter(db, link.host) as partner:
        partner.local.rows(f"""ALTER ROLE {partner.role} SET log_statement = 'all';
                               ALTER ROLE {partner.role} SET log_parameter_max_length = -1""")
        yield partner


def by_command(partner: Reporter, case: Case) -> str:
    printed = partner.command(case.options())
    return printed.answer + printed.stderr


def by_table(partner: Reporter, case: Case) -> str:
    return str([partner.local.rows(case.sql("far.members")), partner.local.notices])


Way = Callable[[Reporter, Case], str]


def watch(partner: Reporter, link: Relay, way: Way, case: Case, exposures: list[Row]) -> Seen:
    partner.hold(exposures)
    link.take()
    log = Path(os.environ["PSI_LOG"])
    start = log.stat().st_size
    way(partner, case)
    conversations = link.take()
    assert not any(b"secret" in each.sent for each in conversations)
    logged = log.read_bytes()[start:].decode()
    assert b"secret".hex() not in logged
    logged = re.sub(r"\\x([0-9a-f]*)", lambda found: f"{len(found[1]) // 2} bytes", logged)
    lines = re.findall(r"^.*?\[(\d+)\] (.*(?:\n\t.*)*)", logged, flags=re.MULTILINE)
    # The server's other processes, such as the checkpointer, write there too.
    backends = {process for process, line in lines if "psi.describe" in line}
    lines = [line for process, line in lines if process in backends]
    assert any("psi.exchange" in line for line in lines)
    assert any(re.search(r"\$1 = '\d{4,} bytes'", line) for line in lines)
    return Seen(lines, partner.audit(), [each.sizes() for each in conversations])


@pytest.mark.parametrize("way", [by_command, by_table])
@pytest.mark.parametrize("protection", PROTECTIONS, ids=lambda text: text.split()[0])
def test_the_owner_sees_the_same_for_any_groups_and_dates(
    partner: Reporter, link: Relay, protection: str, way: Way
) -> None:
    partner.grant(f"{REPORTS}, {protection}")
    for case in (BY_CAMPAIGN, WHOLE):
        shifted = replace(case, window=case.window and Window(SOLD_ON, -300, -298))
        first = watch(partner, link, way, case, EVEN)
        assert watch(partner, link, way, case, SKEWED) == first
        assert watch(partner, link, way, shifted, UNDATED_STRANGERS) == first
        assert [(record["keys"], record["partner_groups"]) for record in first.audit] == [(KEYS, 5)]

    # What the owner is meant to see does show.
    other = watch(partner, link, way, WHOLE, EVEN[:KEYS])
    assert other.log != first.log
    assert other.messages != first.messages


@pytest.mark.parametrize("way", [by_command, by_table])
def test_an_exact_report_has_no_label_of_unmatched_rows(
    partner: Reporter, link: Relay, way: Way
) -> None:
    label = "hidden-valley"
    partner.db.sql(
        "INSERT INTO t SELECT 'stranger ' || n, 1, %s, '2026-11-02' FROM generate_series(1, 50) n",
        label,
    )
    partner.hold(EVEN)

    def told(protection: str) -> tuple[str, bytes]:
        partner.grant(f"{REPORTS}, {protection}")
        shown = way(partner, WHOLE)
        assert "north" in shown
        return shown, b"".join(each.received for each in link.take())

    shown, received = told(PROTECTIONS[0])
    assert label not in shown
    assert label.encode() not in received
    assert label.encode().hex().encode() not in received
    # Under epsilon the label is public, and the same search finds it.
    shown, received = told(PROTECTIONS[2])
    assert label in shown
    assert label.encode() in received
