"""Tables with a row for each scalar parameter."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from bayeslearn import diagnostics
from bayeslearn.marginals import IntervalKind, Marginals
from bayeslearn.results.labels import Labels

if TYPE_CHECKING:
    import pandas as pd


def table(
    marginals: Mapping[str, Marginals],
    sampled: Mapping[str, np.ndarray] | None,
    labels: Labels,
    prob: float,
    kind: IntervalKind,
) -> "pd.DataFrame":
    """The summary. Where the marginals come from `sampled` draws, it has their diagnostics."""
    import pandas as pd  # a quarter of a second that a fit alone does not need

    stem = f"{kind}{100 * prob:g}"
    index: list[str] = []
    rows = []
    for site, marginal in marginals.items():
        columns = [marginal.mean, marginal.sd, *marginal.interval(prob, kind)]
        index += labels.scalars(site, np.shape(columns[0]))
        rows.append(np.column_stack([np.ravel(column) for column in columns]))
    frame = pd.DataFrame(np.vstack(rows), index, ["mean", "sd", f"{stem}_lb", f"{stem}_ub"])
    if sampled is None:
        return frame
    draws = np.dstack([sampled[site].reshape(*sampled[site].shape[:2], -1) for site in marginals])
    return frame.assign(
        mcse_mean=frame["sd"].to_numpy() / np.sqrt(diagnostics.ess_mean(draws)),
        **diagnostics.convergence(draws)._asdict(),
    )


def point(values: Mapping[str, np.ndarray], labels: Labels, name: str) -> "pd.Series":
    """One value for each scalar."""
    import pandas as pd

    index = [row for site, value in values.items() for row in labels.scalars(site, np.shape(value))]
    return pd.Series(
        np.concatenate([np.ravel(value) for value in values.values()]), index, name=name
    )
