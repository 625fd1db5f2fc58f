"""Two large sets, from CSV file to CSV output, beside SecretFlow."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from .context import Bench
from .data import ROWS, Data, WrongAnswerError
from .product import Product
from .report import Report, megabytes, seconds
from .secretflow import SecretFlow
from .whole import WholeRun, run_whole

FACTOR = 16
# The least store, since the protocols measured here read only the entries.
DEFINITION = "(email) INCLUDE (label) WITH (normalize = 'email', store = 'filter')"


@dataclass(frozen=True)
class Sets:
    """The index `members`, a file of as many keys of which half match, and plain SQL's answer."""

    bench: Bench
    asked: Path
    joined: pl.DataFrame

    @classmethod
    def of_size(cls, bench: Bench, keys: int) -> "Sets":
        Product(bench.database, Data(keys, 1), bench.scratch).build(DEFINITION, threads=2)
        asked, joined = bench.scratch / "asked.csv", bench.scratch / "joined.csv"
        listed = f"SELECT email FROM ({ROWS % (keys // 2, keys // 2 + keys)}) listed"
        export(bench, listed, asked)
        export(bench, f"SELECT email, label FROM people JOIN ({listed}) l USING (email)", joined)
        return cls(bench, asked, sorted_rows(joined))

    def ours(self, kind: str, protocol: str) -> WholeRun:
        run = partial(run_whole, self.bench, kind, protocol, self.asked)
        return self.checked("pgpsi", run, ["email", "label"] if kind == "join" else ["email"])

    def checked(self, system: str, run: Callable[[Path], WholeRun], columns: list[str]) -> WholeRun:
        answer = self.bench.scratch / "answer.csv"
        answer.unlink(missing_ok=True)
        figures = run(answer)
        if not (rows := sorted_rows(answer)).equals(self.joined.select(columns)):
            expected = len(self.joined)
            raise WrongAnswerError(f"{system} gave {len(rows)} rows, not the {expected} expected")
        return figures


def export(bench: Bench, query: str, path: Path) -> None:
    cursor = bench.database.connection.cursor()
    with (
        cursor.copy(f"COPY ({query}) TO STDOUT (FORMAT csv, HEADER)") as rows,
        path.open("wb") as out,
    ):
        out.writelines(rows)


def sorted_rows(path: Path) -> pl.DataFrame:
    return pl.read_csv(path, infer_schema=False).sort("email")


def medians(runs: int, measures: dict[str, Callable[[], WholeRun]]) -> dict[str, WholeRun]:
    """Each one's median run by processor time. They take turns, so that a slow spell of the
    machine spoils no ratio."""
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(runs)]

    def middle(name: str) -> WholeRun:
        ordered = sorted((done[name] for done in rounds), key=lambda run: run.processor_seconds)
        return ordered[len(ordered) // 2]

    return {name: middle(name) for name in measures}


def report_sides(report: Report, run: WholeRun) -> None:
    beside = f"server {seconds(run.server_seconds)}"
    report.figure("    the client's part", seconds(run.client_seconds), beside)
    report.figure("    by the clock", seconds(run.seconds))


def vole_section(bench: Bench) -> None:
    report, peer = bench.report, SecretFlow.find()
    sets, table = Sets.of_size(bench, bench.data.server_keys), bench.scratch / "table.csv"
    measures: dict[str, Callable[[], WholeRun]] = {
        "intersect": partial(sets.ours, "intersect", "vole"),
        "join": partial(sets.ours, "join", "vole"),
        "ot": partial(sets.ours, "intersect", "ot"),
    }
    if peer is not None:
        export(bench, "SELECT email FROM people", table)
        intersect = partial(peer.intersect, sets.asked, table)
        measures["peer"] = partial(sets.checked, "SecretFlow", intersect, ["email"])
    runs = medians(bench.runs, measures)
    ours, join, ot, theirs = runs["intersect"], runs["join"], runs["ot"], runs.get("peer")
    time, their_time = ours.processor_seconds, theirs.processor_seconds if theirs else None
    report.faster("intersect, both sides' time", time, "SecretFlow", their_time, 6)
    report_sides(report, ours)
    beside = f"SecretFlow {megabytes(theirs.bytes)}" if theirs else ""
    report.size("    traffic", ours.bytes, 33, beside)
    report.figure("    by ot", seconds(ot.processor_seconds), megabytes(ot.bytes))
    if theirs:
        report.figure("    SecretFlow by the clock", "", seconds(theirs.seconds))
    report.costs("join, 16 bytes a key", join.processor_seconds, "intersect", time, 1.5)
    report_sides(report, join)
    report.size("    traffic", join.bytes, 60)


def vole_large_section(bench: Bench) -> None:
    def measure(keys: int, runs: int) -> WholeRun:
        intersect = partial(Sets.of_size(bench, keys).ours, "intersect", "vole")
        return medians(runs, {"intersect": intersect})["intersect"]

    report, keys = bench.report, bench.data.server_keys
    small, large = measure(keys, bench.runs), measure(FACTOR * keys, min(bench.runs, 3))
    name = "intersect, both sides' time"
    report.costs(name, large.processor_seconds, "small", small.processor_seconds, 20)
    report_sides(report, large)
    report.figure("    traffic", megabytes(large.bytes), f"small {megabytes(small.bytes)}")
    beside = f"small {megabytes(small.server_memory)}"
    report.size("    backend's private memory", large.server_memory, 200, beside)
    beside = f"small {megabytes(small.client_memory)}"
    report.figure("    the command's memory", megabytes(large.client_memory), beside)
