"""A partner's limits: it meets them as clear refusals, and cannot move them."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import psycopg
import pytest
from psycopg import errors

from by_hand import PROTOCOL_CODES, Partner
from harness import Database, lines, wait_until
from servers import root, run

SETTINGS = {"psi.threads": "1", "psi.query_timeout": "7min", "psi.idle_timeout": "6min"}
MEGABYTE = 1 << 20


@pytest.fixture
def db(db: Database) -> Database:
    db.offer_keys(range(1000))
    return db


def configure(db: Database, setting: str, value: str) -> None:
    db.sql(f"ALTER DATABASE {db.name} SET {setting} = '{value}'", user="postgres")


@pytest.fixture
def memory_cap() -> Iterator[None]:
    """New backends can have 384 MB of private memory."""
    postmaster = (root() / "data/postmaster.pid").read_text().split()[0]
    run("prlimit", "--pid", postmaster, f"--data={384 * MEGABYTE}:")
    yield
    run("prlimit", "--pid", postmaster, "--data=unlimited:")


@pytest.mark.usefixtures("memory_cap")
def test_sizes_at_and_past_the_limits_fit_under_a_memory_cap(db: Database) -> None:
    with Partner(db) as partner:
        with pytest.raises(errors.OutOfMemory):
            partner.value("SELECT length(repeat('x', 400000000))")
        partner.run("SET work_mem = '10GB'", "SET maintenance_work_mem = '10GB'")
        with pytest.raises(errors.ProgramLimitExceeded, match="the limit is 268435456"):
            partner.open((1 << 28) + 1)
        with pytest.raises(errors.ProgramLimitExceeded, match="the limit is 67108864"):
            partner.value("SELECT psi.open('members', %b)", bytes(64 * MEGABYTE + 1))
        partner.arm(1)
        with pytest.raises(errors.ProgramLimitExceeded, match="the limit is 67108864"):
            partner.exchange(0, bytes(64 * MEGABYTE))
        partner.run("ROLLBACK")

        # The most keys that may be declared, and then the longest message, which is nonsense.
        for protocol in PROTOCOL_CODES:
            partner.arm(1 << 28, "count" if protocol == "shares" else "intersect", protocol)
            if protocol != "ot":
                assert partner.exchange(0, b"\x00" if protocol == "filter" else b"")
            with pytest.raises(errors.ProtocolViolation):
                partner.exchange(int(protocol != "ot"), b"\xff" * (64 * MEGABYTE - 32))
            partner.run("ROLLBACK")


@pytest.mark.usefixtures("memory_cap")
def test_real_queries_and_long_keys_fit_under_it_too(db: Database) -> None:
    long_key = "x" * 20 * MEGABYTE
    db.insert([[long_key]])
    for protocol in ("filter", "bins", "shares"):
        asked = lines([*range(990, 12_000), long_key, long_key[1:]])
        assert db.pgpsi(f"count members --protocol {protocol}", asked).answer == "11\n"
    for protocol in ("ot", "vole"):
        outcome = db.pgpsi(f"intersect members --protocol {protocol}", lines(range(999, 200_000)))
        assert outcome.answer == "999\n"


@pytest.mark.parametrize(("setting", "configured"), SETTINGS.items())
def test_a_partner_cannot_change_a_setting(db: Database, setting: str, configured: str) -> None:
    configure(db, setting, configured)
    with db.connect("partner") as partner:
        # Nothing knows yet whose setting it is.
        partner.execute(f"SET {setting} = 200")
        partner.execute("SELECT psi.describe('members')")
        assert partner.execute(f"SHOW {setting}").fetchall() == [(configured,)]
        for attempt in (
            f"SET {setting} = 200",
            f"ALTER ROLE partner SET {setting} = 200",
            f"CREATE FUNCTION pg_temp.f() RETURNS int SET {setting} = 200 RETURN 1",
        ):
            with pytest.raises(errors.InsufficientPrivilege):
                partner.execute(attempt)
    # This displaces the configured value, which would leave the default.
    for value in ("200", ""):
        refusal = db.pgpsi("count members", "1\n", PGOPTIONS=f"-c {setting}={value}").error
        assert f'permission denied to set parameter "{setting}"' in refusal
    assert db.pgpsi("count members", "1\n").answer == "1\n"


def test_a_setting_that_is_taken_out_of_the_configuration_locks_nobody_out(db: Database) -> None:
    with db.connect("postgres") as admin:
        admin.execute("LOAD 'pg_psi'")
        for change, shown in (("SET psi.idle_timeout = '6min'", "6min"), ("RESET ALL", "")):
            admin.execute(f"ALTER SYSTEM {change}")
            admin.execute("SELECT pg_reload_conf()")
            setting = "SELECT coalesce(current_setting('psi.idle_timeout', true), '') = %s"
            wait_until(partial(db.value, setting, shown), "the server has reloaded")
    assert db.pgpsi("count members", "1\n").answer == "1\n"


def send_without_reading(partner: Partner, statement: str) -> None:
    text = statement.encode() + b"\0"
    with socket.socket(fileno=os.dup(partner.connection.fileno())) as raw:
        raw.sendall(b"Q" + struct.pack(">I", 4 + len(text)) + text)


@pytest.mark.parametrize("setting", ["psi.idle_timeout", "psi.query_timeout"])
def test_a_partner_cannot_keep_its_locks_or_its_snapshot(db: Database, setting: str) -> None:
    configure(db, setting, "2s")
    log = Path(os.environ["PSI_LOG"])
    logged = len(log.read_bytes())
    with ExitStack() as stack:
        finished, *stalling = [stack.enter_context(Partner(db)) for _ in range(8)]
        finished.start(1)
        finished.run("COMMIT")
        owner = stack.enter_context(Partner(db, "owner"))
        owner.start(1)

        describing, opening, *started = stalling
        # On a busy machine the deadline may pass before a partner has played its trick.
        with suppress(psycopg.OperationalError):
            describing.run("BEGIN", "SELECT psi.describe('members')")
            opening.run("BEGIN")
            opening.open(1)
            for partner, trick in zip(
                started,
                [
                    "SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0",
                    "SAVEPOINT s; SELECT 1 / 0",
                    "DO 'BEGIN PERFORM pg_sleep(999); EXCEPTION WHEN query_canceled THEN END'",
                    "SELECT repeat('x', 9000000)",
                    "SAVEPOINT s; SELECT repeat('x', 1000000)::int",
                ],
                strict=True,
            ):
                partner.start(1)
                send_without_reading(partner, trick)

        holders = """SELECT pid FROM pg_locks WHERE relation = 't'::regclass UNION
                     SELECT pid FROM pg_stat_activity WHERE usename = 'partner'
                         AND datname = current_database() AND backend_xmin IS NOT NULL"""
        wait_until(lambda: db.sql(holders, user="postgres") == [(owner.pid,)], "all have let go")
        assert owner.fetch_shards()
        finished.start(1)
    assert f"terminating connection due to {setting}".encode() in log.read_bytes()[logged:]


def test_a_paid_query_cannot_be_saved_for_later(db: Database) -> None:
    configure(db, "psi.idle_timeout", "2s")
    with Partner(db) as partner:
        partner.arm(1)
        partner.run("SELECT pg_sleep(2.1)")
        with pytest.raises(errors.QueryCanceled, match="expired"):
            partner.greet()


def test_a_partner_cannot_leave_its_locks_to_a_prepared_transaction(db: Database) -> None:
    with Partner(db) as partner:
        partner.run("BEGIN", "SELECT psi.describe('members')")
        with pytest.raises(errors.FeatureNotSupported, match="cannot PREPARE"):
            partner.run("PREPARE TRANSACTION 'p'")
        partner.start(1)
        with pytest.raises(errors.FeatureNotSupported, match="cannot PREPARE"):
            partner.run("PREPARE TRANSACTION 'p'")
        partner.run("BEGIN", "PREPARE TRANSACTION 'p'", "ROLLBACK PREPARED 'p'")
