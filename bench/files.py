"""A file of ten million rows, beside one of a tenth as many, and beside itself as Parquet."""

import os
import subprocess
from pathlib import Path

import polars as pl

from .context import Bench
from .data import FULL_KEYS_LOG2, email, require_answer
from .report import megabytes, seconds
from .whole import WholeRun, children_seconds, run_whole

FULL_ROWS = 10_000_000
FACTOR = 10
# Sorting, and tables that outgrow the processor's caches, cost a little more than the factor.
MOST_TIME_RATIO = 13
MOST_MEMORY_MB = 400
# The peak is the protocol's, after the file is read. The Parquet reader's code adds some 2 MB.
MEMORY_TOLERANCE = 1.01

NUMBER = "substring(email FROM '[0-9]+(?=@)')::bigint"
ANSWERS = {
    "intersect": f"'Lead ' || {NUMBER} || ',' || email || ',2025-04-03'",
    "join": f"'Lead ' || {NUMBER} || ',' || email || ',2025-04-03,' || label",
    "count": "count(*)::text",
    "sum": "sum(spend)::text",
}


def write_file(path: Path, numbers: range) -> None:
    with path.open("w") as file:
        file.write("name,email,seen\n")
        file.writelines(f"Lead {number},{email(number)},2025-04-03\n" for number in numbers)


def run(bench: Bench, kind: str, protocol: str, file: Path, numbers: range) -> WholeRun:
    answer = bench.scratch / "answer.csv"
    figures = run_whole(bench, kind, protocol, file, answer)
    sql = f"SELECT {ANSWERS[kind]} FROM people WHERE {NUMBER} BETWEEN %s AND %s"
    rows = answer.read_text().splitlines()[0 if kind in ("count", "sum") else 1 :]
    require_answer("pgpsi", rows, bench.database.column(sql, numbers[0], numbers[-1]))
    return figures


def reading_seconds(kind: str, file: Path) -> float:
    """Processor time for the keys alone: the command reads them all, and then finds that the
    protocol cannot answer. In a whole query the protocol's time would drown the difference."""
    protocol = "garbled_bloom" if kind != "intersect" else "shares"
    command = [os.environ["PSI_COMMAND"], kind, "members", str(file), "-d", "user=partner"]
    command += ["--columns", "spend"] if kind == "sum" else []
    used = children_seconds()
    done = subprocess.run([*command, "--protocol", protocol], capture_output=True, text=True)
    if "cannot answer" not in done.stderr:
        raise RuntimeError(done.stderr)
    return children_seconds() - used


def files_section(bench: Bench) -> None:
    report, keys = bench.report, bench.data.server_keys
    rows = FULL_ROWS * keys >> FULL_KEYS_LOG2
    options = "normalize = 'email', store = 'filter'"
    bench.product().build(f"(email) INCLUDE (label, spend) WITH ({options})", threads=2)
    # A twentieth of each file matches.
    large, small = [
        (bench.scratch / f"{count}.csv", range(keys - count // 20, keys - count // 20 + count))
        for count in (rows, rows // FACTOR)
    ]
    write_file(*large)
    write_file(*small)
    parquet = large[0].with_suffix(".parquet")
    pl.scan_csv(large[0], try_parse_dates=True).sink_parquet(parquet)
    beside = f"Parquet {megabytes(parquet.stat().st_size)}"
    report.figure(f"{rows:,} rows", megabytes(large[0].stat().st_size), beside)
    for kind in ANSWERS:
        whole = run(bench, kind, "auto", *large)
        tenth = run(bench, kind, whole.protocol, *small)
        name = f"{kind}, by {whole.protocol}"
        report.figure(name, seconds(whole.seconds), f"a tenth {seconds(tenth.seconds)}")
        ours, base = whole.client_seconds, tenth.client_seconds
        report.costs("    the command's processor time", ours, "a tenth", base, MOST_TIME_RATIO)
        beside = f"a tenth {megabytes(tenth.client_memory)}"
        report.size("    the command's memory", whole.client_memory, MOST_MEMORY_MB, beside)
        typed = run(bench, kind, whole.protocol, parquet, large[1])
        beside, most = (
            f"CSV {megabytes(whole.client_memory)}",
            round(whole.client_memory * MEMORY_TOLERANCE / 1e6),
        )
        report.size("    its memory, from Parquet", typed.client_memory, most, beside)
        csv_seconds, parquet_seconds = (reading_seconds(kind, file) for file in (large[0], parquet))
        report.costs("    reading Parquet", parquet_seconds, "CSV", csv_seconds, 1)
    for file in (large[0], small[0], parquet):
        file.unlink()
