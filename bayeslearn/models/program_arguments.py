"""Which NumPyro program each ready-made model is, and what it is called with."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from bayeslearn.errors import ModelError, quoted
from bayeslearn.families import family_named
from bayeslearn.models import priors, programs
from bayeslearn.models.ready_made import Normal, ReadyMade
from bayeslearn.models.regression import Regression, bind

_PRIORS: dict[type, Callable[..., Any]] = {
    priors.JZS: programs.zellner,
    priors.GPrior: programs.zellner,
    priors.UnitInformation: programs.unit_information,
    priors.Flat: programs.flat,
    priors.Conjugate: programs.conjugate,
    priors.Normal: programs.normal,
    priors.Laplace: programs.laplace,
    priors.PerTerm: programs.per_term,
}


def program(model: ReadyMade) -> Callable[..., None]:
    if isinstance(model, Normal):
        return programs.normal_mean
    prior = next(own for kind, own in _PRIORS.items() if isinstance(model.prior, kind))
    return partial(programs.regression, family_named(model.family), prior)


def for_table(model: ReadyMade, data: Any, missing: str) -> dict[str, Any]:
    return arguments(bind(model, data, missing, screen=True))


def arguments(regression: Regression) -> dict[str, Any]:
    model, y = regression.model, regression.design.y
    if isinstance(model, Normal):
        return {"n": len(y), **_of_normal(regression, model), "y": y}
    values = (_whitened if isinstance(model.prior, priors.WHITENED) else _raw)(regression)
    if (weights := regression.degree_prior) is not None:
        values["degree_prior"] = weights[: len(regression.columns)]
    return values | {"y": y}


def own_sites(regression: Regression) -> set[str]:
    """The program's sites whose distributions came from the user."""
    if not isinstance(regression.model.prior, priors.PerTerm):
        return set()
    return {"sigma", *(f"beta[{term}]" for term in regression.model.prior.distributions)}


def _of_normal(regression: Regression, model: Normal) -> dict[str, Any]:
    prior, noise = model.prior, regression.noise
    values = {"prior": type(prior).__name__, "shape": noise.shape, "rate": noise.rate}
    if isinstance(prior, priors.CauchyEffect):
        values |= {"loc": prior.null, "scale": prior.scale}
    elif regression.columns and not isinstance(prior, priors.Flat):
        mean, root = regression.gaussian_prior()
        values |= {"loc": mean.item(), "scale": root.item()}
    return values | {"mean": model.mean, "variance": model.variance}


def _whitened(regression: Regression) -> dict[str, Any]:
    basis, n = regression.basis, regression.squares.rows
    # Each column lies together in memory, which is how the likelihood will read it.
    columns = regression.whitener.T[basis.intercept :] @ basis.features(regression.design.x).T
    columns.flags.writeable = False  # so that a fit needs no copy
    values: dict[str, Any] = {"x": columns.T, "to_beta": basis.to_beta @ regression.whitener}
    match regression.model.prior:
        case priors.UnitInformation(scale, intercept_sd):
            values |= {"scale": scale, "intercept_sd": intercept_sd if basis.intercept else None}
        case priors.JZS(scale) if regression.slopes:
            values |= {"n": n, "intercept": basis.intercept, "scale": scale}
        case prior:
            g = float(getattr(prior, "g", None) or n)
            values |= {"n": n, "intercept": basis.intercept, "g": g}
    return values


def _raw(regression: Regression) -> dict[str, Any]:
    values: dict[str, Any] = {"x": regression.raw(regression.design.x)}
    prior = regression.model.prior
    if isinstance(prior, priors.Laplace | priors.PerTerm):
        centre = values["x"].mean(axis=0)[1:]
        values["centre"] = centre if regression.default_intercept else None
    match prior:
        case priors.Conjugate():
            values["mean"], values["scale_tril"] = regression.gaussian_prior()
        case priors.Normal():
            mean, root = regression.gaussian_prior()
            values |= {"mean": mean, "sd": np.diag(root)}
        case priors.Laplace():
            values["scale"] = regression.laplace_scale()
        case priors.PerTerm(distributions):
            return values | _per_term(regression, distributions)
        case priors.Flat():
            return values
    noise = {"shape": regression.noise.shape, "rate": regression.noise.rate}
    return values | noise if regression.family.conjugate else values


def _per_term(regression: Regression, distributions: Mapping[str, Any]) -> dict[str, Any]:
    if regression.free_sigma and "sigma" in regression.terms:
        raise ModelError("A prior for 'sigma' could mean the noise or the column. Rename it.")
    known = [*regression.terms, *["sigma"] * regression.free_sigma]
    regression.require_known("dict", distributions, known)
    wanted = list(regression.terms)[regression.default_intercept :]
    if absent := [term for term in wanted if term not in distributions]:
        raise ModelError(f"The prior has no distribution for {quoted(absent)}.")
    terms = {}
    for term in wanted:
        given, shape = distributions[term], (len(regression.terms[term]),)
        if given.shape() not in ((), shape):
            raise ModelError(
                f"The prior of {term!r} has shape {given.shape()}, not {shape} or a scalar's."
            )
        terms[term] = given if given.shape() else given.expand(shape)
    if not regression.free_sigma:
        return {"terms": terms}
    noise = distributions.get("sigma")
    if noise is not None and (noise.shape() or getattr(noise.support, "lower_bound", -1) < 0):
        raise ModelError(
            "The prior of 'sigma' must be a scalar distribution on positive values, such as "
            f"dist.HalfNormal(1), not {type(noise).__name__}."
        )
    return {"terms": terms, "noise": noise}
