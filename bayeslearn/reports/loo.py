"""PSIS-LOO (Vehtari, Gelman and Gabry 2017) for a whole fit, in the form that ArviZ gives it."""

import math
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeslearn.diagnostics import ess_mean
from bayeslearn.errors import FitWarning, ModelError, quoted
from bayeslearn.models.labels import Labels
from bayeslearn.models.model import Model
from bayeslearn.posterior.base import Posterior
from bayeslearn.posterior.blocks import Blocked, flat, in_blocks, read_all
from bayeslearn.reports import datatree, psis
from bayeslearn.runtime.memory import require_room

if TYPE_CHECKING:
    import xarray as xr


def log_likelihood(model: Model[Any], posterior: Posterior) -> dict[str, np.ndarray]:
    way_out = "loo() needs none of it, since it works a block of rows at a time."
    found = {}
    for site, repeats in model.likelihood_sites(posterior, None).items():
        blocks = model.log_likelihood(posterior, site)
        terms = blocks.whole(f"The log likelihood of {site!r}", way_out)
        found[site] = terms if repeats is None else _repeated(terms, repeats, 2)
    return found


def leave_one_out(model: Model[Any], posterior: Posterior, site: str | None) -> Any:
    if not (repeats := model.likelihood_sites(posterior, site)):
        raise ModelError(
            f"LOO needs an observed site, and the model has {quoted(model.observed) or 'none'}."
        )
    sites = {name: model.log_likelihood(posterior, name) for name in repeats}
    return _smoothed(sites, repeats, [*in_blocks(model.draws(posterior)).values()], model.labels)


def _smoothed(
    sites: Mapping[str, Blocked],
    repeats: Mapping[str, np.ndarray | None],
    draws: list[Blocked],
    labels: Labels,
) -> Any:
    """What `arviz.loo(pointwise=True)` gives, without the weights of every draw and row."""
    from arviz_stats.utils import ELPDDataLOO

    if not draws:
        raise ModelError("LOO needs a free parameter. Without one, it equals the log evidence.")
    count = math.prod(draws[0].leading)
    tail = psis.tail_length(count, _efficiency(draws))
    found = {name: _by_observation(name, site, tail) for name, site in sites.items()}
    found |= {name: _repeated(found[name], x, 1) for name, x in repeats.items() if x is not None}
    elpd, pareto_k, penalty = (
        _labelled({name: columns[column] for name, columns in found.items()}, labels)
        for column in range(3)
    )
    total, se, parameters, _ = elpd.azstats.loo_summary(penalty)
    good_k = psis.good_k(count)
    if doubtful := int((pareto_k > good_k).sum()):
        warnings.warn(
            f"PSIS-LOO is unreliable for {doubtful} of {elpd.size} observations, whose Pareto k is "
            f"above {good_k:.2f}: leaving one of them out changes the posterior too much.",
            FitWarning,
            stacklevel=4,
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


def _repeated(values: np.ndarray, repeats: np.ndarray, leading: int) -> np.ndarray:
    """With one last axis, on which each observation comes as often as its frequency weight says."""
    require_room(
        8 * math.prod(values.shape[:leading]) * float(repeats.sum()),
        f"The {repeats.sum():,} observations that the weights stand for",
        "Compare the models by their evidence.",
    )
    return np.repeat(flat(values, leading), repeats, axis=-1)


def _efficiency(draws: list[Blocked]) -> float:
    """What a draw is worth on average. It only sets the tail's length, so long sites go unread."""
    chains, length = draws[0].leading
    if chains == 1:
        return 1.0
    short = [site for site in draws if not site.long] or draws
    sizes = read_all(short, lambda values: ess_mean(values.astype(float))[None])
    return float(np.nan_to_num(sizes / (chains * length), nan=1).mean())


def _by_observation(name: str, site: Blocked, tail: int) -> np.ndarray:
    """Each observation's elpd, Pareto k and effective number of parameters."""

    def figures(terms: np.ndarray) -> np.ndarray:
        if not np.isfinite(terms).all():
            raise ModelError(f"The log likelihood of site {name!r} is not finite at every draw.")
        return psis.leave_one_out(terms.reshape(math.prod(site.leading), -1).T, tail)

    return site.read(figures).reshape(3, *site.shape)


def _labelled(by_site: Mapping[str, np.ndarray], labels: Labels) -> "xr.DataArray":
    """One site keeps its dimensions. Several are joined, in the program's order."""
    if len(by_site) > 1:
        by_site = {"observations": np.concatenate([each.ravel() for each in by_site.values()])}
    (array,) = datatree.datasets({"observed_data": by_site}, labels)["observed_data"].values()
    return array
