"""A program's arguments, less whatever it does not read.

A program can reach its data in any number of ways, so none is watched for. Instead parts are
blanked, and are unread if the program's graph stays exactly the same.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayeslearn.errors import DataError, ModelError
from bayeslearn.program.function import Function
from bayeslearn.program.pickling import agree
from bayeslearn.program.sites import Trace
from bayeslearn.program.target import Target
from bayeslearn.program.tracing import trace
from bayeslearn.runtime.forks import require_jax
from bayeslearn.storage.values import NotSaved

type Suffices = Callable[[Any], bool]  # whether the graph is the same with this in a value's place


def read_by(target: Target) -> dict[str, Any] | None:
    """None if that cannot be told, because a global has since made it another program."""
    require_jax()

    def function(traced: Trace) -> Function:
        sites = {
            name: (site.value, site.total, site.log_jacobian)
            for name, site in traced.sites.items()
            if site.role != "deterministic" or name in target.trace.sites
        }
        return Function([traced.position], sites, target.device)

    def graph(arguments: dict[str, Any]) -> Function | None:
        try:
            with np.errstate(all="ignore"):
                return function(trace(target.program, arguments))
        except (ModelError, DataError):
            return None

    whole, fitted = graph(target.arguments.values), function(target.trace)
    if whole is None or not (whole.code == fitted.code or agree(whole, fitted)):
        return None

    def suffices(arguments: dict[str, Any]) -> bool:
        if (found := graph(arguments)) is None or found.code != whole.code:
            return False
        pairs = zip(found.arrays.values(), whole.arrays.values(), strict=True)
        return all(np.array_equal(one, other, equal_nan=True) for one, other in pairs)

    return _read_part(target.arguments.values, suffices)


def _read_part(value: Any, suffices: Suffices) -> Any:
    if type(value) is pd.DataFrame:
        return _read_cells(value, suffices)
    if type(value) is dict:
        return _read_entries(value, suffices)
    # A list is a series of like things, too many to try one by one unless they are tables.
    tables = type(value) is list and any(isinstance(x, dict | pd.DataFrame) for x in value)
    if type(value) is tuple or tables:

        def joined(entries: dict[int, Any]) -> Any:
            return type(value)(entries.get(at, NotSaved()) for at in range(len(value)))

        return joined(_read_entries(dict(enumerate(value)), lambda x: suffices(joined(x))))
    return value


def _read_entries(entries: dict[Any, Any], suffices: Suffices) -> dict[Any, Any]:
    """An unread entry that must be there, as a required argument must, keeps only its key."""

    def changed(blank: Sequence[Any], gone: Sequence[Any] = ()) -> dict[Any, Any]:
        left = entries | dict.fromkeys(blank, NotSaved())
        for key in gone:
            del left[key]
        return left

    unread = _most(list(entries), lambda keys: suffices(changed(keys)))
    kept = changed(unread, _most(unread, lambda keys: suffices(changed(unread, keys))))
    for key in kept:
        kept[key] = _read_part(kept[key], lambda part, key=key: suffices(kept | {key: part}))  # type: ignore[misc]
    return kept


def _read_cells(frame: pd.DataFrame, suffices: Suffices) -> pd.DataFrame:
    """An unread column that must be there, as for `iloc`, keeps only its name."""
    every = range(frame.shape[1])

    def changed(blank: Sequence[int], gone: Sequence[int] = (), fill: Any = 0) -> pd.DataFrame:
        left = frame.copy(deep=False)
        for at in blank:
            left.isetitem(at, np.zeros(len(frame), np.int8) + fill)
        return left.iloc[:, np.setdiff1d(every, gone)]

    # Zeros alone would not show that a column is read, since it may hold zeros already.
    fills = 0, np.arange(1, len(frame) + 1)
    unread = _most(list(every), lambda at: all(suffices(changed(at, fill=x)) for x in fills))
    kept = changed(unread, _most(unread, lambda columns: suffices(changed(unread, columns))))
    numbered = kept.reset_index(drop=True)
    return numbered if kept.index.equals(numbered.index) or suffices(numbered) else kept


def _most[T](items: list[T], works: Callable[[list[T]], bool]) -> list[T]:
    """As many of the items as work together, found by halving."""
    chosen: list[T] = []
    groups = [items] if items else []
    while groups:
        group = groups.pop()
        if works(chosen + group):
            chosen += group
        elif len(group) > 1:
            groups += group[: len(group) // 2], group[len(group) // 2 :]
    return chosen
