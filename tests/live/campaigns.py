"""A small table of sales, a partner's exposures, and their report in plain SQL."""

import csv
import datetime
import io
import random
from collections.abc import Iterable, Sequence
from decimal import Decimal

from harness import Database, Rows

FIRST_DAY = datetime.date(2026, 10, 20)
HEADER = ("email", "campaign", "seen_on")
DIMENSIONS = "dimensions => '{region,sold_on,is_gift}'"
_DRAW = random.Random(3)


def _day(most: int) -> datetime.date:
    return FIRST_DAY + datetime.timedelta(_DRAW.randrange(most))


SALES = [
    (
        f"u{_DRAW.randrange(30)}@x.org",
        _DRAW.choice(["north", "south", "New York", None]),
        _day(24),
        _DRAW.random() < 0.3,
        None if row % 11 == 0 else Decimal(_DRAW.randrange(-500, 4000)) / 100,
        row,
    )
    for row in range(240)
]
# Keys repeat within a campaign and across them, and some rows have no campaign.
EXPOSURES = [
    (f"u{_DRAW.randrange(40)}@x.org", _DRAW.choice(["spring", "autumn", None]), _day(20))
    for _ in range(50)
]
FIGURES = "count(DISTINCT email), sum(spend), avg(spend)"
IN_WINDOW = "sold_on BETWEEN seen_on AND seen_on + 3"


def offer(db: Database) -> None:
    """The index `sales`, of which `partner` may have exact aggregates and nothing else."""
    db.sql("""CREATE TABLE t (email text, region text, sold_on date, is_gift boolean,
                              spend numeric(12, 2), secret int);
              CREATE TABLE exposures (email text, campaign text, seen_on date)""")
    db.insert(SALES)
    with db.connect() as connection, connection.cursor() as cursor:
        cursor.executemany("INSERT INTO exposures VALUES (%s, %s, %s)", EXPOSURES)
    db.sql("""CREATE INDEX sales ON t USING psi (email)
              INCLUDE (region, sold_on, is_gift, spend, secret)""")
    grant(db, "exact => true")


def grant(db: Database, arguments: str, queries: str = "count,sum", role: str = "partner") -> None:
    statement = f"SELECT psi.grant('sales', %s, %s, '{{spend}}', {DIMENSIONS}, {arguments})"
    db.sql(statement, role, queries.split(","))


def noisy_agency(db: Database) -> str:
    """A role whose noise is small, and whose limits cut nothing off."""
    role = f"{db.name}_agency"
    db.sql("SELECT psi.create_partner(%s)", role, user="postgres")
    bounds = """bounds => '{"spend": [-50, 400], "*": [0, 20]}'"""
    grant(db, f"epsilon => 1000, {bounds}, groups_per_key => 3, days_per_key => 20", role=role)
    return role


def plain(db: Database, by: Sequence[str], figures: str = FIGURES, where: str = "true") -> Rows:
    """A key counts once in a campaign, or once in all, from its earliest date."""
    own = "email, campaign" if "campaign" in by else "email"
    groups = ", ".join(by)
    order = ", ".join(f'{b} COLLATE "C"' if b in ("campaign", "region") else b for b in by)
    return db.sql(f"""
        SELECT {", ".join([*by, figures])}
        FROM (SELECT {own}, min(seen_on) AS seen_on FROM exposures GROUP BY {own}) earliest
        JOIN t USING (email) WHERE {where} {groups and f"GROUP BY {groups} ORDER BY {order}"}""")


def as_csv(rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


FILE = as_csv([HEADER, *EXPOSURES])
