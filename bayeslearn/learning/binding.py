"""From the `model` and the tables that a user passes to a learner."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from bayeslearn.errors import DataError, ModelError
from bayeslearn.learning.functions import FunctionLearner
from bayeslearn.learning.learners import Learner
from bayeslearn.learning.regressions import RegressionLearner
from bayeslearn.learning.tables import length, names, regular, stacked
from bayeslearn.models import priors
from bayeslearn.models.ready_made import Linear, ReadyMade

type Model = str | ReadyMade | Callable[[Any, Any], Any]


def bind(model: Model, data: Any, response: Any, missing: str, seed: int) -> Learner:
    """A bare formula means least squares."""
    if isinstance(model, str):
        model = Linear(model, prior=priors.Flat())
    if isinstance(model, ReadyMade):
        if response is not None:
            raise ModelError(f"response= is for functions. {model} names its own.")
        return RegressionLearner.of(model, data, missing, seed)
    try:
        with suppress(ValueError):  # some built-in functions have no signature
            inspect.signature(model).bind("train", "test")
    except TypeError:
        raise ModelError(
            "The model must be a formula, a ready-made model, or a function of (train, test) that "
            f"returns its predictions for test, not {model!r:.60}. For a NumPyro program, write "
            "lambda train, test: bl.fit(program, train).predict(test)."
        ) from None
    return FunctionLearner.of(model, data, "y" if response is None else response, missing)


def bind_several(
    model: Model, tables: Sequence[Any], response: Any, missing: str, seed: int
) -> tuple[Learner, list[np.ndarray]]:
    """One learner for all the tables, so that they are coded alike, and the rows of each."""
    tables = [regular(table) for table in tables]
    ends = np.cumsum([length(table) for table in tables])
    try:
        learner = bind(model, stacked(tables), response, missing, seed)
    except DataError as error:
        # Stacking fills a column that a table lacks with gaps, which matter only if it is used.
        for name in {name for t in tables for name in names(tables[0]) if name not in names(t)}:
            if f"{name!r} has" in str(error) or f"{name!r} is missing" in str(error):
                raise DataError(f"The tables differ: not all have {name!r}.") from None
        where = f" Rows are counted through the tables in turn, and the first has {ends[0]}."
        raise DataError(f"{error}{where * (' row ' in str(error))}") from None
    parts = np.split(np.arange(len(learner.y)), np.searchsorted(learner.positions, ends[:-1]))
    if not all(map(len, parts)):
        raise DataError(" ".join(["A table has no complete rows.", *learner.notes]))
    return learner, parts
