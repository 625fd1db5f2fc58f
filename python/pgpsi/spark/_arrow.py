"""Whole Arrow columns on their way to the native module and back."""

import datetime
import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .. import _frames, _report, _values
from .._errors import Unsupported

Texts = tuple[bytes, bytes, bytes]
"""64-bit offsets, the values' bytes, and a byte for each row that is 0 for NULL."""


def key_texts(column: pa.Array, key_type: str) -> Texts:
    """As `_values` spells keys. Only an unusual type takes a Python object for each."""
    kind = column.type
    if _is_string(kind) or pa.types.is_null(kind):
        return _texts(column)
    if _is_whole(kind) and key_type in ("text", "character", "hashed", "integer", "numeric"):
        return _texts(column)
    if pa.types.is_date(kind) and key_type == "date":
        return _texts(column)
    if (pa.types.is_binary(kind) or pa.types.is_large_binary(kind)) and key_type in (
        "bytea",
        "hashed",
    ):
        return _texts(_in_hex(column))
    return _texts(pa.array([_values._spelt(v, key_type) for v in column.to_pylist()], pa.string()))


def label_texts(column: pa.Array, is_date: bool) -> Texts:
    """As `_report.own_texts` spells the values that a report reads."""
    kind = column.type
    if is_date and pa.types.is_timestamp(kind):
        # Without its zone, a time is in UTC.
        return _texts(pc.floor_temporal(column.cast(pa.timestamp("us")), unit="day").cast("date32"))
    if _is_string(kind) or _is_whole(kind) or pa.types.is_date(kind):
        return _texts(column)
    return _texts(pa.array(map(_label, column.to_pylist()), pa.string()))


def positions(native: bytes) -> pa.Array:
    return _numbers(pa.uint32(), native)


def owners_type(sql_type: str) -> pa.DataType:
    """That of a joined column. It is fixed before any value is seen, and text if none else fits."""
    plain = re.sub(r"\(.*?\)", "", sql_type)
    kind = _frames.typed_column(pa, sql_type, []).type
    is_open_number = plain == "numeric" and sql_type != _numeric(kind)
    return pa.string() if is_open_number or pa.types.is_time(kind) else kind


def owners_column(values: Texts, field: pa.Field) -> pa.Array:
    """From the values as PostgreSQL prints them, but for a `bytea`, which comes as it is."""
    column = _array(values, pa.large_binary())
    try:
        if pa.types.is_binary(field.type):
            return column.cast(field.type)
        if pa.types.is_boolean(field.type):
            return pc.starts_with(column.cast(pa.string()), "t")
        return column.cast(pa.string()).cast(field.type)
    except pa.ArrowInvalid:
        # Arrow's own error shows the value.
        raise Unsupported(
            f'column "{field.name}" has a value that Spark\'s {field.type} cannot hold',
            "It may be infinite or NaN, or a date outside the years 1 to 9999.",
            "Leave the column out, or join with pgpsi.Client, which gives such a value as text.",
        ) from None


def _numeric(kind: pa.DataType) -> str:
    return f"numeric({kind.precision},{kind.scale})"


def _is_string(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _is_whole(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0))


def _label(value: Any) -> str | None:
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(_report.UTC)
    return _values.label_text(value)


def _in_hex(column: pa.Array) -> pa.Array:
    offsets, data, is_present = _texts(column, pa.large_binary())
    doubled = pc.multiply(_numbers(pa.int64(), offsets), 2).buffers()[1].to_pybytes()
    digits = _array((doubled, data.hex().encode(), is_present), pa.large_string())
    return pc.binary_replace_slice(digits, 0, 0, "\\x")


def _texts(column: pa.Array, kind: pa.DataType = None) -> Texts:
    column = column.cast(kind or pa.large_string())
    _, offsets, data = column.buffers()
    is_present = column.is_valid().cast(pa.uint8())
    return (
        offsets.slice(8 * column.offset, 8 * (len(column) + 1)).to_pybytes(),
        b"" if data is None else data.to_pybytes(),
        is_present.buffers()[1].slice(is_present.offset, len(column)).to_pybytes(),
    )


def _array(texts: Texts, kind: pa.DataType) -> pa.Array:
    offsets, data, is_present = texts
    validity = _numbers(pa.uint8(), is_present).cast(pa.bool_()).buffers()[1]
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(is_present), buffers)


def _numbers(kind: pa.DataType, native: bytes) -> pa.Array:
    return pa.Array.from_buffers(kind, len(native) // kind.byte_width, [None, pa.py_buffer(native)])
