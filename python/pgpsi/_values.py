"""The caller's keys and weights, spelt as the SQL text that the driver reads.

pandas, Polars, NumPy and Arrow are recognised by what their objects can do, and never imported.
"""

import datetime
import decimal
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from ._errors import InvalidArgument, InvalidKey

# From here on a float stands for several integers.
FLOAT_INTEGERS = 2**53


def listed(values: Iterable[Any], what: str) -> list[Any]:
    """A column's values, or a data frame's rows, as Python's own types."""
    source: Any = values
    if isinstance(source, str | bytes | bytearray):
        raise TypeError(f"{what} must be a collection, such as a list, not a single string")
    if hasattr(source, "itertuples"):
        return list(source.itertuples(index=False, name=None))
    if hasattr(source, "iter_rows"):
        return list(source.iter_rows())
    for method in ("to_pylist", "to_list"):
        if hasattr(source, method):
            return list(getattr(source, method)())
    return _from_numpy(source) if _is_numpy(source) else list(source)


def key_parts(keys: list[Any], key_types: Sequence[str]) -> list[str | None]:
    """One part for each column of each key, key after key."""
    width = len(key_types)
    if width == 1 and set(map(type, keys)) <= {str, type(None)}:
        return keys
    parts: list[str | None] = []
    for position, key in enumerate(keys):
        try:
            parts.extend(map(_spelt, split(key, width), key_types))
        except InvalidKey as error:
            error.detail = f"Its position is {position}."
            raise
    return parts


def split(key: Any, width: int) -> Sequence[Any]:
    if not isinstance(key, tuple | list):
        # A Polars struct, or a row from dict_row, has its fields in order.
        if isinstance(key, dict):
            key = tuple(key.values())
        else:
            key = (key,) * (width if width == 1 or _is_missing(key) else 1)
    if len(key) != width:
        raise InvalidKey(f"a key has {len(key)} part(s), but the index's keys have {width}")
    parts: Sequence[Any] = key
    return parts


def weight_texts(weights: Iterable[Any]) -> list[str | None]:
    texts: list[str | None] = []
    for position, weight in enumerate(listed(weights, "weights")):
        weight = _from_numpy(weight) if _is_numpy(weight) else weight
        if _is_missing(weight):
            texts.append(None)
        elif isinstance(weight, str | float | decimal.Decimal):
            texts.append(str(weight))
        elif isinstance(weight, int):
            texts.append(str(int(weight)))
        else:
            message = f"a weight cannot be of type {type(weight).__name__}"
            raise InvalidArgument(message, f"Its position is {position}.")
    return texts


def _spelt(value: Any, key_type: str) -> str | None:
    if isinstance(value, str):
        return value
    if isinstance(value, int) and not isinstance(value, bool) and key_type != "bytea":
        return str(int(value))
    if _is_numpy(value):
        plain = _from_numpy(value)
        if not _is_numpy(plain):
            return _spelt(plain, key_type)
    if _is_missing(value):
        return None
    is_text = key_type in ("text", "character")
    if isinstance(value, float) and (is_text or key_type in ("integer", "numeric")):
        return _spelt_float(value, key_type)
    if isinstance(value, decimal.Decimal) and (is_text or key_type in ("integer", "numeric")):
        return str(value) if key_type == "numeric" else f"{value:f}"
    if isinstance(value, uuid.UUID) and (is_text or key_type == "uuid"):
        return str(value)
    if isinstance(value, bytes | bytearray | memoryview) and key_type == "bytea":
        return "\\x" + value.hex()
    if isinstance(value, datetime.date) and key_type == "date":
        if not isinstance(value, datetime.datetime):
            return value.isoformat()
        if value.time() == datetime.time():
            return value.date().isoformat()
        raise InvalidKey("invalid key for type date: it has a time of day")
    raise InvalidKey(f"invalid key for type {key_type}: it is of type {type(value).__name__}")


def _spelt_float(value: float, key_type: str) -> str:
    """pandas turns a column of integers into floats as soon as one is missing."""
    if value.is_integer() and abs(value) < FLOAT_INTEGERS:
        return str(int(value))
    if key_type == "numeric" and not value.is_integer():
        return repr(value)
    raise InvalidKey(
        f"invalid key for type {key_type}: it is a float that has a fraction or has lost digits",
        hint='Load the column as text or as integers, in pandas with dtype="string" or "Int64".',
    )


def _is_missing(value: Any) -> bool:
    if isinstance(value, float):
        return value != value
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _is_numpy(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "numpy" and hasattr(value, "dtype")


def _from_numpy(value: Any) -> Any:
    # Nanoseconds would come out as integers.
    return (value.astype("datetime64[us]") if value.dtype.kind == "M" else value).tolist()
