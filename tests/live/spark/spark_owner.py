"""The owner's side of the tests of Spark."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from harness import Rows
from pgpsi.spark import Index
from servers import Server, catch_up

PASSWORD = "open-Sesame-7319"
TABLES = """
    CREATE TABLE t (email text, region text, sold_on date, spend numeric(12, 2), items int);
    INSERT INTO t SELECT 'u' || n % 5000 * 7 || '@x.org', (ARRAY['north', 'south'])[n % 3],
        date '2026-10-20' + n % 23, nullif(n % 90, 7) - 30.25, n % 4
    FROM generate_series(1, 6000) n;
    CREATE INDEX sales ON t USING psi (email) INCLUDE (region, sold_on, spend, items)
        WITH (normalize = 'email', store = 'filter');

    CREATE TABLE typed (id bigint, born date, token bytea, price numeric, yes boolean, raw bytea,
        small smallint, ratio float8, at timestamptz, local timestamp, until date, note text);
    INSERT INTO typed VALUES
        (1, '1990-05-17', '\\x00ff', 1.5, true, '\\xfe00', -3, '-Infinity',
         '2026-01-02 03:04:05.678+02', '2026-01-02 03:04:05', 'infinity', 'Zoë'),
        (2, '1985-11-02', '', 20, false, '', 4, 0.1, NULL, NULL, NULL, '');
    CREATE INDEX typed_keys ON typed USING psi (id, born, token, price)
        INCLUDE (yes, raw, small, ratio, at, local, until, note) WITH (store = 'filter');

    CREATE TABLE phones AS SELECT '+442079460958' AS phone;
    CREATE INDEX numbers ON phones USING psi (phone)
        WITH (normalize = 'phone', phone_region = 'US', store = 'filter')"""
DIMENSIONS = "dimensions => '{region,sold_on}'"


@dataclass
class Paid:
    """By the queries of a `with` statement."""

    keys: int = 0
    starts: Rows = field(default_factory=list)
    """The query, its keys and its parts."""
    repeats: Rows = field(default_factory=list)
    """The part, and its keys."""


@dataclass(frozen=True)
class Owner:
    primary: Server
    standbys: list[Server]

    def conninfo(self, secret: str = f"password={PASSWORD}") -> str:
        hosts = ",".join(str(server.directory) for server in [*self.standbys, self.primary])
        return f"host={hosts} dbname=postgres user=agency {secret}"

    def index(self, name: str = "sales") -> Index:
        return Index(self.conninfo(), name)

    def grant(
        self, index: str, queries: str = "intersect,join,count,sum", terms: str = "exact => true"
    ) -> None:
        statement = f"SELECT psi.grant(%s, 'agency', %s, {terms})"
        self.primary.db.sql(statement, index, queries.split(","))
        self.catch_up()

    def catch_up(self) -> None:
        for standby in self.standbys:
            catch_up(self.primary, standby)

    def served(self) -> list[int]:
        """How many messages of queries each standby has answered."""
        return [len(re.findall(r"execute .*psi\.exchange", of.log)) for of in self.standbys]

    @contextmanager
    def paying(self) -> Iterator[Paid]:
        db, paid = self.primary.db, Paid()
        charged = "SELECT coalesce(sum(keys), 0) FROM psi.charges"
        since, before = db.value("SELECT now()"), db.value(charged, user="postgres")
        yield paid
        paid.keys = db.value(charged, user="postgres") - before
        records = "FROM psi.audit WHERE asked_at > %s AND repeated_part IS"
        paid.starts = db.sql(f"SELECT query, keys, parts {records} NULL ORDER BY asked_at", since)
        paid.repeats = db.sql(f"SELECT repeated_part, keys {records} NOT NULL", since)
