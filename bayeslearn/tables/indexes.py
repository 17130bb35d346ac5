"""Series, DataFrames and DataArrays whose labels say that they must not be paired by position.

pandas and xarray match values by label, and arrays match them by position. Where the two would
differ, there is no telling which the user means. No pandas is loaded here.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from bayeslearn.errors import DataError
from bayeslearn.tables.rows import arrays, length


class Axis(NamedTuple):
    """One labelled axis of the array called `name`. Its rows are axis 0."""

    name: str
    array: Any
    position: int
    labels: Any

    @property
    def is_header(self) -> bool:
        return self.position == 1 and hasattr(self.array, "iloc")


def require_aligned(
    data: Mapping[str, Any], unrelated: Callable[[Any, Any], bool] = lambda a, b: False
) -> None:
    """Refuse axes of one length whose labels differ.

    Two indexes with different labels or names may index different things, as those of two samples
    do. `unrelated` says whether they do.
    """
    axes = [axis for name, value in data.items() for axis in _axes(name, value)]
    _require_one_layout(axes)
    distinct: list[Axis] = []
    for axis in axes:
        if not any(_kind(axis) == _kind(x) and axis.labels.equals(x.labels) for x in distinct):
            distinct.append(axis)
    for a, b in combinations(distinct, 2):
        if _comparable(a, b) and not a.labels.equals(b.labels):
            _judge(a, b, unrelated)


def require_sorted_lookups(data: Mapping[str, Any]) -> None:
    """Refuse a value for each group 0, 1, 2... that is listed in another order.

    A program reads `value[group]` by position, where pandas would read it by label.
    """
    found = [pair for name, value in data.items() for pair in arrays(name, value)]
    for name, value in found:
        labels = row_labels(value)
        if labels is None or labels.dtype.kind not in "iu" or labels.is_monotonic_increasing:
            continue
        for other, codes in found:
            if (length(codes) or 0) <= len(labels) or (
                isinstance(codes, list) and length(codes[0])
            ):
                continue
            codes = np.asarray(codes)
            if codes.dtype.kind in "iu" and np.array_equal(np.unique(codes), np.sort(labels)):
                raise DataError(
                    f"{name!r} has a value for each group in {other!r}, but its index is out of "
                    f"order, starting at {labels[0]}, and a program looks values up by position. "
                    "Use .sort_index(), or .to_numpy() to keep this order."
                )


def row_labels(array: Any) -> Any:
    """The index along the first axis, or None if there is none."""
    return next((axis.labels for axis in _own_axes("", array) if axis.position == 0), None)


def _axes(name: str, value: Any) -> Iterator[Axis]:
    for label, array in arrays(name, value):
        if isinstance(array, list) and array and row_labels(array[0]) is not None:
            yield from _axes(label, tuple(array))
        else:
            yield from _own_axes(label, array)


def _own_axes(name: str, array: Any) -> Iterator[Axis]:
    if hasattr(array, "iloc"):
        for position, labels in enumerate(array.axes):
            yield Axis(name, array, position, labels)
    elif hasattr(array, "xindexes"):
        for position, dim in enumerate(array.dims):
            if dim in array.indexes:
                yield Axis(name, array, position, array.indexes[dim])


def _kind(axis: Axis) -> tuple[Any, ...]:
    return axis.position, axis.is_header, axis.labels.name


def _comparable(a: Axis, b: Axis) -> bool:
    # Tables are read by the names of their columns, in whatever order those are.
    if len(a.labels) != len(b.labels) or (a.is_header and b.is_header):
        return False
    return a.array is not b.array or a.is_header != b.is_header


def _judge(a: Axis, b: Axis, unrelated: Callable[[Any, Any], bool]) -> None:
    # A missing label is None here, since pandas' NA is neither equal nor unequal to anything.
    first, second = (
        x.labels.to_flat_index().to_numpy(object, na_value=None).tolist() for x in (a, b)
    )
    if first == second:  # but for their types
        return
    names = {a.labels.name, b.labels.name}
    named_apart = len(names) == 2 and None not in names
    at = next(at for at in range(len(first)) if first[at : at + 1] != second[at : at + 1])
    if set(first) == set(second) and not named_apart:
        raise _refusal(a, b, "the same index in different orders", at)
    if a.position == b.position == 0:
        if not unrelated(a.labels, b.labels):
            raise _refusal(a, b, "different indexes", at)
    elif len(names) == 1 and None not in names and len(first) > 1:  # one dimension's coordinates
        raise _refusal(a, b, "different indexes", at)


def _require_one_layout(axes: list[Axis]) -> None:
    gridded = {axis.name: axis.array for axis in axes if hasattr(axis.array, "xindexes")}
    for (first, a), (second, b) in combinations(gridded.items(), 2):
        if a.shape == b.shape and a.dims != b.dims and set(a.dims) == set(b.dims):
            raise DataError(
                f"{first!r} has the dimensions {a.dims} and {second!r} has {b.dims}, so their "
                "values would be paired wrongly. Transpose one of them."
            )


def _refusal(a: Axis, b: Axis, fault: str, at: int) -> DataError:
    first, second = (
        f"the columns of {axis.name!r}" if axis.is_header else repr(axis.name) for axis in (a, b)
    )
    return DataError(
        f"The labelled arrays {first} and {second} have {fault}: position {at} is "
        f"{str(a.labels[at])!r} in one and {str(b.labels[at])!r} in the other. Arrays are "
        "paired by position, so other rows, or the same in another order, would be mismatched. "
        "Match them by label first, as pd.DataFrame(data) or .reindex does, or use .to_numpy() if "
        "position is what you mean."
    )
