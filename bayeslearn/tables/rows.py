"""The rows of a mapping of arrays, which may be nested and of any library. No pandas is loaded."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np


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
