"""The rows of a mapping of arrays, which may be nested and of any library. No pandas is loaded."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from bayeslearn.errors import DataError, quoted


def incomplete(data: Mapping[str, Any]) -> np.ndarray:
    """Whether each row has a missing value. Empty if no row has."""
    gaps = {
        label: found
        for name, value in data.items()
        for label, array in arrays(name, value)
        if (found := _gaps(array)).any()
    }
    if len({len(found) for found in gaps.values()}) > 1:
        raise DataError(f"{quoted(gaps)} have missing values but different numbers of rows.")
    rows = np.any(list(gaps.values()), axis=0) if gaps else np.zeros(0, bool)
    if gaps and rows.all():
        raise DataError(f"Every row has a missing value in {quoted(gaps)}.")
    return np.asarray(rows)


def without(data: Mapping[str, Any], dropped: np.ndarray) -> dict[str, Any]:
    """Every array that is as long as the mask `dropped`, less those rows."""
    return at(data, len(dropped), np.flatnonzero(~dropped))


def at(data: Mapping[str, Any], count: int, rows: np.ndarray) -> dict[str, Any]:
    """With these rows of every array that has `count` of them."""

    def cut(array: Any) -> Any:
        return take(array, rows) if length(array) == count else array

    return {name: changed(value, cut) for name, value in data.items()}


def arrays(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What lies inside any dicts and tuples, each named as Python would reach it."""
    if _is_container(value):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from arrays(f"{name}[{key!r}]", item)
    else:
        yield name, value


def changed(value: Any, change: Callable[[Any], Any]) -> Any:
    """The same dicts and tuples, with `change` applied to what lies inside them."""
    if not _is_container(value):
        return change(value)
    if isinstance(value, dict):
        return {key: changed(item, change) for key, item in value.items()}
    return getattr(value, "_make", tuple)(changed(item, change) for item in value)


def length(array: Any) -> int | None:
    """None for a scalar, and for anything else that has no rows."""
    if isinstance(array, list | tuple | range):
        return len(array)
    shape = getattr(array, "shape", ())
    return shape[0] if isinstance(shape, tuple) and shape else None


def take(array: Any, rows: np.ndarray) -> Any:
    if isinstance(array, list | tuple | range):
        return (tuple if isinstance(array, tuple) else list)(array[row] for row in rows)
    return getattr(array, "iloc", array)[rows]


def _is_container(value: Any) -> bool:
    # A tuple of scalars is a column.
    return isinstance(value, dict) or (
        isinstance(value, tuple) and any(isinstance(x, dict) or length(x) for x in value)
    )


def _gaps(array: Any) -> np.ndarray:
    if not (rows := length(array)):
        return np.zeros(0, bool)
    try:
        values = np.asarray(array)
    except (TypeError, ValueError):  # A ragged list has no rows to drop.
        return np.zeros(0, bool)
    if values.shape[:1] != (rows,):
        return np.zeros(0, bool)
    absent = np.zeros(values.shape, bool)
    if values.dtype.kind in "fmM":
        absent = np.isnan(values)
    # There is no telling which columns of a mixed table are in use, and (0, None) is no column.
    elif values.dtype.kind in "OUT" and not (hasattr(array, "columns") or type(array) is tuple):
        from bayeslearn.tables.frames import is_blank

        absent = is_blank(np.asarray(array, object))
    if np.ma.is_masked(array):
        absent |= array.mask
    return np.asarray(absent.reshape(rows, -1).any(axis=1))
