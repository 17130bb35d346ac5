"""Columns of labels: the levels of a factor, and the two classes of a binary response."""

import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from bayeslearn.errors import DataError, quoted, suggestion
from bayeslearn.tables.frames import distinct_cells, numbers

# One table for each way of answering, or "N" (normal) and "F" (faulty) would be a single class.
_ANSWERS = (
    {"1": 1.0, "0": 0.0},
    {"yes": 1.0, "y": 1.0, "no": 0.0, "n": 0.0},
    {"true": 1.0, "t": 1.0, "false": 0.0, "f": 0.0},
)


def labels(column: pd.Series, levels: Sequence[Any] | None = None) -> pd.Categorical:
    """A column without missing values as a factor.

    Its levels are `levels`, or else the values present: in a categorical column's own order, and
    otherwise sorted, so that they never depend on the order of the rows.
    """
    codes, cells = distinct_cells(column)
    cells = [_canonical(cell) for cell in cells]
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    as_text = declared if levels is None else any(isinstance(level, str) for level in levels)
    if not as_text and any(isinstance(cell, str) for cell in cells):
        with suppress(DataError):  # Numbers stored as text are the same levels as the numbers.
            cells = [_canonical(cell) for cell in numbers(pd.Series(cells, dtype=object))]
    if levels is None:
        order = map(_canonical, column.cat.categories) if declared else sorted(cells, key=_rank)
        present = set(cells)
        levels = [level for level in dict.fromkeys(order) if level in present]
    positions = {key: at for at, level in enumerate(levels) for key in (str(level), level)}
    recoded = np.array([positions.get(c, positions.get(str(c), -1)) for c in cells], dtype=int)
    if (recoded < 0).any():
        code = int(np.argmin(recoded))
        raise DataError(
            f"Column {column.name!r} has {str(cells[code])!r} in row "
            f"{column.index[np.argmax(codes == code)]}, which is not among the fitted levels: "
            f"{quoted(levels)}.{suggestion(str(cells[code]), levels)}"
        )
    return from_codes(recoded[codes], levels)


def from_codes(codes: np.ndarray, levels: Sequence[Any]) -> pd.Categorical:
    """A factor whose levels stay as they are: 10 is not made a float, nor a tuple a row."""
    return pd.Categorical.from_codes(codes, pd.Index(levels, dtype=object, tupleize_cols=False))


def classes(column: pd.Series) -> tuple[np.ndarray, str]:
    """A binary response as zeros and ones, and the label that is coded 1."""
    factor = labels(column)
    names = [str(level) for level in factor.categories]
    answers = max(_ANSWERS, key=lambda known: sum(name.lower() in known for name in names))
    truths = [answers.get(name.lower()) for name in names]
    if None not in truths:
        spellings = (name for name, truth in zip(names, truths, strict=True) if truth)
        return np.array(truths)[factor.codes], next(spellings, next(iter(answers)))
    if len(names) > 2:
        counts = np.bincount(factor.codes)
        # The stray is the rarest value that is not a known spelling of yes or no.
        stray = min(range(len(names)), key=lambda code: (truths[code] is not None, counts[code]))
        raise DataError(
            f"The response {column.name!r} must have two classes, but has {len(names)} values: "
            f"{quoted(names)}. See {names[stray]!r} in row "
            f"{column.index[np.argmax(factor.codes == stray)]}."
        )
    if len(names) == 1:
        raise DataError(f"The response {column.name!r} is constant: every row is {names[0]!r}.")
    return factor.codes.astype(float), names[1]


def spelt_alike(levels: Iterable[Any]) -> tuple[str, ...]:
    """Two levels that differ only in case, spacing, Unicode form, unseen marks or a full stop."""
    seen: dict[str, str] = {}
    for level in map(str, levels):
        spaced = " ".join(unicodedata.normalize("NFKC", level).casefold().split())
        key = "".join(filter(str.isprintable, spaced)).rstrip(".")
        if seen.setdefault(key, level) != level:
            return seen[key], level
    return ()


def _canonical(cell: Any) -> Any:
    """One spelling for a level: a missing value elsewhere in the column turns 4 into 4.0."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() else float(cell)
    return cell.strip() if isinstance(cell, str) else cell


def _rank(level: Any) -> tuple[bool, Any, str]:
    if isinstance(level, int | float):
        return False, level, ""
    return True, str(level).casefold(), str(level)
