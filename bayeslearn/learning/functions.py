"""A user's fit-and-predict function as a learner. It gets its tables in the kind that they came."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayeslearn.errors import DataError, ModelError, quoted, suggestion
from bayeslearn.learning.learners import Learner, Part
from bayeslearn.learning.responses import Response
from bayeslearn.montecarlo.conventions import require_same_order, unmasked
from bayeslearn.montecarlo.functions import in_float64
from bayeslearn.tables.frames import as_frame, column_named, is_missing


@dataclass(frozen=True, eq=False)
class FunctionLearner(Learner):
    function: Callable[[Any, Any], Any]
    table: Any
    name: Any
    response: Response
    y: np.ndarray
    positions: np.ndarray
    notes: tuple[str, ...]
    binary: bool

    @classmethod
    def of(
        cls, function: Callable[[Any, Any], Any], data: Any, name: Any, missing: str
    ) -> "FunctionLearner":
        if missing not in ("raise", "drop"):
            raise ModelError(f"missing is 'raise' or 'drop', not {missing!r}.")
        table = regular(data)
        if name not in (columns := names(table)):
            raise DataError(
                f"The table has no column {name!r}.{suggestion(str(name), columns)} Name the one "
                f"to predict with response=. Its columns are {quoted(columns)}."
            )
        column = pd.Series(_column(table, name), name=name)
        positions, notes = np.arange(len(column)), []
        if missing == "drop" and (gaps := _incomplete(table, len(column))).any():
            positions = positions[~gaps]
            table = take(table, positions)
            notes.append(f"Dropped {gaps.sum()} of {len(gaps)} rows for missing values.")
        if not len(positions):
            raise DataError(" ".join(["The table has no rows to fit.", *notes]))
        response = Response.of(column.iloc[positions])
        return cls(
            function, table, name, response, response.y, positions, tuple(notes), response.binary
        )

    def forecasts(self, train: np.ndarray, test: np.ndarray) -> Iterator[Part]:
        new = _without(take(self.table, test), self.name)
        with in_float64():
            output = self.function(take(self.table, train), new)
        require_same_order("predictions", output, new)
        yield Part(test, self.response.forecast(output, train, len(test)))

    def with_response(self, y: np.ndarray) -> "FunctionLearner":
        return replace(self, y=y, table=_with(self.table, self.name, self.response.spelt(y)))


def regular(data: Any) -> Any:
    """A table as it is, or a mapping with NumPy arrays, which may have further axes."""
    if not isinstance(data, Mapping):
        if not hasattr(data, "columns"):
            as_frame(data)  # refuses
        return data
    arrays = {
        name: np.asarray(unmasked(values)) for name, values in data.items() if np.ndim(values)
    }
    # Only for its checks: the columns must have one length and one order.
    as_frame({n: data[n] if x.ndim == 1 else np.zeros(len(x)) for n, x in arrays.items()})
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
        return stacked([pd.DataFrame({n: _column(t, n) for n in names(t)}) for t in tables])
    if isinstance(first, pd.DataFrame):
        joined = pd.concat(tables)[list(dict.fromkeys(columns))]
        for name, kind in first.dtypes.items():
            # pandas forgets the order of levels unless every table declares the same ones.
            if isinstance(kind, pd.CategoricalDtype) and joined[name].dtype != kind:
                levels = dict.fromkeys([*kind.categories, *joined[name].dropna().unique()])
                joined[name] = pd.Categorical(joined[name], list(levels))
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


def _column(table: Any, name: Any) -> Any:
    if isinstance(table, pd.DataFrame):
        return column_named(table, name).array
    return column_named(as_frame({"column": table[name]}), "column").array


def _without(table: Any, name: Any) -> Any:
    if isinstance(table, Mapping):
        return {other: values for other, values in table.items() if other != name}
    return table.drop(columns=name) if isinstance(table, pd.DataFrame) else table.drop(name)


def _with(table: Any, name: Any, values: np.ndarray) -> Any:
    if isinstance(table, Mapping | pd.DataFrame):
        changed: Any = table.copy()  # type: ignore[union-attr]
        changed[name] = values
        return changed
    return table.with_columns(type(table[name])(name, values.tolist()))


def _incomplete(table: Any, rows: int) -> np.ndarray:
    gaps = np.zeros(rows, bool)
    for name in names(table):
        if np.ndim(table[name]) > 1:
            gaps |= pd.isna(np.asarray(table[name])).reshape(rows, -1).any(axis=1)
        elif np.ndim(table[name]):
            gaps |= is_missing(pd.Series(_column(table, name)))
    return gaps
