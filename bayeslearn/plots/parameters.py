"""The marginals: which scalars get a panel, and their posterior and prior."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayeslearn.drawing import marginals
from bayeslearn.drawing.canvas import Section
from bayeslearn.drawing.densities import Curve
from bayeslearn.drawing.marginals import Scalar
from bayeslearn.errors import ModelError, suggestion
from bayeslearn.marginals import nearest_turn
from bayeslearn.models.model import Model, Picks
from bayeslearn.plots.priors import prior_of
from bayeslearn.posterior.base import Posterior
from bayeslearn.posterior.closed_form import ClosedForm

_MOST_PANELS = 20
_LONGEST_APART = 4  # scalars of one site or term that get a panel each
_MOST_LISTS = 3
_LONGEST_LIST = 1000
_SCORES = np.linspace(-3.6, 3.6, 73)


class Group(NamedTuple):
    """Some scalars of one site, which go by `name`."""

    name: str
    site: str
    at: np.ndarray


def sections(
    model: Model[Any], posterior: Posterior, names: Sequence[str], prob: float
) -> list[Section]:
    """A panel for each scalar, and for a long site or term a list of intervals."""
    groups = chosen(model, posterior, names)
    total = sum(len(group.at) for group in groups)
    longest = _MOST_PANELS if total <= (_MOST_PANELS if names else 12) else _LONGEST_APART
    apart = leading([group for group in groups if len(group.at) <= longest], _MOST_PANELS)
    long = [group for group in groups if len(group.at) > longest][:_MOST_LISTS]
    listed = [group._replace(at=group.at[:_LONGEST_LIST]) for group in long]
    found = read(model, posterior, [*apart, *listed], exact=len(apart))
    singles = [scalar for group in found[: len(apart)] for scalar in group]
    lists = [
        partial(marginals.intervals, name=group.name, scalars=own, prob=prob)
        for group, own in zip(listed, found[len(apart) :], strict=True)
    ]
    remark = caption([scalar for group in found for scalar in group], total)
    panels = [partial(marginals.marginal, scalar=scalar) for scalar in singles]
    return [Section(panels, True, "" if lists else remark), Section(lists, caption=remark)]


def chosen(model: Any, posterior: Posterior, names: Sequence[str]) -> list[Group]:
    """The sites, terms and rows that are named, or else everything."""
    if model.ready_made and not (model.regression.columns or model.regression.free_sigma):
        raise ModelError(f"{model.name} has no free parameter to show.")
    sizes = {site: math.prod(shape) for site, shape in model.shapes(posterior).items()}
    sites = [Group(site, site, np.arange(size)) for site, size in sizes.items() if size]
    coded = model.regression.terms if model.ready_made and "beta" in sizes else {}
    terms = [Group(term, "beta", np.array(at)) for term, at in coded.items()]
    if not names:
        if len(terms) >= _MOST_PANELS:  # the intercept is on another scale than the slopes
            terms[1:] = [Group("coefficients", "beta", np.hstack([term.at for term in terms[1:]]))]
        return terms + sites[bool(terms) :]
    known = {group.name: group for group in terms + sites}
    if not known.keys() >= set(names):
        for site, rows in _labels(
            model, posterior, {group.site: group.at for group in sites}
        ).items():
            known = {row: Group(row, site, np.array([at])) for at, row in enumerate(rows)} | known
    for name in names:
        if name not in known:
            raise ModelError(
                f"The fit has no site, term or row of the summary called {name!r}."
                + suggestion(name, list(known)[-_LONGEST_LIST:])
            )
    return [known[name] for name in names]


def leading(groups: Sequence[Group], most: int) -> list[Group]:
    """The first so many scalars."""
    starts = np.cumsum([0, *(len(group.at) for group in groups)])
    pairs = zip(groups, starts, strict=False)
    return [group._replace(at=group.at[: most - start]) for group, start in pairs if start < most]


def picks_of(groups: Sequence[Group]) -> Picks:
    sites = dict.fromkeys(group.site for group in groups)
    return {s: np.unique(np.hstack([g.at for g in groups if g.site == s])) for s in sites}


def read(
    model: Model[Any], posterior: Posterior, groups: Sequence[Group], exact: int = 0
) -> list[list[Scalar]]:
    """The scalars of each group. The first `exact` groups get any density that is known."""
    picks = picks_of(groups)
    labels, (priors, prior_name) = (
        _labels(model, posterior, picks),
        prior_of(model, posterior, picks),
    )
    draws = {site: model.on_a_line(site, x) for site, x in model.excerpt(posterior, picks).items()}
    turned = priors.keys() & model.angles.keys()
    priors = {**priors, **{s: nearest_turn(priors[s], draws[s].mean(axis=(0, 1))) for s in turned}}
    curves = _exact_curves(model, posterior, picks_of(groups[:exact]))

    def scalar(site: str, at: int) -> Scalar:
        place = int(np.searchsorted(picks[site], at))
        prior = priors[site][:, place] if site in priors else np.array([np.nan])
        return Scalar(
            labels[site][place],
            draws[site][..., place].ravel(),
            None if np.isnan(prior).all() else prior,
            prior_name,
            curves.get((site, at)),
        )

    return [[scalar(group.site, at) for at in group.at.tolist()] for group in groups]


def caption(shown: Sequence[Scalar], total: int) -> str:
    """What the picture leaves out."""
    some = f"{len(shown):,} of {total:,} values are shown: choose others by names=."
    bare = "Where no prior is drawn, it is improper or unknown."
    return " ".join([some] * (len(shown) < total) + [bare] * any(s.prior is None for s in shown))


def _labels(model: Model[Any], posterior: Posterior, picks: Picks) -> dict[str, list[str]]:
    shapes = model.shapes(posterior)
    return {site: model.labels.scalars(site, shapes[site], at) for site, at in picks.items()}


def _exact_curves(
    model: Model[Any], posterior: Posterior, picks: Picks
) -> dict[tuple[str, int], Curve]:
    """Where a ready-made model's quantiles are exact, their slope gives the density."""
    if not isinstance(posterior, ClosedForm):
        return {}
    curves, known = {}, model.marginals(posterior)
    for site in picks.keys() - {"degree"}:
        some = known[site][picks[site]] if site == "beta" else known[site]  # type: ignore[index]
        quantiles = np.array([np.ravel(some.quantile(level)) for level in special.ndtr(_SCORES)])
        for at, x in zip(picks[site].tolist(), quantiles.T, strict=True):
            if (np.diff(x) > 0).all():
                slope = np.gradient(x, _SCORES)
                curves[site, at] = Curve(x, np.exp(-(_SCORES**2) / 2) / np.sqrt(2 * np.pi) / slope)
    return curves
