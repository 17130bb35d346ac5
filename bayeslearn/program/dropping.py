"""Which rows `missing="drop"` takes from a program's data, unless that would change the model."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayeslearn.errors import DataError
from bayeslearn.program.graph import evaluate
from bayeslearn.program.sites import Trace
from bayeslearn.tables import rows
from bayeslearn.tables.gaps import incomplete_rows

type Data = Mapping[str, Any]
type Tracer = Callable[[Data], Trace | None]  # None if the program does not run on those data

_SAME = 1e-6  # relative, which leaves room for the error of an ODE solver


def without_unread_gaps(tracer: Tracer, given: Data) -> dict[str, Any]:
    """The data less each column of a pandas argument that has gaps and that the program ignores."""
    kept = dict(given)
    for name, table in given.items():
        gappy = table.columns[table.isna().any()] if hasattr(table, "iterrows") else ()
        for column in gappy:
            shorter = kept | {name: kept[name].drop(columns=column)}
            gaps = incomplete_rows(shorter)
            both = (rows.without(x, gaps) if gaps.any() else x for x in (kept, shorter))
            if _same(*(_terms(tracer(x)) for x in both)):
                kept = shorter
    return kept


def require_droppable(tracer: Tracer, given: Data, dropped: np.ndarray) -> None:
    """Refuse to drop rows from a series, or from a sample in which they are not missing."""
    complete = rows.without(given, dropped)
    if (terms := _terms(tracer(complete))) is None:
        return  # the fit will say what is wrong with the program
    for name, value in given.items():
        own = incomplete_rows({name: value})
        if rows.length(value) != len(dropped) or own.sum() == dropped.sum() or len(given) < 2:
            continue
        apart = complete | (rows.without({name: value}, own) if own.any() else {name: value})
        if len(_flat(_terms(tracer(apart)) or [])) > len(_flat(terms)):
            raise DataError(
                f"The program does not pair {name!r} with the other columns, so dropping whole "
                "rows would lose values that are not missing. Pass a dict, with each sample's own "
                ".dropna()."
            )
    if not _rows_stand_alone(tracer, complete, int((~dropped).sum()), terms):
        raise DataError(
            "The program's rows depend on their neighbours or on their position, as with a lag or "
            "a trend on np.arange, so dropping some would change the model. Pass the lags or the "
            'times as columns, or use missing="keep" and mask the gaps. If the shorter series is '
            "what you mean, drop the rows before the fit."
        )


def _rows_stand_alone(tracer: Tracer, data: Data, count: int, terms: list[np.ndarray]) -> bool:
    """Whether their order is of no account, or else the loss of one leaves the others as they were.

    Centred columns pass only the first test, and times that must be sorted only the second.
    """
    if count < 4:
        return True

    def terms_at(order: np.ndarray) -> list[np.ndarray] | None:
        return _terms(tracer(rows.at(data, count, order)))

    # The ends stay, since a program may measure its times from either.
    inner = 1 + np.random.default_rng(0).permutation(count - 2)
    if _same(terms, terms_at(np.r_[0, inner, count - 1])):
        return True
    if (fewer := terms_at(np.delete(np.arange(count), count // 3))) is None:
        return False
    before, after = np.sort(_flat(terms)), _flat(fewer)
    nearest = before[np.searchsorted((before[1:] + before[:-1]) / 2, after)]
    return np.allclose(nearest, after, rtol=_SAME, atol=0)


def _terms(traced: Trace | None) -> list[np.ndarray] | None:
    """The observations' log densities, where each latent has one value in all of its entries."""
    if traced is None:
        return None
    latents = traced.having("latent")
    values = np.where([x.discrete for x in latents], 1, np.linspace(0.3, 0.7, len(latents)))
    frees = {
        x.free: np.full(x.free.shape, at) for x, at in zip(latents, values, strict=True) if x.free
    }
    position = np.concatenate([np.zeros(0), *(x.ravel() for x in frees.values())])
    nodes = [x.pointwise for x in traced.having("observed", "factor") if x.pointwise]
    return evaluate(nodes, {traced.position: position, **frees})


def _flat(terms: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(np.ravel(each) for each in terms)])


def _same(first: list[np.ndarray] | None, second: list[np.ndarray] | None) -> bool:
    """In any order."""
    if first is None or second is None:
        return False
    ours, theirs = np.sort(_flat(first)), np.sort(_flat(second))
    return len(ours) == len(theirs) and np.allclose(ours, theirs, rtol=_SAME, atol=0)
