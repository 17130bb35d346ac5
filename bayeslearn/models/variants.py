"""A regression changed a little: other rows, another prior, or some coefficients fixed."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bayeslearn.conjugate import basis as bases
from bayeslearn.conjugate.least_squares import LeastSquares
from bayeslearn.errors import ModelError, quoted
from bayeslearn.models import priors
from bayeslearn.models.ready_made import GLM, Normal, Polynomial
from bayeslearn.models.regression import Regression
from bayeslearn.tables.aliasing import dependence


def on_rows(regression: Regression, x: np.ndarray, y: np.ndarray) -> Regression:
    """On other rows of a design. Its basis may stay, since priors are set by `squares`."""
    features = regression.basis.features(x)
    constant = regression.basis.intercept and bool((features[:, 0] == 1).all())
    squares = LeastSquares.of(features, y - regression.offset, intercept=constant)
    return replace(regression, design=replace(regression.design, x=x, y=y), squares=squares)


def with_prior(regression: Regression, prior: priors.Prior) -> Regression:
    return replace(regression, model=replace(regression.model, prior=prior))  # type: ignore[type-var]


def with_fixed(
    regression: Regression, fixed: Mapping[int, float], sigma: float | None
) -> Regression:
    """`fixed` goes by position in beta. The other coefficients get that model's own prior."""
    model = regression.model
    if isinstance(model, Normal):
        return _of_normal(regression, model, fixed.get(0), sigma)
    if sigma is not None:
        raise ModelError(
            f"{model} has no smaller model with a fixed sigma. Write it as a program to test that."
        )
    if not regression.family.conjugate and any(fixed.values()):
        raise ModelError(f"A coefficient of {model} can be tested only against 0.")
    kept = [at for at in range(len(regression.columns)) if at not in fixed]
    columns = tuple(regression.columns[at] for at in kept)
    terms = {
        term: positions
        for term, places in regression.terms.items()
        if (positions := tuple(kept.index(at) for at in places if at in kept))
    }
    raw = regression.raw(regression.design.x)
    y = regression.design.y - raw[:, list(fixed)] @ np.array(list(fixed.values()))
    prior = restricted_prior(regression, kept, set(terms))
    if isinstance(model, Polynomial) and kept and kept[-1] == len(kept) - 1:
        # Leading powers keep their orthogonal basis, without which high degrees lose all digits.
        x, basis = regression.design.x, regression.basis.leading(len(kept))
        model = replace(model, degree=kept[-1], prior=prior)
    else:
        x = raw[:, kept]
        spans_constant = bool(kept) and regression.basis.intercept and dependence(x)[1]
        basis = bases.centred(x) if spans_constant else bases.unchanged(len(kept))
        model = GLM(model.formula, model.family, prior=prior)
    return Regression(
        model=model,
        design=replace(regression.design, x=x, y=y),
        basis=basis,
        squares=LeastSquares.of(basis.features(x), y, intercept=basis.intercept),
        columns=columns,
        terms=terms,
    )


def _of_normal(
    regression: Regression, model: Normal, mean: float | None, sigma: float | None
) -> Regression:
    if sigma is not None:
        priors.require_number("sigma", sigma, positive=True)
        regression = replace(regression, model=(model := replace(model, variance=sigma**2)))
    if mean is None:
        return regression
    prior = priors.Flat() if isinstance(model.prior, priors.CauchyEffect) else model.prior
    design, basis = regression.design, bases.unchanged(0)
    return Regression(
        model=replace(model, mean=mean, prior=prior),
        design=design,
        basis=basis,
        squares=LeastSquares.of(basis.features(design.x), design.y - mean, intercept=False),
        columns=(),
        terms={},
        offset=mean,
    )


def restricted_prior(regression: Regression, kept: list[int], terms: set[str]) -> priors.Prior:
    """The prior, with only the settings of the coefficients that are kept."""
    match prior := regression.model.prior:
        case priors.Conjugate() | priors.Normal():
            mean, root = regression.gaussian_prior()
            if np.tril(root, -1).any():
                raise ModelError(
                    f"A prior that correlates {quoted(regression.columns)} does not say what a "
                    "smaller model's prior is. Fit that model, and use bl.bayes_factor."
                )
            kind = type(prior)
            return kind(mean[kept], np.diag(root)[kept], shape=prior.shape, rate=prior.rate)
        case priors.Laplace():
            skip = int(regression.default_intercept)
            slopes = [at - skip for at in kept if at >= skip]
            return replace(prior, scale=regression.laplace_scale()[slopes])
        case priors.PerTerm(given):
            return priors.PerTerm({t: given[t] for t in given if t in terms or t == "sigma"})
    return prior
