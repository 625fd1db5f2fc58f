"""The exceptions, and which SQLSTATE raises which. No key or value appears in any of them."""


class Error(Exception):
    """An error in PostgreSQL's form: a message, a SQLSTATE, and perhaps a detail and a hint."""

    sqlstate = "XX000"

    def __init__(self, message: str, detail: str | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message, self.detail, self.hint = message, detail, hint

    def __str__(self) -> str:
        notes = {"DETAIL": self.detail, "HINT": self.hint}
        text = self.message + "".join(f"\n{name}: {note}" for name, note in notes.items() if note)
        # These may be the server's words, which must not steer a terminal.
        return "".join(c if c.isprintable() or c in "\n\t" else "?" for c in text)


class InvalidArgument(Error, ValueError):
    """A column, weight, protocol or setting is not one that the query can take."""

    sqlstate = "22023"


class InvalidKey(InvalidArgument):
    """A key is not of the index's type."""

    sqlstate = "22P02"


class UnknownIndex(Error, LookupError):
    """The name is not that of exactly one psi index."""

    sqlstate = "42704"


class Denied(Error):
    """The role's grant does not allow the query."""

    sqlstate = "42501"


class Withheld(Error):
    """Fewer keys matched than the grant's `min_count`."""

    sqlstate = "PS001"


class BudgetExceeded(Error):
    """The query costs more than is left of the grant's `keys_per_day` or `epsilon_per_month`."""

    sqlstate = "53400"


class Unsupported(Error):
    """The database, the index or the protocol cannot do what was asked."""

    sqlstate = "0A000"


class NotIdle(Error):
    """The connection has a transaction or a command under way, which was left as it was."""

    sqlstate = "25001"


class Changed(Error):
    """The index, the grant or the primary changed during the query, which may be asked again."""

    sqlstate = "40001"


class Canceled(Error):
    """The server cancelled the query, for a time-out or on request."""

    sqlstate = "57014"


class ConnectionFailed(Error):
    """The connection is closed, or broke."""

    sqlstate = "08006"


class ProtocolViolation(Error):
    """One side sent something that the protocol does not allow."""

    sqlstate = "08P01"


class SkippedKeysWarning(UserWarning):
    """Some keys do not count in full: they are unreadable, lack a date, or have too many groups."""


class NoisyAnswerWarning(UserWarning):
    """The grant has `epsilon`, so the answer has noise in it."""


class WithheldGroupsWarning(UserWarning):
    """In some of a report's groups fewer keys match than `min_count`, so they have no figures."""


WARNINGS: dict[str, type[Warning]] = {
    "skipped": SkippedKeysWarning,
    "noise": NoisyAnswerWarning,
    "withheld": WithheldGroupsWarning,
    "other": RuntimeWarning,
}

_BY_SQLSTATE: dict[str, type[Error]] = {
    **{kind.sqlstate: kind for kind in Error.__subclasses__() if kind is not BudgetExceeded},
    InvalidKey.sqlstate: InvalidKey,
    **dict.fromkeys(["42703", "42804"], InvalidArgument),
    **dict.fromkeys(["42602", "42809", "42P09"], UnknownIndex),
    **dict.fromkeys(["25P03", "25P04", "57P01", "57P02", "57P05"], ConnectionFailed),
}


def from_report(
    sqlstate: str, message: str, detail: str | None, hint: str | None, is_budget: bool
) -> Error:
    # PostgreSQL's own limits, such as temp_file_limit, have the budget's SQLSTATE.
    kind = BudgetExceeded if is_budget else _BY_SQLSTATE.get(sqlstate, Error)
    error = kind(message, detail, hint)
    error.sqlstate = sqlstate
    return error
