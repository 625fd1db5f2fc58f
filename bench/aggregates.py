"""Counts and sums by `vole`, exact and under `epsilon`, beside `shares`."""

import json
import os
import statistics
import subprocess
import time
from dataclasses import dataclass

from .context import Bench
from .data import WrongAnswerError
from .product import Database, peak_bytes, private_bytes
from .report import megabytes, seconds

# The large row has so many times the server's keys, and a quarter of that for the client.
FACTOR = 16
# In cents, and so wide that values are rounded to twelve bits, as most are.
MOST_SPEND = 50_000
# The roles, by their grants.
EXACT, NOISY = "auditor", "agency"
KEY = "left(md5(n::text), 8) || '.' || n || '@example.org'"


@dataclass(frozen=True)
class Run:
    seconds: float
    bytes: int
    round_trips: int
    client_memory: int
    server_memory: int


def create_roles(database: Database) -> None:
    for role in (EXACT, NOISY):
        if not database.column("SELECT 1 FROM pg_roles WHERE rolname = %s", role):
            database.run(f"CREATE ROLE {role} LOGIN; ALTER ROLE {role} SET psi.threads = 1")
            database.run(f"SELECT psi.confine('{role}')")


class Sales:
    """The table `sales`, its index and two grants, and a file of the client's keys."""

    def __init__(self, bench: Bench, keys: int, store: str) -> None:
        self.database, self.keys, self.file = bench.database, keys, bench.scratch / "asked.txt"
        self.truth: dict[str, int] = {}
        run = self.database.run
        run("DROP TABLE IF EXISTS sales")
        run(
            f"CREATE TABLE sales AS SELECT n, {KEY} AS email, "
            f"(n * 7919 % {MOST_SPEND})::int AS spend FROM generate_series(0::bigint, {keys - 1}) n"
        )
        self.database.use_threads(2)
        run(
            "CREATE INDEX spending ON sales USING psi (email) INCLUDE (spend) "
            f"WITH (store = '{store}', max_join_bytes = 0)"
        )
        create_roles(self.database)
        grant = "SELECT psi.grant('spending', '{}', '{{count,sum}}', keys_per_day => NULL, {})"
        run(grant.format(EXACT, "exact => true"))
        bounds = json.dumps({"spend": [0, MOST_SPEND]})
        noise = f"epsilon => 1, epsilon_per_month => 1000, bounds => '{bounds}', capacity => {keys}"
        run(grant.format(NOISY, noise))
        run("CHECKPOINT")

    def ask_about(self, count: int) -> None:
        """So many keys, of which half match."""
        first = max(0, self.keys - (count + 1) // 2)
        sql = f"COPY (SELECT {KEY} FROM generate_series({first}, {first + count - 1}) n) TO STDOUT"
        with self.database.connection.cursor().copy(sql) as rows, self.file.open("wb") as file:
            file.writelines(rows)
        for kind, total in [("count", "count(*)"), ("sum", "sum(spend)")]:
            sql = f"SELECT {total} FROM sales WHERE n BETWEEN {first} AND {first + count - 1}"
            self.truth[kind] = self.database.column(sql)[0]

    def query(self, kind: str, role: str, protocol: str, *, samples_memory: bool = False) -> Run:
        command = [os.environ["PSI_COMMAND"], kind, "spending", str(self.file), "--stats"]
        command += ["-d", f"user={role}", "--protocol", protocol, "--threads", "1"]
        command += ["--columns", "spend"] if kind == "sum" else []
        started, client, server = time.perf_counter(), 0, 0
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
            while samples_memory and process.poll() is None:
                sql = "SELECT pid FROM pg_stat_activity WHERE usename = %s"
                server = max([server, *map(private_bytes, self.database.column(sql, role))])
                client = max(client, peak_bytes(process.pid))
                time.sleep(0.02)
            answer, errors = process.communicate()
        elapsed = time.perf_counter() - started
        if process.returncode != 0:
            raise RuntimeError(errors)
        # Noise passes twenty times its scale in two answers of a thousand million.
        allowed = 0 if role == EXACT else 20 * (MOST_SPEND if kind == "sum" else 1)
        if abs(int(answer) - self.truth[kind]) > allowed:
            raise WrongAnswerError(f"{protocol} gave {answer.strip()}, not {self.truth[kind]}")
        stats = json.loads(errors.splitlines()[-1])
        traffic = stats["bytes_sent"] + stats["bytes_received"]
        return Run(elapsed, traffic, stats["round_trips"], client, server)

    def in_turn(self, runs: int, kind: str) -> list[Run]:
        """By `vole` under epsilon, by `vole` exactly, and by `shares`: the middle run of each."""
        ways = [(NOISY, "vole"), (EXACT, "vole"), (EXACT, "shares")]
        rounds = [[self.query(kind, *way) for way in ways] for _ in range(runs)]
        return [middle(list(each)) for each in zip(*rounds, strict=True)]


def middle(runs: list[Run]) -> Run:
    median = statistics.median_low(run.seconds for run in runs)
    return next(run for run in runs if run.seconds == median)


def compare(
    bench: Bench, name: str, runs: list[Run], at_most_mb: float, at_most_time: float | None = None
) -> None:
    report, (noisy, exact, shares) = bench.report, runs
    if at_most_time is None:
        report.figure(name, seconds(noisy.seconds), f"shares {seconds(shares.seconds)}")
    else:
        report.costs(name, noisy.seconds, "shares", shares.seconds, at_most_time)
    report.size("    traffic", noisy.bytes, at_most_mb, f"shares {megabytes(shares.bytes)}")
    report.figure("    round trips", str(noisy.round_trips), f"shares {shares.round_trips}")
    report.figure("    exact, by vole", seconds(exact.seconds), megabytes(exact.bytes))


def aggregates_section(bench: Bench) -> None:
    sales = Sales(bench, 3, "bins")
    sales.ask_about(3)
    compare(bench, "3 x 3, sum", sales.in_turn(bench.runs, "sum"), 1)

    keys, few = bench.data.server_keys, bench.data.client_keys
    sales = Sales(bench, keys, "bins")
    sales.ask_about(few)
    compare(bench, f"{keys:,} x {few:,}, sum", sales.in_turn(bench.runs, "sum"), 30, 2)
    # By `shares` each of these takes a minute or more, so they are run once.
    sales.ask_about(keys)
    compare(bench, f"{keys:,} a side, count", sales.in_turn(1, "count"), 110)
    compare(bench, f"{keys:,} a side, sum", sales.in_turn(1, "sum"), 220, 0.5)


def large_aggregates_section(bench: Bench) -> None:
    """The same sum under epsilon at two sizes, in the same proportion."""
    report, runs = bench.report, []
    for keys in (bench.data.server_keys, FACTOR * bench.data.server_keys):
        sales = Sales(bench, keys, "filter")
        sales.ask_about(keys // 4)
        runs.append(sales.query("sum", NOISY, "vole", samples_memory=True))
    small, large = runs
    name = f"{sales.keys:,} x {sales.keys // 4:,}, sum"
    report.costs(name, large.seconds, "small", small.seconds, 1.25 * FACTOR)
    report.figure("    traffic", megabytes(large.bytes), f"small {megabytes(small.bytes)}")
    for side, own, of_small in [
        ("client's peak", large.client_memory, small.client_memory),
        ("backend's private", large.server_memory, small.server_memory),
    ]:
        report.size(f"    {side} memory", own, 400, f"small {megabytes(of_small)}")
