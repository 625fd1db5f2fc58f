"""One query on several connections: its processor time, and what that means for larger sets."""

import json
import os
import subprocess
import time

from .aggregates import MOST_SPEND, NOISY, Sales
from .context import Bench
from .data import WrongAnswerError
from .report import megabytes, seconds
from .whole import SAMPLE_SECONDS, WholeRun, backends_seconds, children_seconds, status

# For each query, each side has so many times the server's usual keys.
QUERIES = [("intersect", "intersect", 16), ("sum", "sum, epsilon", 4)]
JOBS = (1, 2, 4, 16)
MOST_GROWTH = 1.2
PROJECTED_KEYS, PROJECTED_CORES, GOAL_MINUTES = 10**9, 32, 5


def jobs_section(bench: Bench) -> None:
    for kind, title, factor in QUERIES:
        measure(bench, kind, title, factor * bench.data.server_keys)


def measure(bench: Bench, kind: str, title: str, keys: int) -> None:
    report, sales = bench.report, Sales(bench, keys, "filter")
    sales.ask_about(keys)
    bench.database.use_threads(1)
    bench.database.run(
        "SELECT psi.grant('spending', 'partner', '{intersect}', keys_per_day => NULL)"
    )
    # Its work would count as the server's.
    bench.database.run("ALTER TABLE sales SET (autovacuum_enabled = off)")
    bench.database.run("VACUUM sales")
    bench.database.run("CHECKPOINT")
    rounds = [[run(sales, kind, jobs) for jobs in JOBS] for _ in range(bench.runs)]
    (_, one), *others = runs = [
        sorted(each, key=lambda run: run[1].processor_seconds)[len(each) // 2]
        for each in zip(*rounds, strict=True)
    ]
    name, base = f"{keys:,} a side, {title}", one.processor_seconds
    report.figure(name, seconds(base), f"processor; {megabytes(one.bytes)}")
    for jobs, (parts, each) in zip(JOBS[1:], others, strict=True):
        name = f"    {jobs} jobs, in {parts} part{'s' * (parts > 1)}"
        report.costs(name, each.processor_seconds, "one", base, MOST_GROWTH)
    project(bench, keys, runs[-1][1])


def project(bench: Bench, keys: int, measured: WholeRun) -> None:
    """As if the time a key stayed the same, all cores were busy, and the network kept up."""
    scale, busier = PROJECTED_KEYS / keys, max(measured.client_seconds, measured.server_seconds)
    duration, traffic = busier * scale / PROJECTED_CORES, measured.bytes * scale
    minutes, beside = duration / 60, f"on {PROJECTED_CORES} cores a side"
    bench.report.at_most(
        "    projection: 10^9 a side",
        f"{minutes:.1f} min",
        beside,
        minutes / GOAL_MINUTES,
        f"{GOAL_MINUTES} min",
        minutes <= GOAL_MINUTES,
    )
    rate = f"{8 * traffic / duration / 1e9:.1f} Gbit/s in that time"
    bench.report.figure("    projection: its traffic", f"{traffic / 1e9:,.0f} GB", rate)


def run(sales: Sales, kind: str, jobs: int) -> tuple[int, WholeRun]:
    """How many parts it had, and what it cost with one thread a side for each."""
    database, role = sales.database, NOISY if kind == "sum" else "partner"
    postmaster = int(status(database.connection.info.backend_pid)[1])
    command = [os.environ["PSI_COMMAND"], kind, "spending", str(sales.file), "-d", f"user={role}"]
    command += ["--protocol", "vole", "--jobs", str(jobs), "--threads", "1", "--stats"]
    command += ["--columns", "spend"] if kind == "sum" else []
    started, client, server = time.perf_counter(), children_seconds(), backends_seconds(postmaster)
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    elapsed = time.perf_counter() - started
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    while database.column("SELECT 1 FROM pg_stat_activity WHERE usename = %s", role):
        time.sleep(SAMPLE_SECONDS)
    # A backend leaves that view a moment before its time is added to its parent's.
    time.sleep(0.2)
    client, server = children_seconds() - client, backends_seconds(postmaster) - server
    if not is_right(sales, kind, done.stdout):
        raise WrongAnswerError(f"{kind} with {jobs} jobs gave a wrong answer")
    stats = json.loads(done.stderr.splitlines()[-1])
    traffic = stats["bytes_sent"] + stats["bytes_received"]
    return stats["parts"], WholeRun(stats["protocol"], elapsed, client, server, traffic)


def is_right(sales: Sales, kind: str, answer: str) -> bool:
    if kind == "sum":
        # Noise passes twenty times its scale in two answers of a thousand million.
        return abs(int(answer) - sales.truth["sum"]) <= 20 * MOST_SPEND
    # The file has the keys that match first.
    return answer.splitlines() == sales.file.read_text().splitlines()[: sales.truth["count"]]
