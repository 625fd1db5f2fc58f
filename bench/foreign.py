"""The partner in SQL: a second database, whose foreign table leads to the first."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import psycopg

from .data import require_answer
from .product import Product, private_bytes

JOIN = "SELECT l.email || ',' || m.label FROM leads l JOIN members m USING (email)"
NOTE_BYTES = 200


@dataclass(frozen=True)
class Spill:
    seconds: float
    private_bytes: int
    temporary_bytes: int


class Partner:
    def __init__(self, product: Product) -> None:
        self.product = product
        product.database.run("DROP DATABASE IF EXISTS partner")
        product.database.run("CREATE DATABASE partner")
        with self.connect() as connection:
            connection.execute(f"""
                CREATE EXTENSION pg_psi;
                CREATE SERVER owner FOREIGN DATA WRAPPER psi
                    OPTIONS (host '{os.environ["PGHOST"]}', dbname '{os.environ["PGDATABASE"]}');
                CREATE USER MAPPING FOR CURRENT_USER SERVER owner OPTIONS (user 'partner');
                IMPORT FOREIGN SCHEMA public FROM SERVER owner INTO public;
                ALTER FOREIGN TABLE members OPTIONS (protocol 'bins');
                CREATE TABLE leads (email text)""")
            connection.execute("INSERT INTO leads SELECT unnest(%s::text[])", [product.data.client])
            connection.execute("VACUUM ANALYZE leads")

    def connect(self) -> psycopg.Connection[tuple[Any, ...]]:
        return psycopg.connect(dbname="partner", autocommit=True, options="-c psi.threads=1")

    def join(self) -> float:
        """Returns the seconds that it took on a new connection, as a run of pgpsi needs one."""
        self.product.database.use_threads(1)
        started = time.perf_counter()
        with self.connect() as connection:
            answer = [row for (row,) in connection.execute(JOIN)]
        seconds = time.perf_counter() - started
        require_answer("JOIN", answer, self.product.expected["join"])
        return seconds

    def join_many(self, rows: int, *, distinct: bool) -> Spill:
        """Joins wide rows that repeat the client's keys, or that add keys of their own."""
        keys = self.product.data.client_keys
        key = f"CASE WHEN copy > 1 AND {distinct} THEN copy || '.' || email ELSE email END"
        copies = -(-rows // keys)
        sql = "SELECT count(*), max(l.note || m.label) FROM many l JOIN members m USING (email)"
        with self.connect() as connection:
            connection.execute(f"""
                DROP TABLE IF EXISTS many;
                ALTER FOREIGN TABLE members OPTIONS (SET protocol 'auto');
                CREATE UNLOGGED TABLE many AS
                SELECT {key} AS email, repeat('x', {NOTE_BYTES}) AS note
                FROM leads, generate_series(1, {copies}) copy;
                ANALYZE many""")
        with self.connect() as connection, ThreadPoolExecutor(1) as pool:
            pid, peak = connection.info.backend_pid, 0
            explain = f"EXPLAIN (ANALYZE, TIMING OFF, BUFFERS, FORMAT JSON) {sql}"
            query = pool.submit(lambda: connection.execute(explain).fetchall())
            while not query.done():
                peak = max(peak, private_bytes(pid))
                time.sleep(0.001)
            (([result],),) = query.result()
        matches = len(self.product.expected["join"]) * (1 if distinct else copies)
        require_answer("JOIN", [str(result["Plan"]["Plans"][0]["Actual Rows"])], [str(matches)])
        return Spill(
            result["Execution Time"] / 1000, peak, result["Plan"]["Temp Written Blocks"] * 8192
        )
