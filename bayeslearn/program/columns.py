"""Arguments with a value for each row: arrays, tables, and dicts or tuples of them."""

from typing import Any

import jax
import numpy as np

from bayeslearn.errors import DataError


def length(value: Any) -> int:
    """The number of rows, or 0 if its parts have none or differ in it."""
    lengths = {len(x) if getattr(x, "shape", ()) else 0 for x in jax.tree.leaves(value)}
    return lengths.pop() if len(lengths) == 1 else 0


def picked_rows(value: Any, rows: np.ndarray) -> Any:
    def pick(column: Any) -> Any:
        return column.iloc[rows].reset_index(drop=True) if hasattr(column, "iloc") else column[rows]

    return jax.tree.map(pick, value)


def joined(first: Any, second: Any) -> Any:
    """The rows of `first`, and then those of `second`."""

    def join(ours: Any, theirs: Any) -> Any:
        if not hasattr(ours, "columns"):
            return np.concatenate([ours, theirs])
        shared = [name for name in ours.columns if name in theirs.columns]
        table = type(ours)({name: np.concatenate([ours[name], theirs[name]]) for name in shared})
        for name in shared:
            if getattr(ours[name].dtype, "name", "") == "category":
                known = ours[name].cat.categories
                unseen = table[name][~table[name].isin(known)].unique()
                levels = type(ours[name].dtype)([*known, *unseen], ours[name].cat.ordered)
                table[name] = table[name].astype(levels)
        return table

    try:
        return jax.tree.map(join, first, second)
    except (TypeError, ValueError) as error:
        raise DataError(f"The new data are not laid out like the fitted data: {error}") from None


def stand_in(fitted: Any, rows: int, descending: bool = False) -> Any:
    """A substitute for an omitted column: copies of its least or of its greatest fitted row."""

    def fill(column: Any) -> Any:
        order = np.arange(len(column))
        if isinstance(column, np.ndarray):
            order = np.lexsort(column.reshape(len(column), -1).T)
        return picked_rows(column, np.resize(order[::-1] if descending else order, rows))

    return jax.tree.map(fill, fitted)


def same_values(first: Any, second: Any) -> bool:
    def same(a: np.ndarray, b: np.ndarray) -> bool:
        if a.shape == b.shape and a.dtype.kind == b.dtype.kind == "f":
            return np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True)
        return np.array_equal(a, b)

    ours, theirs = (list(map(np.asarray, jax.tree.leaves(tree))) for tree in (first, second))
    return len(ours) == len(theirs) and all(map(same, ours, theirs))
