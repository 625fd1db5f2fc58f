"""The answer to a join or a report as a data frame, made with the caller's own library."""

import datetime
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from . import _rows

# The digits in a decimal of Polars, and in Arrow's usual one.
DECIMAL_DIGITS = 38


@dataclass(frozen=True)
class _Type:
    """An SQL type as psycopg loads it, and as each library names it."""

    python: type
    pandas: str
    polars: str
    pyarrow: str


_TYPES = {
    "smallint": _Type(int, "Int16", "Int16", "int16"),
    "integer": _Type(int, "Int32", "Int32", "int32"),
    "bigint": _Type(int, "Int64", "Int64", "int64"),
    "real": _Type(float, "Float32", "Float32", "float32"),
    "double precision": _Type(float, "Float64", "Float64", "float64"),
    "boolean": _Type(bool, "boolean", "Boolean", "bool"),
    "numeric": _Type(Decimal, "object", "Decimal", "decimal128"),
    "bytea": _Type(bytes, "object", "Binary", "binary"),
    "date": _Type(datetime.date, "object", "Date", "date32"),
    "time without time zone": _Type(datetime.time, "object", "Time", "time64[us]"),
    "timestamp without time zone": _Type(
        datetime.datetime, "datetime64[us]", "Datetime", "timestamp[us]"
    ),
    "timestamp with time zone": _Type(
        datetime.datetime, "datetime64[us, UTC]", "Datetime", "timestamp[us]"
    ),
}
_TEXT = _Type(str, "string", "String", "string")


def library_of(keys: object) -> Any:
    """The module whose frame or column this is, or `None`."""
    for kind in type(keys).__mro__:
        name = kind.__module__.partition(".")[0]
        if name in ("pandas", "polars", "pyarrow"):
            return sys.modules[name]
    return None


def joined(
    keys: Any,
    key_name: str,
    positions: Sequence[int],
    columns: Sequence[tuple[str, str]],
    rows: Sequence[Sequence[str | None]],
) -> Any:
    """The caller's rows at `positions`, and beside them `rows`, which have the text of `columns`.

    If `keys` is a single column, it is named `key_name`.
    """
    library = library_of(keys)
    frame = _taken(library, keys, key_name, list(positions))
    for at, (name, sql_type) in enumerate(columns):
        column = typed_column(library, sql_type, [row[at] for row in rows])
        if library.__name__ == "pyarrow":
            frame = frame.append_column(_rows.unused(name, frame.column_names), column)
        elif library.__name__ == "polars":
            frame = frame.with_columns(column.alias(_rows.unused(name, frame.columns)))
        else:
            frame[_rows.unused(name, list(frame.columns))] = column
    return frame


def of_columns(library: Any, columns: dict[str, Any]) -> Any:
    return library.table(columns) if library.__name__ == "pyarrow" else library.DataFrame(columns)


def taken_column(library: Any, keys: Any, column: int, positions: list[int]) -> Any:
    """The values at `positions` in one of the caller's columns, with its type."""
    if library.__name__ == "pandas" and not isinstance(keys, library.DataFrame):
        keys = library.DataFrame(list(keys))
    frame = _taken(library, keys, "key", positions)
    if library.__name__ == "pandas":
        return frame.iloc[:, column]
    return frame.to_series(column) if library.__name__ == "polars" else frame.column(column)


def _taken(library: Any, keys: Any, key_name: str, positions: list[int]) -> Any:
    if library.__name__ == "pandas":
        if not isinstance(keys, library.DataFrame):
            keys = library.DataFrame({key_name: keys})
        return keys.take(positions).reset_index(drop=True)
    if library.__name__ == "polars":
        if isinstance(keys, library.Series):
            is_struct = isinstance(keys.dtype, library.Struct)
            keys = keys.struct.unnest() if is_struct else keys.to_frame(key_name)
        return keys[library.Series(positions, dtype=library.Int64)]
    if not isinstance(keys, library.Table | library.RecordBatch):
        is_struct = library.types.is_struct(keys.type)
        keys = (
            library.Table.from_struct_array(keys) if is_struct else library.table({key_name: keys})
        )
    return keys.take(library.array(positions, library.int64()))


def typed_column(library: Any, sql_type: str, texts: list[str | None]) -> Any:
    """Its type follows from the SQL type, unless it has a value that only text can hold."""
    plain = re.sub(r"\(.*?\)", "", sql_type)
    load, kind = _rows.loader(sql_type), _TYPES.get(plain, _TEXT)
    values: list[Any] = texts if kind is _TEXT else [None if t is None else load(t) for t in texts]
    if not all(value is None or isinstance(value, kind.python) for value in values):
        kind, values = _TEXT, texts
    if library.__name__ == "pandas":
        return library.Series(values, dtype=kind.pandas)

    is_polars = library.__name__ == "polars"
    digits = _digits(sql_type, values) if kind.python is Decimal else None
    if kind.python is Decimal and digits is None:
        kind, values = _TEXT, texts
    if digits is not None:
        dtype = (library.Decimal if is_polars else library.decimal128)(*digits)
    elif kind is _TYPES["timestamp with time zone"]:
        dtype = (library.Datetime if is_polars else library.timestamp)("us", "UTC")
    elif is_polars:
        dtype = getattr(library, kind.polars)
    else:
        dtype = library.type_for_alias(kind.pyarrow)
    return library.Series(values=values, dtype=dtype) if is_polars else library.array(values, dtype)


def _digits(sql_type: str, values: Sequence[Decimal | None]) -> tuple[int, int] | None:
    """The precision and scale of a decimal type that holds every value exactly, if there is one."""
    present = [value for value in values if value is not None]
    if not all(value.is_finite() for value in present):
        return None
    if declared := re.fullmatch(r"numeric\((\d+),(\d+)\)", sql_type):
        precision, scale = map(int, declared.groups())
        if scale <= precision <= DECIMAL_DIGITS:
            return precision, scale
    scale = max([0, *(-int(value.as_tuple().exponent) for value in present)])
    whole = max([0, *(value.adjusted() + 1 for value in present)])
    return (DECIMAL_DIGITS, scale) if whole + scale <= DECIMAL_DIGITS else None
