"""The rows that are complete for every model in a comparison."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from bayeslearn.errors import DataError, ModelError
from bayeslearn.models.ready_made import ReadyMade
from bayeslearn.tables import rows
from bayeslearn.tables.frames import as_frame


def common_rows(
    models: Mapping[str, Any], data: Any, unused: Mapping[str, Collection[str]]
) -> tuple[Any, tuple[int, ...]]:
    """The data without each row where some model lacks a value, and those rows' positions.

    `unused` has the keys of `data` that are not for each model.
    """
    masks = []
    for name, model in models.items():
        own = {key: data[key] for key in data if key not in unused[name]} if unused[name] else data
        try:
            masks.append(_incomplete(model, own))
        except (ModelError, DataError) as refusal:
            raise type(refusal)(f"{name!r} cannot be fitted. {refusal}") from None
    if not (masks := [mask for mask in masks if mask.any()]):
        return data, ()
    if len({len(mask) for mask in masks}) > 1:
        raise DataError("The models have missing values in arrays of different lengths.")
    dropped = np.any(masks, axis=0)
    kept = (
        rows.without(data, dropped)
        if isinstance(data, Mapping)
        else rows.take(data, np.flatnonzero(~dropped))
    )
    return kept, tuple(np.flatnonzero(dropped).tolist())


def _incomplete(model: Any, data: Any) -> np.ndarray:
    """Whether each row of the data, empty ones included, has a gap that the model would read."""
    # Imported here because exact fits load no JAX, and programs no formula machinery.
    if isinstance(model, ReadyMade):
        from bayeslearn.models.regression import formula_of
        from bayeslearn.tables.design import incomplete

        return incomplete(formula_of(model, data), as_frame(data, keep_empty=True))
    from bayeslearn.program.arguments import given_arguments

    return rows.incomplete(given_arguments(model, data, keep_empty=True)[0])
