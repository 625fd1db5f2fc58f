"""Reports by `vole`, each against one ungrouped sum over the same keys and under the same grant."""

import csv
import json
import os
import subprocess
import time
from dataclasses import dataclass

from .aggregates import EXACT, KEY, MOST_SPEND, NOISY, Run, create_roles, middle
from .context import Bench
from .data import WrongAnswerError
from .report import megabytes, seconds

# The client has this part of the server's number of keys.
SHARE = 8


@dataclass(frozen=True)
class Shape:
    name: str
    options: tuple[str, ...] = ()
    # The same in SQL.
    group: str = "''"
    condition: str = "true"
    at_most: float | None = None


SHAPES = [
    Shape("one sum"),
    Shape("100 of the partner's groups", ("--by", "campaign"), "campaign", at_most=2),
    Shape("8 of the owner's groups", ("--by", "region"), "region", at_most=6),
    Shape(
        "a window of 0 to 14 days",
        ("--window", "sold_on=seen_on:0:14"),
        condition="sold_on BETWEEN seen_on AND seen_on + 14",
        at_most=10,
    ),
]


def set_up(bench: Bench) -> None:
    """The owner's `sales` and the partner's `exposures`, of which half match."""
    database, keys = bench.database, bench.data.server_keys
    first, regions = keys - keys // SHARE // 2, ", ".join(f"'r{n}'" for n in range(8))
    database.use_threads(2)
    database.run(f"""
        DROP TABLE IF EXISTS sales;
        CREATE TYPE region AS ENUM ({regions});
        CREATE TABLE sales (email text, spend int NOT NULL, region region NOT NULL, sold_on date);
        INSERT INTO sales
        SELECT {KEY}, n * 7919 % {MOST_SPEND}, ('r' || n % 8)::region,
            date '2026-11-01' + (n % 30)::int
        FROM generate_series(0::bigint, {keys - 1}) n;
        CREATE INDEX spending ON sales USING psi (email) INCLUDE (spend, region, sold_on)
            WITH (store = 'filter');
        CREATE TEMP TABLE exposures AS
        SELECT {KEY} AS email, 'c' || n % 100 AS campaign, date '2026-11-01' + n % 23 AS seen_on
        FROM generate_series({first}, {first + keys // SHARE - 1}) n
    """)
    create_roles(database)
    bounds = json.dumps({"spend": [0, MOST_SPEND]})
    noise = f"epsilon => 1, epsilon_per_month => 1000, bounds => '{bounds}', capacity => {keys}"
    for role, protection in [(EXACT, "exact => true"), (NOISY, noise)]:
        database.run(
            f"SELECT psi.grant('spending', '{role}', '{{count,sum}}', keys_per_day => NULL, "
            f"dimensions => '{{region,sold_on}}', {protection})"
        )
    database.run("CHECKPOINT")
    copy = database.connection.cursor().copy("COPY exposures TO STDOUT (FORMAT csv, HEADER)")
    with copy as rows, (bench.scratch / "exposures.csv").open("wb") as file:
        file.writelines(rows)


def plain_sql(bench: Bench, shape: Shape) -> dict[str, int]:
    sql = f"""SELECT {shape.group}::text, sum(spend) FROM exposures JOIN sales USING (email)
              WHERE {shape.condition} GROUP BY 1"""
    return dict(bench.database.connection.execute(sql).fetchall())


def ask(bench: Bench, role: str, shape: Shape, truth: dict[str, int]) -> Run:
    command = [os.environ["PSI_COMMAND"], "report", "spending", f"{bench.scratch}/exposures.csv"]
    command += ["-d", f"user={role}", "--protocol", "vole", "--threads", "1", "--stats"]
    started = time.perf_counter()
    done = subprocess.run(
        [*command, "--sum", "spend", *shape.options], capture_output=True, text=True, check=False
    )
    elapsed = time.perf_counter() - started
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    rows = {row.get(shape.group, ""): row for row in csv.DictReader(done.stdout.splitlines())}
    for group, total in truth.items():
        # Noise passes seven times its margin in one answer of a thousand million.
        allowed = 7 * int(rows[group].get("sum_spend_margin", 0))
        if abs(int(rows[group]["sum_spend"]) - total) > allowed:
            raise WrongAnswerError(f"{shape.name} gave {rows[group]}, not {total}")
    stats = json.loads(done.stderr.splitlines()[-1])
    return Run(elapsed, stats["bytes_sent"] + stats["bytes_received"], stats["round_trips"], 0, 0)


def reports_section(bench: Bench) -> None:
    set_up(bench)
    truths = {shape: plain_sql(bench, shape) for shape in SHAPES}
    for role, grant in [(NOISY, "epsilon"), (EXACT, "exact")]:
        rounds = [[ask(bench, role, *each) for each in truths.items()] for _ in range(bench.runs)]
        runs = [middle(list(each)) for each in zip(*rounds, strict=True)]
        for shape, run in zip(SHAPES, runs, strict=True):
            name = f"{grant}, {shape.name}"
            if shape.at_most is None:
                bench.report.figure(name, seconds(run.seconds))
            else:
                bench.report.costs(name, run.seconds, "one sum", runs[0].seconds, shape.at_most)
            bench.report.figure("    traffic", megabytes(run.bytes), f"{run.round_trips} trips")
