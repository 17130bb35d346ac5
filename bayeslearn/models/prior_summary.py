"""What a fit says about its prior: each part in words, and which parts are improper."""

from typing import Any

import numpy as np

from bayeslearn.evidence.estimate import Unnormalised
from bayeslearn.models import priors
from bayeslearn.models.ready_made import Normal
from bayeslearn.models.regression import Regression
from bayeslearn.tables.formulas import INTERCEPT


def unnormalised(regression: Regression) -> dict[str, Unnormalised]:
    """Every ready-made model uses these keys, so that like parts cancel in a Bayes factor."""
    parts = {}
    if regression.default_intercept and regression.intercept_sd is None:
        # A flat prior on one scale is not flat on another.
        link = "" if regression.family.conjugate else regression.family.link
        parts[INTERCEPT] = Unnormalised("has a flat prior", conventional=True, form=link)
    if isinstance(regression.model.prior, priors.Flat) and regression.slopes:
        # With the names, the constant cancels only against that of the same slopes.
        names = ", ".join(sorted(set(regression.columns) - {INTERCEPT}))
        parts["beta"] = Unnormalised(f"has a flat prior on slopes ({names})")
    if regression.default_sigma and regression.noise.improper:
        parts["sigma"] = Unnormalised("has the improper prior 1/sigma^2", conventional=True)
    return parts


def in_words(regression: Regression) -> dict[str, str]:
    prior, noise = regression.model.prior, regression.noise
    words = {}
    if regression.default_intercept and (sd := regression.intercept_sd):
        words[f"{regression.family.link} at the column means"] = f"Normal(0, sd {sd:g})"
    elif regression.default_intercept:
        words["mu" if isinstance(regression.model, Normal) else INTERCEPT] = "flat"
    if len(regression.columns) > regression.default_intercept:
        words |= _coefficients(regression)
    if isinstance(prior, priors.PerTerm):
        words |= {term: _distribution(given) for term, given in prior.distributions.items()}
    if regression.default_sigma:
        proper = f"InvGamma({noise.shape:g}, {noise.rate:g})"
        words["sigma^2"] = "1/sigma^2" if noise.improper else proper
    if (weights := regression.degree_prior) is not None:
        listed = f"Categorical({', '.join(f'{weight:.3g}' for weight in weights)})"
        stated = getattr(regression.model, "degree_prior", None) is not None
        words["degree"] = listed if stated else f"uniform on 0 to {len(weights) - 1}"
    return words


def _coefficients(regression: Regression) -> dict[str, str]:
    name = "mu" if isinstance(regression.model, Normal) else "coefficients"
    inverse = "(Xc'Xc)^-1" if regression.basis.intercept else "(X'X)^-1"
    match regression.model.prior:
        case priors.Flat():
            return {"slopes": "flat"}
        case priors.JZS(scale):
            g = f"InvGamma(1/2, n r^2/2), r = {scale:.4g} (JZS)"
            return {"slopes": f"Normal(0, g sigma^2 {inverse})", "g": g}
        case priors.GPrior(g):
            return {
                "slopes": f"Normal(0, g sigma^2 {inverse}), g = {g or regression.squares.rows:g}"
            }
        case priors.UnitInformation(scale) if scale:
            return {"slopes": f"Normal(0, {scale**2:g} n {inverse})"}
        case priors.CauchyEffect(scale, null):
            return {f"(mu - {null:g}) / sigma": f"Cauchy(0, {scale:.4g})"}
        case priors.Conjugate() | priors.Normal() as prior:
            mean, root = regression.gaussian_prior()
            sd = _numbers(np.linalg.norm(root, axis=1))
            unit = " sigma" if isinstance(prior, priors.Conjugate) else ""
            joint = ", correlated" if np.tril(root, -1).any() else ""
            return {name: f"Normal({_numbers(mean)}, sd {sd}{unit}){joint}"}
        case priors.Laplace():
            return {"slopes": f"Laplace(0, {_numbers(regression.laplace_scale())})"}
    return {}


def _distribution(given: Any) -> str:
    settings = ", ".join(
        f"{name}={_numbers(np.ravel(vars(given)[name]))}"
        for name in given.arg_constraints
        if name in vars(given)
    )
    return f"{type(given).__name__}({settings})"


def _numbers(values: np.ndarray) -> str:
    if (values == values[0]).all():
        return f"{values[0]:.4g}"
    shown = ", ".join(f"{value:.4g}" for value in values[:6])
    return f"[{shown}{', ...' * (len(values) > 6)}]"
