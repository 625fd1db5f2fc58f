"""The caller's psycopg connection, as a transport for the Rust driver.

The driver decides every statement. They go through psycopg's own libpq in pipeline mode, below
the layer that would begin transactions or prepare statements. Meanwhile the driver's relay stands
in for the connection's socket, and limits what the server can make libpq take in.
"""

import os
import select
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import DiagnosticField, ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGresult
from psycopg.pq.misc import find_libpq_full_path

from . import _native
from ._errors import ConnectionFailed, Error, InvalidArgument, NotIdle, ProtocolViolation

# SQLSTATE, constraint, message, detail and hint.
Report = tuple[str, str | None, str, str | None, str | None]

# How long a server may take to give up a query before the connection is closed instead.
CANCEL_SECONDS = 10
# A server's words are cut off here.
MOST_TEXT_BYTES = 16 << 10
TEXTS = [
    DiagnosticField.MESSAGE_PRIMARY,
    DiagnosticField.MESSAGE_DETAIL,
    DiagnosticField.MESSAGE_HINT,
    DiagnosticField.CONTEXT,
]


class Link:
    """An error of a statement is returned to the driver; one that is raised ends the query."""

    def __init__(
        self, connection: psycopg.Connection[Any], relay: _native.Relay, hosts: str
    ) -> None:
        self._connection, self._pgconn, self._relay = connection, connection.pgconn, relay
        self._encoding = connection.info.encoding
        self._hosts, self._to_primary = hosts, ExitStack()
        self._in_flight = 0
        self._is_broken = False
        # The caller's handler, and the size of what it was given since the last result.
        self._notice_handler, self._notice_bytes = connection.pgconn.notice_handler, 0

    @classmethod
    @contextmanager
    def over(cls, connection: psycopg.Connection[Any], hosts: str = "") -> Iterator["Link"]:
        """Takes an idle connection, and leaves it idle or else closed."""
        # Before the lock too, which a stream of this very thread may hold.
        _require_idle(connection)
        with connection.lock:
            _require_idle(connection)
            with _native.Relay(connection.pgconn.socket) as relay:
                link = cls(connection, relay, hosts)
                try:
                    connection.pgconn.notice_handler = link._count_notice
                    connection.pgconn.enter_pipeline_mode()
                    with link._to_primary:
                        yield link
                finally:
                    link._finish()
            # psycopg looks for the caller's notifications only after it has read the socket itself.
            while not connection.closed and (notification := connection.pgconn.notifies()):
                if connection.pgconn.notify_handler:
                    connection.pgconn.notify_handler(notification)

    def origin(self) -> bytes:
        """As the command spells it, so that the two share their cached filters."""
        wanted = (b"host", b"hostaddr", b"port", b"dbname")
        settings = [setting for setting in self._pgconn.info if setting.keyword in wanted]
        return b"".join(b"%s=%s\0" % (setting.keyword, setting.val or b"") for setting in settings)

    def all_hosts(self) -> str:
        """The connection's settings, with any password that it was given, for all of its hosts."""
        own = {s.keyword.decode(): s.val.decode() for s in self._pgconn.info if s.val is not None}
        try:
            changes = conninfo_to_dict(self._hosts)
        except psycopg.Error:
            # libpq's words would quote the string, and so perhaps a password.
            raise InvalidArgument("hosts is not a valid connection string") from None
        # psycopg tries a list of hosts one by one, and keeps only the one that answered.
        is_of_variable = own.get("host") in os.environ.get("PGHOST", "").split(",")
        if is_of_variable or changes.keys() & {"host", "hostaddr", "service"}:
            own = {name: own[name] for name in own.keys() - {"host", "hostaddr", "port"}}
        return make_conninfo(make_conninfo(**own), **changes)

    def to_primary(self) -> "Link | str":
        """A link that lasts as long as this one, to the primary; or why there is none."""
        try:
            connection = psycopg.connect(self.all_hosts(), target_session_attrs="primary")
        except psycopg.Error as error:
            cause = str(error)[:MOST_TEXT_BYTES].strip()
            return cause if self._hosts else f"{cause}. In Python, give Client its hosts="
        self._to_primary.callback(connection.close)
        return self._to_primary.enter_context(Link.over(connection))

    def send(self, sql: str, parameters: list[bytes]) -> None:
        values = [
            self._transcode(value) if f"${number}::pg_catalog.text" in sql else value
            for number, value in enumerate(parameters, 1)
        ]
        self._in_flight += 1
        with self._guarded():
            self._pgconn.send_query_params(
                sql.encode(),
                values,
                param_formats=[Format.BINARY] * len(values),
                result_format=Format.BINARY,
            )
            self._pgconn.pipeline_sync()
            while not self._flush():
                self._wait(select.POLLOUT)

    def receive(self) -> bytes | Report:
        # Row by row, so that a server cannot make libpq gather rows.
        with suppress(psycopg.OperationalError):
            self._pgconn.set_single_row_mode()
        reply: bytes | Report | None = None
        with self._guarded():
            result, value = self._next_result()
            while result is not None:
                if (
                    result.status == ExecStatus.SINGLE_TUPLE
                    and result.nfields == 1
                    and reply is None
                ):
                    reply = value
                elif result.status == ExecStatus.FATAL_ERROR:
                    reply = self._report(result)
                elif result.status not in (ExecStatus.TUPLES_OK, ExecStatus.COMMAND_OK):
                    raise ProtocolViolation("invalid psi message: unexpected kind of result")
                result, value = self._next_result()
            result, _ = self._next_result()
            if result is not None and result.status == ExecStatus.FATAL_ERROR:
                self._report(result)
            if result is None or result.status != ExecStatus.PIPELINE_SYNC:
                raise ProtocolViolation("invalid psi message: results are out of order")
        self._in_flight -= 1
        return reply or b""

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """After an error in here, results can no longer be paired with their statements."""
        try:
            yield
        except psycopg.OperationalError as error:
            self._is_broken = True
            raise ConnectionFailed(str(error)[:MOST_TEXT_BYTES].strip()) from error
        except Error:
            self._is_broken = True
            raise

    def _transcode(self, text: bytes) -> bytes:
        try:
            # psycopg's name for SQL_ASCII, under which bytes pass as they are.
            return text if self._encoding == "ascii" else text.decode().encode(self._encoding)
        except UnicodeEncodeError:
            raise InvalidArgument(
                f"the name cannot be written in the connection's encoding, {self._encoding}",
                hint="Connect with client_encoding=UTF8.",
            ) from None

    def _report(self, result: PGresult) -> Report:
        """Raises it if it is the connection's last."""

        def field(code: DiagnosticField) -> str | None:
            value = result.error_field(code)
            return value[:MOST_TEXT_BYTES].decode(self._encoding, "replace") if value else None

        sqlstate = field(DiagnosticField.SQLSTATE)
        message = (
            field(DiagnosticField.MESSAGE_PRIMARY) or result.get_error_message()[:MOST_TEXT_BYTES]
        )
        detail, hint = field(DiagnosticField.MESSAGE_DETAIL), field(DiagnosticField.MESSAGE_HINT)
        if sqlstate and field(DiagnosticField.SEVERITY_NONLOCALIZED) == "ERROR":
            return sqlstate, field(DiagnosticField.CONSTRAINT_NAME), message, detail, hint
        error = ConnectionFailed(message, detail, hint)
        error.sqlstate = sqlstate or error.sqlstate
        raise error

    def _count_notice(self, notice: PGresult) -> None:
        self._notice_bytes += _text_bytes(notice)
        if self._notice_handler:
            self._notice_handler(notice)

    def _next_result(self) -> tuple[PGresult | None, bytes]:
        while self._relay.parse(self._pgconn.is_busy):
            self._read()
        return self._take_result()

    def _take_result(self) -> tuple[PGresult | None, bytes]:
        """The result that libpq has ready, and its first value."""
        result = self._pgconn.get_result()
        if result is None:
            return None, b""
        value = (result.ntuples and result.nfields and result.get_value(0, 0)) or b""
        text_bytes = min(_text_bytes(result), MOST_TEXT_BYTES) + self._notice_bytes
        self._notice_bytes = 0
        self._relay.settle(len(value), text_bytes)
        return result, value

    def _flush(self) -> bool:
        """Whether all that libpq has queued has gone to the server."""
        while True:
            has_more = self._pgconn.flush()
            if not self._relay.send():
                return False
            if not has_more:
                return True

    def _read(self) -> bool:
        """Has libpq read, after a short wait if there is nothing yet. Whether anything came."""
        if not (has_come := self._relay.feed()):
            events = 0 if self._flush() else select.POLLOUT
            has_come = self._relay.holds_input() or self._wait(events)
            self._relay.feed()
        self._pgconn.consume_input()
        return has_come

    def _wait(self, events: int) -> bool:
        socket = select.poll()
        # For input too, since the server may be stuck writing an earlier reply.
        socket.register(self._relay, select.POLLIN | events)
        return bool(socket.poll(100))

    def _finish(self) -> None:
        """An interrupt can come between any two calls, so this trusts only libpq's own state."""
        pgconn, is_sound = self._pgconn, False
        try:
            pgconn.notice_handler = self._notice_handler
            with suppress(psycopg.OperationalError, Error):
                is_sound = not self._is_broken and self._leave_pipeline()
        finally:
            if not is_sound or pgconn.transaction_status != TransactionStatus.IDLE:
                self._connection.close()

    def _leave_pipeline(self) -> bool:
        """Whether the connection can do without the relay."""
        pgconn, deadline = self._pgconn, time.monotonic() + CANCEL_SECONDS
        if self._in_flight:
            self._abandon(deadline)
        if pgconn.transaction_status != TransactionStatus.IDLE:
            pgconn.send_query_params(b"ROLLBACK", None)
            self._abandon(deadline)
        pgconn.exit_pipeline_mode()
        # Such as a notification for the caller.
        while self._relay.holds_input():
            self._read()
            self._relay.require_quiet()
        return self._flush()

    def _abandon(self, deadline: float) -> None:
        """Discards every result that is due, and cancels the statements that keep it waiting."""
        pgconn = self._pgconn
        pgconn.pipeline_sync()
        while (left := deadline - time.monotonic()) > 0:
            if self._relay.parse(pgconn.is_busy):
                if not self._read():
                    self._connection.cancel_safe(timeout=left)
            elif (
                not self._take_result()[0] and pgconn.transaction_status != TransactionStatus.ACTIVE
            ):
                # libpq leaves pipeline mode only once nothing is due.
                with suppress(psycopg.OperationalError):
                    pgconn.exit_pipeline_mode()
                    pgconn.enter_pipeline_mode()
                    return
        raise psycopg.OperationalError("the server did not give up the query")


def _text_bytes(result: PGresult) -> int:
    return sum(len(result.error_field(code) or b"") for code in TEXTS)


def _require_idle(connection: psycopg.Connection[Any]) -> None:
    if connection.closed:
        raise ConnectionFailed("the connection is closed")
    status = connection.pgconn.transaction_status
    if status == TransactionStatus.ACTIVE or connection.pgconn.pipeline_status:
        raise NotIdle("cannot ask a psi index while the connection runs a command or a pipeline")
    if status != TransactionStatus.IDLE:
        raise NotIdle(
            "cannot ask a psi index inside a transaction",
            "A query commits, so that the server keeps its record of it.",
            "Call commit() or rollback() first, or connect with autocommit=True.",
        )


def _libpq_path() -> str:
    """Of psycopg's libpq, or of its compiled module, which links to that."""
    if psycopg.pq.__impl__ == "python":
        return find_libpq_full_path() or "libpq.so.5"
    return str(sys.modules[psycopg.pq.PGconn.__module__].__file__)


_native.use_libpq(_libpq_path())
