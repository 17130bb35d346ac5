"""Which rows of a mapping of arrays lack a value. pandas is loaded only for text."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayeslearn.errors import DataError, quoted
from bayeslearn.tables.rows import arrays, length


def incomplete_rows(data: Mapping[str, Any]) -> np.ndarray:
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
