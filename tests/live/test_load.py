"""Many partners at once, a backend's memory, and cancelling.

`make load` runs these at full size and prints their figures. Times are a backend's processor time,
which a busy machine does not stretch.
"""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psycopg
import pytest

from by_hand import create_role
from harness import Database, lines, wait_until
from servers import Server, copy_of, root

IS_FULL = "PSI_FULL_LOAD" in os.environ
Connection = psycopg.Connection[tuple[Any, ...]]
KEYS = "ARRAY(SELECT generate_series({}, {}))"
# The most that an idle backend has in use after its first queries, and may add in all later ones.
KEPT_BYTES = 16 << 20
GROWTH_BYTES = 512


def offer(db: Database, rows: int) -> None:
    db.sql(f"""CREATE TABLE t AS SELECT k, k % 100 AS v FROM generate_series(1, {rows}) k;
               CREATE INDEX members ON t USING psi (k) INCLUDE (v)""")


def report(text: str) -> None:
    if IS_FULL:
        print(f"\n{text}", end="")


def status(pid: int, field: str) -> int:
    """A number from the kernel's account of a process; sizes are in kB."""
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1])


def seconds_worked(pid: int) -> float:
    """By the main thread."""
    fields = Path(f"/proc/{pid}/task/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_32_partners_at_once(db: Database) -> None:
    rows, rounds = (1 << 16, 8) if IS_FULL else (2000, 1)
    # Of fewer keys, vole is charged more than their number.
    size = 1100
    offer(db, rows)
    partners = [create_role(db, f"p{number}") for number in range(32)]
    grant = """SELECT psi.grant('members', %s, '{intersect,join,count,sum}', keys_per_day => %s,
                   protocols => '{filter,bins,shares,vole,ot}')"""
    for partner in partners:
        db.sql(grant, partner, rounds * size)
    queries = [
        ("intersect members --protocol filter", "SELECT k::text {} ORDER BY t.k"),
        ("count members --protocol bins", "SELECT count(*)::text {}"),
        ("sum members --columns v --protocol shares", "SELECT sum(v)::text {}"),
        ("join members --columns v --protocol vole", "SELECT k || ',' || v {} ORDER BY k"),
        ("sum members --columns v --protocol vole", "SELECT sum(v)::text {}"),
        ("join members --columns v --protocol ot", "SELECT k || ',' || v {} ORDER BY k"),
    ]

    def ask(number: int) -> None:
        for turn in range(number, number + rounds):
            (query, plain), first = queries[turn % len(queries)], rows - turn * size // 40
            answer = db.pgpsi(query, lines(range(first, first + size)), PGUSER=partners[number])
            rows_asked = f"FROM t WHERE k BETWEEN {first} AND {first + size - 1}"
            assert answer.answer == lines(row for (row,) in db.sql(plain.format(rows_asked)))

    with ThreadPoolExecutor(32) as pool, db.connect() as writer:
        asking, writes = [pool.submit(ask, number) for number in range(32)], 0
        while not all(future.done() for future in asking):
            writes += writer.execute("INSERT INTO t VALUES (%s, 1)", [-writes]).rowcount
            time.sleep(0.02)
        for future in asking:
            future.result()
    assert db.sql("SELECT count(*), sum(keys) FROM psi.audit") == [
        (32 * rounds, 32 * rounds * size)
    ]
    assert db.sql("SELECT DISTINCT keys_left FROM psi.grants") == [(0,)]
    report(f"32 partners: {32 * rounds} right answers and no error, beside {writes} writes")


@pytest.fixture
def probed(db: Database, monkeypatch: pytest.MonkeyPatch) -> Iterator[Server]:
    """A copy of the cluster whose backends can tell what malloc has handed out."""
    probe = root() / "heap_probe.so"
    source = Path(__file__).with_name("heap_probe.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", probe, source], check=True)
    with ExitStack() as stack:
        with monkeypatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(probe))
            # Freed blocks in a thread's cache would count as used.
            patch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")
            # An ANALYZE would have the backends fill their catalog caches anew.
            server = stack.enter_context(copy_of(db, "probed", "autovacuum = off"))
        yield server


