"""The exact odds that one coefficient exceeds a threshold, however far into a tail that lies."""

import math

import numpy as np
from scipy import special

from bayeslearn.conjugate.posterior import CauchyG, FixedG, IndependentOfNoise, LinearPosterior
from bayeslearn.errors import ModelError

_NODES_PER_BLOCK = 512
_NEGLIGIBLE = 40.0  # nats


def posterior_log_odds(posterior: LinearPosterior, at: int, threshold: float) -> float:
    """Of beta[at] > threshold."""
    beta = posterior.directions.beta

    def terms(log_g: np.ndarray) -> np.ndarray:
        given = posterior.given(log_g)
        sd = np.sqrt(given.variance * (given.spread @ beta.matrix[at] ** 2))
        z = (beta(given.mean)[:, at] - threshold) / sd
        return posterior._log_joint(log_g) + _log_cdf(np.array([z, -z]), posterior.df)

    log_g, _, step = posterior._quadrature
    sides = terms(log_g)
    # The nodes cover the posterior of g, but a far tail can owe its mass to quite another g.
    for node, end, direction in ((log_g[0], 0, -1), (log_g[-1], len(log_g) - 1, 1)):
        edge = sides[:, end]
        while len(log_g) > 1 and (edge > sides.max(axis=1) - _NEGLIGIBLE).any():
            further = node + direction * step * np.arange(1, min(_NODES_PER_BLOCK, 2 + 8 / step))
            sides = np.hstack([sides, terms(further)])
            node, edge = further[-1], sides[:, -1]
    above, below = special.logsumexp(sides, axis=1)
    return float(above - below)


def prior_log_odds(posterior: LinearPosterior, at: int, threshold: float, name: str) -> float:
    """Of beta[at] > threshold. Its prior is symmetric, and is normal given sigma and g."""
    directions, noise = posterior.directions, posterior.noise
    centre, row = directions.beta.offset[at], directions.beta.matrix[at]
    if row[~directions.proper].any():
        raise ModelError(f"{name!r} has a flat prior, which gives neither side a probability.")
    if threshold == centre:
        return 0.0
    scale, df = float(np.linalg.norm(row)), math.inf
    if noise.improper and not isinstance(posterior, IndependentOfNoise):
        raise ModelError(
            f"The prior of {name!r} is scaled by sigma, whose own prior is improper, so only "
            f"{centre:g} divides it into two sides with a probability each. Test against "
            f"{centre:g}, or use a proper prior such as bl.priors.Normal."
        )
    if isinstance(posterior, FixedG):
        scale *= math.sqrt(posterior.g * (noise.fixed or noise.rate / noise.shape))
        df = df if noise.fixed else 2 * noise.shape
    elif isinstance(posterior, CauchyG):
        assert noise.fixed is not None  # these priors have no proper one for a free sigma
        scale, df = scale * math.sqrt(posterior.typical_g * noise.fixed), 1.0
    above, below = _log_cdf(np.array([1, -1]) * (centre - threshold) / scale, df)
    return float(above - below)


def _log_cdf(z: np.ndarray, df: float) -> np.ndarray:
    """The log CDF of Student's t, also where the CDF underflows."""
    if math.isinf(df):
        return special.log_ndtr(z)
    cdf = special.stdtr(df, z)
    # Underflow needs z^2 > 1000. The incomplete beta function's series then falls as 1 / z^2.
    half, ratio = df / 2, df / np.maximum(z**2, 1000)
    steps = np.arange(8).reshape(-1, *[1] * z.ndim)
    series = 1 + np.cumprod(-(steps + 0.5) * ratio / (half + 1 + steps), axis=0).sum(axis=0)
    far = -half * np.log1p(1 / ratio) + np.log1p(ratio) / 2 + np.log(series / df)
    return np.where(cdf > 1e-280, np.log(np.maximum(cdf, 1e-280)), far - special.betaln(half, 0.5))
