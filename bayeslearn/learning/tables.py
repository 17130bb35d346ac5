"""A user's table, of any kind, cut and joined without changing its kind."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayeslearn.errors import DataError, quoted
from bayeslearn.montecarlo.conventions import unmasked
from bayeslearn.tables.frames import as_frame, column_named, is_missing
from bayeslearn.tables.indexes import require_aligned


def regular(data: Any) -> Any:
    """A table as it is, or a mapping with NumPy arrays, which may have further axes."""
    if not isinstance(data, Mapping):
        if not hasattr(data, "columns"):
            as_frame(data)  # refuses
        return data
    arrays = {
        name: np.asarray(unmasked(values)) for name, values in data.items() if np.ndim(values)
    }
    require_aligned(data)
    # Only for its check that the columns have one length.
    as_frame({name: np.zeros(len(x)) for name, x in arrays.items()})
    wide = {n: x.astype(float) if x.dtype.kind == "f" else x for n, x in arrays.items()}
    return {**data, **wide}


def length(table: Any) -> int:
    if isinstance(table, Mapping):
        return max((len(values) for values in table.values() if np.ndim(values)), default=0)
    return len(table)


def take(table: Any, rows: np.ndarray) -> Any:
    if isinstance(table, Mapping):
        return {name: x[rows] if np.ndim(x) else x for name, x in table.items()}
    return table.iloc[rows].copy() if isinstance(table, pd.DataFrame) else table[rows]


def stacked(tables: Sequence[Any]) -> Any:
    """The rows of regular tables in turn, with the first one's columns."""
    first, columns = tables[0], names(tables[0])
    if len({type(table) for table in tables}) > 1:
        return stacked([pd.DataFrame({n: column_of(t, n) for n in names(t)}) for t in tables])
    if isinstance(first, pd.DataFrame):
        joined = pd.concat(tables)[list(dict.fromkeys(columns))]
        for name, kind in first.dtypes.items():
            # pandas forgets the order of levels unless every table declares the same ones.
            if isinstance(kind, pd.CategoricalDtype) and joined[name].dtype != kind:
                levels = dict.fromkeys([*kind.categories, *joined[name].dropna().unique()])
                ordered = kind.ordered and len(levels) == len(kind.categories)
                joined[name] = pd.Categorical(joined[name], list(levels), ordered)
        return joined
    if absent := [name for table in tables for name in columns if name not in names(table)]:
        raise DataError(f"The tables differ: not all have {quoted(dict.fromkeys(absent))}.")
    if isinstance(first, Mapping):
        joined = {n: np.concatenate([t[n] for t in tables]) for n in columns if np.ndim(first[n])}
        return {**first, **joined}
    import polars  # loaded already, since these are its tables

    return polars.concat([table.select(columns) for table in tables], how="vertical_relaxed")


def names(table: Any) -> list[Any]:
    return list(getattr(table, "columns", table))


def column_of(table: Any, name: Any) -> Any:
    if isinstance(table, pd.DataFrame):
        return column_named(table, name).array
    return column_named(as_frame({"column": table[name]}), "column").array


def without_column(table: Any, name: Any) -> Any:
    if isinstance(table, Mapping):
        return {other: values for other, values in table.items() if other != name}
    return table.drop(columns=name) if isinstance(table, pd.DataFrame) else table.drop(name)


def with_column(table: Any, name: Any, values: np.ndarray) -> Any:
    if isinstance(table, Mapping | pd.DataFrame):
        changed: Any = table.copy()  # type: ignore[union-attr]
        changed[name] = values
        return changed
    return table.with_columns(type(table[name])(name, values.tolist()))


def incomplete(table: Any, rows: int) -> np.ndarray:
    gaps = np.zeros(rows, bool)
    for name in names(table):
        if np.ndim(table[name]) > 1:
            gaps |= pd.isna(np.asarray(table[name])).reshape(rows, -1).any(axis=1)
        elif np.ndim(table[name]):
            gaps |= is_missing(pd.Series(column_of(table, name)))
    return gaps


def index_of(table: object, positions: np.ndarray) -> pd.Index:
    return table.index[positions] if isinstance(table, pd.DataFrame) else pd.Index(positions)
