"""What is measured, and the target for each figure."""

import subprocess
import time
from collections.abc import Callable
from functools import partial

from .aggregates import aggregates_section, large_aggregates_section
from .comparison import comparison_section
from .context import CHANGES, Bench
from .data import Data, label
from .files import files_section
from .foreign import Partner
from .jobs import jobs_section
from .product import Product, in_turn, median
from .profile import profile_section
from .report import kilobytes, megabytes, seconds
from .reports import reports_section
from .scale import scale_section
from .vole import vole_large_section, vole_section
from .writes import upkeep_section

SINGLE_ROWS = 20_000


def filter_section(bench: Bench) -> None:
    report, peer, ours = bench.report, bench.openmined, bench.product()
    definition = "(email) WITH (normalize = 'email', store = 'filter')"
    build, two = in_turn(
        min(bench.runs, 3), lambda: ours.build(definition), lambda: ours.build(definition, 2)
    )
    report.faster("build", build, "OpenMined", peer.setup_seconds, 7)
    report.faster("build, two threads", two, "one thread", build, 1.7)
    report.figure("stored", megabytes(ours.state("bytes")))

    ours.forget_cache()
    first = ours.query("intersect", "filter")
    report.figure("first query", seconds(first.seconds))
    theirs = peer.download_bytes + peer.query.bytes
    report.size("first query, traffic", first.bytes, 7, f"OpenMined {megabytes(theirs)}")
    cached = median(bench.runs, lambda: ours.query("intersect", "filter"))
    report.faster("cached query", cached.seconds, "OpenMined", peer.query.seconds, 6)
    beside = f"OpenMined {megabytes(peer.query.bytes)}"
    report.size("cached query, traffic", cached.bytes, 0.37, beside)
    ours.change(CHANGES)
    changed = ours.query("intersect", "filter")
    report.figure(f"after {CHANGES:,} changes", seconds(changed.seconds))
    report.size(f"after {CHANGES:,} changes, traffic", changed.bytes, 0.45)


def bins_section(bench: Bench) -> None:
    report, peer, ours = bench.report, bench.openmined, bench.product()
    apsi = bench.measure_apsi(labeled=False)
    build = ours.build("(email) WITH (normalize = 'email', store = 'filter,bins')")
    report.faster("build, filter and bins", build, "APSI", apsi.setup_seconds if apsi else None, 2)
    report.size("stored", ours.state("bytes"), 140)

    merged = median(bench.runs, lambda: ours.query("intersect", "bins"))
    report.faster("intersect", merged.seconds, "APSI", apsi.query.seconds if apsi else None, 10)
    report.faster("intersect", merged.seconds, "OpenMined", peer.query.seconds, 2)
    report.size("traffic", merged.bytes, 3.3, f"APSI {megabytes(apsi.query.bytes)}" if apsi else "")
    report.size("backend's private memory", ours.backend_memory("intersect", "bins"), 200)

    def timed(threads: int = 1) -> float:
        return ours.query("intersect", "bins", threads).seconds

    one, two = in_turn(3 * bench.runs, timed, lambda: timed(2))
    report.faster("intersect, two threads", two, "one thread", one, 1.5)

    counts = []

    def with_changes() -> float:
        ours.change(CHANGES)
        elapsed = timed()
        # On a small table the worker may have merged them.
        counts.append(ours.state("pending"))
        ours.database.run("SELECT psi.merge('members')")
        return elapsed

    without, pending = in_turn(2 * bench.runs, timed, with_changes)
    report.costs(f"{min(counts):,} changes pending", pending, "merged", without, 1.3)


