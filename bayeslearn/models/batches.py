"""Carrying a posterior to a later batch of rows, so that two batches equal one fit."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayeslearn.conjugate.directions import Affine
from bayeslearn.conjugate.least_squares import LeastSquares
from bayeslearn.conjugate.posterior import FixedG
from bayeslearn.errors import ModelError
from bayeslearn.models import priors
from bayeslearn.models.descriptions import ReadyMade
from bayeslearn.models.regression import Regression, require_ordinary_sizes


class EarlierBatch(NamedTuple):
    """The fit whose posterior became a prior.

    Attributes:
        problem: That of the very first batch, whose levels, knots and working columns still hold.
        theta, beta: The coefficients as functions of N(0, sigma^2 I). `beta` is what the user
            sees, but high powers cancel in it, so the algebra goes on from `theta`.
    """

    problem: Regression
    theta: Affine
    beta: Affine

    def next_batch(self, model: ReadyMade, data: Any, missing: str) -> Regression:
        earlier = self.problem
        if _identity(model) != _identity(earlier.model):
            raise ModelError(
                f"This prior is the posterior of {earlier.model}, so it does not suit {model}."
            )
        table = earlier.design.next_batch(data, missing)
        require_ordinary_sizes(table)
        x = earlier.basis.features(table.x)
        constant = earlier.basis.intercept and bool((x[:, 0] == 1).all())
        squares = LeastSquares.of(x, table.y - earlier.offset, intercept=constant)
        return replace(earlier, model=model, design=table, squares=squares)

    def matches(self, mean: np.ndarray, root: np.ndarray) -> bool:
        """False once the user has changed the prior, as by widening it."""
        return np.array_equal(mean, self.beta.offset) and np.array_equal(root, self.beta.matrix)


def as_prior(problem: Regression, posterior: FixedG) -> priors.Conjugate:
    at, directions = posterior.given(np.log([posterior.g])), posterior.directions
    theta, beta = (
        Affine(part(at.mean[0]), part.matrix * np.sqrt(at.spread))
        for part in (directions.theta, directions.beta)
    )
    # The covariance is never formed: it has the square of its root's condition number.
    root = np.linalg.qr(beta.matrix.T, mode="r").T
    beta = Affine(beta.offset, root * np.sign(np.diag(root)))
    shape = posterior.df / 2 if problem.free_sigma else 0.0
    earlier = getattr(problem.model.prior, "learned_on", None)
    return priors.Conjugate(
        beta.offset.copy(),
        beta.matrix.copy(),
        shape=shape,
        rate=shape * float(at.variance[0]),
        learned_on=EarlierBatch(earlier.problem if earlier else problem, theta, beta),
    )


def _identity(model: ReadyMade) -> tuple[Any, ...]:
    fixed = (getattr(model, name, None) for name in ("mean", "variance", "degree"))
    return type(model), "".join(model.formula.split()), *fixed
