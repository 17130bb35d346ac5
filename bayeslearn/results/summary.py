"""Tables with a row for each scalar parameter."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from bayeslearn import diagnostics
from bayeslearn.marginals import IntervalKind, Marginals
from bayeslearn.results.labels import Labels

if TYPE_CHECKING:
    import pandas as pd


def table(
    marginals: Mapping[str, Marginals],
    further: Mapping[str, np.ndarray],
    labels: Labels,
    prob: float,
    kind: IntervalKind,
) -> "pd.DataFrame":
    """The summary, with any `further` columns at its right."""
    import pandas as pd  # a quarter of a second that a fit alone does not need

    stem = f"{kind}{100 * prob:g}"
    index: list[str] = []
    rows = []
    for site, marginal in marginals.items():
        columns = [marginal.mean, marginal.sd, *marginal.interval(prob, kind)]
        index += labels.scalars(site, np.shape(columns[0]))
        rows.append(np.column_stack([np.ravel(column) for column in columns]))
    frame = pd.DataFrame(np.vstack(rows), index, ["mean", "sd", f"{stem}_lb", f"{stem}_ub"])
    return frame.assign(**further)


def chain_columns(sites: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """The diagnostics of each scalar of sites shaped (chain, draw, ...)."""
    draws = np.dstack([values.reshape(*values.shape[:2], -1) for values in sites])
    error = draws.std(axis=(0, 1), ddof=1) / np.sqrt(diagnostics.ess_mean(draws))
    return {"mcse_mean": error, **diagnostics.convergence(draws)._asdict()}


def point(values: Mapping[str, np.ndarray], labels: Labels, name: str) -> "pd.Series":
    """One value for each scalar."""
    import pandas as pd

    index = [row for site, value in values.items() for row in labels.scalars(site, np.shape(value))]
    return pd.Series(
        np.concatenate([np.ravel(value) for value in values.values()]), index, name=name
    )
