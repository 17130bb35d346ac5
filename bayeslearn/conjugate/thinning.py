"""Gauss rules with few nodes in g, which replace a posterior's many when rows are predicted.

The cost of a prediction is the number of rows times the number of nodes, and this makes it 5 to 15
times smaller.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from bayeslearn.conjugate.posterior import Conditional, LinearPosterior

type Rule = tuple[np.ndarray, np.ndarray]  # nodes, and weights that sum to 1

_SIZES = (2, 3, 4, 6, 8, 12, 16)
_SCORES = np.linspace(-5, 5, 9)[:, None, None]


def thinned(
    posterior: LinearPosterior, log_g: np.ndarray, weights: np.ndarray, error: float
) -> Rule:
    """The smallest rule under which the CDFs that move most with g are within `error`.

    Given g, a function of z has a mean that is linear in 1 / (1 + g), under Zellner's priors.
    """
    sizes = [size for size in _SIZES if 2 * size <= len(log_g)]
    if not sizes or (posterior.directions.gain != 1).any():
        return log_g, weights
    loc, scale = _probes(posterior, posterior.given(log_g))
    points = (weights @ loc) + (weights @ scale) * _SCORES
    wanted = weights @ special.ndtr((points - loc) / scale)
    for nodes, shares in _gauss_rules(special.expit(-log_g), weights, sizes):
        if not ((nodes > 0) & (nodes < 1)).all():
            break
        loc, scale = _probes(posterior, posterior.given(few := -special.logit(nodes)))
        if np.abs(shares @ special.ndtr((points - loc) / scale) - wanted).max() < error:
            return few, shares
    return log_g, weights


def _probes(posterior: LinearPosterior, at: Conditional) -> tuple[np.ndarray, np.ndarray]:
    """Means and scales, (node, 3): of z along its estimate, of z across that, and of an error."""
    proper = posterior.directions.proper
    along, none = np.linalg.norm(at.mean[:, proper], axis=1), np.zeros(len(at.mean))
    spread = at.spread[:, proper].max(axis=1, initial=1e-100)
    variances = at.variance * np.array([spread, spread, none + 1])
    return np.array([along, none, none]).T, np.sqrt(variances).T


def _gauss_rules(values: np.ndarray, weights: np.ndarray, sizes: list[int]) -> Iterator[Rule]:
    """Of a discrete distribution, by the Lanczos process (Golub and Welsch 1969)."""
    centre = weights @ values
    basis = np.sqrt(weights)[None]
    for size in sizes:
        while len(basis) < size:
            rest = (values - centre) * basis[-1]
            for _ in range(2):  # one pass of Gram-Schmidt loses orthogonality
                rest -= basis @ rest @ basis
            if not (length := np.linalg.norm(rest)):
                return
            basis = np.vstack([basis, rest / length])
        nodes, vectors = np.linalg.eigh(basis * (values - centre) @ basis.T)
        yield centre + nodes, vectors[0] ** 2
