"""The answer to a join or a report, with the owner's values as psycopg would load them."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import Format


class Rows(list[dict[str, Any]]):
    """A list with a dictionary for each row, which pandas and Polars take as it is."""

    columns: list[str]
    """The names in each row, known even if there is none."""


def joined(
    key_names: Sequence[str],
    columns: Sequence[tuple[str, str]],
    matches: Iterable[tuple[Sequence[Any], Sequence[str | None]]],
) -> Rows:
    """`columns` has names and SQL types, and `matches` a key's parts and each value's text."""
    rows = Rows()
    rows.columns = []
    for name in (*key_names, *(name for name, _ in columns)):
        rows.columns.append(unused(name, rows.columns))
    loaders = [loader(sql_type) for _, sql_type in columns]
    for key, texts in matches:
        pairs = zip(loaders, texts, strict=True)
        values = [None if text is None else load(text) for load, text in pairs]
        rows.append(dict(zip(rows.columns, (*key, *values), strict=True)))
    return rows


def unused(name: str, taken: Sequence[object]) -> str:
    """The name for a column of the owner's, as in an imported foreign table."""
    while name in taken:
        name = f"stored_{name}"
    return name


def loader(sql_type: str) -> Callable[[str], Any]:
    """Values come in UTF-8 and in ISO form, so the connection's settings must play no part."""
    # A timedelta has no months, and psycopg reads an interval only by a connection's settings.
    if sql_type.startswith("interval"):
        return str
    try:
        oid = psycopg.postgres.types.get_oid(re.sub(r"\(.*?\)", "", sql_type))
    except KeyError:
        return str
    typed = Transformer().get_loader(oid, Format.TEXT)

    def load(text: str) -> Any:
        try:
            return typed.load(text.encode())
        except (psycopg.DataError, ValueError, ArithmeticError):
            # Such as a date of infinity. The answer has been paid for, and is not to be lost.
            return text

    return load
