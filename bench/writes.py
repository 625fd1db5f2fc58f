"""What an index costs a table that is written all the time: WAL, storage and slower queries.

Each workload changes as many rows as take the index through one whole round of its
merges. It starts at a checkpoint, and has another before its last and largest merge, so that
every page that is replaced costs its full image, as on a server that runs for days.
"""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import psycopg

from .context import Bench
from .data import require_answer
from .product import in_turn
from .report import megabytes

Connection = psycopg.Connection[tuple[Any, ...]]

# The changes at which a merge starts, in an index of up to 2^20 keys. An update makes two.
THRESHOLD = 1024
PSI = "psi (email) INCLUDE (spend, tier) WITH (normalize = 'email')"
BTREE = "btree (email)"

# The rows of a range of ids, whose addresses are those of `data.email`.
INSERT = """
    INSERT INTO customers
    SELECT id, left(encode(sha256(id::text::bytea), 'hex'), 8) || '.' || id || '@example.org',
        id * 7919 % 100000 / 100.0, ('{{gold,silver,bronze}}'::text[])[id % 3 + 1]
    FROM generate_series({first}::bigint, {end} - 1) id
"""
# An odd factor visits every id once, scattered over the table.
SCATTERED = """id = ANY (ARRAY(
    SELECT n * 648391 % {keys} FROM generate_series({first}::bigint, {end} - 1) n))"""
STORAGE = "SELECT pg_total_relation_size('psi.blocks') + pg_total_relation_size('psi.log')"
IS_MERGING = """SELECT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'psi merge')
    OR EXISTS (SELECT FROM psi.log)"""
HAS_RUNS = "SELECT EXISTS (SELECT FROM psi.blocks WHERE part >= 8)"

PLAIN_ANSWERS = {
    "intersect": "email",
    "join": "concat_ws(',', email, spend, tier)",
    "count": "count(*)::text",
    "sum": "sum(spend)::text",
}
COLUMNS = {"join": ["--columns", "spend,tier"], "sum": ["--columns", "spend"]}
# The kind, the protocol, and whether the client keeps its cache.
QUERIES = [
    ("intersect", "filter", True),
    ("intersect", "filter", False),
    ("intersect", "bins", False),
    ("join", "bins", False),
    ("count", "shares", False),
    ("sum", "shares", False),
    ("intersect", "vole", False),
    ("join", "vole", False),
    ("sum", "vole", False),
]


def updates(keys: int, first: int, end: int) -> str:
    rows = SCATTERED.format(keys=keys, first=first, end=end)
    return f"UPDATE customers SET spend = spend + 1.01 WHERE {rows}"


