"""One run of the command from a file to a file, with what it cost on both sides."""

import json
import os
import resource
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from .context import Bench
from .product import peak_bytes, private_bytes

SAMPLE_SECONDS = 0.005


@dataclass(frozen=True)
class WholeRun:
    protocol: str
    seconds: float
    # Processor time.
    client_seconds: float
    server_seconds: float
    bytes: int
    # The command's peak, and that of the backend's private memory.
    client_memory: int = 0
    server_memory: int = 0

    @property
    def processor_seconds(self) -> float:
        return self.client_seconds + self.server_seconds


def children_seconds() -> float:
    """Processor time of our child processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def status(pid: int) -> list[str]:
    """The fields of a process's `stat` that follow its name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def backends_seconds(postmaster: int) -> float:
    """Processor time of the server's processes that have ended."""
    return sum(map(int, status(postmaster)[13:15])) / os.sysconf("SC_CLK_TCK")


def run_whole(bench: Bench, kind: str, protocol: str, file: Path, answer: Path) -> WholeRun:
    """On one thread a side."""
    database = bench.database
    database.use_threads(1)
    postmaster = int(status(database.connection.info.backend_pid)[1])
    command = [os.environ["PSI_COMMAND"], kind, "members", str(file), "-d", "user=partner"]
    command += ["--protocol", protocol, "--threads", "1", "--output", str(answer), "--stats"]
    command += ["--cache-dir", str(bench.scratch / "cache")]
    command += {"join": ["--columns", "label"], "sum": ["--columns", "spend"]}.get(kind, [])
    backends: list[int] = []
    client_memory = server_memory = 0
    started, client, server = time.perf_counter(), children_seconds(), backends_seconds(postmaster)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            partners = "SELECT pid FROM pg_stat_activity WHERE usename = 'partner'"
            backends = backends or database.column(partners)
            client_memory = max(client_memory, peak_bytes(process.pid))
            server_memory = max([server_memory, *map(private_bytes, backends)])
            time.sleep(SAMPLE_SECONDS)
        elapsed, (_, messages) = time.perf_counter() - started, process.communicate()
    if process.returncode != 0:
        raise RuntimeError(messages)
    while any(Path(f"/proc/{pid}").exists() for pid in backends):
        time.sleep(SAMPLE_SECONDS)
    client, server = children_seconds() - client, backends_seconds(postmaster) - server
    stats = json.loads(messages.splitlines()[-1])
    traffic = stats["bytes_sent"] + stats["bytes_received"]
    return WholeRun(
        stats["protocol"], elapsed, client, server, traffic, client_memory, server_memory
    )
