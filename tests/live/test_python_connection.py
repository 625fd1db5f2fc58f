"""What the Python package does with the caller's connection, threads and signals."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import FrameType
from typing import Any

import psycopg
import pytest
from psycopg.pq import TransactionStatus
from psycopg.rows import dict_row

import pgpsi
from harness import Database, wait_until
from pgpsi import _link

Connection = psycopg.Connection[Any]


@pytest.fixture
def connection(db: Database) -> Iterator[Connection]:
    """As psycopg makes one by default: it begins a transaction for any statement."""
    db.offer_keys(["a", "b"])
    connection = psycopg.connect(dbname=db.name, user="partner")
    yield connection
    connection.close()


def members_over(connection: Connection, protocol: str = "auto") -> pgpsi.Index:
    return pgpsi.Client(connection, cache_dir=False).index("members", protocol=protocol)


def assert_as_new(connection: Connection) -> None:
    assert connection.info.transaction_status == TransactionStatus.IDLE
    assert not connection.pgconn.pipeline_status
    assert members_over(connection).intersect(["b", "z"]) == ["b"]
    assert connection.execute("SELECT 7").fetchall() == [(7,)]
    connection.rollback()


def backend(db: Database, connection: Connection, columns: str) -> tuple[Any, ...]:
    statement = f"SELECT {columns} FROM pg_stat_activity WHERE pid = %s"
    return db.sql(statement, connection.info.backend_pid, user="postgres")[0]


def test_connection_is_left_idle_and_as_it_was_set(db: Database, connection: Connection) -> None:
    connection.row_factory, connection.read_only = dict_row, True
    connection.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
    members = members_over(connection)
    assert members.count(["a"]) == 1
    assert backend(db, connection, "state") == ("idle",)
    with pytest.raises(pgpsi.UnknownIndex):
        pgpsi.Client(connection).index("nothing")
    assert (backend(db, connection, "state"), connection.autocommit) == (("idle",), False)
    isolation = connection.execute("SHOW transaction_isolation").fetchone()
    assert isolation == {"transaction_isolation": "serializable"}


@pytest.mark.parametrize("statement", ["INSERT INTO mine VALUES (1)", "SELECT 1 / 0"])
def test_open_transaction_is_refused_and_untouched(
    db: Database, connection: Connection, statement: str
) -> None:
    members = members_over(connection)
    connection.execute("CREATE TEMPORARY TABLE mine (n int)")
    connection.commit()
    with suppress(psycopg.DataError):
        connection.execute(statement)
    before = backend(db, connection, "state, query, query_start, backend_xid")
    assert before[0].startswith("idle in transaction")
    with pytest.raises(pgpsi.NotIdle, match=r"commit\(\) or rollback\(\)"):
        members.count(["a"])
    with pytest.raises(pgpsi.NotIdle):
        members_over(connection)
    assert backend(db, connection, "state, query, query_start, backend_xid") == before
    connection.rollback()
    assert connection.execute("SELECT * FROM mine").fetchall() == []


def test_busy_closed_and_asynchronous_connections_are_refused(connection: Connection) -> None:
    connection.autocommit = True
    members = members_over(connection)
    with connection.pipeline(), pytest.raises(pgpsi.NotIdle):
        members.count(["a"])
    for row in connection.cursor().stream("VALUES ('a'), ('z')"):
        with pytest.raises(pgpsi.NotIdle):
            members.count(row)
    assert members.intersect(connection.cursor().stream("VALUES ('a'), ('z')")) == [("a",)]
    connection.close()
    with pytest.raises(pgpsi.ConnectionFailed, match="closed"):
        members.count(["a"])

    async def over_asynchronous() -> None:
        async with await psycopg.AsyncConnection.connect() as other:
            members_over(other)  # type: ignore[arg-type]

    with pytest.raises(TypeError, match="not AsyncConnection"):
        asyncio.run(over_asynchronous())


def test_connection_may_have_any_encoding(create_database: Callable[..., Database]) -> None:
    db = create_database("ENCODING 'LATIN1' LOCALE 'C'")
    db.offer_keys(["café"])
    db.sql('ALTER INDEX members RENAME TO "abonnés"')
    with psycopg.connect(dbname=db.name, user="partner") as connection:
        client = pgpsi.Client(connection, cache_dir=False)
        assert client.index("abonnés").intersect(["café", "€"]) == ["café"]
        with pytest.raises(pgpsi.UnknownIndex, match="née"):
            client.index("née")
        with pytest.raises(pgpsi.InvalidArgument, match="encoding"):
            client.index("€")
        assert connection.info.encoding == "iso8859-1"


def test_handle_outlives_a_rebuild_with_other_options(db: Database, connection: Connection) -> None:
    members = members_over(connection)
    assert members.count(["A"]) == 0
    db.sql("ALTER INDEX members SET (normalize = 'casefold'); REINDEX INDEX members")
    assert members.count(["A"]) == 1


def test_time_out_and_lost_backend_have_their_exceptions(
    db: Database, connection: Connection
) -> None:
    members = members_over(connection)
    connection.execute("SET statement_timeout = 50")
    connection.commit()
    with db.connect() as owner, owner.transaction():
        owner.execute("LOCK t")
        with pytest.raises(pgpsi.Canceled, match="statement timeout"):
            members.count(["a"])
    connection.execute("RESET statement_timeout")
    connection.commit()
    assert_as_new(connection)
    backend(db, connection, "pg_terminate_backend(pid, 60000)")
    with pytest.raises(pgpsi.ConnectionFailed):
        members.count(["a"])
    assert connection.closed


def test_owners_temp_file_limit_is_no_used_up_budget(db: Database) -> None:
    db.offer("k text, note text", [], "(k) INCLUDE (note)", "intersect")
    db.sql(f"ALTER DATABASE {db.name} SET temp_file_limit = 0", user="postgres")
    db.sql("SELECT psi.grant('members', 'partner', '{intersect,count}', keys_per_day => 10)")
    with db.connect("partner") as connection, db.connect() as owner:
        # This keeps other merges off, so a query sorts the new rows in a file of its own.
        owner.execute("BEGIN; SELECT psi.merge('members')")
        db.sql("INSERT INTO t SELECT generate_series(1, 40), repeat('x', 1000000)")
        members = members_over(connection)
        with pytest.raises(pgpsi.Error, match="temp_file_limit") as caught:
            members.count(["1"])
        assert (type(caught.value), caught.value.sqlstate) == (pgpsi.Error, "53400")
        with pytest.raises(pgpsi.BudgetExceeded) as caught:
            members.count(map(str, range(20)))
        assert caught.value.sqlstate == "53400"
        assert "temp_file_limit" in db.pgpsi("count members", "1\n").error


def test_callers_socket_notices_and_notifications_are_left_to_it(
    db: Database, connection: Connection
) -> None:
    def descriptors() -> tuple[int, int]:
        return os.fstat(connection.fileno()).st_ino, len(os.listdir("/proc/self/fd"))

    connection.autocommit = True
    notices: list[str | None] = []
    connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    connection.execute("LISTEN news; SET client_min_messages = debug5")
    before = descriptors()
    db.sql("NOTIFY news, 'first'")
    notices.clear()
    assert members_over(connection).count(["a"]) == 1
    assert notices
    assert descriptors() == before
    assert not os.get_inheritable(connection.fileno())
    assert [news.payload for news in connection.notifies(timeout=60, stop_after=1)] == ["first"]


def test_long_notices_and_large_messages_in_both_directions_get_through(db: Database) -> None:
    echo = """CREATE FUNCTION echo(b bytea) RETURNS bytea LANGUAGE plpgsql
              AS $$ BEGIN RAISE NOTICE '%', repeat('x', 500000); RETURN b; END $$"""
    db.sql(echo)
    messages = [bytes([byte]) * (4 << 20) for byte in range(4)]
    with db.connect() as connection:
        with _link.Link.over(connection) as link:
            for message in messages:
                link.send("SELECT echo($1::bytea)", [message])
            assert all(link.receive() == message for message in messages)
        assert connection.execute("SELECT 7").fetchall() == [(7,)]


def test_replies_do_not_pile_up_while_the_server_reads_nothing(db: Database) -> None:
    def send_without_receiving(link: _link.Link) -> None:
        for _ in range(6):
            link.send("SELECT repeat('x', 40 << 20), $1::bytea IS NULL", [bytes(4 << 20)])

    with db.connect() as connection:
        refused = pytest.raises(pgpsi.ProtocolViolation, match="more than a reply may hold")
        with refused, _link.Link.over(connection) as link:
            send_without_receiving(link)
        assert connection.closed


def test_threads_that_share_a_client_take_turns(connection: Connection) -> None:
    members = members_over(connection)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(members.intersect, [["a"], ["z"]] * 4)) == [["a"], []] * 4


def test_other_threads_run_while_a_query_computes(
    connection: Connection, monkeypatch: pytest.MonkeyPatch
) -> None:
    """No thread is made to give up the GIL here, so the other runs only if it is released."""
    ticks, done, seen = [0], threading.Event(), []

    def tick() -> None:
        while not done.wait(0.001):
            ticks[0] += 1

    def noting(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            seen.append(ticks[0])
            result = method(*arguments)
            seen.append(ticks[0])
            return result

        return call

    members, keys = members_over(connection, "filter"), list(map(str, range(30_000)))
    for name in ("send", "receive"):
        monkeypatch.setattr(_link.Link, name, noting(getattr(_link.Link, name)))
    interval = sys.getswitchinterval()
    with ThreadPoolExecutor(1) as pool:
        sys.setswitchinterval(1000)
        try:
            pool.submit(tick)
            assert members.count(keys) == 0
        finally:
            done.set()
            sys.setswitchinterval(interval)
    between_calls = [after - before for before, after in zip(seen[1::2], seen[2::2], strict=False)]
    assert max(between_calls) > 0


def interrupt_once(condition: Callable[[], object], query: Callable[[], object]) -> None:
    def press() -> None:
        wait_until(condition, "it is time to interrupt")
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(press)
        with pytest.raises(KeyboardInterrupt):
            query()


def test_interrupt_cancels_on_the_server(db: Database, connection: Connection) -> None:
    members = members_over(connection)
    with db.connect() as owner, owner.transaction():
        owner.execute("LOCK t")
        interrupt_once(
            lambda: backend(db, connection, "wait_event_type") == ("Lock",),
            lambda: members.count(["a"]),
        )
        assert backend(db, connection, "state") == ("idle",)
    assert_as_new(connection)


def test_interrupt_in_mid_query_leaves_the_connection_usable(
    db: Database, connection: Connection
) -> None:
    members = members_over(connection, "pepsi")
    interrupt_once(
        lambda: backend(db, connection, "query LIKE '%%psi.exchange%%'") == (True,),
        lambda: members.count(range(50_000)),
    )
    assert_as_new(connection)


def test_interrupt_at_any_line_of_the_link_leaves_the_connection_usable(
    connection: Connection,
) -> None:
    members, lines_left = members_over(connection, "filter"), 0

    def trace(frame: FrameType, event: str, _: object) -> Any:
        nonlocal lines_left
        if frame.f_code.co_qualname not in ("Link.send", "Link.receive"):
            return None
        lines_left -= event == "line"
        if lines_left < 0:
            raise KeyboardInterrupt
        return trace

    for interruptions in range(10_000):
        lines_left, previous = interruptions, sys.gettrace()
        sys.settrace(trace)
        try:
            with suppress(KeyboardInterrupt):
                assert members.count(["a"]) == 1
                break
        finally:
            sys.settrace(previous)
        assert connection.info.transaction_status == TransactionStatus.IDLE, interruptions
    assert interruptions > 100
    assert_as_new(connection)
