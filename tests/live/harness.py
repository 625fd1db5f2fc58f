"""A database of its own for each test, and the pgpsi command as a partner runs it."""

import csv
import io
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg

# What each protocol answers. A new protocol is tested by adding its line.
PROTOCOLS = {
    "filter": {"intersect", "count"},
    "bins": {"intersect", "join", "count"},
    "shares": {"count", "sum", "weighted_sum"},
    "pepsi": {"intersect", "join", "count", "sum"},
    "ot": {"intersect", "join"},
    "bloom": {"intersect"},
    "garbled_bloom": {"intersect"},
    "circuit": {"intersect", "count", "sum"},
    "dh": {"intersect", "count"},
    "vole": {"intersect", "join", "count", "sum", "weighted_sum"},
}
# Neither `auto` nor a grant takes these unless they are named.
NAMED = ["bloom", "garbled_bloom", "circuit", "dh"]

# The arguments of a grant that withholds nothing and has no budget, and so allows `ot`.
OPEN = "exact => true, keys_per_day => NULL"

Rows = list[tuple[Any, ...]]


def protocols_for(query: str) -> list[str]:
    return [protocol for protocol, queries in PROTOCOLS.items() if query in queries]


def lines(keys: Iterable[object]) -> str:
    return "".join(f"{key}\n" for key in keys)


def control(*arguments: str) -> None:
    """Runs `pg_ctl` on the cluster."""
    subprocess.run([os.environ["PSI_CTL"], *arguments], check=True)


def wait_until(condition: Callable[[], object], what: str) -> None:
    """The deadline is only there to end a failing test."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def answer(self) -> str:
        assert self.status == 0, self.stderr
        return self.stdout

    @property
    def rows(self) -> list[list[str]]:
        return list(csv.reader(io.StringIO(self.answer)))

    @property
    def error(self) -> str:
        assert (self.status, self.stdout) == (1, ""), self.stderr
        return self.stderr

    @property
    def stats(self) -> dict[str, Any]:
        return dict(json.loads(self.stderr.splitlines()[-1]))


@dataclass(frozen=True)
class Database:
    """`owner` and `partner` are ordinary roles; `stranger` is granted nothing."""

    name: str
    scratch: Path
    host: str | None = None

    @property
    def cache(self) -> Path:
        return self.scratch / "cache/pgpsi"

    def connect(self, user: str = "owner") -> psycopg.Connection[tuple[Any, ...]]:
        return psycopg.connect(
            host=self.host, dbname=self.name, user=user, autocommit=True, client_encoding="UTF8"
        )

    def sql(self, statement: str, *parameters: object, user: str = "owner") -> Rows:
        with self.connect(user) as connection:
            cursor = connection.execute(statement, parameters or None)
            return [] if cursor.description is None else cursor.fetchall()

    def value(self, statement: str, *parameters: object, user: str = "owner") -> Any:
        ((value,),) = self.sql(statement, *parameters, user=user)
        return value

    def insert(self, rows: Iterable[Sequence[object]]) -> None:
        with self.connect() as connection, connection.cursor().copy("COPY t FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def offer(
        self,
        columns: str,
        rows: Iterable[Sequence[object]],
        index: str = "(k)",
        queries: str = "intersect,count,sum",
    ) -> None:
        """Makes the table `t` and its index `members`, and grants it to the partner."""
        self.sql(f"CREATE TABLE t ({columns})")
        self.insert(rows)
        self.sql(f"CREATE INDEX members ON t USING psi {index}")
        if "INCLUDE" not in index:
            queries = queries.removesuffix(",sum")
        self.sql(f"SELECT psi.grant('members', 'partner', %s, {OPEN})", queries.split(","))

    def offer_keys(self, keys: Iterable[object], options: str = "") -> None:
        self.offer("k text", ([key] for key in keys), f"(k) {options}")

    def allow(self, protocol: str) -> None:
        """Lets the partner use a protocol, if it is one that must be named."""
        if protocol == "bloom":
            self.sql("ALTER INDEX members SET (store = 'bloom'); REINDEX INDEX members")
        if protocol in NAMED:
            grant = f"SELECT psi.grant('members', 'partner', %s, protocols => %s, {OPEN})"
            self.sql(grant, sorted(PROTOCOLS[protocol]), [protocol])

    def plain_intersect(self, keys: Iterable[str]) -> str:
        sql = """SELECT key FROM unnest(%s::text[]) WITH ORDINALITY AS asked (key, line)
                 WHERE key IN (SELECT k FROM t) ORDER BY line"""
        return lines(key for (key,) in self.sql(sql, list(keys)))

    def environment(self, **changes: str) -> dict[str, str]:
        ours = {"PGDATABASE": self.name, "PGUSER": "partner"}
        ours |= {"PGHOST": self.host} if self.host else {}
        return os.environ | ours | {"XDG_CACHE_HOME": str(self.cache.parent)} | changes

    def pgpsi(
        self,
        arguments: str | list[str],
        stdin: str | bytes = "",
        program: str = "PSI_COMMAND",
        **environment: str,
    ) -> Outcome:
        """Runs the program that the variable `program` names."""
        done = subprocess.run(
            [
                os.environ[program],
                *(arguments.split() if isinstance(arguments, str) else arguments),
            ],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            env=self.environment(**environment),
            cwd=self.scratch,
            capture_output=True,
            timeout=300,
            check=False,
        )
        return Outcome(done.returncode, done.stdout.decode(), done.stderr.decode())