def memory_of(server: Server, pid: int) -> dict[str, int]:
    """An idle backend's bytes. Contexts take blocks from malloc, which hide a leak until full."""

    def logged(pattern: str, ask: Callable[[], object]) -> re.Match[str]:
        activity = "SELECT wait_event FROM pg_stat_activity WHERE pid = %s"
        wait_until(
            lambda: server.db.value(activity, pid, user="postgres") == "ClientRead", "it is idle"
        )
        line, start = re.compile(rf"\[{pid}\] {pattern}\n"), len(server.log)
        ask()
        wait_until(lambda: line.search(server.log, start), "the backend has reported")
        found = line.search(server.log, start)
        assert found
        return found

    log_contexts = "SELECT pg_log_backend_memory_contexts(%s)"
    contexts = logged(
        r"LOG:  Grand total: .*; (\d+) used",
        lambda: server.db.sql(log_contexts, pid, user="postgres"),
    )
    heap = logged(r"heap: (\d+) used, (\d+) free", lambda: os.kill(pid, signal.SIGRTMAX))
    return {
        "malloc": int(heap[1]),
        "contexts": int(contexts[1]),
        "free": int(heap[2]),
        "resident": status(pid, "RssAnon") * 1024,
    }


def test_memory_is_flat_on_both_sides_of_a_foreign_server(probed: Server) -> None:
    db, rounds = probed.db, 10 if IS_FULL else 1
    offer(db, 2000)
    db.sql("""SELECT psi.grant('members', 'partner', '{intersect,join,count,sum}',
                  protocols => '{filter,bins,shares,pepsi,ot}', keys_per_day => 1000000)""")
    keys = KEYS.format(1991, 2090)
    count = f"SELECT psi.count('members', {keys}, 's', '{{}}')"
    join = f"SELECT count(*) FROM psi.join('members', {keys}, '{{{{v}}}}', 's', '{{}}')"
    add = f"SELECT psi.sum('members', {keys}, '*', server => 's', protocol => 'shares')"
    dear = [count.format("bins"), join.format("ot"), join.format("bins"), add]
    twenty = [*dear, *[count.format("filter")] * 16]
    hundred = [*(twenty * 5)[:-1], count.format("pepsi")]

    with db.connect("postgres") as local:
        local.prepare_threshold = None
        local.execute(f"""
            CREATE SERVER s FOREIGN DATA WRAPPER psi OPTIONS (host '{db.host}', dbname '{db.name}');
            CREATE USER MAPPING FOR CURRENT_USER SERVER s OPTIONS (user 'partner')""")
        serving = "SELECT pid FROM pg_stat_activity WHERE usename = 'partner' AND datname = %s"
        samples = []
        # The first queries fill caches and buffers that last as long as the session.
        for queries in [hundred[-40:], *[hundred] * rounds]:
            for query in queries:
                assert local.execute(query).fetchall() == [(10,)]
            pids = db.value(serving, db.name, user="postgres"), local.info.backend_pid
            samples.append([memory_of(probed, pid) | {"pid": pid} for pid in pids])

    sides = dict(zip(["owner", "partner"], zip(*samples, strict=True), strict=True))
    for side, series in sides.items():
        for measure in ("malloc", "contexts", "free", "resident"):
            report(f"{side}'s backend, {measure}: {[sample[measure] for sample in series]}")
    for side, (first, *later) in sides.items():
        assert first["malloc"] < KEPT_BYTES, side
        for sample in later:
            assert sample["pid"] == first["pid"]
            assert sample["malloc"] - first["malloc"] < GROWTH_BYTES, side
            assert sample["contexts"] - first["contexts"] < GROWTH_BYTES, side


def longest_deafness(db: Database, connection: Connection, work: Callable[[], object]) -> float:
    """The longest that the backend works without looking for an interrupt, such as a cancel.

    A request to log its memory is seen at the same places, and lets the work go on.
    """
    pid, longest = connection.info.backend_pid, 0.0
    with (
        ThreadPoolExecutor(1) as pool,
        db.connect("postgres") as watcher,
        open(os.environ["PSI_LOG"], "rb") as log,
    ):
        log.seek(0, os.SEEK_END)
        running = pool.submit(work)
        while not running.done():
            before = seconds_worked(pid)
            watcher.execute("SELECT pg_log_backend_memory_contexts(%s)", [pid])
            wait_until(lambda: b"Grand total" in log.read(), "the backend has heard")
            longest = max(longest, seconds_worked(pid) - before)
            time.sleep(0.02)
        running.result()
    return longest


