"""A report's arguments as the driver takes them, and its answer as the caller's kind of table."""

import datetime
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import _frames, _native, _rows, _values
from ._errors import InvalidArgument

UTC = datetime.timezone.utc  # noqa: UP017 (Python 3.10 has no datetime.UTC)
Where = str | Sequence[str] | Mapping[str, Any]
Window = str | tuple[str, str, int, int]


@dataclass(frozen=True, kw_only=True)
class Request:
    count: bool
    rows: bool
    count_of: list[str]
    sum: list[str]
    avg: list[str]
    by: list[str]
    conditions: list[str]
    among: list[tuple[str, list[str] | None]]
    """Dimensions, each with the values that it may have, or with `None` if it is to be NULL."""
    window: str | None
    own_names: list[str]
    own_texts: Callable[[int, bool], list[str | None]]
    """Takes the position of one of the caller's columns, and whether it is to be read as dates."""


def among(where: Mapping[str, Any]) -> list[tuple[str, list[str] | None]]:
    def texts(name: str, given: Any) -> list[str] | None:
        if isinstance(given, str) or not isinstance(given, Iterable):
            text = _values.label_text(given)
            return None if text is None else [text]
        values = [_values.label_text(value) for value in _values.listed(given, "values")]
        if None in values:
            raise InvalidArgument(
                f'the values for "{name}" include a missing one, which nothing equals',
                hint=f'Ask for those rows apart, by where={{"{name}": None}}.',
            )
        return [value for value in values if value is not None]

    return [(name, texts(name, given)) for name, given in where.items()]


def window_text(window: Window | None) -> str | None:
    if window is None or isinstance(window, str):
        return window
    dimension, *rest = window
    if not all(isinstance(days, numbers.Integral) for days in rest[1:]):
        raise TypeError("a window's first and last day must be integers")
    return f"{dimension}={':'.join(map(str, rest))}"


def own_texts(keys: _values.Keys, position: int, is_date: bool) -> list[str | None]:
    values = keys.column(position)
    texts = {
        value: _values.label_text(
            _day(value) if is_date and isinstance(value, datetime.datetime) else value
        )
        for value in set(values)
    }
    return [texts[value] for value in values]


def _day(time: datetime.datetime) -> datetime.date | None:
    # pandas' NaT is a datetime too.
    if time != time:
        return None
    return (time.astimezone(UTC) if time.tzinfo else time).date()


def answer(given: Any, keys: _values.Keys, table: _native.Table) -> Any:
    """A data frame of the library that `given` is from, or else `Rows`."""
    library, rows, positions = _frames.library_of(given), table.rows, table.positions
    columns: dict[str, Any] = {}
    for at, (name, source) in enumerate(zip(table.names, table.sources, strict=True)):
        texts = [row[at] for row in rows]
        if isinstance(source, int) and library is not None:
            columns[name] = _frames.taken_column(library, given, source, positions)
        elif isinstance(source, int):
            own = keys.column(source)
            columns[name] = [own[position] for position in positions]
        elif library is not None:
            columns[name] = _frames.typed_column(library, source, texts)
        else:
            load = _rows.loader(source)
            columns[name] = [None if text is None else load(text) for text in texts]
    if library is not None:
        return _frames.of_columns(library, columns)
    plain = _rows.Rows(
        dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
    )
    plain.columns = list(columns)
    return plain
