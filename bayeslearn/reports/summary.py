"""Tables with a row for each scalar parameter."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeslearn.errors import require_probability
from bayeslearn.marginals import IntervalKind, Marginals
from bayeslearn.models.labels import Labels
from bayeslearn.models.model import Model
from bayeslearn.posterior.base import Posterior
from bayeslearn.posterior.blocks import flat

if TYPE_CHECKING:
    import pandas as pd


def summary(
    model: Model[Any], posterior: Posterior, prob: float, kind: IntervalKind
) -> "pd.DataFrame":
    marginals = model.marginals(posterior)
    return table(marginals, model.errors(posterior, marginals), model.labels, prob, kind)


def table(
    marginals: Mapping[str, Marginals],
    further: Mapping[str, np.ndarray],
    labels: Labels,
    prob: float,
    kind: IntervalKind,
) -> "pd.DataFrame":
    """The summary, with any `further` columns at its right."""
    import pandas as pd  # a quarter of a second that a fit alone does not need

    require_probability("An interval's probability", prob)
    stem = f"{kind}{100 * prob:g}"
    index: list[str] = []
    rows = []
    for site, marginal in marginals.items():
        columns = marginal.read(lambda x: np.array([x.mean, x.sd, *x.interval(prob, kind)]))
        index += labels.scalars(site, columns.shape[1:])
        rows.append(flat(columns, 1).T)
    names = ["mean", "sd", f"{stem}_lb", f"{stem}_ub", *further]
    return pd.DataFrame(np.column_stack([np.vstack(rows), *further.values()]), index, names)


def point(values: Mapping[str, np.ndarray], labels: Labels, name: str) -> "pd.Series":
    """One value for each scalar."""
    import pandas as pd

    index = [row for site, value in values.items() for row in labels.scalars(site, np.shape(value))]
    return pd.Series(
        np.concatenate([np.ravel(value) for value in values.values()]), index, name=name
    )