def long_statements(rows: int) -> dict[str, str]:
    count = f"SELECT psi.count('members', {KEYS.format(1, '{}')}, protocol => '{{}}')"
    every_key = KEYS.format(1, rows)
    return {
        "build": "REINDEX INDEX members",
        "merge": "SELECT psi.merge('members')",
        "verify": "SELECT psi.verify('members')",
        "filter": count.format(rows // 4, "filter"),
        "bins": count.format(10_000, "bins"),
        "shares": count.format(10_000, "shares"),
        "vole": f"SELECT count(*) FROM psi.intersect('members', {every_key}, NULL, 'vole')",
        "vole's count": count.format(rows // 4, "vole"),
        "ot": f"SELECT count(*) FROM psi.intersect('members', {every_key}, NULL, 'ot')",
        "pepsi": "SELECT psi.count('few', '{1}', protocol => 'pepsi')",
    }


def prepare_long_work(db: Database, rows: int) -> Connection:
    offer(db, rows)
    db.sql(f"CREATE INDEX few ON t USING psi (k) WHERE k <= {rows // 32}")
    connection = db.connect("postgres")
    connection.execute("SET psi.threads = 2")
    return connection


def begin_with_changes(connection: Connection, rows: int) -> None:
    """No worker can merge them."""
    connection.execute(f"BEGIN; UPDATE t SET k = -k WHERE k > {rows - rows // 64}")


def test_a_time_out_leaves_a_usable_connection_and_no_thread_or_memory(db: Database) -> None:
    with prepare_long_work(db, 1 << 16) as connection:
        pid, sizes = connection.info.backend_pid, []
        # SEAL keeps a pool of its own, which the first whole query fills.
        connection.execute(f"BEGIN; {long_statements(1)['pepsi']}; ROLLBACK")
        before = status(pid, "RssAnon")
        for _ in range(3):
            begin_with_changes(connection, 1 << 16)
            for name, statement in long_statements(1 << 16).items():
                connection.execute("SAVEPOINT s")
                # If a fast machine finishes first, the sleep is cancelled instead.
                limited = f"SET LOCAL statement_timeout = 100; {statement}; SELECT pg_sleep(9)"
                with pytest.raises(psycopg.errors.QueryCanceled):
                    connection.execute(limited)
                connection.execute("ROLLBACK TO s")
                wait_until(lambda: status(pid, "Threads") == 1, f"{name} has no threads")
            answer = connection.execute("SELECT psi.count('members', '{1,-65536,65535}')")
            assert answer.fetchall() == [(2,)]
            connection.execute("ROLLBACK")
            sizes.append(status(pid, "RssAnon"))
        report(f"private kB: {before}, and after each round of time-outs: {sizes}")
        assert max(sizes) < before + 32 * 1024


@pytest.mark.skipif(not IS_FULL, reason="make load runs it")
def test_every_long_statement_hears_a_cancel_within_a_second(db: Database) -> None:
    with prepare_long_work(db, 1 << 20) as connection:
        begin_with_changes(connection, 1 << 20)
        worst = 0.0
        for name, statement in long_statements(1 << 20).items():
            connection.execute("SAVEPOINT s")
            seconds = longest_deafness(db, connection, partial(connection.execute, statement))
            connection.execute("ROLLBACK TO s")
            report(f"{name}: at most {seconds:.2f} s from a cancel to its being heard")
            worst = max(worst, seconds)
    assert worst < 1


@pytest.mark.skipif(not IS_FULL, reason="make load runs it")
def test_memory_of_a_served_query(db: Database) -> None:
    offer(db, 1 << 20)
    db.sql(f"CREATE INDEX few ON t USING psi (k) WHERE k <= {1 << 15}")
    serving = "SELECT pid FROM pg_stat_activity WHERE application_name = 'pgpsi'"
    for query, keys in [
        ("count members --protocol filter", 1 << 18),
        ("join members --columns v --protocol bins", 10_000),
        ("sum members --columns v --protocol shares", 10_000),
        ("join members --columns v --protocol vole", 1 << 20),
        ("sum members --columns v --protocol vole", 1 << 20),
        ("join members --columns v --protocol ot", 1 << 20),
        ("count few --protocol pepsi", 10_000),
    ]:
        wait_until(lambda: not db.sql(serving), "the last backend has gone")
        with ThreadPoolExecutor(1) as pool, db.connect() as watcher:
            asking, peak = pool.submit(db.pgpsi, query, lines(range(keys)), PGUSER="owner"), 0
            while not asking.done():
                for (pid,) in watcher.execute(serving):
                    with suppress(OSError, AssertionError):
                        peak = max(peak, status(pid, "RssAnon"))
                time.sleep(0.02)
        assert asking.result().answer
        report(f"{query}, {keys} keys: a peak of {peak // 1024} MB")
        assert 0 < peak < 384 * 1024