def inserts_and_deletes(keys: int, first: int, end: int) -> str:
    rows = SCATTERED.format(keys=keys, first=first // 2, end=end // 2)
    insert = INSERT.format(first=keys + first // 2, end=keys + end // 2)
    return f"DELETE FROM customers WHERE {rows}; {insert}"


@dataclass(frozen=True)
class Workload:
    name: str
    # The SQL that makes a range of the changes, in a table of so many keys.
    statement: Callable[[int, int, int], str]
    rows_in_a_merge: int
    # The rows in a whole round, as a share of the keys.
    share: float


WORKLOADS = [
    Workload("updates", updates, THRESHOLD // 2, 1 / 2),
    Workload("inserts and deletes", inserts_and_deletes, THRESHOLD, 3 / 4),
]


def value(connection: Connection, sql: str) -> int:
    return int(connection.execute(sql).fetchall()[0][0])


@contextmanager
def new_database(bench: Bench, name: str, options: str = "") -> Iterator[Connection]:
    bench.database.run(f"CREATE DATABASE {name} {options}")
    with psycopg.connect(dbname=name, autocommit=True, prepare_threshold=None) as connection:
        yield connection
    bench.database.run(f"DROP DATABASE {name} WITH (FORCE)")


class Table:
    """The table `customers` with one index, and what writing to it has cost so far."""

    def __init__(self, connection: Connection, keys: int, workload: Workload, index: str) -> None:
        self.connection, self.keys, self.workload = connection, keys, workload
        self.rows_changed = self.wal_bytes = 0
        connection.execute("CREATE EXTENSION pg_psi")
        connection.execute(
            "CREATE TABLE customers "
            "(id bigint PRIMARY KEY, email text, spend numeric(12, 2), tier text)"
        )
        connection.execute(INSERT.format(first=0, end=keys))
        connection.execute(f"CREATE INDEX members ON customers USING {index}")
        connection.execute("VACUUM ANALYZE")
        self.fresh_bytes = self.peak_bytes = value(connection, STORAGE)

    def write_until(self, end: int) -> None:
        """After a checkpoint. It waits for each merge, as if the writes came at an easy pace."""
        position, step = "SELECT pg_current_wal_insert_lsn() - '0/0'", self.workload.rows_in_a_merge
        self.connection.execute("CHECKPOINT")
        self.wal_bytes -= value(self.connection, position)
        while self.rows_changed < end:
            stop = min(end, (self.rows_changed // step + 1) * step)
            self.connection.execute(self.workload.statement(self.keys, self.rows_changed, stop))
            self.rows_changed = stop
            while stop % step == 0 and value(self.connection, IS_MERGING):
                self.peak_bytes = max(self.peak_bytes, value(self.connection, STORAGE))
                time.sleep(0.01)
        self.wal_bytes += value(self.connection, position)


def ask(database: str, file: Path, expected: list[str], query: tuple[str, str, bool]) -> float:
    """The seconds of the whole command."""
    kind, protocol, keeps_cache = query
    cache = file.parent / f"cache-{database}"
    if not keeps_cache:
        shutil.rmtree(cache, ignore_errors=True)
    command = [os.environ["PSI_COMMAND"], kind, "members", str(file), *COLUMNS.get(kind, [])]
    command += ["-d", f"dbname={database} options=-cpsi.threads=1", "--threads", "1"]
    command += ["--protocol", protocol, "--cache-dir", str(cache)]
    started = time.perf_counter()
    answer = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds = time.perf_counter() - started
    require_answer("pgpsi", answer.splitlines(), expected)
    return seconds


def compare_queries(bench: Bench, table: Table) -> None:
    """Beside a copy of the database in which the index is wholly merged."""
    file = bench.scratch / "client.txt"
    file.write_text("".join(f"{key}\n" for key in bench.data.client))
    table.connection.execute("CREATE DATABASE merged TEMPLATE busy STRATEGY file_copy")
    with psycopg.connect(dbname="merged", autocommit=True) as merged:
        merged.execute("SELECT psi.merge('members')")
        merged.execute("VACUUM psi.blocks, psi.log")
    for query in QUERIES:
        kind, protocol, keeps_cache = query
        plain = f"SELECT {PLAIN_ANSWERS[kind]} FROM customers WHERE email = ANY (%s)"
        expected = [row for (row,) in table.connection.execute(plain, [bench.data.client])]
        measures = [partial(ask, name, file, expected, query) for name in ("busy", "merged")]
        in_turn(1, *measures)
        worst, best = in_turn(bench.runs, *measures)
        name = f"  worst {kind}, {protocol}{', cached' if keeps_cache else ''}"
        bench.report.costs(name, worst, "merged", best, 2)
    table.connection.execute("DROP DATABASE merged")


def upkeep_section(bench: Bench) -> None:
    keys, report = bench.data.server_keys, bench.report
    for workload in WORKLOADS:
        rows = int(keys * workload.share)
        report.figure(workload.name, f"{rows:,}")
        with new_database(bench, "busy") as connection:
            btree = Table(connection, keys, workload, BTREE)
            btree.write_until(rows - 2)
            btree.write_until(rows)
        with new_database(bench, "busy") as connection:
            psi = Table(connection, keys, workload, PSI)
            # Now the log is all but full, and the filter, the bins and the entries all but due.
            psi.write_until(rows - 2)
            compare_queries(bench, psi)
            psi.write_until(rows)
            if bench.data.is_full_size and value(connection, HAS_RUNS):
                raise RuntimeError("the workload did not end with the largest merge")
        ours, theirs = psi.wal_bytes / rows, btree.wal_bytes / rows
        figures = f"{ours:,.0f} B", f"btree {theirs:,.0f} B", ours / theirs
        report.at_most("  WAL a changed row", *figures, "3,000 B", ours <= 3000)
        ratio = psi.peak_bytes / psi.fresh_bytes
        figures = megabytes(psi.peak_bytes), f"fresh {megabytes(psi.fresh_bytes)}", ratio
        report.at_most("  storage at its peak", *figures, "2.5x", ratio <= 2.5)
