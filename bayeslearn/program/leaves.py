"""A program's arguments as single arrays, tables and numbers, whatever containers hold them."""

import copy
import dataclasses
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

type Path = tuple[Any, ...]  # an argument's name, then the keys, positions or fields inside it
type Leaves = Mapping[Path, Any]


def leaves(value: Any, like: Any = None, path: Path = ()) -> dict[Path, Any]:
    """A container that is not laid out `like` its fitted counterpart is one leaf."""
    ours, theirs = _parts(value), _parts(value if like is None else like)
    if (
        ours is None
        or theirs is None
        or (isinstance(value, tuple | list) and ours.keys() != theirs.keys())
    ):
        return {path: value}
    found: dict[Path, Any] = {}
    for key, part in ours.items():
        if theirs.get(key) is None and like is not None:
            found[*path, key] = part
        else:
            found |= leaves(part, None if like is None else theirs[key], (*path, key))
    return found


def with_leaves(value: Any, changes: Leaves) -> Any:
    """A copy of `value` with these leaves replaced or added."""
    if () in changes or not changes:
        return changes.get((), value)
    parts = dict(_parts(value) or {})
    for key in dict.fromkeys(path[0] for path in changes):
        inner = {path[1:]: leaf for path, leaf in changes.items() if path[0] == key}
        parts[key] = with_leaves(parts.get(key), inner)
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(parts.values())
    result = copy.copy(value)
    for key, part in parts.items():
        if isinstance(result, dict):
            result[key] = part
        else:
            object.__setattr__(result, key, part)  # A dataclass may be frozen.
    return result


def label(path: Path) -> str:
    return ".".join(map(str, path))


def labelled(values: Leaves) -> dict[str, Any]:
    return {label(path): value for path, value in values.items()}


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, dict):
        return value
    if isinstance(value, tuple | list):
        # A series of numbers is data, and its entries are not separate settings.
        return None if all(map(np.isscalar, value)) else dict(enumerate(value))
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None
