"""The smaller model in which some coefficients of a ready-made one are fixed."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bayeslearn.conjugate import basis as bases
from bayeslearn.conjugate.least_squares import LeastSquares
from bayeslearn.errors import ModelError, quoted
from bayeslearn.models import priors
from bayeslearn.models.descriptions import Linear, Logistic, Normal, Polynomial
from bayeslearn.models.regression import Regression
from bayeslearn.tables.aliasing import dependence


def smaller(problem: Regression, fixed: Mapping[int, float], sigma: float | None) -> Regression:
    """`fixed` goes by position in beta. The other coefficients get that model's own prior."""
    model = problem.model
    if isinstance(model, Normal):
        return _of_normal(problem, model, fixed.get(0), sigma)
    if sigma is not None:
        raise ModelError(
            f"{model} has no smaller model with a fixed sigma. Write it as a program to test that."
        )
    if problem.binary and any(fixed.values()):
        raise ModelError("A logistic model's coefficient can be tested only against 0.")
    kept = [at for at in range(len(problem.columns)) if at not in fixed]
    columns = tuple(problem.columns[at] for at in kept)
    terms = {
        term: positions
        for term, places in problem.terms.items()
        if (positions := tuple(kept.index(at) for at in places if at in kept))
    }
    raw = problem.raw(problem.design.x)
    y = problem.design.y - raw[:, list(fixed)] @ np.array(list(fixed.values()))
    prior = _on_fewer(problem, kept, set(terms))
    if isinstance(model, Polynomial) and kept and kept[-1] == len(kept) - 1:
        # Leading powers keep their orthogonal basis, without which high degrees lose all digits.
        x, basis = problem.design.x, problem.basis.leading(len(kept))
        model = replace(model, degree=kept[-1], prior=prior)
    else:
        x = raw[:, kept]
        spans_constant = bool(kept) and problem.basis.intercept and dependence(x)[1]
        basis = bases.centred(x) if spans_constant else bases.unchanged(len(kept))
        model = (Logistic if problem.binary else Linear)(model.formula, prior=prior)
    return Regression(
        model=model,
        design=replace(problem.design, x=x, y=y),
        basis=basis,
        squares=LeastSquares.of(basis.features(x), y, intercept=basis.intercept),
        columns=columns,
        terms=terms,
    )


def _of_normal(
    problem: Regression, model: Normal, mean: float | None, sigma: float | None
) -> Regression:
    if sigma is not None:
        priors.require_number("sigma", sigma, positive=True)
        problem = replace(problem, model=(model := replace(model, variance=sigma**2)))
    if mean is None:
        return problem
    prior = priors.Flat() if isinstance(model.prior, priors.CauchyEffect) else model.prior
    design, basis = problem.design, bases.unchanged(0)
    return Regression(
        model=replace(model, mean=mean, prior=prior),
        design=design,
        basis=basis,
        squares=LeastSquares.of(basis.features(design.x), design.y - mean, intercept=False),
        columns=(),
        terms={},
        offset=mean,
    )


def _on_fewer(problem: Regression, kept: list[int], terms: set[str]) -> priors.Prior:
    """The prior, with only the settings of the coefficients that are kept."""
    match prior := problem.model.prior:
        case priors.Conjugate() | priors.Normal():
            mean, root = problem.gaussian_prior()
            if np.tril(root, -1).any():
                raise ModelError(
                    f"A prior that correlates {quoted(problem.columns)} does not say what a "
                    "smaller model's prior is. Fit that model, and use bl.bayes_factor."
                )
            kind = type(prior)
            return kind(mean[kept], np.diag(root)[kept], shape=prior.shape, rate=prior.rate)
        case priors.Laplace():
            skip = int(problem.default_intercept)
            slopes = [at - skip for at in kept if at >= skip]
            return replace(prior, scale=problem.laplace_scale()[slopes])
        case priors.PerTerm(given):
            return priors.PerTerm({t: given[t] for t in given if t in terms or t == "sigma"})
    return prior
