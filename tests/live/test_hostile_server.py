"""Whatever a server sends, the command, a foreign server's backend and Python stay small."""

import re
import ssl
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from os import environ
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from harness import Database
from mock_server import (
    AUTHENTICATED,
    DONE,
    READY,
    Script,
    columns,
    header,
    message,
    parameter,
    serving,
    tls_context,
)

MB = 1 << 20
TOO_LARGE = "more than a reply may hold"
NO_REPLY = "too much that is no reply"
# Which comes first depends on how the messages fall, and on how much of them libpq keeps.
FLOOD = f"{TOO_LARGE}|{NO_REPLY}"
WRONG_KIND = "unexpected kind of result"


def repeated(piece: bytes, megabytes: int = 600) -> Iterator[bytes]:
    block = piece * max(1, MB // len(piece))
    return (block for _ in range(megabytes * MB // len(block)))


def row(megabytes: int) -> Iterator[bytes]:
    size = megabytes * MB
    yield columns(1) + header("D", size + 6) + struct.pack("!HI", 1, size)
    yield from repeated(b"x", megabytes)
    yield DONE + READY


def report(kind: str, megabytes: int) -> Iterator[bytes]:
    """An error or a notice."""
    fields = b"SERROR\0VERROR\0CXX000\0M"
    yield header(kind, len(fields) + megabytes * MB + 2) + fields
    yield from repeated(b"x", megabytes)
    yield b"\0\0" + READY


def parameters(count: int, size: int) -> Iterator[bytes]:
    for first in range(0, count, 10):
        yield b"".join(parameter(f"{number:x}", "x" * size) for number in range(first, first + 10))


def nulls(count: int) -> bytes:
    return message("D", struct.pack("!H", count) + b"\xff" * 4 * count)


def copy(kind: str) -> Iterator[bytes]:
    return chain([message(kind, bytes(3))], repeated(message("d", bytes(9000))))


@dataclass(frozen=True)
class Attack:
    script: Script
    refusal: str
    # The most that the client may grow by. The longest sound reply is held three times over.
    megabytes: int = 90
    at_start: bool = False


NOTIFICATION = message("A", bytes(4) + b"c\0\0")
AFTER_A_QUERY = {
    "a row of 600 MB": Attack(lambda: row(600), TOO_LARGE),
    "a row just too large": Attack(lambda: row(65), TOO_LARGE, 220),
    "the largest row gets through": Attack(lambda: row(64), "cut off or damaged", 220),
    "a length that is only declared": Attack(
        lambda: [columns(1), header("D", 2000 * MB)], "closed|EOF|eof", 16
    ),
    "many rows": Attack(lambda: chain([columns(1)], repeated(nulls(1))), WRONG_KIND, 16),
    "many rows after the result": Attack(
        lambda: chain([DONE, columns(1000)], repeated(nulls(1000))), NO_REPLY
    ),
    "many columns": Attack(
        lambda: chain([columns(65535)], repeated(nulls(65535))), f"{WRONG_KIND}|{NO_REPLY}", 24
    ),
    "an error of 600 MB": Attack(lambda: report("E", 600), TOO_LARGE),
    "an error of 10 MB": Attack(lambda: report("E", 10), NO_REPLY),
    "a notice of 600 MB": Attack(lambda: report("N", 600), TOO_LARGE),
    "many notices": Attack(lambda: repeated(message("N", b"M" + b"x" * 9000 + b"\0\0")), FLOOD, 16),
    "many notifications": Attack(
        lambda: repeated(NOTIFICATION), f"unexpected notification|{NO_REPLY}"
    ),
    "many large parameters": Attack(lambda: parameters(20_000, 29_000), FLOOD),
    "many small parameters": Attack(lambda: parameters(50_000_000, 0), NO_REPLY, 16),
    "parameters before a sound reply": Attack(
        lambda: chain(parameters(20, 29_000), row(1)), NO_REPLY, 16
    ),
    "descriptions of parameters, which libpq leaks": Attack(
        lambda: repeated(message("t", struct.pack("!HI", 1, 17))), NO_REPLY, 110
    ),
    "COPY in": Attack(lambda: copy("G"), WRONG_KIND, 16),
    "COPY out": Attack(lambda: copy("H"), WRONG_KIND, 16),
    "COPY both ways": Attack(lambda: copy("W"), WRONG_KIND, 16),
    "COPY's data alone": Attack(lambda: repeated(message("d", bytes(9000))), TOO_LARGE, 16),
}
AT_THE_START: dict[str, Script] = {
    "an endless error": lambda: chain([b"E"], repeated(b"x")),
    "a huge error": lambda: chain([AUTHENTICATED], report("E", 600)),
    "a huge notice": lambda: chain([AUTHENTICATED], report("N", 600)),
    "many parameters": lambda: chain([AUTHENTICATED], parameters(20_000, 29_000)),
    "many notifications": lambda: chain([AUTHENTICATED], repeated(NOTIFICATION)),
}

# The error, and by how many bytes the process grew at its peak.
Client = Callable[[dict[str, str]], tuple[str, int]]


def peak_bytes(pid: int) -> int:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) * 1024


def command(settings: dict[str, str]) -> tuple[str, int]:
    # A child's peak starts from its parent's, so the parent must be a small one.
    measure = """if True:
        import resource, subprocess, sys
        def peak(*command):
            status = subprocess.run(command, stdout=subprocess.DEVNULL).returncode
            return status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        _, before = peak(sys.argv[1], "--version")
        status, after = peak(*sys.argv[1:])
        print(after - before)
        sys.exit(status)"""
    arguments = [environ["PSI_COMMAND"], "describe", "members", "-d", make_conninfo("", **settings)]
    return run_python(measure, *arguments)


def python(settings: dict[str, str]) -> tuple[str, int]:
    ask = """if True:
        import re, sys, pgpsi, psycopg
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
        connection, before = psycopg.connect(sys.argv[1]), peak()
        try:
            pgpsi.Client(connection).index("members")
        except pgpsi.Error as error:
            print(peak() - before)
            sys.exit(str(error))"""
    return run_python(ask, make_conninfo("", **settings))


def run_python(program: str, *arguments: str) -> tuple[str, int]:
    line = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(line, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1, done.stderr
    assert done.stdout, done.stderr
    return done.stderr, int(done.stdout)


@pytest.fixture
def backend(db: Database) -> Client:
    def ask(settings: dict[str, str]) -> tuple[str, int]:
        options = ", ".join(f"{name} '{value}'" for name, value in settings.items())
        with db.connect("postgres") as local:
            local.execute(f"""CREATE SERVER s FOREIGN DATA WRAPPER psi OPTIONS ({options});
                CREATE USER MAPPING FOR CURRENT_USER SERVER s; SET statement_timeout = '60s'""")
            before = peak_bytes(local.info.backend_pid)
            with pytest.raises(psycopg.Error) as caught:
                local.execute("SELECT psi.count('members', '{a}', 's')")
            assert local.execute("SELECT 7").fetchall() == [(7,)]
            return str(caught.value), peak_bytes(local.info.backend_pid) - before

    return ask


@pytest.fixture(scope="module", params=["plain", "TLS"])
def tls(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> ssl.SSLContext | None:
    return tls_context(tmp_path_factory.mktemp("mock")) if request.param == "TLS" else None


def withstand(attack: Attack, tls: ssl.SSLContext | None, **clients: Client) -> None:
    for name, client in clients.items():
        with serving(attack.script, tls, at_start=attack.at_start) as settings:
            error, growth = client(settings)
        print(f"{name} grew by {growth // MB} MB")
        assert re.search(attack.refusal, error), name
        assert growth < attack.megabytes * MB, name


@pytest.mark.parametrize("name", AFTER_A_QUERY)
def test_in_a_reply(name: str, tls: ssl.SSLContext | None, backend: Client) -> None:
    withstand(AFTER_A_QUERY[name], tls, command=command, backend=backend, python=python)


@pytest.mark.parametrize("name", AT_THE_START)
def test_while_connecting(name: str, tls: ssl.SSLContext | None, backend: Client) -> None:
    """In Python it is the caller who connects."""
    # A newer libpq refuses the endless error before we do.
    by_libpq = "|received invalid error message" if name == "an endless error" else ""
    attack = Attack(AT_THE_START[name], NO_REPLY + by_libpq, 16, at_start=True)
    withstand(attack, tls, command=command, backend=backend)


def test_many_rows_for_libpqs_own_query(tls: ssl.SSLContext | None, backend: Client) -> None:
    """It asks whether the server is a standby, and gathers the rows of the answer."""
    attack = Attack(lambda: chain([columns(1)], repeated(nulls(1))), NO_REPLY, 16)

    def choosy(client: Client) -> Client:
        return lambda settings: client(settings | {"target_session_attrs": "primary"})

    withstand(attack, tls, command=choosy(command), backend=choosy(backend))


def test_endless_requests_for_a_password_do_not_block() -> None:
    """The server reads none of the answers."""
    request = message("R", struct.pack("!I", 3))
    attack = Attack(lambda: repeated(request), f"{TOO_LARGE}|connection to server", at_start=True)

    def with_password(settings: dict[str, str]) -> tuple[str, int]:
        return command(settings | {"password": "x" * 1000})

    withstand(attack, None, command=with_password)
