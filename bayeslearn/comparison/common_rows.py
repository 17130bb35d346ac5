"""The rows that are complete for every model in a comparison."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from bayeslearn.errors import DataError, ModelError
from bayeslearn.models.ready_made import ReadyMade
from bayeslearn.tables import rows
from bayeslearn.tables.frames import as_frame
from bayeslearn.tables.gaps import incomplete_rows


def common_rows(
    models: Mapping[str, Any], data: Any, unused: Mapping[str, Collection[str]]
) -> tuple[Any, tuple[int, ...]]:
    """The data without each row where some model lacks a value, and those rows' positions.

    `unused` has the keys of `data` that are not for each model.
    """
    masks, programs = [], {}
    # Imported here because exact fits load no JAX, and programs no formula machinery.
    for name, model in models.items():
        own = {key: data[key] for key in data if key not in unused[name]} if unused[name] else data
        with naming(name):
            if isinstance(model, ReadyMade):
                from bayeslearn.models.regression import formula_of
                from bayeslearn.tables.design import incomplete

                masks.append(incomplete(formula_of(model, own), as_frame(own, keep_empty=True)))
            else:
                from bayeslearn.program import arguments, dropping

                given, _ = arguments.given_arguments(model, own, keep_empty=True)
                programs[name] = dropping.without_unread_gaps(arguments.tracer(model), given)
                masks.append(incomplete_rows(programs[name]))
    if not (masks := [mask for mask in masks if mask.any()]):
        return data, ()
    if len({len(mask) for mask in masks}) > 1:
        raise DataError("The models have missing values in arrays of different lengths.")
    dropped = np.any(masks, axis=0)
    for name, given in programs.items():
        with naming(name):
            dropping.require_droppable(arguments.tracer(models[name]), given, dropped)
    kept = (
        rows.without(data, dropped)
        if isinstance(data, Mapping)
        else rows.take(data, np.flatnonzero(~dropped))
    )
    return kept, tuple(np.flatnonzero(dropped).tolist())


@contextmanager
def naming(model: str, remark: str = "") -> Iterator[None]:
    """Say in any refusal which model it is about."""
    try:
        yield
    except (ModelError, DataError) as refusal:
        raise type(refusal)(f"{model!r} cannot be fitted. {refusal}{remark}") from None
