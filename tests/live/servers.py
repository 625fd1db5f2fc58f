"""More throw-away servers beside the test cluster, in its private directory and under its user."""

import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness import Database, wait_until


def root() -> Path:
    return Path(os.environ["PSI_CTL"]).parent


def as_server() -> dict[str, Any]:
    """Arguments for `subprocess`: neither PostgreSQL nor PgBouncer runs as root."""
    owner = (root() / "data").stat()
    return {"user": owner.st_uid, "group": owner.st_gid, "cwd": root()}


def run(*command: object) -> None:
    subprocess.run([str(word) for word in command], check=True, **as_server())


@dataclass(frozen=True)
class Server:
    """Its socket and its log are in its data directory."""

    directory: Path
    db: Database

    @property
    def log(self) -> str:
        return (self.directory / "log").read_text()

    def control(self, *arguments: str) -> None:
        run("pg_ctl", "--silent", "-D", self.directory, "-l", self.directory / "log", *arguments)


@contextmanager
def copy_of(db: Database, name: str, settings: str = "", standby: bool = False) -> Iterator[Server]:
    """A running physical copy of the cluster that `db` is in."""
    directory = root() / name
    source = ["--host", db.host or root(), *(["--write-recovery-conf"] if standby else [])]
    run("pg_basebackup", "-D", directory, "--checkpoint=fast", "--no-sync", *source)
    with (directory / "postgresql.conf").open("a") as file:
        # Without a slot, a checkpoint could remove what a standby has yet to fetch.
        file.write(f"wal_keep_size = 1GB\nshared_buffers = 32MB\n{settings}\n")
        file.write(f"unix_socket_directories = '{directory}'\n")
    for of_the_source in ("log", ".s.PGSQL.5432.lock"):
        (directory / of_the_source).unlink(missing_ok=True)
    server = Server(directory, replace(db, host=str(directory)))
    try:
        server.control("start")
        yield server
    finally:
        if (directory / "postmaster.pid").exists():
            server.control("stop", "--mode=immediate")
        shutil.rmtree(directory)


def catch_up(primary: Server, standby: Server) -> None:
    position = primary.db.value("SELECT pg_current_wal_insert_lsn()")
    primary.db.sql("CHECKPOINT", user="postgres")
    replayed = "SELECT pg_last_wal_replay_lsn() >= %s"
    wait_until(lambda: standby.db.value(replayed, position), "the standby has caught up")


def listens(path: Path) -> bool:
    """A socket's file is there a moment before that."""
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


@contextmanager
def pool_for(db: Database, users: list[str], settings: str) -> Iterator[Database]:
    """The database behind PgBouncer."""
    directory = root() / "pool"
    run("mkdir", directory)
    (directory / "users").write_text("".join(f'"{user}" ""\n' for user in users))
    (directory / "ini").write_text(
        f"[databases]\n* = host={root()}\n[pgbouncer]\nunix_socket_dir = {directory}\n"
        f"listen_port = 5432\nauth_type = trust\nauth_file = {directory}/users\n{settings}\n"
    )
    program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
    with subprocess.Popen([program, "--quiet", f"{directory}/ini"], **as_server()) as pool:
        try:
            wait_until(lambda: listens(directory / ".s.PGSQL.5432"), "the pool listens")
            yield replace(db, host=str(directory))
        finally:
            pool.terminate()
            pool.wait()  # It removes its own socket as it ends.
            shutil.rmtree(directory)


def certificate(name: str) -> str:
    """Makes a key and a certificate for db.test, and returns the settings that serve them."""
    run(
        *f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
            -subj /CN=db.test -keyout {name}.key -out {name}.crt".split()
    )
    files = root() / name
    return f"ssl = on\nssl_cert_file = '{files}.crt'\nssl_key_file = '{files}.key'"
