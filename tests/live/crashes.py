"""Kills the throw-away cluster's processes, and no others."""

import os
import random
import signal
from contextlib import suppress
from pathlib import Path

import psycopg

from harness import control, wait_until


def status(pid: int) -> tuple[str, int]:
    """A process's state and parent. One that is gone counts as a zombie."""
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return "Z", 0
    return state, int(parent)


def kill(pids: list[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: all(status(pid)[0] == "Z" for pid in pids), "the processes have ended")


def is_up() -> bool:
    try:
        with psycopg.connect() as connection:
            return bool(connection.execute("SELECT 1").fetchall())
    except psycopg.OperationalError:
        return False


class Cluster:
    def __init__(self) -> None:
        self.root = Path(os.environ["PSI_CTL"]).parent
        self.log = Path(os.environ["PSI_LOG"])
        self.log_start = self.log.stat().st_size

    def new_log(self) -> str:
        return self.log.read_bytes()[self.log_start :].decode(errors="replace")

    def recoveries(self) -> int:
        return self.new_log().count("automatic recovery in progress")

    def crash(self, chance: random.Random) -> None:
        """Kills every process at once, or one that the postmaster then misses."""
        before = self.recoveries()
        if chance.random() < 0.5:
            self.kill_all()
            control("start")
        else:
            with psycopg.connect(autocommit=True) as connection:
                listed = """SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()
                    ORDER BY backend_type <> 'psi merge', state <> 'active', random()"""
                pids = [pid for (pid,) in connection.execute(listed)]
                # This backend too, since the chosen one may just have left.
                kill([pids[0], connection.info.backend_pid])
        wait_until(lambda: self.recoveries() > before and is_up(), "the server has recovered")

    def kill_all(self) -> None:
        pid_file = self.root / "data/postmaster.pid"
        postmaster = int(pid_file.read_text().split()[0])
        # So that it starts no more processes.
        os.kill(postmaster, signal.SIGSTOP)
        wait_until(lambda: status(postmaster)[0] == "T", "the postmaster has stopped")
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        kill([postmaster, *(pid for pid in pids if status(pid)[1] == postmaster)])
        # In a container nothing may reap the postmaster, and then these would count as held.
        for lock in (pid_file, *self.root.glob(".s.PGSQL.*.lock")):
            lock.unlink()
