"""Python values as JSON and back. What JSON lacks becomes an object with a tag under "$"."""

import datetime
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayeslearn.storage import distributions

TAG = "$"

type Json = Any
type PutArray = Callable[[np.ndarray], dict[str, Json]]
type GetArray = Callable[[dict[str, Json]], np.ndarray]

_TIMES: dict[type, str] = {
    datetime.date: "date",
    datetime.time: "time",
    datetime.datetime: "datetime",
    pd.Timestamp: "timestamp",
}
_READERS: dict[str, Callable[..., Any]] = {
    "float": lambda text: float(text),
    "tuple": lambda items: tuple(items),
    "dict": lambda pairs: dict(pairs),
    "range": lambda start, stop, step: range(start, stop, step),
    "scalar": lambda array: array[()],
    "labels": lambda levels, codes, dtype: _objects(levels)[codes].astype(dtype),
    "categorical": lambda levels, codes, ordered: pd.Categorical.from_codes(
        codes, pd.Index(levels, tupleize_cols=False), ordered
    ),
    "frame": lambda columns, index: pd.DataFrame(columns, index),
    "date": lambda text: datetime.date.fromisoformat(text),
    "time": lambda text: datetime.time.fromisoformat(text),
    "datetime": lambda text: datetime.datetime.fromisoformat(text),
    "timestamp": lambda text: pd.Timestamp(text),
    "distribution": distributions.build,
    "unread": lambda: NotSaved(),
}


class NotSaved:
    """Stands for a part of the data that the program did not read."""


class Unstorable(Exception):
    """Only code could bring the value back."""


def encode(value: Any, put: PutArray) -> Json:
    """Types are matched exactly, since a subclass would come back as something else."""

    def inner(part: Any) -> Json:
        return encode(part, put)

    def tagged(tag: str, /, **parts: Any) -> Json:
        return {TAG: tag} | {name: inner(part) for name, part in parts.items()}

    kind = type(value)
    if kind in (np.float64, np.int64, np.bool_, np.str_):
        return inner(value.item())
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else tagged("float", text=str(value))
    if kind is list:
        return [inner(item) for item in value]
    if kind is tuple:
        return tagged("tuple", items=list(value))
    if kind is dict and all(type(key) is str and key != TAG for key in value):
        return {key: inner(item) for key, item in value.items()}
    if kind is dict:
        return tagged("dict", pairs=[[key, item] for key, item in value.items()])
    if kind is range:
        return tagged("range", start=value.start, stop=value.stop, step=value.step)
    if kind in _TIMES:
        return tagged(_TIMES[kind], text=value.isoformat())
    if isinstance(value, np.generic) and value.dtype.kind in "iufcmM":
        return tagged("scalar", array=np.asarray(value))
    if kind is np.ndarray and value.dtype.kind in "biufcmM":
        return {TAG: "array", **put(value)}
    if kind is np.ndarray and value.dtype.kind in "OU":
        return tagged("labels", **_coded(value), dtype=value.dtype.str)
    if kind is pd.Categorical:
        levels = value.categories.tolist()
        return tagged("categorical", levels=levels, codes=value.codes, ordered=value.ordered)
    if kind is pd.DataFrame and value.columns.is_unique and value.columns.nlevels == 1:
        columns = {name: _cells(column) for name, column in value.items()}
        return tagged("frame", columns=columns, index=_cells(value.index))
    if kind is NotSaved:
        return tagged("unread")
    if described := distributions.describe(value):
        return tagged("distribution", **described)
    raise Unstorable


def decode(node: Json, get: GetArray) -> Any:
    if isinstance(node, list):
        return [decode(item, get) for item in node]
    if not isinstance(node, dict):
        return node
    parts = {name: decode(part, get) for name, part in node.items() if name != TAG}
    if TAG not in node:
        return parts
    return get(parts) if node[TAG] == "array" else _READERS[node[TAG]](**parts)


def storable(value: Any) -> bool:
    try:
        encode(value, lambda _: {})
    except Unstorable:
        return False
    return True


def labels(values: Any) -> Any:
    """Labels in a form that can be stored. One of an unknown type becomes its text."""
    if isinstance(values, np.ndarray | range) and storable(values):
        return values
    values = list(values)
    return values if storable(values) else [v if storable(v) else str(v) for v in values]


def _coded(values: np.ndarray) -> dict[str, Any]:
    """Text as its distinct values and a code for each entry, so that no loop runs over rows."""
    flat = values.ravel()
    if pd.api.types.infer_dtype(flat, skipna=False) == "string":
        codes, levels = pd.factorize(flat)
    else:  # where 1, 1.0 and True must stay apart
        codes, levels = np.arange(flat.size), flat
    narrow = codes.astype(np.min_scalar_type(len(levels)))
    return {"levels": levels.tolist(), "codes": narrow.reshape(values.shape)}


def _cells(column: pd.Series | pd.Index) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array
    if isinstance(column, pd.MultiIndex) or not isinstance(column.dtype, np.dtype | pd.StringDtype):
        raise Unstorable
    return column.to_numpy()


def _objects(items: list[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items))
