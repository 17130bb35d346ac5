"""A Poisson regression under the default prior, by quadrature and without the package."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats


class Truth(NamedTuple):
    """The posterior as weights on a grid of the intercept and the slopes."""

    beta: np.ndarray
    weights: np.ndarray
    log_evidence: float

    def rates(self, x):
        """Shaped (point, row)."""
        return np.exp(self.beta[:, :1] + self.beta[:, 1:] @ np.transpose(x))

    def moments(self, values):
        mean = self.weights @ values
        return mean, np.sqrt(self.weights @ (values - mean) ** 2)


def integrate(x, y, points=161):
    """`x` is (row, slope). The slopes are N(0, n (Xc'Xc)^-1), and the intercept is flat."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    centred, size = x - x.mean(axis=0), x.shape[1] + 1
    columns, precision = np.c_[np.ones(len(y)), centred], np.zeros((size, size))
    precision[1:, 1:] = centred.T @ centred / len(y)
    constant = np.linalg.slogdet(precision[1:, 1:] / (2 * np.pi))[1] / 2

    def log_joint(theta):
        prior = constant - np.sum(theta @ precision * theta, axis=-1) / 2
        return prior + stats.poisson.logpmf(y, np.exp(theta @ columns.T)).sum(axis=-1)

    def information(theta):
        return columns.T * np.exp(columns @ theta) @ columns + precision

    def gradient(theta):
        return (y - np.exp(columns @ theta)) @ columns - precision @ theta

    scale = np.sqrt(y + 0.5)
    start = np.linalg.lstsq(columns * scale[:, None], scale * np.log(y + 0.5))[0]
    mode = optimize.root(gradient, start, jac=lambda theta: -information(theta)).x
    root = np.linalg.cholesky(np.linalg.inv(information(mode)))
    assert np.abs(gradient(mode) @ root).max() < 0.01
    # Even steps in arcsinh reach the long left tail that few counts leave.
    steps = np.linspace(-4, 4, points)
    grid = np.array(list(product(steps, repeat=size)))
    theta = mode + np.sinh(grid) @ root.T
    log_cells = np.log(np.cosh(grid) * (steps[1] - steps[0]) * root.diagonal()).sum(axis=1)
    terms = log_joint(theta) + log_cells
    beta = np.c_[theta[:, 0] - theta[:, 1:] @ x.mean(axis=0), theta[:, 1:]]
    kept = terms > terms.max() - 60
    return Truth(beta[kept], special.softmax(terms[kept]), special.logsumexp(terms))
