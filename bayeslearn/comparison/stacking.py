"""Models compared by PSIS-LOO, through ArviZ."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from bayeslearn.comparison.rules import Entrant
from bayeslearn.errors import DataError, ModelError
from bayeslearn.results.fit import Fit

_COLUMNS = {
    "elpd": "elpd",
    "se": "se",
    "p": "p",
    "elpd_diff": "elpd_diff",
    "dse": "elpd_diff_se",
    "weight": "stacking_weight",
}


def loo_table(fits: Mapping[str, Any], entrants: Mapping[str, Entrant]) -> pd.DataFrame:
    """A row for each model, from the best predictor down."""
    import arviz_stats  # a second that a comparison without LOO does not need

    if len({entrant.fingerprint.joined for entrant in entrants.values()}) > 1:
        raise DataError("LOO pairs the observations, so the models need their sites in one order.")
    results = {name: _flattened(_loo(name, fit)) for name, fit in fits.items()}
    if len(counts := {result.n_data_points for result in results.values()}) > 1:
        raise DataError(
            f"The models split the data into {sorted(counts)} observations, so they leave out "
            "different things. A multivariate observation counts as one."
        )
    table = arviz_stats.compare(results, method="stacking", round_to="none")
    table = table[list(_COLUMNS)].rename(columns=_COLUMNS).astype(float)
    return table.assign(
        pareto_k=[float(results[name].pareto_k.max()) for name in table.index],
        reliable=[not (results[n].warning or _has_problems(entrants[n])) for n in table.index],
    )


def _has_problems(entrant: Entrant) -> bool:
    """A DataTree carries its fit's problems among those of its evidence."""
    return bool(entrant.problems if isinstance(entrant, Fit) else entrant.evidence.problems)


def _loo(name: str, fit: Any) -> Any:
    import arviz_stats

    if isinstance(fit, Fit):
        return fit.loo()
    if "log_likelihood" not in fit.children or len(fit["log_likelihood"].data_vars) != 1:
        raise ModelError(
            f"LOO needs the fit of {name!r}, or a DataTree from to_arviz(log_likelihood=True) "
            "with one observed site."
        )
    return arviz_stats.loo(fit, pointwise=True)


def _flattened(result: Any) -> Any:
    """ArviZ pairs observations by their labels, which differ between models."""
    import xarray as xr

    fields = ("elpd_i", "pareto_k")
    return replace(result, **{f: xr.DataArray(getattr(result, f).values.ravel()) for f in fields})
