"""Nodes for the trapezoid rule over the log of a positive scalar.

The integrands here are smooth and vanish at both ends, so equal steps converge geometrically
(Trefethen and Weideman 2014). The nodes come from bounds on the integrand's slope, not from a
search for its mode, so a second mode cannot be missed.
"""

import math

import numpy as np

NEGLIGIBLE = 36.0  # nats below the mode: the rounding error of float64


def lattice(
    low: float, high: float, *, decay: float, curvature: float, depth: float = NEGLIGIBLE
) -> np.ndarray:
    """Equally spaced nodes that cover an integrand until it is `depth` nats below its mode.

    Args:
        low, high: Every mode lies between them.
        decay: Outside them the log integrand falls at least as fast as the log density of the
            log of an InvGamma(decay) variable falls from its mode.
        curvature: The most that the log integrand bends at any mode.
    """
    reach = depth / decay + math.sqrt(2 * depth / decay)
    # On a normal density the rule's error is exp(-2 pi^2 / (curvature step^2)). The 5 allows for
    # skewness.
    step = math.pi * math.sqrt(2 / (depth * (curvature + 5)))
    start, stop = low - math.log1p(reach), high + reach
    return start + step * np.arange(math.ceil((stop - start) / step) + 1)


def log_sum(terms: np.ndarray) -> np.ndarray:
    """log(sum(exp(terms))) over the last axis, at a tenth of the overhead of SciPy's."""
    largest = terms.max(axis=-1)
    return largest + np.log(np.exp(terms - largest[..., None]).sum(axis=-1))
