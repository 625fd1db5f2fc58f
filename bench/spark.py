"""Two large sets through Spark, with two executor processes, beside the command."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from pgpsi.spark import Index

from .context import Bench
from .data import WrongAnswerError
from .product import peak_bytes
from .report import megabytes, seconds
from .vole import FACTOR, Sets
from .whole import WholeRun, backends_seconds, run_whole, status

SAMPLE_SECONDS = 0.1


class Workers:
    """The Python processes under a Spark. No parent counts their time, so they are watched."""

    def __init__(self, spark: SparkSession) -> None:
        gateway: Any = spark.sparkContext._gateway
        self.java = int(gateway.proc.pid)
        self.ticks: dict[int, int] = {}
        self.peak = 0

    def seconds(self) -> float:
        """Their processor time so far."""
        for pid in descendants(self.java):
            with suppress(OSError):
                if Path(f"/proc/{pid}/exe").samefile(sys.executable):
                    self.ticks[pid] = sum(map(int, status(pid)[11:13]))
                    self.peak = max(self.peak, peak_bytes(pid))
        return sum(self.ticks.values()) / os.sysconf("SC_CLK_TCK")

    @contextmanager
    def watched(self) -> Iterator[None]:
        def watch() -> None:
            while not done.wait(SAMPLE_SECONDS):
                self.seconds()

        done, watcher = threading.Event(), threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()


def descendants(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                children += map(int, (thread / "children").read_text().split())
    return [*children, *(other for child in children for other in descendants(child))]


@contextmanager
def local_cluster(scratch: Path) -> Iterator[SparkSession]:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    builder = SparkSession.builder.master("local-cluster[2,1,1024]")
    for name, value in {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.master.rest.enabled": "false",
        "spark.local.dir": str(scratch / "spark"),
    }.items():
        builder = builder.config(name, value)
    with builder.getOrCreate() as spark:
        yield spark


def through_spark(bench: Bench, workers: Workers, ask: Callable[[], Any]) -> tuple[Any, WholeRun]:
    database = bench.database
    postmaster = int(status(database.connection.info.backend_pid)[1])
    started, server = time.perf_counter(), backends_seconds(postmaster)
    client = workers.seconds() + time.thread_time()
    with workers.watched():
        answer = ask()
    client = workers.seconds() + time.thread_time() - client
    elapsed = time.perf_counter() - started
    while database.column("SELECT pid FROM pg_stat_activity WHERE usename = 'partner'"):
        time.sleep(SAMPLE_SECONDS)
    # A backend leaves that view just before it ends.
    time.sleep(5 * SAMPLE_SECONDS)
    server = backends_seconds(postmaster) - server
    return answer, WholeRun("vole", elapsed, client, server, 0, workers.peak)


def fingerprint(df: DataFrame) -> tuple[Any, ...]:
    return tuple(df.selectExpr("count(*)", "bit_xor(xxhash64(email))").collect()[0])


def measure(bench: Bench) -> None:
    report, counted = bench.report, bench.scratch / "count.txt"
    sets = Sets.of_size(bench, FACTOR * bench.data.server_keys)
    command = {
        "intersect": sets.ours("intersect", "vole"),
        "count": run_whole(bench, "count", "vole", sets.asked, counted),
    }
    with local_cluster(bench.scratch) as spark:
        asked, joined = (
            spark.read.csv(str(file), "email string", header=True)
            for file in (sets.asked, bench.scratch / "joined.csv")
        )
        index, workers = Index("user=partner", "members"), Workers(spark)
        matches, intersect = through_spark(bench, workers, lambda: index.intersect(asked))
        if fingerprint(matches) != fingerprint(joined):
            raise WrongAnswerError("Spark's intersection is not that of plain SQL")
        matches.unpersist()
        number, count = through_spark(bench, workers, lambda: index.count(asked))
    if not number == int(counted.read_text()) == len(sets.joined):
        raise WrongAnswerError(f"a count is not the {len(sets.joined)} expected")
    if workers.peak == 0:
        raise RuntimeError("no Python worker was seen")

    for kind, ours in [("intersect", intersect), ("count", count)]:
        theirs = command[kind]
        name = f"{kind}, time outside the JVM"
        report.costs(name, ours.processor_seconds, "command", theirs.processor_seconds, 2)
        ratio = ours.client_seconds / theirs.client_seconds
        beside = f"{ratio:.2f}x of {seconds(theirs.client_seconds)}"
        report.figure("    Python's part", seconds(ours.client_seconds), beside)
        beside = f"command {seconds(theirs.seconds)}"
        report.figure("    by the clock", seconds(ours.seconds), beside)
        beside = f"command {megabytes(theirs.client_memory)}"
        report.size("    a Python worker's peak", ours.client_memory, 500, beside)
