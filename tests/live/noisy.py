"""A table of sales, and a confined agency that holds a grant with epsilon on it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import psycopg

from harness import Database, Outcome, lines
from pgpsi import Client, Index

BOUNDS = '{"spend": [-10, 50], "items": [0, 4], "*": [0, 3]}'
# Some keys have one row and others several. Totals pass both ends of the bounds.
TABLE = """
    CREATE TABLE t (k text, spend numeric(12, 2), items int, hidden int);
    INSERT INTO t SELECT n * n % 61, n * 7 % 90 - 30.25, nullif(n % 4, 0), n
    FROM generate_series(1, 90) n;
    INSERT INTO t SELECT n, n, 1, n FROM generate_series(100, 120) n;
    CREATE INDEX members ON t USING psi (k) INCLUDE (spend, items, hidden)"""
ASKED = [str(key) for key in range(5, 110)]
CLAMPED = """
    SELECT count(*), sum(greatest(-10, least(50, spend))), sum(least(4, items)), sum(least(3, rows))
    FROM (SELECT coalesce(sum(spend), 0) AS spend, coalesce(sum(items), 0) AS items,
              count(*) AS rows
          FROM t WHERE k = ANY (%s) GROUP BY k) totals"""
# Noise passes so many margins once in 20 to that power.
FAR = 8


@dataclass(frozen=True)
class Agency:
    db: Database
    role: str

    @staticmethod
    def of(db: Database, arguments: str = "epsilon => 1") -> "Agency":
        agency = Agency(db, f"{db.name}_agency")
        db.sql("SELECT psi.create_partner(%s)", agency.role, user="postgres")
        db.sql(TABLE)
        agency.grant(arguments)
        return agency

    def grant(self, arguments: str = "epsilon => 1", index: str = "members") -> None:
        grant = f"SELECT psi.grant(%s, %s, '{{count,sum}}', bounds => %s, {arguments})"
        self.db.sql(grant, index, self.role, BOUNDS)

    def alter(self, arguments: str) -> None:
        self.db.sql(f"SELECT psi.alter_grant('members', %s, {arguments})", self.role)

    def left(self) -> float:
        return float(self.db.value("SELECT epsilon_left FROM psi.grants WHERE epsilon > 0"))

    def truth(self) -> dict[str, Decimal]:
        """By the names that the margins have."""
        (totals,) = self.db.sql(CLAMPED, ASKED)
        return dict(zip(["count", "spend", "items", "rows"], map(Decimal, totals), strict=True))

    def pgpsi(self, arguments: str, **environment: str) -> Outcome:
        return self.db.pgpsi(arguments, lines(ASKED), PGUSER=self.role, **environment)

    @contextmanager
    def index(self) -> Iterator[Index]:
        with self.db.connect(self.role) as connection:
            yield Client(connection, cache_dir=False).index("members")

    @contextmanager
    def own_server(self) -> Iterator["Session"]:
        """With the server `s` and the foreign table `far.members`, until it is all rolled back."""
        with self.db.connect("postgres") as local, local.transaction(force_rollback=True):
            local.execute(f"""
                CREATE SERVER s FOREIGN DATA WRAPPER psi OPTIONS (dbname '{self.db.name}');
                CREATE USER MAPPING FOR CURRENT_USER SERVER s OPTIONS (user '{self.role}');
                CREATE SCHEMA far; IMPORT FOREIGN SCHEMA public FROM SERVER s INTO far;
                CREATE TABLE leads AS SELECT unnest(ARRAY{ASKED}) AS k""")
            yield Session(local)


class Session:
    def __init__(self, connection: psycopg.Connection[tuple[Any, ...]]) -> None:
        self.connection = connection
        self.notices: list[str] = []
        connection.add_notice_handler(
            lambda notice: self.notices.append(str(notice.message_primary))
        )

    def rows(self, statement: str) -> list[tuple[Any, ...]]:
        """An error leaves the session usable."""
        self.notices.clear()
        with self.connection.transaction():
            cursor = self.connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def figures(self, statement: str) -> dict[str, tuple[Decimal, Decimal]]:
        """Each value of its one row, with its name and margin from its one notice."""
        (row,), (notice,) = self.rows(statement), self.notices
        return with_margins(row, notice)


def with_margins(values: Any, notice: str) -> dict[str, tuple[Decimal, Decimal]]:
    margins = re.findall(r"(\w+) ± ([\d.]+)", notice)
    pairs = zip(margins, values, strict=True)
    return {name: (Decimal(value), Decimal(margin)) for (name, margin), value in pairs}
