"""The posterior predictive of a regression, at rows of its design matrix."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy import special

from bayeslearn.conjugate import gprior
from bayeslearn.conjugate.averages import Average
from bayeslearn.conjugate.mixtures import StudentMixture
from bayeslearn.inference.fit import fit
from bayeslearn.learning.forecasts import Chance, Forecast, Students
from bayeslearn.models import exact, priors
from bayeslearn.models.ready_made import Polynomial
from bayeslearn.models.regression import Regression


def is_exact(problem: Regression) -> bool:
    by_term = isinstance(problem.model.prior, priors.Laplace | priors.PerTerm)
    return not (problem.binary or by_term)


def exactly(fold: Regression, x: np.ndarray) -> Students:
    """It reads nothing of the fitted rows but `fold.squares`."""
    features, average = fold.basis.features(x), cache(lambda: _average(fold))

    def build(rows: slice) -> StudentMixture:
        maps = [each.directions.theta for each in average().posteriors]
        maps = [each.then(features[rows, : len(each.offset)]) for each in maps]
        laws = average().linear(maps, noisy=True)
        return replace(laws, loc=laws.loc + fold.offset)

    if (theta := _shrunk(fold)) is None:
        theta = _mean(average(), len(fold.columns))
    return Students(fold.offset + features @ theta, build)


def _unknown_degree(fold: Regression) -> bool:
    return isinstance(fold.model, Polynomial) and fold.model.degree is None


def _average(fold: Regression) -> Average:
    problems = map(fold.at_degree, range(len(fold.columns))) if _unknown_degree(fold) else [fold]
    posteriors = [posterior for posterior in map(exact.posterior, problems) if posterior]
    if not isinstance(fold.model, Polynomial) or len(posteriors) == 1:
        return Average(posteriors, [1.0])
    log_prior = special.xlogy(1, fold.model.degree_weights()[: len(posteriors)])
    weights = special.softmax(log_prior + [each.log_evidence for each in posteriors])
    possible = np.flatnonzero(weights > 1e-16)
    return Average([posteriors[degree] for degree in possible], weights[possible].tolist())


def _mean(average: Average, size: int) -> np.ndarray:
    theta = np.zeros(size)
    for weight, posterior in zip(average.probabilities, average.posteriors, strict=True):
        log_g, within = posterior.nodes()
        mean = posterior.directions.theta(within @ posterior.given(log_g).mean / within.sum())
        theta[: len(mean)] += weight * mean
    return theta


def _shrunk(fold: Regression) -> np.ndarray | None:
    """The posterior mean under the commonest priors, without the cost of the posterior.

    It is least squares, with the slopes times E g / (1 + g) under Zellner's priors.
    """
    squares, effects = fold.squares, fold.squares.effects
    if isinstance(fold.model.prior, priors.Flat) and len(effects):
        return squares.solve(effects)
    if not shrinks_evenly(fold):
        return None
    unexplained = squares.residual / (squares.residual + effects[1:] @ effects[1:])
    return squares.solve(
        np.r_[effects[0], effects[1:] * shrinkage(fold, unexplained, squares.rows)]
    )


def shrinks_evenly(fold: Regression) -> bool:
    zellner = isinstance(fold.model.prior, priors.JZS | priors.GPrior)
    return zellner and fold.basis.intercept and fold.free_sigma and not _unknown_degree(fold)


def shrinkage(fold: Regression, unexplained: np.ndarray, rows: int) -> np.ndarray:
    """E g / (1 + g), given 1 - R^2 on so many rows, for a model that `shrinks_evenly`."""
    prior = fold.model.prior
    if isinstance(prior, priors.GPrior):
        return np.asarray(1 - 1 / (1 + (prior.g or rows)))
    assert isinstance(prior, priors.JZS)
    log_bayes_factor = partial(gprior.jzs_log_bayes_factor, unexplained, n=rows, scale=prior.scale)
    return gprior.shrinkage(log_bayes_factor, fold.slopes)


def sampled(fold: Regression, x: np.ndarray, seed: int) -> Forecast:
    from bayeslearn.models import program_arguments  # loads JAX, which exact posteriors do without

    run = fit(fold.model.program, program_arguments.arguments(fold), seed=seed, progress=False)
    drawn = program_arguments.parameters(fold, run.draws)
    theta, features = drawn.theta.reshape(-1, drawn.theta.shape[-1]), fold.basis.features(x)
    if drawn.sigma is None:
        blocks = np.split(features, range(256, len(x), 256))
        return Chance(np.concatenate([special.expit(b @ theta.T).mean(axis=1) for b in blocks]))
    weights, sigma = np.full(len(theta), 1 / len(theta)), drawn.sigma.ravel()

    def build(rows: slice) -> StudentMixture:
        loc = features[rows] @ theta.T
        return StudentMixture(weights, np.inf, loc, np.broadcast_to(sigma, loc.shape))

    return Students(features @ theta.mean(axis=0), build, block=256)
