"""ArviZ's plots of the draws: traces, ranks, pairs and energy."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from bayeslearn.diagnostics import convergence
from bayeslearn.drawing.by_arviz import Group, draw, grid, numbered
from bayeslearn.errors import ModelError, quoted
from bayeslearn.models.model import Model
from bayeslearn.plots import parameters
from bayeslearn.posterior.base import Posterior

_MOST_PANELS = 12
_MOST_PAIRED = 6
_MOST_CHAINS = 10  # one for each of matplotlib's colours
_FEWEST_RANKS = 25  # in a chain, however much it is thinned


class Excerpt(NamedTuple):
    """As many of the draws as a figure can show. The `caption` says what is left out."""

    groups: Mapping[str, Group]
    labels: list[str]
    caption: str


def trace(model: Model[Any], posterior: Posterior, names: Sequence[str], prob: float) -> Figure:
    """Each chain's draws in order, with a mark at each divergence."""
    groups, labels, caption = _by_chain(_excerpt(model, posterior, names, _MOST_PANELS), posterior)
    lines = {"trace": {"width": 0.6, "alpha": 0.8}}
    return draw("plot_trace", groups, labels, caption=caption, visuals=lines, **grid(len(labels)))


def rank(model: Model[Any], posterior: Posterior, names: Sequence[str], prob: float) -> Figure:
    """Each chain's ranks among all the draws, which are uniform if the chains agree."""
    if posterior.weights is not None:
        raise ModelError(
            f"Ranks compare Markov chains, and method {posterior.method!r} resamples weighted "
            "draws. Judge it by .weights and .problems."
        )
    groups, labels, caption = _by_chain(_excerpt(model, posterior, names, _MOST_PANELS), posterior)
    draws = np.dstack([*groups["posterior"].values()])
    if len(draws) < 2:
        raise ModelError("Ranks compare chains, and the fit has only one. Fit with chains=4.")
    ranks = {"posterior": numbered(_thinned_ranks(draws, np.random.default_rng(posterior.seed)))}
    return draw("plot_rank", ranks, labels, caption=caption, prob=prob, **grid(len(labels)))


def pair(model: Model[Any], posterior: Posterior, names: Sequence[str], prob: float) -> Figure:
    """A scatter plot of each pair with its divergences, and each marginal with its interval."""
    groups, labels, caption = _excerpt(model, posterior, names, _MOST_PAIRED)
    if len(labels) < 2:
        raise ModelError(f"A pair plot needs two parameters that vary, not only {labels[0]!r}.")
    # ArviZ would draw each chain apart, and there may be thousands.
    pooled = {group: {n: x.reshape(1, -1) for n, x in own.items()} for group, own in groups.items()}
    side = 1.7 * len(labels) + 2
    points = {"size": 4, "alpha": 0.3, "rasterized": True}
    visuals = {"scatter": points, "divergence": {"size": 12}, "credible_interval": True}
    return draw("plot_pair", pooled, labels, (side, side), caption, prob, visuals=visuals)


def energy(model: Model[Any], posterior: Posterior, names: Sequence[str], prob: float) -> Figure:
    """The marginal and transition distributions of the energy, and each chain's BFMI."""
    if "energy" not in posterior.sample_stats:
        raise ModelError(
            f"Only a Hamiltonian sampler records an energy, and this fit by method "
            f"{posterior.method!r} has none. Fit with method='nuts'."
        )
    if names:
        raise ModelError(
            "The energy belongs to all the parameters together, so it takes no names=."
        )
    stats = {"sample_stats": {"energy": posterior.sample_stats["energy"]}}
    return draw("plot_energy", stats, [], (8, 3.6))


def _thinned_ranks(draws: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """ArviZ's test would take autocorrelation, or a discrete parameter's ties, for disagreement."""
    chains, length, _ = draws.shape
    step = min(chains * length / convergence(draws).ess_bulk.min(), length // _FEWEST_RANKS)
    thinned = np.moveaxis(draws[:, :: max(math.ceil(step), 1)], 2, 0)
    orders = (np.lexsort([rng.random(x.size), x.ravel()]) for x in thinned)
    return [np.argsort(order).reshape(chains, -1) for order in orders]


def _excerpt(model: Model[Any], posterior: Posterior, names: Sequence[str], most: int) -> Excerpt:
    every = parameters.select(model, posterior, names)
    first = parameters.draws(model, posterior, parameters.first(every, most))
    # ArviZ can neither rank nor smooth any other.
    shown = [(name, x) for name, x in first if np.isfinite(x).all() and (x != x.flat[0]).any()]
    if not shown:
        raise ModelError(f"The draws of {quoted(dict(first))} are constant or not finite.")
    remarks = [parameters.left_out(len(shown), parameters.count(every) - len(first) + len(shown))]
    if len(shown) < len(first):
        remarks.append(f"{len(first) - len(shown)} are left out as constant or not finite.")
    groups = {"posterior": numbered([x.astype(int) if x.dtype == bool else x for _, x in shown])}
    if "diverging" in posterior.sample_stats:
        groups["sample_stats"] = {"diverging": posterior.sample_stats["diverging"]}
    return Excerpt(groups, [name for name, _ in shown], " ".join(remarks).strip())


def _by_chain(excerpt: Excerpt, posterior: Posterior) -> Excerpt:
    """The first few chains."""
    groups, labels, caption = excerpt
    remarks = [caption]
    if (chains := len(groups["posterior"]["0"])) > _MOST_CHAINS:
        remarks.append(f"These are the first {_MOST_CHAINS} of {chains:,} chains.")
    if posterior.method == "exact" or posterior.weights is not None:
        how = "independent" if posterior.weights is None else "resampled"
        remarks.append(f"The draws are {how}, so their chains say nothing about convergence.")
    few = {group: {n: x[:_MOST_CHAINS] for n, x in own.items()} for group, own in groups.items()}
    return Excerpt(few, labels, "\n".join(filter(None, remarks)))
