"""ArviZ's PSIS-LOO (Vehtari, Gelman and Gabry 2017), fed one block of observations at a time."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayeslearn.diagnostics import ess_mean
from bayeslearn.errors import FitWarning, ModelError
from bayeslearn.results import export
from bayeslearn.results.labels import Labels

if TYPE_CHECKING:
    import xarray as xr

_VALUES_PER_BLOCK = 2**22


class Block(NamedTuple):
    """The log likelihood of some observations of one site, and their flat places in that site."""

    places: np.ndarray
    log_likelihood: np.ndarray  # (chain, draw, place)


class Pointwise(NamedTuple):
    """One site's observations: their shape, and blocks that cover them. Blocks may overlap."""

    shape: tuple[int, ...]
    blocks: Iterable[Block]


def row_blocks(rows: int, values_per_row: int) -> Iterator[np.ndarray]:
    """Equally long runs of row numbers. The last overlaps the one before it."""
    length = math.ceil(rows / math.ceil(rows / max(_VALUES_PER_BLOCK // values_per_row, 1)))
    for first in range(0, rows, length):
        yield min(first, rows - length) + np.arange(length)


def psis_loo(
    sites: Mapping[str, Pointwise], draws: Mapping[str, np.ndarray], labels: Labels
) -> Any:
    """What `arviz.loo(pointwise=True)` gives, without the weights of every draw and row."""
    from arviz_stats.utils import ELPDDataLOO

    if not draws:
        raise ModelError("LOO needs a free parameter. Without one, it equals the log evidence.")
    values = np.dstack([each.reshape(*each.shape[:2], -1) for each in draws.values()])
    count = math.prod(values.shape[:2])
    sizes = np.nan_to_num(ess_mean(values.astype(float)), nan=count)
    efficiency = 1.0 if len(values) == 1 else float(sizes.mean()) / count
    found = {name: _by_observation(name, site, efficiency) for name, site in sites.items()}
    elpd, pareto_k, penalty = (
        _labelled({name: columns[column] for name, columns in found.items()}, labels)
        for column in range(3)
    )
    total, se, parameters, _ = elpd.azstats.loo_summary(penalty)
    good_k = min(1 - 1 / math.log10(count), 0.7)
    if doubtful := int((pareto_k > good_k).sum()):
        warnings.warn(
            f"PSIS-LOO is unreliable for {doubtful} of {elpd.size} observations, whose Pareto k is "
            f"above {good_k:.2f}: leaving one of them out changes the posterior too much.",
            FitWarning,
            stacklevel=3,
        )
    return ELPDDataLOO(
        elpd=total,
        se=se,
        p=parameters,
        n_samples=count,
        n_data_points=elpd.size,
        scale="log",
        warning=bool(doubtful),
        good_k=good_k,
        elpd_i=elpd,
        pareto_k=pareto_k,
    )


def _by_observation(name: str, site: Pointwise, efficiency: float) -> np.ndarray:
    """Each observation's elpd, Pareto k and effective number of parameters."""
    from arviz_stats.base import array_stats

    found = np.empty((3, math.prod(site.shape)))
    for places, terms in site.blocks:
        if not np.isfinite(terms).all():
            raise ModelError(f"The log likelihood of site {name!r} is not finite at every draw.")
        # Under a discrete site many draws can share the largest weight, leaving no tail to fit.
        count = math.prod(terms.shape[:2])
        tied = np.sum(terms == terms.min(axis=(0, 1)), axis=(0, 1)) >= min(count / 6, count**0.5)
        found[:, places[tied]] = _unsmoothed(terms[..., tied].reshape(count, -1))
        if not tied.all():
            axes = {"chain_axis": 0, "draw_axis": 1}
            found[:, places[~tied]] = array_stats.loo(terms[..., ~tied], **axes, r_eff=efficiency)
    return found.reshape(3, *site.shape)


def _unsmoothed(terms: np.ndarray) -> np.ndarray:
    """Plain importance sampling, for bounded weights."""
    fitted, inverse = (np.logaddexp.reduce(x) - math.log(len(terms)) for x in (terms, -terms))
    return np.array([-inverse, np.zeros_like(fitted), fitted + inverse])


def _labelled(by_site: Mapping[str, np.ndarray], labels: Labels) -> "xr.DataArray":
    """One site keeps its dimensions. Several are joined, in the program's order."""
    if len(by_site) > 1:
        by_site = {"observations": np.concatenate([each.ravel() for each in by_site.values()])}
    (array,) = export.tree({"observed_data": by_site}, labels, {})[
        "observed_data"
    ].data_vars.values()
    return array
