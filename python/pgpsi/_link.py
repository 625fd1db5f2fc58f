"""The caller's psycopg connection, as a transport for the Rust driver.

The driver decides every statement. They go through psycopg's own libpq in pipeline mode, below
the layer that would begin transactions or prepare statements.
"""

import select
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.pq import DiagnosticField, ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGresult

from ._errors import ConnectionFailed, InvalidArgument, NotIdle, ProtocolViolation

# SQLSTATE, message, detail and hint.
Report = tuple[str, str, str | None, str | None]

# How long a server may take to give up a query before the connection is closed instead.
CANCEL_SECONDS = 10


class Link:
    """An error of a statement is returned to the driver; one that is raised ends the query."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection, self._pgconn = connection, connection.pgconn
        self._encoding = connection.info.encoding
        self._in_flight = 0

    @classmethod
    @contextmanager
    def over(cls, connection: psycopg.Connection[Any]) -> Iterator["Link"]:
        """Takes an idle connection, and leaves it idle or else closed."""
        # Before the lock too, which a stream of this very thread may hold.
        _require_idle(connection)
        with connection.lock:
            _require_idle(connection)
            link = cls(connection)
            try:
                connection.pgconn.enter_pipeline_mode()
                yield link
            finally:
                link._finish()

    def origin(self) -> bytes:
        """As the command spells it, so that the two share their cached filters."""
        wanted = (b"host", b"hostaddr", b"port", b"dbname")
        settings = [setting for setting in self._pgconn.info if setting.keyword in wanted]
        return b"".join(b"%s=%s\0" % (setting.keyword, setting.val or b"") for setting in settings)

    def send(self, sql: str, parameters: list[bytes]) -> None:
        values = [
            self._transcode(value) if f"${number}::pg_catalog.text" in sql else value
            for number, value in enumerate(parameters, 1)
        ]
        self._in_flight += 1
        with _as_our_error():
            self._pgconn.send_query_params(
                sql.encode(),
                values,
                param_formats=[Format.BINARY] * len(values),
                result_format=Format.BINARY,
            )
            self._pgconn.pipeline_sync()
            # Reading too, since the server may be stuck writing an earlier reply.
            while self._pgconn.flush():
                self._wait(select.POLLIN | select.POLLOUT)

    def receive(self) -> bytes | Report:
        # Row by row, so that a server cannot make libpq gather rows without end.
        with suppress(psycopg.OperationalError):
            self._pgconn.set_single_row_mode()
        reply: bytes | Report | None = None
        with _as_our_error():
            while (result := self._next_result()) is not None:
                if result.status == ExecStatus.SINGLE_TUPLE and reply is None:
                    reply = (result.nfields and result.get_value(0, 0)) or b""
                elif result.status == ExecStatus.FATAL_ERROR:
                    reply = self._report(result)
                elif result.status not in (ExecStatus.TUPLES_OK, ExecStatus.COMMAND_OK):
                    raise ProtocolViolation("invalid psi message: unexpected kind of result")
            result = self._next_result()
        if result is not None and result.status == ExecStatus.FATAL_ERROR:
            self._report(result)
        if result is None or result.status != ExecStatus.PIPELINE_SYNC:
            raise ProtocolViolation("invalid psi message: results are out of order")
        self._in_flight -= 1
        return reply or b""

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
            return value.decode(self._encoding, "replace") if value else None

        sqlstate = field(DiagnosticField.SQLSTATE)
        message = field(DiagnosticField.MESSAGE_PRIMARY) or result.get_error_message()
        detail, hint = field(DiagnosticField.MESSAGE_DETAIL), field(DiagnosticField.MESSAGE_HINT)
        if sqlstate and field(DiagnosticField.SEVERITY_NONLOCALIZED) == "ERROR":
            return sqlstate, message, detail, hint
        error = ConnectionFailed(message, detail, hint)
        error.sqlstate = sqlstate or error.sqlstate
        raise error

    def _next_result(self) -> PGresult | None:
        while self._pgconn.is_busy():
            self._wait(select.POLLIN)
        return self._pgconn.get_result()

    def _wait(self, events: int, seconds: float | None = None) -> bool:
        socket = select.poll()
        socket.register(self._pgconn.socket, events)
        ready = socket.poll(seconds and seconds * 1000)
        self._pgconn.consume_input()
        return bool(ready)

    def _finish(self) -> None:
        """An interrupt can come between any two calls, so this trusts only libpq's own state."""
        pgconn = self._pgconn
        try:
            with suppress(psycopg.OperationalError):
                deadline = time.monotonic() + CANCEL_SECONDS
                if self._in_flight:
                    self._abandon(deadline)
                if pgconn.transaction_status != TransactionStatus.IDLE:
                    pgconn.send_query_params(b"ROLLBACK", None)
                    self._abandon(deadline)
                pgconn.exit_pipeline_mode()
        finally:
            if pgconn.pipeline_status or pgconn.transaction_status != TransactionStatus.IDLE:
                self._connection.close()

    def _abandon(self, deadline: float) -> None:
        """Discards every result that is due, and cancels the statements that keep it waiting."""
        pgconn = self._pgconn
        pgconn.pipeline_sync()
        while (left := deadline - time.monotonic()) > 0:
            events = select.POLLIN | (select.POLLOUT if pgconn.flush() else 0)
            if pgconn.is_busy():
                if not self._wait(events, seconds=0.1):
                    self._connection.cancel_safe(timeout=left)
            elif not pgconn.get_result() and pgconn.transaction_status != TransactionStatus.ACTIVE:
                # libpq leaves pipeline mode only once nothing is due.
                with suppress(psycopg.OperationalError):
                    pgconn.exit_pipeline_mode()
                    pgconn.enter_pipeline_mode()
                    return
        raise psycopg.OperationalError("the server did not give up the query")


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


@contextmanager
def _as_our_error() -> Iterator[None]:
    try:
        yield
    except psycopg.OperationalError as error:
        raise ConnectionFailed(str(error).strip()) from error
