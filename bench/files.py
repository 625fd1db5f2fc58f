"""A file of ten million rows, beside one of a tenth as many."""

import json
import os
import resource
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from .context import Bench
from .data import FULL_KEYS_LOG2, email, require_answer
from .product import peak_bytes
from .report import megabytes, seconds

FULL_ROWS = 10_000_000
FACTOR = 10
# Sorting, and tables that outgrow the processor's caches, cost a little more than the factor.
MOST_TIME_RATIO = 13
MOST_MEMORY_MB = 1500

NUMBER = "substring(email FROM '[0-9]+(?=@)')::bigint"
ANSWERS = {
    "intersect": f"'Lead ' || {NUMBER} || ',' || email || ',2025-04-03'",
    "join": f"'Lead ' || {NUMBER} || ',' || email || ',2025-04-03,' || label",
    "count": "count(*)::text",
}


@dataclass(frozen=True)
class Run:
    protocol: str
    seconds: float
    processor_seconds: float
    memory: int


def write_file(path: Path, numbers: range) -> None:
    with path.open("w") as file:
        file.write("name,email,seen\n")
        file.writelines(f"Lead {number},{email(number)},2025-04-03\n" for number in numbers)


def processor_seconds() -> float:
    """Of the child processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(bench: Bench, kind: str, protocol: str, file: Path, numbers: range) -> Run:
    answer, memory = bench.scratch / "answer.csv", 0
    command = [os.environ["PSI_COMMAND"], kind, "members", str(file), "-d", "user=partner"]
    command += ["--protocol", protocol, "--threads", "1", "--output", str(answer), "--stats"]
    command += ["--cache-dir", str(bench.scratch / "cache")]
    started, used = time.perf_counter(), processor_seconds()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            memory = max(memory, peak_bytes(process.pid))
            time.sleep(0.01)
        elapsed, (_, messages) = time.perf_counter() - started, process.communicate()
    if process.returncode != 0:
        raise RuntimeError(messages)
    sql = f"SELECT {ANSWERS[kind]} FROM people WHERE {NUMBER} BETWEEN %s AND %s"
    rows = answer.read_text().splitlines()[0 if kind == "count" else 1 :]
    require_answer("pgpsi", rows, bench.database.column(sql, numbers[0], numbers[-1]))
    stats = json.loads(messages.splitlines()[-1])
    return Run(stats["protocol"], elapsed, processor_seconds() - used, memory)


def files_section(bench: Bench) -> None:
    report, keys = bench.report, bench.data.server_keys
    rows = FULL_ROWS * keys >> FULL_KEYS_LOG2
    bench.product().build("(email) INCLUDE (label) WITH (normalize = 'email', store = 'filter')")
    # A twentieth of each file matches.
    large, small = [
        (bench.scratch / f"{count}.csv", range(keys - count // 20, keys - count // 20 + count))
        for count in (rows, rows // FACTOR)
    ]
    write_file(*large)
    write_file(*small)
    report.figure(f"{rows:,} rows", megabytes(large[0].stat().st_size))
    for kind in ANSWERS:
        whole = run(bench, kind, "auto", *large)
        tenth = run(bench, kind, whole.protocol, *small)
        name = f"{kind}, by {whole.protocol}"
        report.figure(name, seconds(whole.seconds), f"a tenth {seconds(tenth.seconds)}")
        ours, base = whole.processor_seconds, tenth.processor_seconds
        report.costs("    the command's processor time", ours, "a tenth", base, MOST_TIME_RATIO)
        beside = f"a tenth {megabytes(tenth.memory)}"
        report.size("    the command's memory", whole.memory, MOST_MEMORY_MB, beside)
    large[0].unlink()
    small[0].unlink()
