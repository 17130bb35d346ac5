"""A regression's maximum-likelihood estimate, and its mode under Laplace priors, in NumPy."""

import numpy as np

from bayeslearn.conjugate import lasso
from bayeslearn.errors import ModelError
from bayeslearn.families.scoring import PenalisedLikelihood
from bayeslearn.models.regression import Coefficients, Regression
from bayeslearn.runtime.blas import one_blas_thread


def maximum_likelihood(regression: Regression) -> Coefficients:
    squares = regression.squares
    if not squares.identified or (regression.free_sigma and regression.noiseless):
        raise ModelError(
            "The likelihood has no unique maximum, so there is no MLE, BIC or AIC: the rows "
            "are too few, or do not vary enough, or are fitted exactly."
        )
    if regression.separated:
        raise ModelError(
            f"{regression.family.separation}. With the data so separated, the likelihood has no "
            "maximum and there is no MLE, BIC or AIC."
        )
    if not regression.family.conjugate:
        return _by_scoring(regression, None, None)
    theta = squares.solve(squares.effects)
    variance = regression.noise.fixed or squares.residual / squares.rows
    return Coefficients(theta, regression.basis.to_beta @ theta, np.sqrt(variance))


def lasso_mode(regression: Regression, scales: np.ndarray) -> Coefficients:
    """It often lies on a kink, which defeats the search that serves smooth priors."""
    rates = np.r_[[0.0] * regression.default_intercept, 1 / scales]
    to_beta = regression.basis.to_beta
    if not regression.family.conjugate:
        sd = regression.intercept_sd if regression.default_intercept else None
        return _by_scoring(regression, (rates[:, None] * to_beta)[rates > 0], sd)
    theta, variance = lasso.linear_mode(regression.squares, to_beta, rates, regression.noise)
    return Coefficients(theta, to_beta @ theta, np.sqrt(variance))


@one_blas_thread()
def _by_scoring(
    regression: Regression, penalties: np.ndarray | None, intercept_sd: float | None
) -> Coefficients:
    whitener, design = regression.whitener, regression.design
    prior = whitener[:0] if intercept_sd is None else whitener[:1] / intercept_sd
    objective = PenalisedLikelihood(
        regression.family,
        whitener.T @ regression.basis.features(design.x).T,
        design.y,
        prior,
        np.zeros(len(prior)),
        None if penalties is None else penalties @ whitener,
    )
    theta = whitener @ objective.mode().position
    return Coefficients(theta, regression.basis.to_beta @ theta, None)