def small_section(bench: Bench) -> None:
    report, ours = bench.report, bench.product()
    ours.build("(email) WITH (normalize = 'email')", threads=2)
    ours.forget_cache()
    ours.query("intersect", "filter")
    middle = bench.data.client_keys // 2
    for count in (1, 256):
        ours.ask_about(bench.data.client[max(0, middle - 1 - count // 2) :][:count])
        for protocol in ("filter", "bins"):
            query = median(bench.runs, partial(ours.query, "intersect", protocol))
            report.figure(
                f"{protocol}, {count} of them", seconds(query.seconds), kilobytes(query.bytes)
            )


def join_section(bench: Bench) -> None:
    report, ours = bench.report, bench.product()
    apsi = bench.measure_apsi(labeled=True)
    build = ours.build("(email) INCLUDE (label) WITH (normalize = 'email', store = 'filter,bins')")
    report.faster("build", build, "APSI", apsi.setup_seconds if apsi else None, 10)
    report.figure("stored", megabytes(ours.state("bytes")))
    join = median(bench.runs, lambda: ours.query("join", "bins"))
    report.faster("join", join.seconds, "APSI", apsi.query.seconds if apsi else None, 10)
    beside = f"APSI {megabytes(apsi.query.bytes)}" if apsi else ""
    report.figure("traffic", megabytes(join.bytes), beside)
    report.size("backend's private memory", ours.backend_memory("join", "bins"), 200)


def sql_section(bench: Bench) -> None:
    report, ours = bench.report, bench.product()
    ours.build("(email) INCLUDE (label) WITH (normalize = 'email')", threads=2)
    partner = Partner(ours)
    sql, command = in_turn(2 * bench.runs, partner.join, lambda: ours.query("join", "bins").seconds)
    report.costs("JOIN", sql, "pgpsi", command, 1.2)

    rows = bench.data.server_keys
    repeated = partner.join_many(rows, distinct=False)
    report.figure(f"{rows:,} local rows, few keys", seconds(repeated.seconds))
    report.figure("    written to temporary files", megabytes(repeated.temporary_bytes))
    report.size("    backend's private memory", repeated.private_bytes, 100)
    distinct = partner.join_many(rows, distinct=True)
    report.figure(f"{rows:,} local rows, all keys", seconds(distinct.seconds))
    report.figure("    backend's private memory", megabytes(distinct.private_bytes))


def shares_section(bench: Bench) -> None:
    report, peer, ours = bench.report, bench.openmined, bench.product()
    report.figure(
        "build", seconds(ours.build("(email) INCLUDE (spend) WITH (normalize = 'email')"))
    )
    total = median(bench.runs, lambda: ours.query("sum", "shares"))
    pepsi = ours.query("sum", "pepsi")
    report.faster("sum", total.seconds, "pepsi", pepsi.seconds, 100)
    report.costs("sum", total.seconds, "OpenMined", peer.query.seconds, 1.5)
    report.size("sum, traffic", total.bytes, 18, f"pepsi {megabytes(pepsi.bytes)}")
    count = median(bench.runs, lambda: ours.query("count", "shares"))
    report.figure("count", seconds(count.seconds))
    report.size("count, traffic", count.bytes, 15)
    report.number("round trips", total.round_trips, 25)
    ours.database.run("SELECT psi.grant('members', 'partner', '{sum}', min_count => 2)")
    report.number("round trips with min_count", ours.query("sum", "shares").round_trips, 25)


def ot_section(bench: Bench) -> None:
    report, keys = bench.report, bench.data.server_keys
    ours = Product(bench.database, Data(keys, keys), bench.scratch)
    ours.build("(email) WITH (normalize = 'email', store = 'filter')", threads=2)
    query = median(bench.runs, lambda: ours.query("intersect", "ot"))
    report.costs("intersect", query.seconds, "OpenMined", bench.openmined.query.seconds, 3)
    report.figure("traffic", megabytes(query.bytes))
    report.figure("backend's private memory", megabytes(ours.backend_memory("intersect", "ot")))


def writes_section(bench: Bench) -> None:
    database = bench.database
    database.run("DROP TABLE IF EXISTS people")
    database.use_threads(1)
    keys = bench.data.server[: bench.data.server_keys // 4]
    rows = "".join(f"{key}\t{label(key)}\n" for key in keys).encode()
    single_rows = min(SINGLE_ROWS, len(keys))
    script = bench.scratch / "insert.sql"
    script.write_text("INSERT INTO written VALUES (md5(random()::text) || '@example.org', 'x');\n")

    def copy() -> None:
        with database.connection.cursor().copy("COPY written FROM STDIN") as stream:
            stream.write(rows)

    def insert() -> None:
        command = ["pgbench", "--no-vacuum", "--protocol=prepared", f"--file={script}"]
        subprocess.run([*command, f"--transactions={single_rows}"], capture_output=True, check=True)

    def timed(write: Callable[[], None], index: str) -> float:
        database.run("CREATE TABLE written (email text, label text)")
        database.run(f"CREATE INDEX ON written USING {index}")
        database.run("VACUUM")
        database.run("CHECKPOINT")
        started = time.perf_counter()
        write()
        elapsed = time.perf_counter() - started
        database.run("DROP TABLE written")
        return elapsed

    for name, write, at_most in [
        (f"COPY of {len(keys):,} rows", copy, 1.5),
        (f"{single_rows:,} single-row transactions", insert, 2),
    ]:
        indexes = ("psi (email) WITH (normalize = 'email')", "btree (email)")
        psi, btree = in_turn(bench.runs, *(partial(timed, write, index) for index in indexes))
        bench.report.costs(name, psi, "btree", btree, at_most)


def spark_section(bench: Bench) -> None:
    # No other section needs Spark.
    from .spark import measure

    measure(bench)


SECTIONS: dict[str, tuple[str, Callable[[Bench], None]]] = {
    "filter": ("filter: one download, then cached queries", filter_section),
    "writes": ("Writing through the index", writes_section),
    "upkeep": ("WAL, storage and queries under steady writes", upkeep_section),
    "bins": ("bins: no download", bins_section),
    "small": ("A few keys, with the filter cached", small_section),
    "join": ("bins: join, 16 bytes a key", join_section),
    "sql": ("JOIN with a foreign table", sql_section),
    "shares": ("shares: count, and sum of a bigint", shares_section),
    "vole": ("vole: as many keys as the server has, from file to file", vole_section),
    "aggregates": ("vole: counts and sums under epsilon", aggregates_section),
    "reports": ("Reports, with an eighth as many keys as the index", reports_section),
    "large-aggregates": ("vole: sixteen times the keys, under epsilon", large_aggregates_section),
    "ot": ("ot: as many keys as the server has, beside the peer's small query", ot_section),
    "profile": ("Where the time goes", profile_section),
    "files": ("A large file", files_section),
    "scale": ("Sixteen times the keys", scale_section),
    "large-vole": ("vole: sixteen times the keys on both sides", vole_large_section),
    "jobs": ("One query on several connections", jobs_section),
    "spark": ("Spark: sixteen times the keys on both sides", spark_section),
    "comparison": ("All protocols, and the papers' own traffic", comparison_section),
}
