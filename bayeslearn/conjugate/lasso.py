"""Posterior modes under Laplace priors, which often lie on a kink that defeats smooth optimisers.

`rates` holds 1 / scale for each entry of beta, and 0 where there is no penalty. Each function
returns theta.
"""

import math

import numpy as np
from scipy.optimize import lsq_linear

from bayeslearn.conjugate.least_squares import LeastSquares
from bayeslearn.conjugate.posterior import Noise
from bayeslearn.errors import ModelError

_MOST_STEPS = 1000


def lasso(squares: LeastSquares, to_beta: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Minimise |y - X theta|^2 / 2 + rates @ |beta| exactly.

    The dual is least squares within a box (Tibshirani and Taylor 2011).
    """
    fitted = squares.effects
    if rates.any():
        dual = (to_beta @ squares.solve(np.eye(len(fitted))))[rates > 0].T
        lengths, unit = np.linalg.norm(dual, axis=0), np.linalg.norm(fitted) or 1.0
        box = rates[rates > 0] * lengths / unit
        fitted = -unit * lsq_linear(dual / lengths, fitted / unit, (-box, box), "bvls", 1e-14).fun
    return squares.solve(fitted)


def linear_mode(
    squares: LeastSquares, to_beta: np.ndarray, rates: np.ndarray, noise: Noise
) -> tuple[np.ndarray, float]:
    """The joint mode of theta and sigma^2, by maximising over each in turn.

    A prior in conflict with the data can make two modes, so it starts from both extremes of sigma.
    """
    count = squares.rows + 2 * noise.shape + 2

    def maximize(variance: float) -> tuple[float, np.ndarray, float]:
        for _ in range(_MOST_STEPS):
            theta, before = lasso(squares, to_beta, rates * variance), variance
            variance = (squares.total(theta) + 2 * noise.rate) / count
            if math.isclose(variance, before, rel_tol=1e-9):
                depth = count / 2 * math.log(variance) + rates @ np.abs(to_beta @ theta)
                return depth, theta, variance
        raise ModelError("The search for the posterior mode did not settle.")

    ends = (maximize(0.0), maximize((squares.total(np.zeros(len(rates))) + 2 * noise.rate) / count))
    return min(ends, key=lambda end: end[0])[1:]
