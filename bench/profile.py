"""Where the time of each fast protocol goes, by `perf`, and what some of it must cost."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .context import Bench
from .data import Data
from .product import Product, in_turn

SAMPLES_PER_SECOND = 2000
SIDES = ("pgpsi", "postgres")
# A sample belongs to the first part that matches its library and symbol.
PARTS = {
    "operating system": r"^\[kernel",
    "loading libraries": r"^ld-",
    "curve: multiplications": r"gls_lanes::words",
    "curve: the rest": r"gls_lanes|crrl::|crypto::group",
    "ring: transforms": r"tfhe_ntt::|seal::util::\w*ntt_neg",
    "ring: products": r"add_products",
    "ring: the rest": r"seal::|pgpsi_seal|crypto::(bgv|ring|random)|BinTable::read_row|chacha",
    "silent VOLE": r"crypto::silent",
    "key-value store": r"crypto::okvs",
    "masks and pieces": r"protocol::vole",
    "transfers and circuit": r"crypto::(ot|mpc)|aes::|papers::ot|protocol::shares",
    "sorting and placing": r"sort|binary_heap|placement|masks::|fetch_all|run::plan",
    "file, keys and hashes": r"csv_core|pgpsi(_core::key)?::|memchr|blake2b|crypto::hash",
    "PostgreSQL and storage": r"^postgres |crc32fast|pgpsi_core::store|pg_psi::",
    "copies and allocation": r"^libc\.",
    "other": r"",
}


def sample(query: Callable[[], object], runs: int, file: Path) -> Counter[tuple[str, str]]:
    """Milliseconds of processor time in one query, by side and part."""
    record = ["perf", "record", "--quiet", "--all-cpus", "--event=cpu-clock"]
    with subprocess.Popen([*record, f"--freq={SAMPLES_PER_SECOND}", f"--output={file}"]) as perf:
        try:
            # It does not say when it is ready.
            time.sleep(1)
            for _ in range(runs):
                query()
        finally:
            perf.send_signal(signal.SIGINT)
    report = ["perf", "report", f"--input={file}", "--stdio", "--quiet", "--field-separator=\t"]
    spent: Counter[tuple[str, str]] = Counter()
    for line in subprocess.check_output([*report, "--fields=sample,comm,dso,sym"]).splitlines():
        samples, *names = (field.strip() for field in line.decode(errors="replace").split("\t"))
        if names and names[0] in SIDES:
            place = " ".join(names[1:])
            part = next(part for part, pattern in PARTS.items() if re.search(pattern, place))
            spent[names[0], part] += int(samples)
    scale = 1000 / SAMPLES_PER_SECOND / runs
    return Counter({key: round(samples * scale) for key, samples in spent.items()})


def can_sample() -> bool:
    trial = ["perf", "stat", "--all-cpus", "--event=cpu-clock", "true"]
    return bool(shutil.which("perf")) and (
        subprocess.run(trial, capture_output=True, check=False).returncode == 0
    )


def profile(bench: Bench, ours: Product, kind: str, protocol: str) -> None:
    query = partial(ours.query, kind, protocol)
    query()
    spent = sample(query, 2 * bench.runs, bench.scratch / "perf.data")
    bench.report.figure(f"{protocol}, {kind}", "client + server")
    for part in PARTS:
        client, server = (spent[side, part] for side in SIDES)
        if client + server > 0:
            bench.report.figure(f"    {part}", f"{client} + {server} ms")


def floors(bench: Bench) -> None:
    def process(*command: str) -> float:
        started = time.perf_counter()
        subprocess.run([*command, "-d", "user=partner"], capture_output=True, check=True)
        return time.perf_counter() - started

    database = bench.database
    start, bare = in_turn(
        4 * bench.runs,
        partial(process, os.environ["PSI_COMMAND"], "describe", "members"),
        partial(process, "psql", "--no-psqlrc", "--command=SELECT 1"),
    )
    bench.report.figure("start, connect, describe", f"{start * 1e3:.0f} ms")
    bench.report.figure("psql's SELECT 1", f"{bare * 1e3:.0f} ms")
    large = "FROM psi.blocks WHERE length(data) > 100000"
    stored = database.column(f"SELECT sum(length(data)) {large}")[0]
    (read,) = in_turn(bench.runs, partial(database.run, f"SELECT sum(get_byte(data, 0)) {large}"))
    bench.report.figure("plain SQL reads the bins", f"{read * 1e9 / stored:.2f} ms a MB")


def profile_section(bench: Bench) -> None:
    if not can_sample():
        bench.report.figure("not measured", "it needs perf, and the right to sample all processes")
        return
    ours = bench.product()
    ours.build("(email) INCLUDE (spend) WITH (normalize = 'email', max_join_bytes = 0)", threads=2)
    floors(bench)
    for kind, protocol in [("intersect", "filter"), ("intersect", "bins"), ("sum", "shares")]:
        profile(bench, ours, kind, protocol)
    ours.ask_about(Data(bench.data.server_keys, bench.data.server_keys).client)
    for protocol in ("vole", "ot"):
        profile(bench, ours, "intersect", protocol)
