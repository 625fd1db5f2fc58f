"""The caller's keys and weights, spelt as the SQL text that the driver reads.

pandas, Polars, NumPy and Arrow are recognised by what their objects can do, and never imported.
"""

import datetime
import decimal
import functools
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


class Keys:
    """The caller's keys, and the names of their parts if they are the rows of a data frame."""

    def __init__(self, keys: Iterable[Any]) -> None:
        source: Any = keys
        is_frame = hasattr(source, "itertuples") or hasattr(source, "iter_rows")
        self._names = tuple(source.columns) if is_frame else None
        self._schema: Sequence[str] | None = getattr(source, "column_names", None)
        self._source = source if is_frame or self._schema else listed(keys, "keys")

    @functools.cached_property
    def given(self) -> list[Any]:
        """A frame's rows take long to make, and often its columns will do."""
        return self._source if isinstance(self._source, list) else listed(self._source, "keys")

    def column_names(self) -> list[str]:
        """Those of a data frame, or of the first of some dictionaries or named tuples."""
        return [str(name) for name in self._columns()]

    def require_columns(self, names: Sequence[str]) -> None:
        if names and not _places(tuple(self._columns()), tuple(names)):
            raise InvalidArgument(
                f"your data does not have one column for each of {list(names)}",
                f"Its columns are {self.column_names()}.",
            )

    def column(self, position: int) -> list[Any]:
        """The values under one of `column_names`."""
        if hasattr(self._source, "iloc"):
            return listed(self._source.iloc[:, position], "values")
        if not isinstance(self._source, list):
            take = self._source.column if self._schema else self._source.to_series
            return listed(take(position), "values")
        name = self._columns()[position]

        def value(row: Any) -> Any:
            if isinstance(row, dict):
                return row.get(name)
            return row[position] if isinstance(row, tuple) else None

        return list(map(value, self.given))

    def _columns(self) -> Sequence[Any]:
        if not isinstance(self._source, list):
            return self._names or self._schema or ()
        first = next((row for row in self.given if not _is_missing(row)), None)
        return list(first) if isinstance(first, dict) else getattr(first, "_fields", ())

    def texts(self, key_names: tuple[str, ...], key_types: Sequence[str]) -> list[str | None]:
        """One for each column of each key, key after key."""
        if len(key_types) == 1:
            places = _places(self._names or tuple(self._schema or ()), key_names)
            only = self.column(places[0]) if places else self.given
            if set(map(type, only)) <= {str, type(None)}:
                return only
        texts: list[str | None] = []
        for position in range(len(self.given)):
            try:
                texts.extend(map(_spelt, self.parts(position, key_names), key_types))
            except InvalidKey as error:
                error.detail = f"Its position is {position}."
                raise
        return texts

    def parts(self, position: int, key_names: tuple[str, ...]) -> Sequence[Any]:
        """A key's parts, in the order of the index's columns."""
        key, names, width = self.given[position], self._names, len(key_names)
        if isinstance(key, dict):
            # As from a Polars struct, an Arrow table or dict_row.
            key, names = tuple(key.values()), tuple(key)
        elif not isinstance(key, tuple | list):
            key = (key,) * (width if width == 1 or _is_missing(key) else 1)
        names = names or getattr(key, "_fields", None)
        if names and (places := _places(names, key_names)):
            return [key[place] for place in places]
        if len(key) != width:
            raise InvalidKey(
                f"a key has {len(key)} part(s), but the index's keys have {width}",
                hint=f"Name its columns {', '.join(key_names)}." if names else None,
            )
        parts: Sequence[Any] = key
        return parts


@functools.lru_cache(maxsize=16)
def _places(names: tuple[object, ...], key_names: tuple[str, ...]) -> list[int] | None:
    """Where each of the key's columns is among `names`; `None` if only their order can tell."""
    folded = [str(name).strip().casefold() for name in names]

    def find(name: str) -> list[int]:
        exact = [at for at, other in enumerate(names) if other == name]
        return exact or [at for at, other in enumerate(folded) if other == name.casefold()]

    found = [find(name) for name in key_names]
    if all(len(places) == 1 for places in found):
        return [place for (place,) in found]
    if len(names) == len(key_names) and any(f and at not in f for at, f in enumerate(found)):
        raise InvalidKey(
            "a key has only some of the index's columns by name, and in another order",
            hint=f"Name its columns {', '.join(key_names)}.",
        )
    return None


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


def label_text(value: Any) -> str | None:
    """A value that a report is grouped or filtered by."""
    if isinstance(value, str):
        return value
    value = _from_numpy(value) if _is_numpy(value) else value
    if _is_missing(value):
        return None
    # pandas turns a column of integers into floats as soon as one is missing.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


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
    is_text = key_type in ("text", "character", "hashed")
    if isinstance(value, float) and (is_text or key_type in ("integer", "numeric")):
        return _spelt_float(value, key_type)
    if isinstance(value, decimal.Decimal) and (is_text or key_type in ("integer", "numeric")):
        return str(value) if key_type == "numeric" else f"{value:f}"
    if isinstance(value, uuid.UUID) and (is_text or key_type == "uuid"):
        return str(value)
    if isinstance(value, bytes | bytearray | memoryview) and key_type in ("bytea", "hashed"):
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
